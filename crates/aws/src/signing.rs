//! Signature Version 4, for our own requests and for those that another client sends.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use sha2::{Digest, Sha256};
use skippr_error::{Error, Result};

use crate::session::{S3, Service, Session, Settings};

/// Stands for whichever service a [`Signer`] signs for, where the region and keys are looked up.
const CATALOG: Service = Service { name: "iceberg", target: "", json_version: "" };

pub struct Unsigned<'a> {
    pub method: &'a str,
    pub url: &'a str,
    pub body: &'a [u8],
}

pub(crate) struct Scope<'a> {
    pub name: &'a str,
    pub region: &'a str,
    /// Whether the body's hash goes in a header too.
    pub shows_digest: bool,
}

/// The headers to add, or `None` if the request or the credentials have stray characters.
pub(crate) fn signature<'a>(
    request: &Unsigned<'a>,
    headers: impl Iterator<Item = (&'a str, &'a str)>,
    scope: &Scope,
    credentials: &Credentials,
) -> Option<Vec<(String, String)>> {
    if credentials.session_token().unwrap_or_default().contains(char::is_control) {
        return None;
    }
    let mut settings = SigningSettings::default();
    if scope.name == S3.name {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    if scope.shows_digest {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    let identity = credentials.clone().into();
    let signer = SigningParams::builder().identity(&identity).region(scope.region).name(scope.name);
    let signer = signer.time(SystemTime::now()).settings(settings).build().ok()?;
    let digest = Sha256::digest(request.body).iter().map(|byte| format!("{byte:02x}")).collect();
    let body = SignableBody::Precomputed(digest);
    let signable = SignableRequest::new(request.method, request.url, headers, body).ok()?;
    let signed = sign(signable, &signer.into()).ok()?;
    Some(signed.output().headers().map(|(name, value)| (name.into(), value.into())).collect())
}

/// Signs requests to an Iceberg REST catalog, with the credentials that `settings` lead to.
pub struct Signer {
    session: Session,
    name: String,
}

impl Signer {
    /// `name` is the service's signing name, such as `s3tables`.
    pub fn new(name: String, settings: Settings) -> Result<Self> {
        Ok(Self { session: Session::new(CATALOG, settings)?, name })
    }

    /// The headers to add to `request`.
    pub fn sign(&self, request: &Unsigned) -> Result<Vec<(String, String)>> {
        let Some(credentials) = self.session.credentials()? else { return Ok(Vec::new()) };
        let scope = Scope { name: &self.name, region: &self.session.region()?, shows_digest: true };
        signature(request, std::iter::empty(), &scope, &credentials).ok_or_else(|| {
            Error::config("cannot sign a request to the catalog").fix(format!(
                "look for stray characters in the AWS credentials, and at {}",
                self.session.place()
            ))
        })
    }

    /// Has the credentials looked up again, as a server has refused them.
    pub fn forget_credentials(&self) {
        self.session.forget_credentials();
    }
}
