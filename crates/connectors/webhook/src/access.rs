//! Who may add rows.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use skippr_config::Secret;
use subtle::ConstantTimeEq;

use crate::bodies::BodyKind;
use crate::form;
use crate::refusal::Refusal;
use crate::signature::Signature;

pub struct Access {
    /// Hashes are compared, so that the time taken does not even show the token's length.
    token_hash: Option<[u8; 32]>,
    signature: Option<Signature>,
}

impl Access {
    pub fn new(token: Option<&Secret>, signature: Option<Signature>) -> Self {
        // A header cannot carry the line end that a secret's file often has.
        let token_hash = token.map(|token| Sha256::digest(token.expose().trim()).into());
        Self { token_hash, signature }
    }

    /// Whether it asks for no secret.
    pub fn is_open(&self) -> bool {
        self.token_hash.is_none() && self.signature.is_none()
    }

    /// All that can be judged before the body is read.
    pub fn check_head(&self, head: &Parts) -> Result<(), Refusal> {
        if self.is_open() {
            return require_local_program(head);
        }
        if let Some(wanted) = &self.token_hash
            && !offered_tokens(head).any(|token| Sha256::digest(token).ct_eq(wanted).into())
        {
            return Err(Refusal::WrongToken);
        }
        match &self.signature {
            Some(it) if !head.headers.contains_key(&it.header) => Err(Refusal::WrongSignature),
            _ => Ok(()),
        }
    }

    pub fn check_body(&self, head: &Parts, body: &[u8]) -> Result<(), Refusal> {
        let Some(signature) = &self.signature else { return Ok(()) };
        // Gitea signs the JSON before it puts that into a form.
        signature.check(&head.headers, body).or_else(|refusal| {
            let is_form = matches!(BodyKind::of(&head.headers), BodyKind::Form);
            let payload = is_form.then(|| form::lone_payload(body)).flatten().ok_or(refusal)?;
            signature.check(&head.headers, &payload).map_err(|_| refusal)
        })
    }
}

/// Many senders can be given nothing but a URL, so that may hold the token in either of its places.
fn offered_tokens(head: &Parts) -> impl Iterator<Item = Vec<u8>> {
    let in_header = head.headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, credentials) = str::from_utf8(value.as_bytes()).ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("basic") {
            let login = BASE64_STANDARD.decode(credentials.trim()).ok()?;
            return login.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from);
        }
        scheme.eq_ignore_ascii_case("bearer").then(|| credentials.trim().into())
    });
    let mut query = head.uri.query().unwrap_or_default().split('&');
    let in_query = query.find_map(|pair| pair.strip_prefix("token="));
    in_header.into_iter().chain(in_query.map(|token| percent_decode_str(token).collect()))
}

/// Any page in the user's browser can post to loopback, and a tunnel lets the whole world do so.
///
/// A browser adds `Origin` to each POST. A site whose name has been made to resolve to this machine
/// still sends that name as `Host`, and so does a tunnel.
fn require_local_program(head: &Parts) -> Result<(), Refusal> {
    let is_loopback = |host: &HeaderValue| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let name = authority.host().trim_matches(['[', ']']);
            name.eq_ignore_ascii_case("localhost")
                || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
        })
    };
    if head.headers.contains_key(ORIGIN) || head.headers.contains_key("sec-fetch-site") {
        Err(Refusal::FromBrowser)
    } else if !head.headers.get_all(HOST).iter().all(is_loopback) {
        Err(Refusal::Forwarded)
    } else {
        Ok(())
    }
}
