//! The errors for a request that has failed, with no secret in them.

use std::io;

use skippr_error::{Error, ErrorKind};
use skippr_http::StatusCode;

use crate::client::Session;
use crate::reply::Reply;

impl Session {
    pub fn unreachable(&self, cause: skippr_http::Error) -> Error {
        use skippr_http::Error::{Io, Rustls, Timeout, Tls};
        let text = self.client.secrets.out_of_message(&cause.to_string());
        let is_of_tls = matches!(&cause, Io(cause) if cause.kind() == io::ErrorKind::InvalidData);
        match cause {
            Timeout(_) => Error::new(ErrorKind::Retry, "the server did not answer in time")
                .fix("sync again; if it needs longer, raise timeout_seconds"),
            _ if is_of_tls || matches!(cause, Tls(_) | Rustls(_)) => {
                Error::config("TLS has failed").cause(text).fix(
                    "check the URL; if the server's certificate is from an authority of your \
                    own, set ca_cert",
                )
            }
            _ => Error::new(ErrorKind::Retry, "the connection has failed")
                .cause(text)
                .fix("check the URL and the network, and sync again"),
        }
    }

    /// The error for a reply whose status is not a success.
    pub fn refusal(&self, reply: &Reply) -> Error {
        let reason = StatusCode::from_u16(reply.status).ok().and_then(|it| it.canonical_reason());
        let status = format!("HTTP {} {}", reply.status, reason.unwrap_or_default());
        let (kind, fix) = match reply.status {
            401 | 403 if reply.url.origin() != self.client.origin => (
                ErrorKind::Data,
                format!(
                    "it led on to {}, which gets no credentials; if that is meant, name it in `url`",
                    reply.url.origin().ascii_serialization()
                ),
            ),
            401 | 403 => (ErrorKind::Data, "check `auth`, and what its login may read".into()),
            429 => (ErrorKind::Retry, "set a lower `rate_limit`, and sync again".into()),
            408 | 500.. => (ErrorKind::Retry, "sync again once the server is well".into()),
            _ => (
                ErrorKind::Data,
                "check the URL, `params` and `paging` against the API's manual".into(),
            ),
        };
        self.quoting(reply, Error::new(kind, status.trim_end()).fix(fix))
    }

    /// Adds the start of the reply's text as the cause.
    pub fn quoting(&self, reply: &Reply, error: Error) -> Error {
        let text = self.client.secrets.out_of_message(&String::from_utf8_lossy(&reply.head()));
        let title = text.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
        let words = title
            .map_or(&*text, |(title, _)| title)
            .split(|it: char| it.is_whitespace() || it.is_control());
        let excerpt: Vec<_> = words.filter(|word| !word.is_empty()).take(100).collect();
        match excerpt.join(" ").chars().take(300).collect::<String>() {
            excerpt if excerpt.is_empty() => error,
            excerpt => error.cause(excerpt).quoting_input("the server has replied"),
        }
    }
}
