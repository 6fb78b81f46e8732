//! The token by which MSK's brokers know an IAM identity: a signed URL, which nobody requests.

use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use skippr_error::{Error, Result};

use crate::session::{Service, Session, Settings};

const MSK: Service = Service { name: "kafka-cluster", target: "", json_version: "" };
const LIFETIME: Duration = Duration::from_secs(900);
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct MskSigner(Session);

impl MskSigner {
    pub fn new(settings: Settings) -> Result<Self> {
        Session::new(MSK, settings).map(Self)
    }

    /// A token, and for how long it holds.
    pub fn token(&self) -> Result<(String, Duration)> {
        let (region, now) = (self.0.region()?, SystemTime::now());
        let unusable = || {
            Error::config("cannot sign a token for MSK")
                .fix(format!("check the AWS credentials, and the region at {}", self.0.place()))
        };
        let credentials = self.0.credentials()?.ok_or_else(unusable)?;
        let left = credentials.expiry().and_then(|end| end.duration_since(now).ok());
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(LIFETIME);
        let identity = credentials.into();
        let signer = SigningParams::builder().identity(&identity).region(&region).name(MSK.name);
        let signer = signer.time(now).settings(settings).build().map_err(|_| unusable())?;
        let mut url =
            format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
        let signed =
            SignableRequest::new("GET", &url, std::iter::empty(), SignableBody::Bytes(&[]))
                .and_then(|request| sign(request, &signer.into()))
                .map_err(|_| unusable())?;
        // The brokers expect the client's name beside the signed parameters.
        for (name, value) in
            signed.output().params().iter().chain([&("User-Agent", "skipprd".into())])
        {
            url += &format!("&{name}={}", utf8_percent_encode(value, IN_QUERY));
        }
        Ok((BASE64_URL_SAFE_NO_PAD.encode(url), left.map_or(LIFETIME, |left| left.min(LIFETIME))))
    }
}
