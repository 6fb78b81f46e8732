//! The credentials that a request carries.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use skippr_config::Secret;
use skippr_error::{Error, Result};

use crate::config::{AuthConfig, AuthStrategy};
use crate::oauth::Tokens;
use crate::secrets::Secrets;

/// Not `Debug`.
pub(crate) enum Auth {
    None,
    /// A name and its value.
    Header(String, String),
    Param(String, String),
    /// Those of OAuth 2, which expire.
    Tokens(Box<Tokens>),
}

impl Auth {
    /// Adds its own to `secrets`. Paths start at `folder`.
    pub fn new(config: AuthConfig, folder: &Path, secrets: &mut Secrets) -> Result<Self> {
        refuse_strays(&config)?;
        let AuthConfig { token, password, key, client_secret, refresh_token, .. } = &config;
        for secret in [token, password, key, client_secret, refresh_token].into_iter().flatten() {
            secrets.add(secret.expose().trim());
        }
        let needed = |name: &str, secret: &Option<Secret>| {
            let value = secret.as_ref().map(|it| it.expose().trim()).filter(|it| !it.is_empty());
            value.map(String::from).ok_or_else(|| missing(name))
        };
        Ok(match config.strategy {
            AuthStrategy::Bearer => {
                Self::Header("authorization".into(), format!("Bearer {}", needed("token", token)?))
            }
            AuthStrategy::Basic => {
                let username = config.username.as_deref().ok_or_else(|| missing("username"))?;
                Self::basic(username, password.as_ref().map_or("", Secret::expose), secrets)
            }
            AuthStrategy::ApiKey => match (config.header.clone(), config.param.clone()) {
                (Some(_), Some(_)) => {
                    return Err(Error::config("auth has both header and param").fix("take one out"));
                }
                (None, Some(param)) => Self::Param(param, needed("key", key)?),
                (header, None) => {
                    Self::Header(header.unwrap_or("x-api-key".into()), needed("key", key)?)
                }
            },
            AuthStrategy::Oauth2 => Self::Tokens(Box::new(Tokens::new(config, folder, secrets)?)),
        })
    }

    pub fn basic(username: &str, password: &str, secrets: &mut Secrets) -> Self {
        // With no password, the name is the key.
        secrets.add(if password.is_empty() { username } else { password });
        Self::Header("authorization".into(), basic_header(username, password, secrets))
    }
}

pub(crate) fn basic_header(username: &str, password: &str, secrets: &mut Secrets) -> String {
    let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
    secrets.add(&encoded);
    format!("Basic {encoded}")
}

pub(crate) fn missing(key: &str) -> Error {
    Error::config(format!("auth.{key} is missing or empty"))
        .fix("set it, since this strategy needs it")
}

fn refuse_strays(config: &AuthConfig) -> Result<()> {
    use AuthStrategy::{ApiKey, Basic, Bearer, Oauth2};
    let keys = [
        ("token", config.token.is_some(), Bearer),
        ("username", config.username.is_some(), Basic),
        ("password", config.password.is_some(), Basic),
        ("key", config.key.is_some(), ApiKey),
        ("header", config.header.is_some(), ApiKey),
        ("param", config.param.is_some(), ApiKey),
        ("token_url", config.token_url.is_some(), Oauth2),
        ("client_id", config.client_id.is_some(), Oauth2),
        ("client_secret", config.client_secret.is_some(), Oauth2),
        ("refresh_token", config.refresh_token.is_some(), Oauth2),
        ("refresh_token_file", config.refresh_token_file.is_some(), Oauth2),
        ("scope", config.scope.is_some(), Oauth2),
        ("token_params", !config.token_params.is_empty(), Oauth2),
    ];
    match keys.iter().find(|(_, is_set, owner)| *is_set && *owner != config.strategy) {
        Some((key, ..)) => Err(Error::config(format!("auth.{key} belongs to another strategy"))
            .fix(
                "bearer takes token; basic takes username and password; api_key takes key, with \
             header or param; oauth2 takes token_url, client_id and the rest",
            )),
        None => Ok(()),
    }
}
