//! The tokens of SASL's `OAUTHBEARER`: from an OAuth server, or signed for MSK.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use rdkafka::ClientContext;
use rdkafka::bindings::rd_kafka_oauthbearer_set_token;
use rdkafka::types::RDKafkaRespErr;
use serde_json::Value;
use skippr_aws::MskSigner;
use skippr_config::Secret;
use skippr_error::{Error, ErrorKind, Result};
use skippr_http::{Client, Request, oauth};

const SILENCE: Duration = Duration::from_secs(15);
/// For a token that does not say how long it holds.
const USUAL_LIFETIME: Duration = Duration::from_secs(300);
const LONGEST_LIFETIME: Duration = Duration::from_secs(86_400);
/// After a renewal has failed, while the old token still holds.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct ClientCredentials {
    pub client: Client,
    pub url: String,
    pub id: String,
    pub secret: Secret,
    pub scope: Option<String>,
}

pub(crate) enum Issuer {
    OAuth(Box<ClientCredentials>),
    Msk(Box<MskSigner>),
}

#[derive(Clone)]
struct Token {
    text: String,
    renew_at: SystemTime,
    expires_at: SystemTime,
}

/// All clients of a source share its token.
pub(crate) struct Tokens {
    issuer: Issuer,
    extensions: BTreeMap<String, String>,
    place: String,
    current: Mutex<Option<Token>>,
}

impl Tokens {
    pub fn new(issuer: Issuer, extensions: BTreeMap<String, String>, place: &str) -> Self {
        Self { issuer, extensions, place: place.into(), current: Mutex::default() }
    }

    /// What to check if the brokers refuse a token.
    pub fn advice(&self) -> String {
        let place = &self.place;
        match self.issuer {
            Issuer::OAuth(_) => format!(
                "check oauth_scope and oauth_extensions at {place}, and that the brokers trust this issuer"
            ),
            Issuer::Msk(_) => format!(
                "allow these AWS credentials kafka-cluster:Connect, and check the region at {place}"
            ),
        }
    }

    /// Gives `client` a token that holds, and returns when it is to be called again.
    ///
    /// The rdkafka crate's own way has no extensions, and would hide why there is no token.
    #[expect(unsafe_code, reason = "the rdkafka crate does not wrap this call of librdkafka")]
    pub fn hand_to<C: ClientContext>(
        &self,
        client: &rdkafka::client::Client<C>,
    ) -> Result<SystemTime> {
        let token = self.fresh()?;
        let refused = || {
            Error::config("the Kafka client cannot use its token")
                .cause("the token has expired or has stray characters, or an extension has")
                .fix(format!("check this machine's clock, and oauth_extensions at {}", self.place))
        };
        let pairs = self.extensions.iter().flat_map(|(name, value)| [name, value]);
        let texts = [&token.text].into_iter().chain(pairs).map(|text| CString::new(&**text));
        let texts: Vec<CString> = texts.collect::<Result<_, _>>().map_err(|_| refused())?;
        let mut extensions: Vec<_> = texts[1..].iter().map(|text| text.as_ptr()).collect();
        let expiry = token.expires_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let mut reason = [0; 256];
        // SAFETY: each pointer is to a string or a buffer of the given length that outlives the
        // call, which copies what it keeps.
        let code = unsafe {
            rd_kafka_oauthbearer_set_token(
                client.native_ptr(),
                texts[0].as_ptr(),
                expiry as i64,
                c"skipprd".as_ptr(),
                if extensions.is_empty() { ptr::null_mut() } else { extensions.as_mut_ptr() },
                extensions.len(),
                reason.as_mut_ptr(),
                reason.len(),
            )
        };
        (code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR)
            .then_some(token.renew_at)
            .ok_or_else(refused)
    }

    fn fresh(&self) -> Result<Token> {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        let now = SystemTime::now();
        if let Some(token) = current.as_ref().filter(|token| now < token.renew_at) {
            return Ok(token.clone());
        }
        let issued = match &self.issuer {
            Issuer::OAuth(credentials) => credentials.request(&self.place),
            Issuer::Msk(signer) => signer.token(),
        };
        let token = match (issued, current.take()) {
            (Ok((text, lifetime)), _) => {
                Token { text, renew_at: now + lifetime / 2, expires_at: now + lifetime }
            }
            (Err(error), Some(old)) if SystemTime::now() + RETRY_AFTER < old.expires_at => {
                log::debug!("kafka: {}", error.summary());
                Token { renew_at: SystemTime::now() + RETRY_AFTER, ..old }
            }
            (Err(error), _) => return Err(error),
        };
        Ok(current.insert(token).clone())
    }
}

impl ClientCredentials {
    /// A token, and for how long it holds.
    fn request(&self, place: &str) -> Result<(String, Duration)> {
        let failure = |kind, cause: String| {
            Error::new(kind, format!("cannot get a token from {}", self.url)).cause(cause).fix(format!(
                "check that server, and oauth_token_url, oauth_client_id and oauth_client_secret at {place}"
            ))
        };
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        let form = form.extend_pairs(self.scope.iter().map(|scope| ("scope", scope))).finish();
        // They are not escaped, as Kafka's own clients do not escape them.
        let login = BASE64_STANDARD.encode(format!("{}:{}", self.id, self.secret.expose()));
        let reply = Request::post(&self.url)
            .header("authorization", format!("Basic {login}"))
            .header("content-type", "application/x-www-form-urlencoded")
            .header("accept", "application/json")
            .body(form.as_bytes())
            .map_err(Into::into)
            .and_then(|request| self.client.exchange(request, SILENCE))
            .map_err(|error| failure(ErrorKind::Retry, error.to_string()))?;
        let (token, stated) = oauth::access_token(&reply).map_err(|code| {
            let status = reply.status();
            let may_pass = status.is_server_error() || status == 429;
            failure(
                if may_pass { ErrorKind::Retry } else { ErrorKind::Config },
                format!("it answers {status}, with {}", code.unwrap_or("no token")),
            )
        })?;
        let lifetime = stated.or_else(|| time_left(&token));
        Ok((token, lifetime.unwrap_or(USUAL_LIFETIME).min(LONGEST_LIFETIME)))
    }
}

/// By the `exp` of a JWT.
fn time_left(token: &str) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expiry =
        Duration::from_secs(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?);
    expiry.checked_sub(SystemTime::now().duration_since(UNIX_EPOCH).ok()?)
}
