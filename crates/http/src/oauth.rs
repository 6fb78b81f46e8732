//! What an OAuth 2 server answers when it is asked for a token.

use std::time::Duration;

use serde_json::Value;

use crate::Reply;

/// The codes of RFC 6749, section 5.2. The rest of a refusal may repeat what was sent.
const REFUSALS: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// The access token, with its lifetime if the server names one. The error is the refusal's code, if
/// that is a standard one.
pub fn access_token(reply: &Reply) -> Result<(String, Option<Duration>), Option<&'static str>> {
    let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let Some(token) = body["access_token"].as_str().filter(|_| reply.status().is_success()) else {
        return Err(REFUSALS.into_iter().find(|code| body["error"] == *code));
    };
    // Some servers give the number as text.
    let life = &body["expires_in"];
    let seconds = life.as_u64().or_else(|| life.as_str()?.parse().ok());
    Ok((token.into(), seconds.map(Duration::from_secs)))
}
