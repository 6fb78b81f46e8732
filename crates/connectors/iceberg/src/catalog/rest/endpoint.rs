//! The URLs of a catalog, and one exchange with it.

use std::net::IpAddr;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use skippr_connector::server_timeout;
use skippr_error::{Error, ErrorKind, Result};
use skippr_http::{Client, Reply, Request, Uri};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `text` as one part of a path, or one value of a query or a form.
pub(super) fn encoded(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

/// A URL that has no secret in it, and so may be shown.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub url: String,
    pub host: String,
    /// It has TLS, or is on this machine.
    pub is_private: bool,
}

impl Endpoint {
    /// `what` names the URL in messages, such as `catalog.uri`.
    pub fn parse(url: &str, what: &str, place: &str) -> Result<Self> {
        let uri = url.parse::<Uri>().ok().filter(|_| !url.contains(['@', '?', '#']));
        match uri.as_ref().map(|uri| (uri.scheme_str(), uri.host())) {
            Some((Some(scheme @ ("http" | "https")), Some(host))) if !host.is_empty() => {
                let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
                let is_loopback = host == "localhost" || address.is_ok_and(|ip| ip.is_loopback());
                Ok(Self {
                    url: url.into(),
                    host: host.into(),
                    is_private: scheme == "https" || is_loopback,
                })
            }
            _ => Err(Error::config(format!("{place}: {what} is not a plain URL"))
                .fix("write it like https://host/path, with no user, password or query")),
        }
    }

    /// Fails if secrets that go to or from it could be read on their way.
    pub fn check_private(&self, allows_http: bool, place: &str) -> Result<()> {
        if self.is_private || allows_http {
            return Ok(());
        }
        Err(Error::config(format!("{place}: credentials would travel unencrypted"))
            .cause(format!("{} is plain HTTP, and not on this machine", self.url))
            .fix("use https, or set `allow_http: true` in catalog if you trust the network"))
    }

    /// Any status is a reply. No redirect is followed, since it would take the credentials along.
    pub(super) fn exchange(
        &self,
        method: &str,
        url: &str,
        headers: &[(String, String)],
        body: &[u8],
        what: &str,
    ) -> Result<Reply> {
        static CLIENT: LazyLock<Client> = LazyLock::new(|| Client::new(None));
        let mut request = Request::builder().method(method).uri(url);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let request = request.body(body).map_err(|_| {
            Error::config(what).cause("the request cannot be formed").fix(
                "look for stray characters, such as a line break, in the catalog's credentials",
            )
        })?;
        CLIENT.exchange(request, server_timeout()).map_err(|cause| {
            let text = cause.to_string();
            let (kind, fix) = match text.contains("certificate") {
                true => (
                    ErrorKind::Config,
                    "check the URL, or set SSL_CERT_FILE to its authority's PEM file",
                ),
                false => {
                    (ErrorKind::Retry, "check the network and the URL, and run the command again")
                }
            };
            let cause =
                format!("no answer from {} ({})", self.url, text.trim_start_matches("io: "));
            Error::new(kind, what).cause(cause).fix(fix)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tls_and_loopback_are_private() {
        let is_private = |url| Endpoint::parse(url, "", "").unwrap().is_private;
        assert!(
            ["https://a.example", "http://localhost:1", "http://127.0.0.2", "http://[::1]:1"]
                .into_iter()
                .all(is_private)
        );
        assert!(
            !["http://a.example", "http://127.0.0.1.example", "http://localhost.example"]
                .into_iter()
                .any(is_private)
        );
    }
}
