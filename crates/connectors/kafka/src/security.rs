//! The config keys that say how a client and the brokers know each other.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_aws::MskSigner;
use skippr_aws_access::Reach;
use skippr_config::Secret;
use skippr_connector::ConnectorContext;
use skippr_connector::paths::resolve;
use skippr_error::{Error, Result};
use skippr_http::{Client, Uri};

use crate::tokens::{ClientCredentials, Issuer, Tokens};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Security {
    /// Default: `plaintext`.
    security_protocol: Option<Protocol>,
    /// Default: `PLAIN`.
    sasl_mechanism: Option<Mechanism>,
    /// The user, for `PLAIN` and SCRAM.
    sasl_username: Option<String>,
    /// That user's password.
    sasl_password: Option<Secret>,
    /// A PEM file with the authorities to trust, for the brokers and the registry. By default, those of this machine.
    ca_cert: Option<String>,
    /// A PEM file with the certificate to show the brokers.
    client_cert: Option<String>,
    /// A PEM file with that certificate's private key.
    client_key: Option<String>,
    /// The password of that file, if it has one.
    client_key_password: Option<Secret>,
    /// For `OAUTHBEARER`: where the client credentials are exchanged for a token.
    oauth_token_url: Option<String>,
    /// The client's id at that server.
    oauth_client_id: Option<String>,
    /// That client's secret.
    oauth_client_secret: Option<Secret>,
    /// The scopes to ask for, with spaces between them.
    oauth_scope: Option<String>,
    /// SASL extensions that go with the token, such as `logicalCluster` and `identityPoolId`.
    #[serde(default)]
    oauth_extensions: BTreeMap<String, String>,
    /// A PEM file with the authorities to trust for `oauth_token_url`. By default, those of this machine.
    oauth_ca_cert: Option<String>,
    /// For `AWS_MSK_IAM`. By default that in the brokers' names, or else of `AWS_REGION` or the profile.
    region: Option<String>,
    /// For `AWS_MSK_IAM`: a role to assume, with the usual AWS credentials.
    role_arn: Option<String>,
    /// The external id that the role's trust policy asks for.
    external_id: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    Scram256,
    #[serde(rename = "SCRAM-SHA-512")]
    Scram512,
    #[serde(rename = "OAUTHBEARER")]
    OAuth,
    #[serde(rename = "AWS_MSK_IAM")]
    MskIam,
}

fn refusal(place: &str, problem: &str, fix: &str) -> Error {
    Error::config(format!("{place}: {problem}")).fix(fix)
}

impl Security {
    pub fn authorities(&self, context: &ConnectorContext) -> Option<PathBuf> {
        self.ca_cert.as_ref().map(|path| resolve(&context.folder, path))
    }

    /// Adds to `settings`, which have the brokers. Returns the source of tokens, if it needs one.
    pub fn apply(
        self,
        settings: &mut ClientConfig,
        place: &str,
        context: &ConnectorContext,
    ) -> Result<Option<Tokens>> {
        let protocol = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]
            [self.security_protocol.unwrap_or(Protocol::Plaintext) as usize];
        settings.set("security.protocol", protocol);
        let files = [
            ("ssl.ca.location", &self.ca_cert),
            ("ssl.certificate.location", &self.client_cert),
            ("ssl.key.location", &self.client_key),
        ];
        for (key, path) in files.into_iter().filter_map(|(key, path)| Some((key, path.as_ref()?))) {
            settings.set(key, resolve(&context.folder, path).display().to_string());
        }
        match (&self.client_cert, &self.client_key, &self.client_key_password) {
            (None, None, None) => {}
            (Some(_), Some(_), password) if protocol.ends_with("ssl") => {
                // With none at all, OpenSSL would ask the terminal for it.
                settings.set("ssl.key.password", password.as_ref().map_or("", Secret::expose));
            }
            _ => {
                let fix = "set security_protocol: ssl or sasl_ssl, with client_cert and client_key";
                return Err(refusal(place, "the client's certificate is half set up", fix));
            }
        }
        let mechanism = self.sasl_mechanism.unwrap_or(Mechanism::Plain);
        let has_oauth =
            [&self.oauth_token_url, &self.oauth_client_id, &self.oauth_scope, &self.oauth_ca_cert]
                .iter()
                .any(|key| key.is_some())
                || self.oauth_client_secret.is_some()
                || !self.oauth_extensions.is_empty();
        let has_aws =
            [&self.region, &self.role_arn, &self.external_id].iter().any(|key| key.is_some());
        let half = |needs: &str| {
            refusal(
                place,
                "SASL is half set up",
                &format!("set security_protocol: sasl_ssl, with {needs}"),
            )
        };
        let (is_sasl, login) =
            (protocol.starts_with("sasl"), (&self.sasl_username, &self.sasl_password));
        let is_by_token = is_sasl && matches!(login, (None, None));
        let issuer = if has_oauth || mechanism == Mechanism::OAuth {
            match (self.oauth_token_url, self.oauth_client_id, self.oauth_client_secret) {
                (Some(url), Some(id), Some(secret))
                    if is_by_token && mechanism == Mechanism::OAuth && !has_aws =>
                {
                    check_token_url(&url, place)?;
                    let client =
                        Client::new(self.oauth_ca_cert.map(|path| resolve(&context.folder, &path)));
                    Issuer::OAuth(Box::new(ClientCredentials {
                        client,
                        url,
                        id,
                        secret,
                        scope: self.oauth_scope,
                    }))
                }
                _ => {
                    return Err(half(
                        "sasl_mechanism: OAUTHBEARER, oauth_token_url, oauth_client_id and \
                         oauth_client_secret, and no other login",
                    ));
                }
            }
        } else if has_aws || mechanism == Mechanism::MskIam {
            if !is_by_token || mechanism != Mechanism::MskIam {
                return Err(half("sasl_mechanism: AWS_MSK_IAM, and no other login"));
            }
            let region = self.region.or_else(|| region_of(settings.get("bootstrap.servers")?));
            let (role_arn, external_id) = (self.role_arn, self.external_id);
            let reach = Reach { region, endpoint_url: None, role_arn, external_id };
            Issuer::Msk(Box::new(MskSigner::new(reach.settings(place, &context.stop)?)?))
        } else {
            match login {
                (Some(user), Some(password)) if is_sasl => {
                    settings
                        .set(
                            "sasl.mechanism",
                            ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"][mechanism as usize],
                        )
                        .set("sasl.username", user)
                        .set("sasl.password", password.expose());
                }
                (None, None) if !is_sasl => {}
                _ => return Err(half("sasl_username and sasl_password")),
            }
            return Ok(None);
        };
        settings.set("sasl.mechanism", "OAUTHBEARER");
        Ok(Some(Tokens::new(issuer, self.oauth_extensions, place)))
    }
}

/// The secret goes there, so it must not cross a network as plain text.
fn check_token_url(url: &str, place: &str) -> Result<()> {
    let is_safe = |uri: Uri| match uri.scheme_str() {
        Some("http") => matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]")),
        scheme => scheme == Some("https"),
    };
    if url.contains('@') || !url.parse().is_ok_and(is_safe) {
        let fix =
            "write it like https://HOST/oauth2/token; only this machine may be reached by http";
        return Err(refusal(place, "oauth_token_url is not a plain https URL", fix));
    }
    Ok(())
}

/// From a name such as `b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com:9098`.
fn region_of(brokers: &str) -> Option<String> {
    let (cluster, _) = brokers.split_once(".amazonaws.com")?;
    let (service, region) = cluster.rsplit_once('.')?;
    (service.ends_with(".kafka") || service.ends_with(".kafka-serverless")).then(|| region.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn region_is_read_from_the_names_of_msk_brokers_only() {
        for (brokers, region) in [
            ("b-1.x.abc.c2.kafka.eu-west-1.amazonaws.com:9098,b-2.x:9098", Some("eu-west-1")),
            ("boot-x.c1.kafka-serverless.us-east-2.amazonaws.com:9098", Some("us-east-2")),
            ("ec2-1-2-3-4.compute-1.amazonaws.com:9098", None),
            ("kafka:9098", None),
        ] {
            assert_eq!(region_of(brokers).as_deref(), region);
        }
    }
}
