//! Every answer but 200.

use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

pub const SERVER_NAME: &str = "skipprd";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    WrongPath,
    WrongMethod,
    WrongToken,
    WrongSignature,
    StaleSignature,
    FromBrowser,
    Forwarded,
    TooLarge,
    TooSlow,
    CutOff,
    Backlog,
    Stopping,
    NotCommitted,
    /// Its commit has failed or takes too long, and may be in the log all the same.
    InDoubt,
}

impl Refusal {
    /// The text goes to the sender and to the log, so it quotes nothing of the request.
    fn parts(self) -> (StatusCode, &'static str) {
        use StatusCode as Status;
        match self {
            Self::WrongPath => (Status::NOT_FOUND, "its path is not the source's `path`"),
            Self::WrongMethod => (Status::METHOD_NOT_ALLOWED, "only POST is taken"),
            Self::WrongToken => (Status::UNAUTHORIZED, "its token is missing or wrong"),
            Self::WrongSignature => (Status::UNAUTHORIZED, "its signature is missing or wrong"),
            Self::StaleSignature => {
                (Status::UNAUTHORIZED, "its signature's time is over 5 minutes from this clock's")
            }
            Self::FromBrowser => {
                (Status::FORBIDDEN, "it is from a web page, which needs auth_token or signature")
            }
            Self::Forwarded => {
                (Status::FORBIDDEN, "its Host is not loopback, which needs auth_token or signature")
            }
            Self::TooLarge => (Status::PAYLOAD_TOO_LARGE, "its body is over 32 MiB"),
            Self::TooSlow => (Status::REQUEST_TIMEOUT, "its body took over 30 seconds"),
            Self::CutOff => (Status::BAD_REQUEST, "its body is cut off"),
            Self::Backlog => (Status::SERVICE_UNAVAILABLE, "the backlog is full; it is not stored"),
            Self::Stopping => (Status::SERVICE_UNAVAILABLE, "the sync is ending; it is not stored"),
            Self::NotCommitted => {
                (Status::SERVICE_UNAVAILABLE, "the sync could not commit it; it is not stored")
            }
            Self::InDoubt => {
                (Status::SERVICE_UNAVAILABLE, "its commit is in doubt; it may not be stored")
            }
        }
    }

    /// `None` for what health checks get.
    pub fn warning(self) -> Option<String> {
        let (status, why) = self.parts();
        (self != Self::WrongMethod)
            .then(|| format!("a request was refused with {}: {why}", status.as_u16()))
    }

    pub fn response(self) -> Response<String> {
        let (status, why) = self.parts();
        let mut response = response(status, why);
        let advice = match self {
            Self::WrongMethod => Some((header::ALLOW, "POST")),
            // Some senders give the password of their URL only once they are asked for it.
            Self::WrongToken => Some((header::WWW_AUTHENTICATE, "Basic realm=\"webhooks\"")),
            Self::Backlog | Self::Stopping | Self::NotCommitted | Self::InDoubt => {
                Some((header::RETRY_AFTER, "5"))
            }
            _ => None,
        };
        let advice = advice.map(|(name, value)| (name, HeaderValue::from_static(value)));
        response.headers_mut().extend(advice);
        response
    }
}

pub fn response(status: StatusCode, text: &str) -> Response<String> {
    plain_text(status, format!("{text}\n"))
}

pub fn plain_text(status: StatusCode, text: String) -> Response<String> {
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(header::SERVER, HeaderValue::from_static(SERVER_NAME));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
