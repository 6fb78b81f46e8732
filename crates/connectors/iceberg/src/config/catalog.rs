//! The `catalog` block of the sink's config.

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_aws::{Login, Settings, Signer, service_and_region_of_host};
use skippr_config::Secret;
use skippr_connector::ConnectorContext;
use skippr_error::{Error, Result};

use crate::catalog::{Authentication, Endpoint, OAuthClient, RestOptions};

const USUAL_SCOPE: &str = "catalog";

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct CatalogConfig {
    /// Default: `folder`.
    #[serde(rename = "type")]
    pub kind: Option<CatalogKind>,
    /// For `rest`: the catalog's URL, without `/v1`.
    uri: Option<String>,
    /// For `rest`: what follows `/v1/` in its paths, if the catalog does not say so itself.
    prefix: Option<String>,
    /// For `rest`: a bearer token.
    token: Option<Secret>,
    /// For `rest`: the id of an OAuth2 client.
    client_id: Option<String>,
    /// The secret of that client.
    client_secret: Option<Secret>,
    /// The scope that the client asks for. Default: `catalog`.
    scope: Option<String>,
    /// Where the client gets its tokens. Default: `<uri>/v1/oauth/tokens`.
    token_url: Option<String>,
    /// For `rest`: signs requests with the AWS credentials for this service. Default: `s3tables` or `glue` at their endpoints.
    signing_name: Option<String>,
    /// The region that they are signed for. By default the one in `uri`, or else `region`.
    signing_region: Option<String>,
    /// For `rest`: reaches a table's files with keys that the catalog lends. Default: `true` unless `object_store` has keys.
    vended_credentials: Option<bool>,
    /// For `rest`: `true` lets credentials travel over plain HTTP to another machine. Default: `false`.
    allow_http: Option<bool>,
    /// For `glue`: the id of the account that has the catalog. By default the caller's.
    pub id: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum CatalogKind {
    #[default]
    Folder,
    Rest,
    Glue,
}

pub(super) fn first_given<const N: usize>(keys: [(&'static str, bool); N]) -> Option<&'static str> {
    keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key))
}

impl CatalogConfig {
    /// Its type, which all of its keys must fit.
    pub fn checked_kind(&self, place: &str) -> Result<CatalogKind> {
        let of_rest = first_given([
            ("uri", self.uri.is_some()),
            ("prefix", self.prefix.is_some()),
            ("token", self.token.is_some()),
            ("client_id", self.client_id.is_some()),
            ("client_secret", self.client_secret.is_some()),
            ("scope", self.scope.is_some()),
            ("token_url", self.token_url.is_some()),
            ("signing_name", self.signing_name.is_some()),
            ("signing_region", self.signing_region.is_some()),
            ("vended_credentials", self.vended_credentials.is_some()),
            ("allow_http", self.allow_http.is_some()),
        ]);
        let kind = self.kind.unwrap_or_default();
        let (key, owner) = match of_rest {
            Some(key) if kind != CatalogKind::Rest => (key, "rest"),
            _ if self.id.is_some() && kind != CatalogKind::Glue => ("id", "glue"),
            _ => return Ok(kind),
        };
        Err(Error::config(format!("{place}: catalog.{key} does not apply to this type of catalog"))
            .fix(format!("set `type: {owner}` in catalog, or leave {key} out")))
    }

    /// `service` says how AWS is reached, and `storage` how buckets are.
    pub fn rest_options(
        self,
        warehouse: Option<String>,
        service: Settings,
        storage: &Settings,
        context: &ConnectorContext,
    ) -> Result<RestOptions> {
        let place = service.place.clone();
        let uri = self.uri.as_deref().ok_or_else(|| {
            Error::config(format!("{place}: the REST catalog has no uri"))
                .fix("add it to catalog, as in https://host/api/catalog")
        })?;
        let endpoint = Endpoint::parse(uri.trim_end_matches('/'), "catalog.uri", &place)?;
        let allows_http = self.allow_http == Some(true);
        // Lent keys are secrets too, so they are not asked for where they would be exposed.
        let borrows_keys = self.vended_credentials.unwrap_or(
            !matches!(storage.login, Login::Keys { .. }) && (endpoint.is_private || allows_http),
        );
        let prefix = self.prefix.clone();
        let authentication = self.authentication(&endpoint, service)?;
        if borrows_keys || !matches!(authentication, Authentication::None) {
            endpoint.check_private(allows_http, &place)?;
        }
        let stop = context.stop.clone();
        Ok(RestOptions {
            endpoint,
            prefix,
            warehouse,
            authentication,
            borrows_keys,
            allows_http,
            place,
            stop,
        })
    }

    fn authentication(self, endpoint: &Endpoint, service: Settings) -> Result<Authentication> {
        let place = &service.place.clone();
        let mistake =
            |what: &str, fix: &str| Error::config(format!("{place}: catalog {what}")).fix(fix);
        let of_client = first_given([
            ("client_id", self.client_id.is_some()),
            ("client_secret", self.client_secret.is_some()),
            ("scope", self.scope.is_some()),
            ("token_url", self.token_url.is_some()),
        ]);
        let of_signing = first_given([
            ("signing_name", self.signing_name.is_some()),
            ("signing_region", self.signing_region.is_some()),
        ]);
        let ways = [self.token.as_ref().map(|_| "token"), of_client, of_signing];
        if let [one, other, ..] = Vec::from_iter(ways.into_iter().flatten())[..] {
            return Err(mistake(&format!("has both {one} and {other}"), "keep one way to log in"));
        }
        if let Some(token) = self.token {
            return match token.expose().trim().is_empty() {
                true => Err(mistake("has an empty token", "set its variable, or leave token out")),
                false => Ok(Authentication::Token(token)),
            };
        }
        if of_client.is_some() {
            let (Some(id), Some(secret)) = (&self.client_id, &self.client_secret) else {
                return Err(mistake(
                    "has half an OAuth2 client",
                    "give both client_id and client_secret",
                ));
            };
            let url = self.token_url.unwrap_or_else(|| format!("{}/v1/oauth/tokens", endpoint.url));
            let issuer = Endpoint::parse(&url, "catalog.token_url", place)?;
            issuer.check_private(self.allow_http == Some(true), place)?;
            let scope = self.scope.as_deref().unwrap_or(USUAL_SCOPE);
            return Ok(Authentication::OAuth(OAuthClient::new(issuer, id, secret, scope, place)));
        }
        let in_host = service_and_region_of_host(&endpoint.host)
            .filter(|(name, _)| matches!(*name, "s3tables" | "glue"));
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        match self.signing_name.or(in_host.map(|(name, _)| name.into())) {
            None if of_signing.is_none() => Ok(Authentication::None),
            Some(name) if is_name(&name) => {
                let region = self.signing_region.or(in_host.map(|(_, region)| region.into()));
                let settings = Settings { region: region.or(service.region), ..service };
                Ok(Authentication::SigV4(Box::new(Signer::new(name, settings)?)))
            }
            _ => Err(mistake(
                "names no service to sign for",
                "set signing_name, such as s3tables or glue",
            )),
        }
    }
}
