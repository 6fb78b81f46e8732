//! Writes an object so that it appears whole, in parts if it is large.

use std::fs::File;
use std::os::unix::fs::FileExt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use quick_xml::escape::escape;
use skippr_error::Context;

use super::Bucket;
use crate::failure::Outcome;
use crate::http::header;
use crate::session::Request;
use crate::threads::side_by_side;

const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// Tells our own object, whose reply was lost, from someone else's.
const MARK: &str = "x-amz-meta-skippr-upload";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overwrite {
    Allowed,
    Never,
}

impl Bucket {
    /// False if the key is taken and was to be left alone.
    pub fn put(&self, key: &str, body: &[u8], overwrite: Overwrite) -> Outcome<bool> {
        let mark = new_mark();
        let request = Request {
            body,
            headers: vec![(MARK, mark.clone()), checksum(body)],
            ..self.request("PUT", key, &[])
        };
        self.publish(request, key, &mark, overwrite)
    }

    pub fn put_file(&self, key: &str, file: &File, overwrite: Overwrite) -> Outcome<bool> {
        let failure = || format!("cannot read the local copy of {}", self.uri_without_values(key));
        let bytes = file.metadata().context(failure)?.len();
        let part_bytes = PART_BYTES.max(bytes.div_ceil(MAX_PARTS));
        let read = |part: u64| {
            let mut body = vec![0; part_bytes.min(bytes - part * part_bytes) as usize];
            file.read_exact_at(&mut body, part * part_bytes).context(failure).map(|()| body)
        };
        if bytes <= part_bytes {
            return self.put(key, &read(0)?, overwrite);
        }
        self.abort_earlier_uploads(key);
        let mark = new_mark();
        let upload = self.begin_upload(key, &mark)?;
        let parts: Vec<u64> = (0..bytes.div_ceil(part_bytes)).collect();
        let listed = side_by_side(&parts, PARTS_AT_ONCE, |&part| {
            self.put_part(key, &upload, part + 1, &read(part)?)
        });
        let published = listed.and_then(|parts| {
            let body =
                format!("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", parts.concat());
            let request = Request {
                body: body.as_bytes(),
                ..self.request("POST", key, &[("uploadId", &upload)])
            };
            self.publish(request, key, &mark, overwrite)
        });
        if !matches!(published, Ok(true)) {
            self.abort(key, &upload);
        }
        published
    }

    /// Begins an upload and drops it, which needs the right to write and makes no object.
    pub fn check_writable(&self, prefix: &str) -> Outcome<()> {
        let key = format!("{prefix}_skippr_doctor");
        self.begin_upload(&key, "").map(|upload| self.abort(&key, &upload))
    }

    fn publish(
        &self,
        mut request: Request,
        key: &str,
        mark: &str,
        overwrite: Overwrite,
    ) -> Outcome<bool> {
        request
            .headers
            .extend((overwrite == Overwrite::Never).then(|| ("if-none-match", "*".into())));
        match self.session.send(&request) {
            Err(failure) if failure.status == 412 || failure.code == "NoSuchUpload" => {
                match self.session.send(&self.request("HEAD", key, &[])) {
                    Ok(found) if header(&found, MARK) == Some(mark) => Ok(true),
                    _ if failure.status == 412 => Ok(false),
                    _ => Err(failure),
                }
            }
            reply => reply.map(|_| true),
        }
    }

    fn begin_upload(&self, key: &str, mark: &str) -> Outcome<String> {
        let mut request = self.request("POST", key, &[("uploads", "")]);
        request.headers.extend((!mark.is_empty()).then(|| (MARK, mark.into())));
        let begun = self.document(&request, "InitiateMultipartUploadResult")?;
        begun.text_of("UploadId").map(Into::into).ok_or_else(|| self.garbled(&request))
    }

    /// Returns the part's entry in the list that completes the upload.
    fn put_part(&self, key: &str, upload: &str, number: u64, body: &[u8]) -> Outcome<String> {
        let query = [("partNumber", &*number.to_string()), ("uploadId", upload)];
        let request =
            Request { body, headers: vec![checksum(body)], ..self.request("PUT", key, &query) };
        let reply = self.session.send(&request)?;
        let etag = escape(header(&reply, "etag").ok_or_else(|| self.garbled(&request))?);
        Ok(format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"))
    }

    /// Parts that a killed run left are billed, and unseen. Clearing them is no condition of a load.
    fn abort_earlier_uploads(&self, key: &str) {
        let request = self.request("GET", "", &[("uploads", ""), ("prefix", key)]);
        let listing = self.document(&request, "ListMultipartUploadsResult").unwrap_or_default();
        let own = listing.all("Upload").filter(|upload| upload.text_of("Key") == Some(key));
        own.filter_map(|upload| upload.text_of("UploadId"))
            .for_each(|upload| self.abort(key, upload));
    }

    fn abort(&self, key: &str, upload: &str) {
        if let Err(failure) =
            self.session.send(&self.request("DELETE", key, &[("uploadId", upload)]))
        {
            log::info!("an unfinished upload stays: {}", failure.error.summary());
        }
    }
}

/// A bucket with Object Lock takes no upload without one.
fn checksum(body: &[u8]) -> (&'static str, String) {
    ("content-md5", BASE64_STANDARD.encode(Md5::digest(body)))
}

fn new_mark() -> String {
    format!("{:032x}", fastrand::u128(..))
}
