//! The headers that land as fields.

use std::collections::BTreeMap;

use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use serde_json::Value;
use skippr_decode::FolderKey;

/// Parts of the names of headers that hold a credential.
const CREDENTIAL_PARTS: [&str; 15] = [
    "apikey",
    "accesskey",
    "authorization",
    "authentication",
    "cookie",
    "credential",
    "functionskey",
    "hmac",
    "jwt",
    "password",
    "privatekey",
    "secret",
    "signature",
    "subscriptionkey",
    "token",
];
/// The same, as whole words. The last four are where proxies repeat the URL, with its `?token=`.
const CREDENTIAL_WORDS: [&str; 6] = ["auth", "sig", "path", "referer", "uri", "url"];

pub fn may_hold_credential(header: &HeaderName) -> bool {
    let words: Vec<&str> = header.as_str().split(['-', '_']).collect();
    let joined = words.concat();
    CREDENTIAL_PARTS.iter().any(|part| joined.contains(part))
        || CREDENTIAL_WORDS.iter().any(|word| words.contains(word))
}

/// Each header, by the name of its field.
pub struct HeaderFields(BTreeMap<String, HeaderName>);

impl HeaderFields {
    /// The prefix keeps a header such as `Date` apart from the body's own field of that name.
    pub fn new(headers: Vec<HeaderName>) -> Self {
        let named = |header: HeaderName| {
            let name = header.as_str().replace(|letter: char| !letter.is_alphanumeric(), "_");
            (format!("header_{name}"), header)
        };
        Self(headers.into_iter().map(named).collect())
    }

    /// A missing header is null. One that is repeated is joined with commas, as HTTP defines it.
    pub fn of(&self, headers: &HeaderMap) -> Vec<FolderKey> {
        let field = |(name, header): (&String, &HeaderName)| {
            let values = headers.get_all(header).iter().map(text_of);
            let value = Value::from(values.reduce(|earlier, later| earlier + ", " + &later));
            FolderKey { name: name.clone(), value: value.to_string().into() }
        };
        self.0.iter().map(field).collect()
    }
}

/// What is not UTF-8 is Latin-1, which was HTTP's own encoding and loses no byte.
fn text_of(value: &HeaderValue) -> String {
    let bytes = value.as_bytes();
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), String::from)
}
