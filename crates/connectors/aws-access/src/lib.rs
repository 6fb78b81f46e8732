//! The config keys that say how a connector reaches AWS, or a store that speaks S3's protocol.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_aws::{Login, Role, Settings};
use skippr_config::{Encryption, Secret, Sse};
use skippr_connector::Stop;
use skippr_error::{Error, Result};

/// What every AWS connector takes.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Reach {
    /// Such as `us-east-1`. By default that of `AWS_REGION` or the profile.
    pub region: Option<String>,
    /// Another endpoint, such as `http://localhost:4566`. By default `AWS_ENDPOINT_URL`, or else AWS.
    pub endpoint_url: Option<String>,
    /// A role that this connector assumes, with the usual AWS credentials.
    pub role_arn: Option<String>,
    /// The external id that the role's trust policy asks for.
    pub external_id: Option<String>,
}

impl Reach {
    pub fn settings(self, place: &str, stop: &Stop) -> Result<Settings> {
        let Self { region, endpoint_url, role_arn, external_id } = self;
        if role_arn.is_none() && external_id.is_some() {
            return Err(Error::config(format!("{place}: there is an external_id and no role_arn"))
                .fix("name the role to assume, or leave external_id out"));
        }
        let stop = stop.clone();
        Ok(Settings {
            region,
            endpoint_url,
            role: role_arn.map(|arn| Role { arn, external_id }),
            place: place.into(),
            is_stopping: Some(Arc::new(move || stop.is_requested())),
            ..Settings::default()
        })
    }
}

/// `settings`, with the encryption that the config asks for.
pub fn encrypting(settings: Settings, config: Encryption) -> Result<Settings> {
    let algorithm = match (config.sse, &config.sse_kms_key_id) {
        (None, None) => return Ok(settings),
        (_, Some(key)) if key.trim().is_empty() => {
            return Err(Error::config(format!("{}: sse_kms_key_id is empty", settings.place))
                .fix("name the key, or leave it out"));
        }
        (Some(Sse::S3), None) => "AES256",
        (Some(Sse::S3), Some(_)) => {
            return Err(Error::config(format!(
                "{}: `sse: AES256` uses no KMS key",
                settings.place
            ))
            .fix("leave out sse or sse_kms_key_id"));
        }
        (None | Some(Sse::Kms), _) => "aws:kms",
        (Some(Sse::DualLayerKms), _) => "aws:kms:dsse",
    };
    let encryption = skippr_aws::Encryption { algorithm, kms_key_id: config.sse_kms_key_id };
    Ok(Settings { encryption: Some(encryption), ..settings })
}

#[derive(Deserialize, JsonSchema)]
struct ObjectStore {
    /// `r2` needs `endpoint`, and has the region `auto`. Default: `s3`.
    #[serde(rename = "type")]
    kind: Option<StoreKind>,
    /// The store's URL.
    endpoint: Option<String>,
    /// The region that requests are signed for.
    region: Option<String>,
    /// Without it, the AWS credentials are used.
    access_key_id: Option<String>,
    /// The secret of that key.
    secret_access_key: Option<Secret>,
    /// Puts the bucket in the path, and not in the host. Default: `true` with an endpoint.
    path_style: Option<bool>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum StoreKind {
    S3,
    R2,
}

#[derive(Deserialize, JsonSchema)]
pub struct Access {
    #[serde(flatten)]
    pub reach: Reach,
    /// `true` agrees to pay for the requests, as some buckets demand. Default: `false`.
    requester_pays: Option<bool>,
    /// An S3-compatible store, with keys of its own.
    object_store: Option<ObjectStore>,
}

impl Access {
    /// The first of its keys that the config has.
    pub fn first_key(&self) -> Option<&'static str> {
        let Reach { region, endpoint_url, role_arn, external_id } = &self.reach;
        let keys = [
            ("object_store", self.object_store.is_some()),
            ("region", region.is_some()),
            ("endpoint_url", endpoint_url.is_some()),
            ("role_arn", role_arn.is_some()),
            ("external_id", external_id.is_some()),
            ("requester_pays", self.requester_pays.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key))
    }

    /// `login` holds unless the store has keys.
    pub fn settings(self, login: Login, place: &str, stop: &Stop) -> Result<Settings> {
        let requester_pays = self.requester_pays == Some(true);
        let mut usual = Settings { login, requester_pays, ..self.reach.settings(place, stop)? };
        if usual.role.is_some() {
            let has_keys =
                self.object_store.as_ref().is_some_and(|store| store.access_key_id.is_some());
            if has_keys || matches!(usual.login, Login::Anonymous) {
                return Err(Error::config(format!(
                    "{place}: role_arn needs the usual AWS credentials"
                ))
                .fix("leave out role_arn, or else `anonymous` and the keys of object_store"));
            }
            usual.login = Login::Chain;
        }
        let Some(store) = self.object_store else { return Ok(usual) };
        let (is_r2, endpoint_url) =
            (store.kind == Some(StoreKind::R2), store.endpoint.or(usual.endpoint_url));
        if is_r2 && endpoint_url.is_none() {
            return Err(Error::config(format!("{place}: object_store has no endpoint"))
                .fix("add it, as in https://ACCOUNT.r2.cloudflarestorage.com"));
        }
        let login = match (store.access_key_id, store.secret_access_key) {
            (Some(id), Some(secret)) => Login::Keys { id, secret: secret.expose().into() },
            (None, None) => usual.login,
            _ => {
                return Err(Error::config(format!("{place}: object_store has half a key"))
                    .fix("give both access_key_id and secret_access_key, or neither"));
            }
        };
        let region = store.region.or(is_r2.then(|| "auto".into())).or(usual.region);
        Ok(Settings { region, endpoint_url, login, path_style: store.path_style, ..usual })
    }
}
