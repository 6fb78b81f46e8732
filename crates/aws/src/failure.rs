//! What a refusal means, and what to do about it.

use serde_json::Value;
use skippr_error::{Error, ErrorKind};

use crate::http::{Reply, header};
use crate::request::Request;
use crate::s3::ErrorDetail;

pub type Outcome<T> = Result<T, Failure>;

const PASSING: [&str; 13] = [
    "ConditionalRequestConflict",
    "InternalError",
    "InternalServiceException",
    "KmsThrottled",
    "OperationAborted",
    "OperationTimeoutException",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestTimeout",
    "SlowDown",
    "ThrottlingException",
    "TooManyRequestsException",
];
const EXPIRED: [&str; 3] = ["ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"];
pub(crate) const WRONG_KEYS: [&str; 8] = [
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidSignatureException",
    "InvalidToken",
    "InvalidTokenId",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];

#[derive(Debug)]
pub struct Failure {
    /// The service's name for it. Empty if no service answered.
    pub code: String,
    pub status: u16,
    pub error: Box<Error>,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        *failure.error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: String::new(), status: 0, error: Box::new(error) }
    }
}

impl From<Failure> for std::io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(*failure.error)
    }
}

impl Failure {
    /// The caller is known, and may not do this.
    pub fn is_denial(&self) -> bool {
        matches!(&*self.code, "AccessDenied" | "AccessDeniedException" | "Forbidden")
    }

    pub fn may_pass(&self) -> bool {
        self.error.kind == ErrorKind::Retry
    }

    pub(crate) fn has_expired(&self) -> bool {
        EXPIRED.contains(&&*self.code)
    }

    /// The multipart upload that `request` is part of is over, and only a new one can succeed.
    pub(crate) fn has_ended_upload(&self, request: &Request) -> bool {
        self.code == "NoSuchUpload"
            || (self.code == "ConditionalRequestConflict" && request.method == "POST")
    }

    /// The same refusal, with the fix for keys that are not the user's own.
    pub(crate) fn of_lent_keys(mut self, request: &Request, place: &str) -> Self {
        if self.is_denial() || self.has_expired() || WRONG_KEYS.contains(&&*self.code) {
            self.error.fix = Some(format!(
                "have the catalog lend keys that allow {} there, or use your own with \
                 `vended_credentials: false` at {place}",
                request.action
            ));
        }
        self
    }

    pub(crate) fn garbled(request: &Request, place: &str) -> Self {
        Error::new(ErrorKind::Retry, &request.what)
            .cause("the answer is empty, cut off, or not from that service")
            .fix(format!("run the command again; if it stays so, check the endpoint at {place}"))
            .into()
    }

    pub(crate) fn unanswered(
        request: &Request,
        endpoint: &str,
        cause: &skippr_http::Error,
    ) -> Self {
        let text = cause.to_string();
        let (kind, fix) = match cause {
            _ if text.contains("certificate") => (
                ErrorKind::Config,
                "check the endpoint, or set AWS_CA_BUNDLE to its authority's PEM file",
            ),
            skippr_http::Error::Http(_) | skippr_http::Error::BadUri(_) => {
                (ErrorKind::Config, "check the region and the endpoint")
            }
            _ => (
                ErrorKind::Retry,
                "check the network, the region and the endpoint, and run the command again",
            ),
        };
        let cause = format!("no answer from {endpoint} ({})", text.trim_start_matches("io: "));
        Error::new(kind, &request.what).cause(cause).fix(fix).into()
    }

    /// `place` is where the settings stand.
    pub(crate) fn refused(
        request: &Request,
        reply: &Reply,
        region: &str,
        is_signed: bool,
        place: &str,
    ) -> Self {
        use ErrorKind::{Config, Data, Retry};
        let ((code, message), status) = (code_and_message(reply), reply.status().as_u16());
        let Request { action, resource, .. } = request;
        let (kind, fix) = match &*code {
            _ if PASSING.contains(&&*code) || status == 429 || (status >= 500 && status != 501) => {
                (Retry, "the service is busy or failing; run the command again".into())
            }
            _ if EXPIRED.contains(&&*code) => {
                (Retry, "renew the AWS credentials; for SSO, run `aws sso login`".into())
            }
            _ if code == "RequestTimeTooSkewed" || message.starts_with("Signature expired") => {
                (Config, "set this machine's clock".into())
            }
            _ if message.contains("valid region") || status == 301 => {
                (Config, format!("set the right region at {place}; it is not {region}"))
            }
            _ if WRONG_KEYS.contains(&&*code) => (
                Config,
                "check the access key and its secret, or the profile that AWS_PROFILE names".into(),
            ),
            _ if code.to_lowercase().starts_with("kms") && code.contains("NotFound") => (
                Config,
                format!(
                    "check that the KMS key exists in {region}, and any sse_kms_key_id at {place}"
                ),
            ),
            _ if code.to_lowercase().starts_with("kms") || message.contains("kms:") => (
                Config,
                format!(
                    "allow kms:Decrypt, and to write kms:GenerateDataKey, on the key of {resource}"
                ),
            ),
            "NoSuchUpload" => {
                (Retry, "something keeps aborting the upload; run the command again".into())
            }
            "InvalidObjectState" => {
                (Data, "restore it from its archive, or leave it out with `exclude`".into())
            }
            "NoSuchBucket" | "QueueDoesNotExist" | "AWS.SimpleQueueService.NonExistentQueue" => {
                (Config, format!("create it, or correct its name or region ({region}) at {place}"))
            }
            _ if status == 403 && !is_signed => (
                Config,
                format!(
                    "the request had no credentials, and {resource} is not public; {NO_CREDENTIALS}"
                ),
            ),
            // S3 gives a missing header no code of its own.
            _ if status == 403 && request.bucket.is_some() => {
                let demands = match &**action {
                    "s3:PutObject" => "`sse`, `sse_kms_key_id` or `requester_pays`",
                    _ => "`requester_pays`",
                };
                (
                    Config,
                    format!(
                        "allow {action} on {resource}; or set {demands} if the bucket demands it"
                    ),
                )
            }
            _ if status == 403 || code.starts_with("AccessDenied") => {
                (Config, format!("allow {action} on {resource}"))
            }
            _ => (Config, format!("check the settings at {place}")),
        };
        // Some of these messages repeat the request's headers, with the session token.
        let is_safe = !message.is_empty() && !WRONG_KEYS.contains(&&*code);
        let cause = if is_safe { format!("{code}: {message}") } else { code.clone() };
        Self {
            error: Box::new(Error::new(kind, &request.what).cause(cause).fix(fix)),
            code,
            status,
        }
    }
}

pub(crate) const NO_CREDENTIALS: &str = "export AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this machine a role";

fn code_and_message(reply: &Reply) -> (String, String) {
    let json: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let xml = ErrorDetail::parse(reply.body());
    let code = (json["__type"].as_str().and_then(|name| name.rsplit('#').next()))
        .or(header(reply, "x-amzn-errortype").and_then(|name| name.split(':').next()))
        .or(xml.code.as_deref())
        .or(reply.status().canonical_reason());
    let message = json["message"].as_str().or(json["Message"].as_str()).or(xml.message.as_deref());
    (code.unwrap_or(reply.status().as_str()).into(), message.unwrap_or_default().into())
}
