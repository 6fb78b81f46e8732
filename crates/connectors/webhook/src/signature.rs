//! HMAC-SHA256 signatures, in the spellings of the usual senders.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use hyper::HeaderMap;
use hyper::header::HeaderName;
use sha2::Sha256;
use skippr_config::Secret;

use crate::refusal::Refusal;

/// How far a signed time may be from ours. It is the default of Stripe's and Slack's own libraries.
const TOLERANCE_SECONDS: u64 = 300;
const SLACK_TIME_HEADER: &str = "x-slack-request-timestamp";

pub struct Signature {
    pub header: HeaderName,
    secret: Secret,
}

impl Signature {
    pub fn new(header: HeaderName, secret: Secret) -> Self {
        Self { header, secret }
    }

    /// The header is a digest of the body, perhaps after `sha256=`. Or it is Stripe's
    /// `t=TIME,v1=DIGEST`, which signs `TIME.BODY` and has several digests while a secret is rolled.
    /// Or it is Slack's `v0=DIGEST`, which signs `v0:TIME:BODY` and has the time in another header.
    pub fn check(&self, headers: &HeaderMap, body: &[u8]) -> Result<(), Refusal> {
        let text_of = |name: &str| {
            headers.get(name).and_then(|value| value.to_str().ok()).ok_or(Refusal::WrongSignature)
        };
        let value = text_of(self.header.as_str())?;
        let named = |name| value.split(',').filter_map(move |part| part.trim().strip_prefix(name));
        let time = if let Some(time) = named("t=").next() {
            self.verify(&[time.as_bytes(), b".", body], named("v1="))?;
            time
        } else if value.starts_with("v0=") {
            let time = text_of(SLACK_TIME_HEADER)?;
            self.verify(&[b"v0:", time.as_bytes(), b":", body], named("v0="))?;
            time
        } else {
            let digest = value.strip_prefix("sha256=").unwrap_or(value);
            return self.verify(&[body], std::iter::once(digest));
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let is_fresh = time.parse().is_ok_and(|time| now.abs_diff(time) <= TOLERANCE_SECONDS);
        is_fresh.then_some(()).ok_or(Refusal::StaleSignature)
    }

    fn verify<'a>(
        &self,
        signed: &[&[u8]],
        digests: impl Iterator<Item = &'a str>,
    ) -> Result<(), Refusal> {
        // The line end that a secret's file often has is no part of the sender's key.
        let mut mac = Hmac::<Sha256>::new_from_slice(self.secret.expose().trim().as_bytes())
            .map_err(|_| Refusal::WrongSignature)?;
        signed.iter().for_each(|part| mac.update(part));
        // `verify_slice` takes constant time, and no digest that is cut short.
        let matches = |digest: Vec<u8>| mac.clone().verify_slice(&digest).is_ok();
        digests.filter_map(decode).any(matches).then_some(()).ok_or(Refusal::WrongSignature)
    }
}

/// 32 bytes are 64 characters in hex, and 44 in base64.
fn decode(digest: &str) -> Option<Vec<u8>> {
    if digest.len() != 64 {
        return BASE64_STANDARD.decode(digest).ok();
    }
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let pairs = digest.as_bytes().as_chunks().0.iter();
    pairs.map(|&[high, low]| Some((digit(high)? << 4) | digit(low)?)).collect()
}
