//! How a request proves to the catalog who sends it.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use skippr_aws::{Signer, Unsigned};
use skippr_config::Secret;
use skippr_error::{Error, ErrorKind, Result};
use skippr_http::oauth;

use super::endpoint::{Endpoint, encoded};

/// How long before their end tokens and keys are renewed.
const MARGIN: Duration = Duration::from_secs(5 * 60);

pub(crate) enum Authentication {
    None,
    Token(Secret),
    OAuth(OAuthClient),
    SigV4(Box<Signer>),
}

impl Authentication {
    pub(super) fn headers(&self, request: &Unsigned) -> Result<Vec<(String, String)>> {
        let bearer =
            |token: &str| vec![("authorization".into(), format!("Bearer {}", token.trim()))];
        match self {
            Self::None => Ok(Vec::new()),
            Self::Token(token) => Ok(bearer(token.expose())),
            Self::OAuth(client) => Ok(bearer(&client.token()?)),
            Self::SigV4(signer) => signer.sign(request),
        }
    }

    /// Drops credentials that may have expired. Returns whether others could be had.
    pub(super) fn renew(&self) -> bool {
        match self {
            Self::None | Self::Token(_) => return false,
            Self::OAuth(client) => {
                *client.token.lock().unwrap_or_else(PoisonError::into_inner) = None
            }
            Self::SigV4(signer) => signer.forget_credentials(),
        }
        true
    }

    /// What to do if the catalog does not know who is calling.
    pub(super) fn fix(&self, place: &str) -> String {
        match self {
            Self::None => format!(
                "add a token, a client_id and client_secret, or a signing_name to catalog at {place}"
            ),
            Self::Token(_) => format!("check catalog.token at {place}; it may have expired"),
            Self::OAuth(_) => format!("check the scope and token_url of catalog at {place}"),
            Self::SigV4(_) => format!(
                "check the AWS credentials, and the signing_name and signing_region of catalog at {place}"
            ),
        }
    }
}

/// When to renew what is good for `life` from now.
pub(super) fn renewal(life: Duration) -> Option<SystemTime> {
    SystemTime::now().checked_add(life.saturating_sub(MARGIN).max(life / 2))
}

pub(super) fn is_due(renewal: Option<SystemTime>) -> bool {
    renewal.is_some_and(|time| time <= SystemTime::now())
}

/// OAuth 2's flow for client credentials.
pub(crate) struct OAuthClient {
    endpoint: Endpoint,
    form: String,
    place: String,
    /// With the time to renew it, if the server has named one.
    token: Mutex<Option<(String, Option<SystemTime>)>>,
}

impl OAuthClient {
    pub fn new(endpoint: Endpoint, id: &str, secret: &Secret, scope: &str, place: &str) -> Self {
        let (id, secret) = (encoded(id), encoded(secret.expose()));
        let mut form =
            format!("grant_type=client_credentials&client_id={id}&client_secret={secret}");
        if !scope.is_empty() {
            form += &format!("&scope={}", encoded(scope));
        }
        Self { endpoint, form, place: place.into(), token: Mutex::default() }
    }

    fn token(&self) -> Result<String> {
        let mut known = self.token.lock().unwrap_or_else(PoisonError::into_inner);
        match &*known {
            Some((token, renewal)) if !is_due(*renewal) => Ok(token.clone()),
            _ => Ok(known.insert(self.fetch()?).0.clone()),
        }
    }

    fn fetch(&self) -> Result<(String, Option<SystemTime>)> {
        let (url, place) = (&self.endpoint.url, &self.place);
        let what = format!("cannot get a token for the Iceberg catalog from {url}");
        let headers = [("content-type".into(), "application/x-www-form-urlencoded".into())];
        let reply = self.endpoint.exchange("POST", url, &headers, self.form.as_bytes(), &what)?;
        let status = reply.status();
        let cause = match oauth::access_token(&reply) {
            Ok((token, life)) => return Ok((token, life.and_then(renewal))),
            Err(Some(code)) => format!("{status}: {code}"),
            Err(None) if status.is_success() => "the answer has no access_token".into(),
            Err(None) => status.to_string(),
        };
        Err(match status.as_u16() {
            408 | 429 | 500.. => Error::new(ErrorKind::Retry, what)
                .fix("the server is busy or failing; run the command again"),
            _ => Error::config(what).fix(format!(
                "check the client_id, client_secret, scope and token_url of catalog at {place}"
            )),
        }
        .cause(cause))
    }
}
