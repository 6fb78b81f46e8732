//! Keeps credentials out of messages, records and the state, even when a server repeats them.

use std::borrow::Cow;
use std::sync::{PoisonError, RwLock};

use memchr::memmem;
use url::Url;

use crate::json::folded;

const MASK: &str = "[secret]";
/// Anything shorter turns up in messages by chance.
const SHORTEST: usize = 4;
/// A password such as `postgres` may well be in the data too, which must not be changed for that.
const SHORTEST_IN_RECORDS: usize = 16;
/// Of those that were issued while it ran. The oldest are forgotten.
const MAX_ISSUED: usize = 64;

/// Whether a header or a parameter of this name carries a credential.
pub(crate) fn is_secret_name(name: &str) -> bool {
    const ENDINGS: [&str; 9] = [
        "token",
        "secret",
        "password",
        "apikey",
        "accesskey",
        "subscriptionkey",
        "signature",
        "credential",
        "authorization",
    ];
    let name = folded(name);
    let is_of_paging = ["page", "next", "continuation", "skip", "sync", "delta"]
        .iter()
        .any(|word| name.contains(word));
    matches!(&*name, "key" | "sig" | "auth" | "cookie" | "appid")
        || (!is_of_paging && ENDINGS.iter().any(|ending| name.ends_with(ending)))
}

/// Whether a URL seems to hold a credential: as its login, in its query or in its path.
pub fn has_credential(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| {
        let has_login = !url.username().is_empty() || url.password().is_some();
        has_login
            || url.query_pairs().any(|(name, _)| is_secret_name(&name))
            || !Secrets::default().shown(&url).ends_with(url.path())
    })
}

/// Each in the spellings that it has in a URL and in JSON. Not `Debug`.
#[derive(Default)]
pub(crate) struct Secrets {
    configured: Vec<String>,
    /// These may be data too, so they stay in records.
    doubtful: Vec<String>,
    issued: RwLock<Vec<String>>,
}

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        self.configured.extend(spellings(secret));
        // What follows `Bearer` is secret without it too.
        self.configured
            .extend(secret.split_once(' ').into_iter().flat_map(|(_, it)| spellings(it)));
    }

    /// For a parameter of a name that [`is_secret_name`]. A `token` may be a coin, and a `key` a path.
    pub fn add_param(&mut self, name: &str, value: &str) {
        const PLAIN_WORDS: [&str; 7] =
            ["api", "access", "auth", "private", "secret", "password", "subscription"];
        if PLAIN_WORDS.iter().any(|word| folded(name).contains(word)) {
            return self.add(value);
        }
        self.configured.extend(spellings(value).iter().map(|value| format!("{name}={value}")));
        self.add_doubtful(value);
    }

    pub fn add_doubtful(&mut self, value: &str) {
        self.doubtful.extend(spellings(value));
    }

    /// A credential may stand anywhere in a request, but it comes from a variable.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        let (name, value) = (name.to_lowercase(), value.trim());
        let is_named = ["key", "tok", "secret", "pass", "auth", "cred", "cookie", "session"]
            .iter()
            .any(|word| name.contains(word));
        let has = |kind: fn(&u8) -> bool| value.as_bytes().iter().any(kind);
        let is_random = value.len() >= 16
            && has(u8::is_ascii_digit)
            && has(u8::is_ascii_alphabetic)
            && !value.contains([' ', '.', ':', '/']);
        if (is_named || is_random) && !value.contains("://") {
            self.add_doubtful(value);
        }
    }

    pub fn add_issued(&self, secret: &str) {
        let mut issued = self.issued.write().unwrap_or_else(PoisonError::into_inner);
        issued.splice(0..0, spellings(secret));
        issued.truncate(MAX_ISSUED);
    }

    pub fn is_in(&self, text: &str) -> bool {
        matches!(self.masked(text.as_bytes(), SHORTEST), Cow::Owned(_))
    }

    pub fn out_of_message(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.masked(text.as_bytes(), SHORTEST)).into_owned()
    }

    pub fn out_of_records<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.masked(text, SHORTEST_IN_RECORDS)
    }

    /// A URL as people and the state may see it: with no login, no query, and no part of its path
    /// that looks like a token.
    pub fn shown(&self, url: &Url) -> String {
        let is_token = |part: &str| {
            let mut words = part
                .split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter));
            words.any(|word| {
                let has = |kind: fn(&u8) -> bool| word.as_bytes().iter().any(kind);
                let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit());
                word.len() >= 24
                    && has(u8::is_ascii_digit)
                    && (is_hex || (has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase)))
            })
        };
        let parts: Vec<_> =
            url.path().split('/').map(|part| if is_token(part) { "…" } else { part }).collect();
        url.origin().ascii_serialization() + &self.out_of_message(&parts.join("/"))
    }

    fn masked<'a>(&self, text: &'a [u8], shortest: usize) -> Cow<'a, [u8]> {
        let issued = self.issued.read().unwrap_or_else(PoisonError::into_inner);
        let doubtful = self.doubtful.iter().filter(|_| shortest == SHORTEST);
        let secrets = self
            .configured
            .iter()
            .chain(&*issued)
            .chain(doubtful)
            .filter(|it| it.len() >= shortest);
        secrets.fold(Cow::Borrowed(text), |text, secret| {
            let (mut out, mut from) = (Vec::new(), 0);
            for at in memmem::find_iter(&text, secret) {
                out.extend_from_slice(&text[from..at]);
                out.extend_from_slice(MASK.as_bytes());
                from = at + secret.len();
            }
            if from == 0 { text } else { [&out, &text[from..]].concat().into() }
        })
    }
}

fn spellings(secret: &str) -> Vec<String> {
    let quoted = serde_json::Value::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let in_url = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let mut all = vec![secret.into(), in_json.into(), in_json.replace('/', "\\/"), in_url];
    all.sort_unstable();
    all.dedup();
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_secret_leaves_messages_and_stays_in_records() {
        let mut secrets = Secrets::default();
        secrets.add("postgres");
        secrets.add("Bearer abcd/efgh+ijkl/mnop");
        assert_eq!(secrets.out_of_message("no postgres here"), "no [secret] here");
        let record = br#"["postgres","?k=abcd%2Fefgh%2Bijkl%2Fmnop","abcd\/efgh+ijkl\/mnop"]"#;
        assert_eq!(&*secrets.out_of_records(record), br#"["postgres","?k=[secret]","[secret]"]"#);
    }

    #[test]
    fn parameter_that_may_be_data_is_masked_in_records_only_within_a_url() {
        let mut secrets = Secrets::default();
        secrets.add_param("token", "0x0123456789abcdef0123");
        let record = br#"["0x0123456789abcdef0123","/a?token=0x0123456789abcdef0123"]"#;
        assert_eq!(
            &*secrets.out_of_records(record),
            br#"["0x0123456789abcdef0123","/a?[secret]"]"#
        );
        assert!(secrets.is_in("t=0x0123456789abcdef0123"));
    }

    #[test]
    fn url_is_shown_without_what_may_be_a_credential() {
        let url =
            "https://u:p@h:8/bot1:aB3dEfGhIjKlMnOpQrStUvWx/monthly_orders_2024-01_final.csv?k=1";
        assert_eq!(
            Secrets::default().shown(&url.parse().unwrap()),
            "https://h:8/…/monthly_orders_2024-01_final.csv"
        );
    }
}
