//! Writes an object so that it appears whole, in parts if it is large.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use quick_xml::escape::escape;
use skippr_error::Context;

use super::{Bucket, Document};
use crate::failure::{Failure, Outcome};
use crate::http::header;
use crate::request::{Proof, Request};
use crate::threads::side_by_side;

const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// How often a file is sent anew because S3 has ended its upload.
const UPLOADS_PER_FILE: u32 = 3;
/// Tells our own object, whose reply was lost, from someone else's.
const MARK: &str = "x-amz-meta-skippr-upload";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overwrite {
    Allowed,
    Never,
}

/// What S3 is asked to encrypt new objects with, in place of the bucket's default.
#[derive(Clone)]
pub struct Encryption {
    /// Such as `aws:kms`.
    pub algorithm: &'static str,
    pub kms_key_id: Option<String>,
}

/// An object that is being written.
struct Target<'a> {
    key: &'a str,
    /// The value of [`MARK`], which is the same on every try.
    mark: String,
    overwrite: Overwrite,
}

impl<'a> Target<'a> {
    fn new(key: &'a str, overwrite: Overwrite) -> Self {
        Self { key, mark: format!("{:032x}", fastrand::u128(..)), overwrite }
    }
}

/// Whether the object is ours, or how a multipart upload ended without one.
enum Upload {
    Ended { is_ours: bool },
    Lost(Failure),
}

/// An upload that lacks only the request which makes its object appear. Dropping it aborts it.
pub struct HeldUpload<'a> {
    bucket: &'a Bucket,
    pub key: String,
    mark: String,
    id: String,
    parts: String,
    is_released: AtomicBool,
}

impl HeldUpload<'_> {
    pub fn release(&self) -> Outcome<()> {
        let target =
            Target { key: &self.key, mark: self.mark.clone(), overwrite: Overwrite::Allowed };
        match self.bucket.complete(&target, &self.id, &self.parts)? {
            Upload::Ended { .. } => self.is_released.store(true, Ordering::Relaxed),
            Upload::Lost(failure) => return Err(failure),
        }
        Ok(())
    }
}

impl Drop for HeldUpload<'_> {
    fn drop(&mut self) {
        if !*self.is_released.get_mut() {
            self.bucket.abort(&self.key, &self.id);
        }
    }
}

impl Bucket {
    /// False if the key is taken and was to be left alone.
    pub fn put(&self, key: &str, body: &[u8], overwrite: Overwrite) -> Outcome<bool> {
        let target = Target::new(key, overwrite);
        let mut request = Request { body, proof: Proof::Etag, ..self.request("PUT", key, &[]) };
        request.headers.extend(self.object_headers(&target).chain([checksum(body)]));
        match self.publish(request, &target)? {
            Upload::Ended { is_ours } => Ok(is_ours),
            Upload::Lost(failure) => Err(failure),
        }
    }

    pub fn put_file(&self, key: &str, file: &File, overwrite: Overwrite) -> Outcome<bool> {
        let (count, read) = self.parts_of(key, file)?;
        if count == 1 {
            return self.put(key, &read(0)?, overwrite);
        }
        let (target, mut uploads) = (Target::new(key, overwrite), 1);
        loop {
            let id = self.begin_upload(&target)?;
            let upload = match self.send_parts(key, &id, count, &read) {
                Err(failure) if failure.code == "NoSuchUpload" => self.settle(&target, failure),
                parts => parts.and_then(|parts| self.complete(&target, &id, &parts)),
            };
            if !matches!(upload, Ok(Upload::Ended { is_ours: true })) {
                self.abort(key, &id);
            }
            match upload? {
                Upload::Ended { is_ours } => {
                    self.abort_other_uploads(key);
                    return Ok(is_ours);
                }
                Upload::Lost(failure) if uploads == UPLOADS_PER_FILE => return Err(failure),
                Upload::Lost(_) => uploads += 1,
            }
        }
    }

    /// Sends all of a file's bytes, which nobody sees until [`HeldUpload::release`].
    pub fn hold_file(&self, key: &str, file: &File) -> Outcome<HeldUpload<'_>> {
        let (count, read) = self.parts_of(key, file)?;
        let target = Target::new(key, Overwrite::Allowed);
        let (id, is_released) = (self.begin_upload(&target)?, AtomicBool::new(false));
        let (key, mark, parts) = (key.to_owned(), target.mark, String::new());
        let mut held = HeldUpload { bucket: self, key, mark, id, parts, is_released };
        held.parts = self.send_parts(&held.key, &held.id, count, &read)?;
        Ok(held)
    }

    /// How many parts a file has, and what reads each.
    fn parts_of(
        &self,
        key: &str,
        file: &File,
    ) -> Outcome<(u64, impl Fn(u64) -> Outcome<Vec<u8>> + Sync)> {
        let failure =
            move || format!("cannot read the local copy of {}", self.uri_without_values(key));
        let bytes = file.metadata().context(failure)?.len();
        let part_bytes = PART_BYTES.max(bytes.div_ceil(MAX_PARTS));
        let read = move |part: u64| {
            let mut body = vec![0; part_bytes.min(bytes - part * part_bytes) as usize];
            file.read_exact_at(&mut body, part * part_bytes).context(failure)?;
            Ok(body)
        };
        Ok((bytes.div_ceil(part_bytes).max(1), read))
    }

    /// Begins an upload and drops it, which needs the right to write and makes no object.
    pub fn check_writable(&self, prefix: &str) -> Outcome<()> {
        let key = format!("{prefix}_skippr_doctor");
        self.begin_upload(&Target::new(&key, Overwrite::Never)).map(|id| self.abort(&key, &id))
    }

    /// The headers that describe a new object. S3 refuses them on the parts of an upload.
    fn object_headers(&self, target: &Target) -> impl Iterator<Item = (&'static str, String)> {
        let encryption = self.session.settings().encryption.as_ref();
        [
            (MARK, Some(target.mark.clone())),
            ("x-amz-server-side-encryption", encryption.map(|sse| sse.algorithm.into())),
            (
                "x-amz-server-side-encryption-aws-kms-key-id",
                encryption.and_then(|sse| sse.kms_key_id.clone()),
            ),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    }

    fn begin_upload(&self, target: &Target) -> Outcome<String> {
        let mut request = self.request("POST", target.key, &[("uploads", "")]);
        request.proof = Proof::Xml(|answer| matches!(answer, Document::UploadBegun { .. }));
        request.headers.extend(self.object_headers(target));
        match self.document(&request)? {
            Document::UploadBegun { upload_id } => Ok(upload_id),
            _ => Err(self.garbled(&request)),
        }
    }

    /// Returns the list of the parts, for [`Bucket::complete`].
    fn send_parts(
        &self,
        key: &str,
        id: &str,
        count: u64,
        read: &(impl Fn(u64) -> Outcome<Vec<u8>> + Sync),
    ) -> Outcome<String> {
        let listed = side_by_side(&Vec::from_iter(0..count), PARTS_AT_ONCE, |&part| {
            self.put_part(key, id, part + 1, &read(part)?)
        });
        Ok(listed?.concat())
    }

    fn complete(&self, target: &Target, id: &str, parts: &str) -> Outcome<Upload> {
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        let request = Request {
            body: body.as_bytes(),
            proof: Proof::Xml(|answer| matches!(answer, Document::UploadCompleted {})),
            ..self.request("POST", target.key, &[("uploadId", id)])
        };
        self.publish(request, target)
    }

    /// Returns the part's entry in the list that completes the upload.
    fn put_part(&self, key: &str, id: &str, number: u64, body: &[u8]) -> Outcome<String> {
        let query = [("partNumber", &*number.to_string()), ("uploadId", id)];
        let mut request = Request { body, proof: Proof::Etag, ..self.request("PUT", key, &query) };
        request.headers.push(checksum(body));
        let reply = self.session.send(&request)?;
        let etag = escape(header(&reply, "etag").unwrap_or_default());
        Ok(format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"))
    }

    /// Sends the request that makes the object appear.
    fn publish(&self, mut request: Request, target: &Target) -> Outcome<Upload> {
        if target.overwrite == Overwrite::Never {
            request.headers.push(("if-none-match", "*".into()));
        }
        match self.session.send(&request) {
            Err(failure) if is_taken(&failure) || failure.has_ended_upload(&request) => {
                self.settle(target, failure)
            }
            reply => reply.map(|_| Upload::Ended { is_ours: true }),
        }
    }

    /// Looks at the key after `refusal`, which may be due to our own try whose reply was lost.
    fn settle(&self, target: &Target, refusal: Failure) -> Outcome<Upload> {
        Ok(match self.session.send(&self.request("HEAD", target.key, &[])) {
            Ok(found) if header(&found, MARK) == Some(&target.mark) => {
                Upload::Ended { is_ours: true }
            }
            Ok(_) if target.overwrite == Overwrite::Never => Upload::Ended { is_ours: false },
            Err(failure) if failure.may_pass() => return Err(failure),
            // A writer need not have the right to read.
            _ if is_taken(&refusal) => Upload::Ended { is_ours: false },
            _ => Upload::Lost(refusal),
        })
    }

    /// Parts that a killed run left are billed, and unseen. They are cleared only once the object
    /// is there, since until then they may be those of a worker that is still at it.
    fn abort_other_uploads(&self, key: &str) {
        let request = self.request("GET", "", &[("uploads", ""), ("prefix", key)]);
        let Ok(Document::OpenUploads { uploads }) = self.document(&request) else { return };
        let of_key = uploads.into_iter().filter(|upload| upload.key == key);
        of_key.filter_map(|upload| upload.upload_id).for_each(|id| self.abort(key, &id));
    }

    fn abort(&self, key: &str, id: &str) {
        match self.session.send(&self.request("DELETE", key, &[("uploadId", id)])) {
            Err(failure) if failure.code != "NoSuchUpload" => {
                log::info!("an unfinished upload stays: {}", failure.error.summary());
            }
            _ => {}
        }
    }
}

/// The code counts too, since the refusal to complete an upload may come under the status 200.
fn is_taken(failure: &Failure) -> bool {
    failure.status == 412 || failure.code == "PreconditionFailed"
}

/// A bucket with Object Lock takes no upload without one.
fn checksum(body: &[u8]) -> (&'static str, String) {
    ("content-md5", BASE64_STANDARD.encode(Md5::digest(body)))
}
