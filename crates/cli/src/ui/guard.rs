//! Who may see the page: a browser on this machine that has the token, and no other site in it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use hyper::header::{ALLOW, HOST, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Response, StatusCode};
use skippr_error::{Error, Result};
use skippr_wal::random_id;
use subtle::ConstantTimeEq;

use crate::http::response;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub struct Guard {
    pub token: String,
}

impl Guard {
    pub fn new() -> Result<Self> {
        Ok(Self { token: random_id()? + &random_id()? })
    }

    /// `None` if the request may go on.
    pub fn refusal(&self, request: &Parts, token: Option<&String>) -> Option<Response<String>> {
        // A site whose name has been made to resolve to this machine still sends that name. The port
        // may be any, as at the other end of an SSH tunnel.
        let is_local = |host: &HeaderValue| {
            let host = Authority::try_from(host.as_bytes()).ok();
            host.is_some_and(|host| {
                !host.as_str().contains('@') && loopback_ip(host.host()).is_some()
            })
        };
        let hosts: Vec<_> = request.headers.get_all(HOST).iter().collect();
        let has_token =
            token.is_some_and(|token| token.as_bytes().ct_eq(self.token.as_bytes()).into());
        let (status, why) = if !matches!(hosts[..], [host] if is_local(host)) {
            (
                StatusCode::FORBIDDEN,
                "This page answers only as localhost, or at a loopback address.",
            )
        } else if request.method != Method::GET {
            (StatusCode::METHOD_NOT_ALLOWED, "This page is read-only.")
        } else if !has_token {
            (
                StatusCode::FORBIDDEN,
                "Open the whole address that `skipprd ui` has printed. Its token is new at each start.",
            )
        } else {
            return None;
        };
        let mut refusal = response(status, "text/plain; charset=utf-8", format!("{why}\n"));
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET"));
        Some(refusal)
    }
}

pub fn with_headers(mut response: Response<String>) -> Response<String> {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// No name is looked up, since its answer could be any address.
fn loopback_ip(host: &str) -> Option<IpAddr> {
    match host.eq_ignore_ascii_case("localhost") {
        true => Some(Ipv4Addr::LOCALHOST.into()),
        false => host.trim_matches(['[', ']']).parse().ok().filter(IpAddr::is_loopback),
    }
}

pub fn loopback(address: &str) -> Result<SocketAddr> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or_else(|| {
        Error::config(format!("\"{address}\" is not HOST:PORT")).fix("write it like 127.0.0.1:8080")
    })?;
    loopback_ip(host).map(|ip| SocketAddr::new(ip, port)).ok_or_else(|| {
        Error::config(format!("the page is not served at {address}"))
            .cause("it shows rows and has no encryption, so it listens only on loopback")
            .fix(format!(
                "use 127.0.0.1:{port}; from another machine, reach that with `ssh -L {port}:127.0.0.1:{port} HOST`"
            ))
    })
}
