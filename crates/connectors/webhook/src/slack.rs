//! Slack sends no events to a URL until that has repeated a challenge.

use serde::Deserialize;
use serde::de::IgnoredAny;

/// A body with any other field is some sender's record, and must land.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Verification {
    r#type: String,
    challenge: String,
    #[serde(rename = "token")]
    _token: Option<IgnoredAny>,
}

pub fn challenge_in(body: &[u8]) -> Option<String> {
    let object = Some(body.trim_ascii()).filter(|body| body.starts_with(b"{"))?;
    let verification: Verification = serde_json::from_slice(object).ok()?;
    (verification.r#type == "url_verification").then_some(verification.challenge)
}
