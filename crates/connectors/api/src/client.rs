//! Sends a request until it has an answer: with credentials, retries and redirects.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use skippr_connector::{Backoff, Stop};
use skippr_decode::Unpacker;
use skippr_error::{Error, ErrorKind, Result};
use url::{Host, Origin, Url};

use crate::auth::Auth;
use crate::reply::{Body, Reply};
use crate::secrets::Secrets;
use crate::throttle::{Throttle, requested_pause};

const MAX_REDIRECTS: usize = 10;
/// How often one request may be told to slow down.
const MAX_THROTTLINGS: u32 = 20;
/// A server that has never answered is more likely a wrong address than an outage.
const RETRIES_AT_FIRST: u32 = 2;

/// Not `Debug`: it may hold secrets.
#[derive(Clone)]
pub(crate) struct Request {
    pub url: Url,
    pub headers: Vec<(String, String)>,
    /// The parameters of the config that are credentials. A next URL may leave them out.
    pub secret_params: Vec<(String, String)>,
    /// With one, it is a POST.
    pub body: Option<Vec<u8>>,
    /// The version that has landed, which the server need not send again.
    pub etag: Option<String>,
    /// It asks for a page that may not exist, which some APIs answer with a 500.
    pub is_probe: bool,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self {
            url,
            headers: Vec::new(),
            secret_params: Vec::new(),
            body: None,
            etag: None,
            is_probe: false,
        }
    }
}

/// What lasts from one scan to the next.
pub(crate) struct Client {
    pub http: skippr_http::Client,
    /// The only one that gets credentials, and the config's headers and bodies.
    pub origin: Origin,
    pub auth: Auth,
    pub secrets: Secrets,
    pub throttle: Throttle,
    pub retries: u32,
    pub silence: Duration,
    pub has_had_reply: AtomicBool,
    /// Some reply has had a `Link` header for its pages, so one without is the last.
    pub has_had_links: AtomicBool,
}

/// The client within one scan.
pub(crate) struct Session {
    pub client: Arc<Client>,
    pub stop: Stop,
    pub unpacker: Unpacker,
    /// It only takes a look: at the start of a large body, and with few retries.
    pub is_peek: bool,
    warnings: Mutex<Vec<String>>,
}

impl Session {
    pub fn new(client: Arc<Client>, stop: Stop, unpacker: Unpacker) -> Self {
        Self { client, stop, unpacker, is_peek: false, warnings: Mutex::default() }
    }

    pub fn warn(&self, warning: String) {
        // A look has no scan that would report it.
        if self.is_peek {
            return log::warn!("{warning}");
        }
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The last reply, whatever its status, once redirects and retries are used up.
    pub fn send(&self, request: &Request) -> Result<Reply> {
        let mut request = Cow::Borrowed(request);
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.send_authorized(&request)?;
            let location =
                reply.header("location").filter(|_| matches!(reply.status, 301..=303 | 307 | 308));
            let Some(location) = location else { return Ok(reply) };
            let url = self.onward(&request.url, location)?;
            let body = request.body.clone().filter(|_| reply.status != 303);
            request = Cow::Owned(Request { url, body, ..request.into_owned() });
        }
        Err(Error::config(format!("it redirects over {MAX_REDIRECTS} times"))
            .fix("check the URL, and whether it wants a login"))
    }

    /// Where a server's reference to another URL leads, if it may be followed.
    pub fn onward(&self, from: &Url, reference: &str) -> Result<Url> {
        let url =
            from.join(reference.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url
            .ok_or_else(|| Error::data("it names a URL that is not valid").fix("check `paging`"))?;
        let _ = (url.set_username(""), url.set_password(None));
        url.set_fragment(None);
        // A server behind a proxy often does not know that it is reached over TLS.
        if from.scheme() == "https" && url.scheme() == "http" && url.host() == from.host() {
            let _ = url.set_scheme("https");
        }
        let is_downgrade = from.scheme() == "https" && url.scheme() == "http";
        if url.origin() != from.origin()
            && (is_downgrade || (is_internal(&url) && !is_internal(from)))
        {
            let place = url.origin().ascii_serialization();
            let cause = if is_downgrade {
                "which has no TLS"
            } else {
                "an address of this machine or its host"
            };
            return Err(Error::data(format!("it leads on to {place}, {cause}"))
                .fix("if that is meant, name it in `url`"));
        }
        Ok(url)
    }

    fn send_authorized(&self, request: &Request) -> Result<Reply> {
        let (client, mut request) = (&self.client, request.clone());
        if request.url.origin() != client.origin {
            return self.send_as_it_is(&self.without_credentials(request)?);
        }
        if let Auth::Param(name, value) = &client.auth {
            request.secret_params.push((name.clone(), value.clone()));
        }
        for (name, value) in &request.secret_params {
            if !request.url.query_pairs().any(|(other, _)| other == **name) {
                request.url.query_pairs_mut().append_pair(name, value);
            }
        }
        let with_header = |name: &str, value: String| {
            let mut request = request.clone();
            request.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
            request.headers.push((name.into(), value));
            self.send_as_it_is(&request)
        };
        match &client.auth {
            Auth::None | Auth::Param(..) => self.send_as_it_is(&request),
            Auth::Header(name, value) => with_header(name, value.clone()),
            Auth::Tokens(tokens) => {
                let token = tokens.access(self, None)?;
                let reply = with_header("authorization", format!("Bearer {token}"))?;
                if reply.status != 401 {
                    return Ok(reply);
                }
                with_header(
                    "authorization",
                    format!("Bearer {}", tokens.access(self, Some(&token))?),
                )
            }
        }
    }

    /// Any header or body of the config may have come from a variable, so none goes along.
    fn without_credentials(&self, request: Request) -> Result<Request> {
        let (secrets, mut url) = (&self.client.secrets, request.url);
        remove_params(&mut url, |pair| secrets.is_in(pair));
        if request.body.is_some() || secrets.is_in(url.path()) {
            let place = url.origin().ascii_serialization();
            return Err(Error::data(format!("it leads on to {place}"))
                .cause("a body or a credential is sent only to the origin of `url`")
                .fix("if that is meant, name it in `url`"));
        }
        Ok(Request { etag: request.etag, is_probe: request.is_probe, ..Request::get(url) })
    }

    /// With retries, but with no credentials added and no redirect followed.
    pub fn send_as_it_is(&self, request: &Request) -> Result<Reply> {
        let client = &self.client;
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        let (mut failures, mut throttlings) = (0, 0);
        loop {
            client.throttle.wait(&self.stop)?;
            let outcome = self.send_once(request);
            let asked = outcome.as_ref().ok().and_then(|reply| requested_pause(&reply.headers));
            let (count, most) = match outcome.as_ref().map(|reply| reply.status) {
                Ok(429) => (&mut throttlings, MAX_THROTTLINGS),
                Ok(403) if asked.is_some() => (&mut throttlings, MAX_THROTTLINGS),
                Ok(500) if request.is_probe => {
                    (&mut failures, client.retries.min(RETRIES_AT_FIRST))
                }
                Ok(408 | 500 | 502..=504 | 507..) => (&mut failures, client.retries),
                Err(error) if error.kind == ErrorKind::Retry => {
                    let is_known = client.has_had_reply.load(Ordering::Relaxed);
                    (
                        &mut failures,
                        if is_known {
                            client.retries
                        } else {
                            client.retries.min(RETRIES_AT_FIRST)
                        },
                    )
                }
                _ => return outcome,
            };
            *count += 1;
            // Somebody waits for a look, and would take a long pause for a hang.
            if *count > most
                || (self.is_peek
                    && (*count > RETRIES_AT_FIRST || asked.is_some_and(|it| it.as_secs() > 5)))
            {
                return outcome;
            }
            // Many clients that were refused together should not come back together.
            let pause = asked
                .filter(|asked| !asked.is_zero())
                .unwrap_or_else(|| backoff.next_pause().mul_f64(0.75 + fastrand::f64() / 2.0));
            let why =
                outcome.map_or_else(|error| error.what, |reply| format!("HTTP {}", reply.status));
            let level = if pause.as_secs() >= 10 { log::Level::Warn } else { log::Level::Info };
            log::log!(
                level,
                "{}: {why}; trying again in {pause:.1?}",
                request.url.origin().ascii_serialization()
            );
            client.throttle.hold(pause);
        }
    }

    fn send_once(&self, request: &Request) -> Result<Reply> {
        let method = if request.body.is_some() { "POST" } else { "GET" };
        let mut builder = skippr_http::Request::builder().method(method).uri(request.url.as_str());
        let etag = request.etag.iter().map(|etag| ("if-none-match", &**etag));
        for (name, value) in
            request.headers.iter().map(|(name, value)| (&**name, &**value)).chain(etag)
        {
            builder = builder.header(name, value);
        }
        let built = builder.body(request.body.as_deref().unwrap_or_default()).map_err(|cause| {
            Error::config("the request cannot be made")
                .cause(cause)
                .fix("check `url`, `headers` and `auth` for line breaks and other stray characters")
        })?;
        let client = &self.client;
        let (head, body) = client
            .http
            .stream(built, client.silence)
            .map_err(|cause| self.unreachable(cause))?
            .into_parts();
        client.has_had_reply.store(true, Ordering::Relaxed);
        let body = Body::receive(body, self).map_err(|cause| match Error::within(&cause) {
            Some(wrapped) => wrapped.clone(),
            None => self.unreachable(cause.into()),
        })?;
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            url: request.url.clone(),
            body,
        })
    }
}

/// Leaves the other parameters as they are spelled, since a signature may cover that.
pub(crate) fn remove_params(url: &mut Url, is_unwanted: impl Fn(&str) -> bool) {
    let pairs = url.query().unwrap_or_default().split('&');
    let kept: Vec<_> = pairs.filter(|pair| !pair.is_empty() && !is_unwanted(pair)).collect();
    let query = kept.join("&");
    url.set_query(Some(&*query).filter(|query| !query.is_empty()));
}

/// Whether it is this machine, or a link-local address, where clouds hand out credentials.
fn is_internal(url: &Url) -> bool {
    let is_internal_v4 =
        |ip: std::net::Ipv4Addr| ip.is_loopback() || ip.is_link_local() || ip.is_unspecified();
    match url.host() {
        Some(Host::Ipv4(ip)) => is_internal_v4(ip),
        Some(Host::Ipv6(ip)) => {
            ip.is_loopback()
                || ip.is_unspecified()
                || ip.is_unicast_link_local()
                || ip.segments()[..2] == [0xfd00, 0xec2]
                || ip.to_ipv4_mapped().is_some_and(is_internal_v4)
        }
        Some(Host::Domain(name)) => matches!(
            name.trim_end_matches('.'),
            "localhost" | "metadata" | "metadata.google.internal"
        ),
        None => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_this_machine_are_known_in_any_spelling() {
        let is = |host: &str| is_internal(&format!("http://{host}/").parse().unwrap());
        assert!(
            ["127.1", "0x7f000001", "169.254.0.9", "[::ffff:127.0.0.1]", "[fe80::1]", "LOCALHOST."]
                .map(is)
                .iter()
                .all(|it| *it)
        );
        assert!(!is("192.0.2.1") && !is("example.com"));
    }
}
