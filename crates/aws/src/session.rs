//! Where requests go and who signs them. Nothing is looked up before the first request.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use aws_credential_types::Credentials;
use skippr_error::{Error, ErrorKind, Result};
use skippr_http::Uri;

use crate::chain;
use crate::endpoint::{self, Variant};
use crate::failure::{Failure, NO_CREDENTIALS, Outcome};
use crate::http::{Reply, SILENCE, exchange, header};
use crate::request::{Request, Verdict};
use crate::retries::Retries;
use crate::s3::Encryption;
use crate::signing::{Scope, Unsigned, signature};

/// A run cannot stop while a request lasts, so none begins another attempt after this long.
const PATIENCE: Duration = Duration::from_secs(45);
const FIRST_REGION: &str = "us-east-1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Service {
    /// In hosts, signatures and IAM actions.
    pub(crate) name: &'static str,
    pub(crate) target: &'static str,
    pub(crate) json_version: &'static str,
}

pub const SQS: Service = Service { name: "sqs", target: "AmazonSQS", json_version: "1.0" };
pub const GLUE: Service = Service { name: "glue", target: "AWSGlue", json_version: "1.1" };
pub const ATHENA: Service = Service { name: "athena", target: "AmazonAthena", json_version: "1.1" };
pub const DYNAMODB: Service =
    Service { name: "dynamodb", target: "DynamoDB_20120810", json_version: "1.0" };
pub(crate) const S3: Service = Service { name: "s3", target: "", json_version: "" };

/// Not `Debug`: it may hold a secret.
#[derive(Clone, Default)]
pub enum Login {
    #[default]
    Chain,
    ChainOrAnonymous,
    Anonymous,
    Keys {
        id: String,
        secret: String,
    },
    Lent(Arc<dyn Lender>),
}

/// Not `Debug`, as it holds secrets.
#[derive(Clone)]
pub struct LentKeys {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

/// Gives out keys that expire, as an Iceberg catalog does for a table's files.
pub trait Lender: Send + Sync {
    /// It is called for each request, and so keeps the keys until they are due for renewal.
    fn keys(&self) -> Result<LentKeys>;

    /// A server has refused the key of this id, which may have expired.
    fn note_refusal(&self, id: &str);
}

/// A role to assume with the credentials of the login.
#[derive(Clone)]
pub struct Role {
    pub arn: String,
    pub external_id: Option<String>,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub region: Option<String>,
    pub endpoint_url: Option<String>,
    /// The endpoint if neither the settings nor the environment name one.
    pub usual_endpoint: Option<String>,
    pub login: Login,
    pub role: Option<Role>,
    pub path_style: Option<bool>,
    /// Agrees to pay for requests to a bucket whose owner demands that.
    pub requester_pays: bool,
    pub encryption: Option<Encryption>,
    /// Where these settings stand, for messages.
    pub place: String,
    /// Says whether the run is to stop. A server that stays silent then gets no second try.
    pub is_stopping: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

pub struct Session {
    settings: Settings,
    service: Service,
    /// A bucket may correct it.
    region: Mutex<Option<String>>,
    endpoint: OnceLock<Result<Option<String>>>,
    variant: OnceLock<Result<Variant>>,
    /// With the time to renew them.
    credentials: Mutex<Option<(Option<Credentials>, SystemTime)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_region(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn checked_endpoint(url: &str, place: &str) -> Result<String> {
    let is_web =
        |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
    match url.parse().is_ok_and(is_web) && !url.contains('@') {
        true => Ok(url.trim_end_matches('/').into()),
        false => Err(Error::config(format!("{place}: the endpoint is not a plain URL"))
            .fix("write it like http://localhost:4566, with no user or password")),
    }
}

impl Session {
    pub(crate) fn new(service: Service, settings: Settings) -> Result<Self> {
        let Settings { region, endpoint_url, place, .. } = &settings;
        if region.as_ref().is_some_and(|name| !is_region(name)) {
            return Err(
                Error::config(format!("{place}: that is no region")).fix("write it like us-east-1")
            );
        }
        let endpoint = match endpoint_url {
            Some(url) => OnceLock::from(Ok(Some(checked_endpoint(url, place)?))),
            None => OnceLock::new(),
        };
        Ok(Self {
            region: Mutex::new(region.clone()),
            endpoint,
            variant: OnceLock::new(),
            credentials: Mutex::default(),
            service,
            settings,
        })
    }

    pub(crate) fn chosen_endpoint(&self) -> Option<&str> {
        self.settings.endpoint_url.as_deref().map(|url| url.trim_end_matches('/'))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn place(&self) -> &str {
        &self.settings.place
    }

    /// Every request may arrive twice, since a reply can be lost.
    pub(crate) fn send(&self, request: &Request) -> Outcome<Reply> {
        let (mut attempts, mut has_moved, start) = (0, false, Instant::now());
        let (mut retries, mut has_renewed) = (Retries::default(), false);
        let mut may_yet_apply = false;
        loop {
            let (region, credentials) = (self.region()?, self.credentials()?);
            let origin = self.origin(request.bucket, &region)?;
            let signed = self.signed(request, &origin, &region, credentials.as_ref())?;
            let reply = exchange(signed, *SILENCE + request.wait);
            let mut failure = match reply.map(|reply| (request.judge(&reply), reply)) {
                Ok((Verdict::Done, reply)) => return Ok(reply),
                Ok((Verdict::Unknown, _)) => Failure::garbled(request, self.place()),
                Ok((Verdict::Refused, reply)) => {
                    let elsewhere = header(&reply, "x-amz-bucket-region")
                        .filter(|named| *named != region && is_region(named));
                    if elsewhere.is_some() && !std::mem::replace(&mut has_moved, true) {
                        *lock(&self.region) = elsewhere.map(Into::into);
                        continue;
                    }
                    let is_signed = credentials.is_some();
                    let failure =
                        Failure::refused(request, &reply, &region, is_signed, self.place());
                    match self.settings.login {
                        Login::Lent(_) => failure.of_lent_keys(request, self.place()),
                        _ => failure,
                    }
                }
                Err(cause) => Failure::unanswered(request, &origin, &cause),
            };
            // Stores differ in their codes for expired keys, and a reply to HEAD has no code.
            if let (Login::Lent(lender), Some(refused), 400 | 401 | 403) =
                (&self.settings.login, &credentials, failure.status)
                && !std::mem::replace(&mut has_renewed, true)
            {
                lender.note_refusal(refused.access_key_id());
                continue;
            }
            if failure.has_expired() {
                self.forget_credentials();
            }
            attempts += 1;
            log::debug!("attempt {attempts}: {}", failure.error.summary());
            let is_stopping = self.settings.is_stopping.as_ref().is_some_and(|asked| asked());
            if !failure.may_pass()
                || failure.has_ended_upload(request)
                || (is_stopping && start.elapsed() >= *SILENCE)
                || start.elapsed() > PATIENCE + request.wait
                || !retries.pause()
            {
                // A refusal says nothing of an earlier attempt at a write that got no answer.
                if may_yet_apply && !matches!(request.method, "GET" | "HEAD") {
                    failure.error.kind = ErrorKind::Retry;
                }
                return Err(failure);
            }
            may_yet_apply |= !(400..500).contains(&failure.status);
        }
    }

    pub(crate) fn forget_credentials(&self) {
        *lock(&self.credentials) = None;
    }

    pub(crate) fn region(&self) -> Result<String> {
        let mut known = lock(&self.region);
        if known.is_none() {
            // A bucket says where it is, and an emulator does not care.
            let may_guess = self.service == S3 || self.endpoint()?.is_some();
            *known = chain::region(!may_guess)?.or(may_guess.then(|| FIRST_REGION.into()));
        }
        known.clone().ok_or_else(|| {
            Error::config(format!("no AWS region is set for {}", self.service.name))
                .fix(format!("set AWS_REGION, or the region at {}", self.place()))
        })
    }

    fn endpoint(&self) -> Result<Option<String>> {
        let look_up = || {
            let chosen = chain::endpoint(self.service.name, FIRST_REGION)?;
            let chosen =
                chosen.map(|url| checked_endpoint(&url, "AWS_ENDPOINT_URL")).transpose()?;
            Ok(chosen.or(self.settings.usual_endpoint.clone()))
        };
        self.endpoint.get_or_init(look_up).clone()
    }

    /// The endpoint's URL, and whether the user has chosen it.
    fn endpoint_in(&self, region: &str) -> Result<(String, bool)> {
        let variant = self.variant.get_or_init(|| chain::variant(FIRST_REGION)).clone()?;
        let standard = endpoint::url(self.service, region, variant);
        // A queue's URL names the ordinary endpoint, whichever one is used to reach the queue.
        let is_ordinary = |url: &String| {
            self.settings.usual_endpoint.as_ref() == Some(url)
                && *url == endpoint::url(self.service, region, Variant::default())
        };
        match self.endpoint()?.filter(|url| !is_ordinary(url)) {
            None => Ok((standard, false)),
            Some(url) if variant.is_fips && url != standard && !url.contains("-fips.") => {
                Err(Error::config(format!("{}: {url} is no FIPS endpoint", self.place()))
                    .cause("AWS_USE_FIPS_ENDPOINT or the profile's use_fips_endpoint asks for one")
                    .fix("name a FIPS endpoint or none, or turn that setting off"))
            }
            Some(url) => Ok((url, true)),
        }
    }

    fn origin(&self, bucket: Option<&str>, region: &str) -> Result<String> {
        let (endpoint, is_chosen) = self.endpoint_in(region)?;
        let is_label = |bucket: &str| {
            bucket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let path_style = self.settings.path_style.unwrap_or(is_chosen);
        Ok(match bucket {
            None => endpoint,
            Some(bucket) if path_style || !is_label(bucket) => format!("{endpoint}/{bucket}"),
            Some(bucket) => endpoint.replacen("://", &format!("://{bucket}."), 1),
        })
    }

    pub(crate) fn credentials(&self) -> Result<Option<Credentials>> {
        match &self.settings.login {
            Login::Anonymous => return Ok(None),
            Login::Keys { id, secret } => {
                return Ok(Some(Credentials::new(id, secret, None, None, "config")));
            }
            Login::Lent(lender) => {
                let LentKeys { id, secret, session_token } = lender.keys()?;
                return Ok(Some(Credentials::new(id, secret, session_token, None, "lent")));
            }
            Login::Chain | Login::ChainOrAnonymous => {}
        }
        let (mut cached, now) = (lock(&self.credentials), SystemTime::now());
        if let Some((credentials, _)) = cached.as_ref().filter(|(_, renewal)| now < *renewal) {
            return Ok(credentials.clone());
        }
        let old = cached.take().and_then(|(old, _)| old);
        let old = old.filter(|old| old.expiry().is_some_and(|end| now < end));
        let credentials = match chain::credentials(&self.region()?, self.settings.role.as_ref()) {
            Ok(None) | Err(_) if old.is_some() => old,
            Ok(None)
                if let Some(name) =
                    std::env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty()) =>
            {
                return Err(Error::config(format!(
                    "the AWS profile \"{name}\" is missing, or has no credentials"
                ))
                .fix("correct AWS_PROFILE; `aws configure list-profiles` shows the names"));
            }
            Ok(None) if matches!(self.settings.login, Login::Chain) => {
                return Err(Error::config("no AWS credentials were found").fix(NO_CREDENTIALS));
            }
            fresh => fresh?,
        };
        *cached = Some((credentials.clone(), chain::renewal(credentials.as_ref())));
        Ok(credentials)
    }

    fn signed<'a>(
        &self,
        request: &Request<'a>,
        origin: &str,
        region: &str,
        credentials: Option<&Credentials>,
    ) -> Result<skippr_http::Request<&'a [u8]>> {
        let malformed = || {
            Error::config(&request.what).cause("the request cannot be formed").fix(format!(
                "look for stray characters in the AWS credentials, and at {}",
                self.place()
            ))
        };
        let url = format!("{origin}{}", request.path);
        let mut http = skippr_http::Request::builder().method(request.method).uri(&url);
        for (name, value) in &request.headers {
            http = http.header(*name, value);
        }
        if let Some(credentials) = credentials {
            let headers = request.headers.iter().map(|(name, value)| (*name, &**value));
            let unsigned = Unsigned { method: request.method, url: &url, body: request.body };
            let scope = Scope { name: self.service.name, region, shows_digest: self.service == S3 };
            for (name, value) in
                signature(&unsigned, headers, &scope, credentials).ok_or_else(malformed)?
            {
                http = http.header(name, value);
            }
        }
        http.body(request.body).map_err(|_| malformed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucket_goes_in_the_host_unless_a_certificate_would_not_match() {
        let session = Session::new(S3, Settings::default()).unwrap();
        session.endpoint.set(Ok(None)).unwrap();
        assert!(session.variant.set(Ok(Variant::default())).is_ok());
        let origin = |bucket, region| session.origin(Some(bucket), region).unwrap();
        assert_eq!(origin("a-1", "eu-west-1"), "https://a-1.s3.eu-west-1.amazonaws.com");
        assert_eq!(origin("a.b", "cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn/a.b");
    }
}
