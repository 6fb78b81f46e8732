//! One request, and what makes its reply a success.

use std::time::Duration;

use serde_json::Value;

use crate::http::{Reply, header};
use crate::s3::Document;

pub(crate) struct Request<'a> {
    pub method: &'static str,
    /// With its query, and encoded.
    pub path: String,
    pub bucket: Option<&'a str>,
    pub headers: Vec<(&'static str, String)>,
    pub body: &'a [u8],
    /// How long the server is asked to hold its answer.
    pub wait: Duration,
    pub proof: Proof,
    /// What a failure is called, the IAM action, and what that is on.
    pub what: String,
    pub action: String,
    pub resource: String,
}

/// What a reply must hold before we believe it. A status of 200 proves little: S3 sends it before
/// a slow operation has ended, and the body may then be an error, be cut off, or never come.
#[derive(Clone, Copy)]
pub(crate) enum Proof {
    /// The status alone, where the caller checks the rest or nothing depends on the reply.
    Status,
    /// The `ETag` of what was stored.
    Etag,
    /// A whole XML document that passes this test.
    Xml(fn(&Document) -> bool),
    /// A whole JSON object, which has this member.
    Json(Option<&'static str>),
    /// The same or no body, where a reply that was lost does no harm.
    JsonOrNothing,
}

pub(crate) enum Verdict {
    Done,
    Refused,
    /// The reply does not say whether the request was carried out.
    Unknown,
}

impl Request<'_> {
    pub fn judge(&self, reply: &Reply) -> Verdict {
        if !reply.status().is_success() {
            return Verdict::Refused;
        }
        let is_proven = match self.proof {
            Proof::Status => true,
            Proof::Etag => header(reply, "etag").is_some(),
            Proof::Xml(is_expected) => match Document::parse(reply.body()) {
                Some(Document::Error {}) => return Verdict::Refused,
                found => found.as_ref().is_some_and(is_expected),
            },
            Proof::JsonOrNothing => {
                reply.body().is_empty() || serde_json::from_slice::<Value>(reply.body()).is_ok()
            }
            Proof::Json(member) => {
                serde_json::from_slice(reply.body()).is_ok_and(|found: Value| {
                    found.is_object() && member.is_none_or(|name| !found[name].is_null())
                })
            }
        };
        if is_proven { Verdict::Done } else { Verdict::Unknown }
    }
}
