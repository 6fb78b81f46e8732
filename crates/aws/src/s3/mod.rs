//! One bucket, of S3 or of a store that speaks its protocol.

mod download;
mod list;
mod upload;
mod xml;

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use skippr_error::{Error, Result};

pub use download::Download;
pub use list::{Entry, Page};
pub use upload::{Encryption, Overwrite};
pub(crate) use xml::{Document, ErrorDetail};

use crate::failure::{Failure, Outcome};
use crate::request::{Proof, Request};
use crate::session::{S3, Session, Settings};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

#[derive(Clone)]
pub struct Bucket {
    session: Arc<Session>,
    name: String,
}

impl Bucket {
    pub fn new(name: &str, settings: Settings) -> Result<Self> {
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        {
            return Err(Error::config(format!("{}: \"{name}\" is no bucket name", settings.place))
                .fix("give the name alone, with no s3:// before it and no folder after it"));
        }
        Ok(Self { session: Arc::new(Session::new(S3, settings)?), name: name.into() })
    }

    pub fn uri(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    /// For messages about output. The folders of its partitions hold values of the rows.
    pub(crate) fn uri_without_values(&self, key: &str) -> String {
        let hide =
            |part: &str| part.split_once('=').map_or(part.into(), |(name, _)| format!("{name}=…"));
        self.uri(&key.split('/').map(hide).collect::<Vec<_>>().join("/"))
    }

    /// With the endpoint, if the settings name one.
    pub fn describe(&self, key: &str) -> String {
        self.session
            .chosen_endpoint()
            .map_or_else(|| self.uri(key), |url| format!("{} at {url}", self.uri(key)))
    }

    /// A small object, if it is there.
    pub fn get(&self, key: &str) -> Outcome<Option<Vec<u8>>> {
        match self.session.send(&self.request("GET", key, &[])) {
            Err(failure) if failure.code == "NoSuchKey" => Ok(None),
            reply => Ok(Some(reply?.into_body())),
        }
    }

    /// The first `bytes` of an object, if it is there. A store that knows no ranges gives all of it.
    pub fn get_start(&self, key: &str, bytes: usize) -> Outcome<Option<Vec<u8>>> {
        let mut request = self.request("GET", key, &[]);
        request.headers.push(("range", format!("bytes=0-{}", bytes - 1)));
        match self.session.send(&request) {
            Err(failure) if failure.code == "NoSuchKey" => Ok(None),
            // An empty object has no first byte.
            Err(failure) if failure.status == 416 => Ok(Some(Vec::new())),
            reply => Ok(Some(reply?.into_body())),
        }
    }

    pub fn delete(&self, key: &str) -> Outcome<()> {
        match self.session.send(&self.request("DELETE", key, &[])) {
            Err(failure) if failure.code != "NoSuchKey" => Err(failure),
            _ => Ok(()),
        }
    }

    fn request<'a>(
        &'a self,
        method: &'static str,
        key: &str,
        query: &[(&str, &str)],
    ) -> Request<'a> {
        let (verb, action) = match method {
            "GET" | "HEAD" => ("read", "s3:GetObject"),
            "DELETE" => ("delete", "s3:DeleteObject"),
            _ => ("write", "s3:PutObject"),
        };
        let mut path = format!("/{}", utf8_percent_encode(key, IN_PATH));
        for (at, (name, value)) in query.iter().enumerate() {
            path += &format!(
                "{}{name}={}",
                if at == 0 { '?' } else { '&' },
                utf8_percent_encode(value, IN_QUERY)
            );
        }
        let pays = self.session.settings().requester_pays;
        Request {
            method,
            path,
            bucket: Some(&self.name),
            headers: Vec::from_iter(pays.then(|| ("x-amz-request-payer", "requester".into()))),
            body: &[],
            wait: Duration::ZERO,
            proof: Proof::Status,
            what: format!(
                "cannot {verb} {}",
                if verb == "write" { self.uri_without_values(key) } else { self.uri(key) }
            ),
            action: action.into(),
            resource: format!("the objects of the bucket {}", self.name),
        }
    }

    fn document(&self, request: &Request) -> Outcome<Document> {
        Document::parse(self.session.send(request)?.body()).ok_or_else(|| self.garbled(request))
    }

    fn garbled(&self, request: &Request) -> Failure {
        Failure::garbled(request, self.session.place())
    }
}
