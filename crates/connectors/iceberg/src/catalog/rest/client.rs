//! Requests to a REST catalog: where they go, when they are repeated, and what a refusal means.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use skippr_aws::{Failure, Outcome, Retries, Unsigned};
use skippr_connector::{Stop, server_timeout};
use skippr_error::{Error, ErrorKind, Result};
use skippr_http::{Reply, Uri, header};

use super::authentication::Authentication;
use super::endpoint::{Endpoint, encoded};

/// A run cannot stop while a request lasts, so none begins another attempt after this long.
const PATIENCE: Duration = Duration::from_secs(45);
const LONGEST_MESSAGE: usize = 400;

/// The catalog's settings. Some catalogs give numbers and booleans as such, and not as text.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub(super) struct Properties(pub HashMap<String, Value>);

impl Properties {
    pub fn get(&self, key: &str) -> Option<String> {
        match self.0.get(key)? {
            Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
            Value::Null => None,
            other => Some(other.to_string()),
        }
    }

    /// These, with `others` over them.
    pub fn under(mut self, others: Option<&Properties>) -> Self {
        self.0.extend(others.into_iter().flat_map(|others| others.0.clone()));
        self
    }
}

pub(crate) struct RestOptions {
    pub endpoint: Endpoint,
    pub prefix: Option<String>,
    pub warehouse: Option<String>,
    pub authentication: Authentication,
    /// Whether to use the keys that the catalog lends for a table's files.
    pub borrows_keys: bool,
    pub allows_http: bool,
    pub place: String,
    pub stop: Stop,
}

/// What `/v1/config` has said.
pub(super) struct ServerConfig {
    endpoint: Endpoint,
    /// What all paths start with, the prefix included.
    root: String,
    pub properties: Properties,
}

pub(super) struct Client {
    pub options: RestOptions,
    config: OnceLock<ServerConfig>,
}

/// The attempts that one operation has left.
pub(super) struct Attempts<'a> {
    retries: Retries,
    start: Instant,
    stop: &'a Stop,
}

impl Attempts<'_> {
    /// Waits before a further attempt. Returns false, at once, if none is left.
    pub fn pause(&mut self) -> bool {
        let patience = if self.stop.is_requested() { server_timeout() } else { PATIENCE };
        self.start.elapsed() < patience && self.retries.pause()
    }
}

impl Client {
    pub fn new(options: RestOptions) -> Self {
        Self { options, config: OnceLock::new() }
    }

    pub fn attempts(&self) -> Attempts<'_> {
        Attempts { retries: Retries::default(), start: Instant::now(), stop: &self.options.stop }
    }

    pub fn config(&self) -> Result<&ServerConfig> {
        #[derive(Deserialize)]
        struct Answer {
            defaults: Option<Properties>,
            overrides: Option<Properties>,
        }
        if let Some(config) = self.config.get() {
            return Ok(config);
        }
        let RestOptions { endpoint, warehouse, allows_http, place, .. } = &self.options;
        let query = warehouse.as_ref().map(|name| format!("?warehouse={}", encoded(name)));
        let url = format!("{}/v1/config{}", endpoint.url, query.unwrap_or_default());
        let what = format!("cannot reach the Iceberg catalog at {}", endpoint.url);
        let Answer { defaults, overrides } =
            self.repeating(|| self.send(endpoint, &url, None, &what))?;
        let endpoint = match overrides.as_ref().and_then(|overrides| overrides.get("uri")) {
            Some(url) => {
                Endpoint::parse(url.trim_end_matches('/'), "the uri that the catalog names", place)?
            }
            None => endpoint.clone(),
        };
        if self.options.borrows_keys || !matches!(self.options.authentication, Authentication::None)
        {
            endpoint.check_private(*allows_http, place)?;
        }
        let properties = defaults.unwrap_or_default().under(overrides.as_ref());
        // A prefix may have several parts. The catalog has encoded its own.
        let chosen = self.options.prefix.as_ref().map(|prefix| {
            Vec::from_iter(prefix.split('/').map(|part| encoded(part).to_string())).join("/")
        });
        let demanded = overrides.and_then(|overrides| overrides.get("prefix"));
        let prefix = demanded.or(chosen).or(properties.get("prefix")).unwrap_or_default();
        let root = format!("{}/v1/{}", endpoint.url, prefix.trim_matches('/'));
        if root.parse::<Uri>().is_err() || root.contains(['?', '#']) {
            return Err(Error::config(what)
                .cause("the prefix that it names cannot be part of a URL")
                .fix(format!("check the warehouse at {place}")));
        }
        let root = root.trim_end_matches('/').into();
        Ok(self.config.get_or_init(|| ServerConfig { endpoint, root, properties }))
    }

    /// `what` is what a failure is called.
    pub fn get<T: DeserializeOwned>(&self, path: &str, what: &str) -> Outcome<T> {
        let ServerConfig { endpoint, root, .. } = self.config()?;
        self.repeating(|| self.send(endpoint, &format!("{root}/{path}"), None, what))
    }

    /// Makes one attempt. After a failure that may pass, the request may have been carried out.
    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value, what: &str) -> Outcome<T> {
        let ServerConfig { endpoint, root, .. } = self.config()?;
        self.send(endpoint, &format!("{root}/{path}"), Some(body.to_string().as_bytes()), what)
    }

    pub fn repeating<T>(&self, attempt: impl Fn() -> Outcome<T>) -> Outcome<T> {
        let mut attempts = self.attempts();
        loop {
            match attempt() {
                Err(failure) if failure.may_pass() && attempts.pause() => {
                    log::debug!("trying again: {}", failure.error.summary());
                }
                outcome => return outcome,
            }
        }
    }

    fn send<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        url: &str,
        body: Option<&[u8]>,
        what: &str,
    ) -> Outcome<T> {
        let RestOptions { authentication, borrows_keys, place, .. } = &self.options;
        let method = if body.is_some() { "POST" } else { "GET" };
        let request = Unsigned { method, url, body: body.unwrap_or_default() };
        let mut has_renewed = false;
        loop {
            let credentials = authentication.headers(&request)?;
            let others = [
                Some(("accept", "application/json")),
                body.map(|_| ("content-type", "application/json")),
                borrows_keys.then_some(("x-iceberg-access-delegation", "vended-credentials")),
            ];
            let others =
                others.into_iter().flatten().map(|(name, text)| (name.into(), text.into()));
            let headers: Vec<_> = credentials.iter().cloned().chain(others).collect();
            let reply = endpoint.exchange(method, url, &headers, request.body, what)?;
            // AWS, and some other servers, answer 403 to credentials that have expired.
            if matches!(reply.status().as_u16(), 401 | 403 | 419)
                && !std::mem::replace(&mut has_renewed, true)
                && authentication.renew()
            {
                continue;
            }
            if !reply.status().is_success() {
                return Err(self.refusal(&reply, &credentials, what));
            }
            // The parser's message is left out, since it may quote a lent key.
            return serde_json::from_slice(reply.body()).map_err(|_| {
                Error::new(ErrorKind::Retry, what)
                    .cause("the answer is empty, cut off, or not from an Iceberg catalog")
                    .fix(format!(
                        "run the command again; if it stays so, check catalog.uri at {place}"
                    ))
                    .into()
            });
        }
    }

    /// The failure's code is the error's type, and is empty unless a catalog has sent the reply.
    fn refusal(&self, reply: &Reply, credentials: &[(String, String)], what: &str) -> Failure {
        use ErrorKind::{Config, Conflict, Retry};
        let RestOptions { authentication, place, .. } = &self.options;
        let (status, body) = (reply.status(), serde_json::from_slice::<Value>(reply.body()));
        let body = body.unwrap_or_default();
        let aws_code = header(reply, "x-amzn-errortype").and_then(|code| code.split(':').next());
        let code = body["error"]["type"]
            .as_str()
            .or(aws_code)
            .or(body["error"].is_object().then_some("error"));
        let message = [&body["error"]["message"], &body["message"], &body["Message"]];
        let message = message.into_iter().find_map(Value::as_str);
        let is_unknown_caller = matches!(status.as_u16(), 401 | 419)
            || (status == 403 && matches!(authentication, Authentication::None))
            || (status == 403
                && message.is_some_and(|text| {
                    text.contains("signature") || text.contains("security token")
                }));
        let (kind, fix) = match status.as_u16() {
            _ if is_unknown_caller => (Config, authentication.fix(place)),
            403 => (Config, "give this user that privilege in the catalog".into()),
            409 => (Conflict, "run the command again".into()),
            408 | 429 | 500 | 502.. => {
                (Retry, "the catalog is busy or failing; run the command again".into())
            }
            300..400 => (Config, format!("set catalog.uri at {place} to where it redirects")),
            _ => {
                (Config, format!("check catalog.uri, the warehouse and table_namespace at {place}"))
            }
        };
        // A server that cannot tell who is calling may repeat what it was sent, in any form.
        let message = message.filter(|_| !is_unknown_caller);
        let mut cause =
            Vec::from_iter([Some(&*status.to_string()), code, message].into_iter().flatten())
                .join(": ");
        for (name, value) in credentials {
            if matches!(&**name, "authorization" | "x-amz-security-token") {
                cause = cause.replace(value.trim_start_matches("Bearer "), "…");
            }
        }
        cause.truncate(cause.floor_char_boundary(LONGEST_MESSAGE));
        Failure {
            code: code.unwrap_or_default().into(),
            status: status.as_u16(),
            error: Box::new(
                Error::new(kind, what).cause(cause.replace(char::is_control, " ")).fix(fix),
            ),
        }
    }
}
