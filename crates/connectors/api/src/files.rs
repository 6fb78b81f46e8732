//! A URL that serves a file, such as a CSV file or a workbook, as objects for their adapter.

use std::collections::HashSet;
use std::sync::Arc;

use skippr_connector::adapters::objects::{self, Listing, Object, ObjectSource, SheetChoice};
use skippr_error::{Error, Result};
use skippr_wal::Checkpoints;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use crate::client::Request;
use crate::config::Strategy;
use crate::envelope::{is_record, reports_failure};
use crate::job::{Job, Purpose};
use crate::json::Json;
use crate::page::{MAX_PAGE_BYTES, refuse_error_page, text_of};
use crate::paging::{Standing, asked_size};
use crate::reply::Reply;
use crate::signs::Signs;
use crate::unfollowed::refuse_unfollowed;

/// Each is kept until all have been read.
const MAX_PAGES: usize = 500;
/// A longer text is neither an error page nor one page of many.
const SHORT_BYTES: u64 = 4 << 20;

pub(crate) enum Content {
    /// The first of the JSON pages.
    Pages(Reply),
    /// There is none if the file is as it was.
    Files(Vec<Object>),
}

/// The files of one scan.
pub(crate) struct Files {
    pub objects: Vec<Object>,
    pub sheets: SheetChoice,
    pub lands_repeats: bool,
}

impl ObjectSource for Files {
    fn list(&self) -> Result<Listing> {
        Ok(Listing {
            objects: self.objects.iter().cloned().collect(),
            lands_repeats: self.lands_repeats,
            ..Listing::default()
        })
    }

    fn sheets(&self) -> SheetChoice {
        self.sheets.clone()
    }
}

/// Names the file in its checkpoint, in messages and in lineage.
pub(crate) fn key(job: &Job) -> Result<String> {
    let url = job.session.client.secrets.shown(&job.resource.sample_request()?.url);
    Ok(job.resource.name.as_ref().map_or(url.clone(), |name| format!("{name}:{url}")))
}

/// Asks for a resource that may be a file. `checkpoints` has the file's, if it has one.
pub(crate) fn fetch(job: &Job, sheets: &SheetChoice, checkpoints: &Checkpoints) -> Result<Content> {
    let (request, key) = (job.resource.sample_request()?, key(job)?);
    let url = request.url.clone();
    download(job, request, key, sheets, checkpoints).map_err(|error| job.explain(&url, error))
}

fn download(
    job: &Job,
    first: Request,
    key: String,
    sheets: &SheetChoice,
    checkpoints: &Checkpoints,
) -> Result<Content> {
    let session = job.session;
    // A version is the hash of the content, what chooses from it, and any ETag.
    let choice = format!(
        " {:x} ",
        xxh3_64(
            format!(
                "{:?}{}",
                job.resource.identity(&session.client.secrets)?,
                sheets.version_suffix()
            )
            .as_bytes()
        )
    );
    let landed =
        objects::landed_version(&key, checkpoints).filter(|_| job.purpose == Purpose::News);
    let etag = landed
        .and_then(|it| Some(it.split_once(&choice)?.1.to_owned()))
        .filter(|it| !it.is_empty());
    let is_conditional = etag.is_some();
    let mut reply = session.send(&Request { etag, ..first.clone() })?;
    if reply.status == 304 && is_conditional {
        return Ok(Content::Files(Vec::new()));
    }
    let is_known =
        checkpoints.contains_key(&key) || job.resource.is_file(&session.unpacker.options);
    let (mut objects, mut urls) = (Vec::new(), HashSet::new());
    loop {
        if !reply.is_success() {
            return Err(session.refusal(&reply));
        }
        let text = text_of(&reply, session, SHORT_BYTES)?;
        if objects.is_empty() && !is_known && is_page(text.as_deref(), &reply, job)? {
            return Ok(Content::Pages(reply));
        }
        text.iter()
            .try_for_each(|text| {
                refuse_errors(text, &reply, session.unpacker.options.format.is_some())
            })
            .map_err(|error| session.quoting(&reply, error))?;
        let next = next_page(text.as_deref(), &reply, job, objects.is_empty())?;
        let etag = reply
            .header("etag")
            .filter(|_| next.is_none() && objects.is_empty())
            .unwrap_or_default();
        let (body, version) = (reply.body.clone(), format!("{:x}{choice}{etag}", reply.body.hash));
        let key = if objects.is_empty() {
            key.clone()
        } else {
            format!("page {:03} of {key}", objects.len() + 1)
        };
        let object = Object::new(key, version, body.bytes, Arc::new(move || body.open()));
        objects.push(Object { namespace: job.resource.name.clone(), ..object });
        let Some(url) = next.filter(|_| job.purpose != Purpose::Sample) else {
            return Ok(Content::Files(objects));
        };
        if !urls.insert(url.clone()) || objects.len() >= MAX_PAGES {
            let what =
                format!("its pages are files, and go round in a loop or number over {MAX_PAGES}");
            return Err(Error::config(what).fix("ask for JSON, or for larger pages"));
        }
        reply = session.send(&Request { url, ..first.clone() })?;
    }
}

/// Whether a first reply, whose text starts so, is JSON of an API. Only a file is repaired: a page
/// that is broken may have lost its way to the next.
fn is_page(start: Option<&[u8]>, reply: &Reply, job: &Job) -> Result<bool> {
    let Some(start) = start.map(<[u8]>::trim_ascii_start) else { return Ok(false) };
    if !start.starts_with(b"{") && !start.starts_with(b"[") {
        return Ok(reply.status == 204 || start.trim_ascii_end() == b"null");
    }
    let text = text_of(reply, job.session, MAX_PAGE_BYTES + 1)?.unwrap_or_default();
    let is_list_file = start[0] == b'['
        && reply.header("link").is_none()
        && (text.trim_ascii_end().ends_with(b"]") || !reply.claims("json"));
    let is_small = !reply.body.is_cut && text.len() as u64 <= MAX_PAGE_BYTES;
    Ok(is_small
        && Json::all_in(&text).map_or_else(|(whole, _)| whole == 0 && !is_list_file, |_| true))
}

/// With `has_format`, the config says what the text is.
fn refuse_errors(text: &[u8], reply: &Reply, has_format: bool) -> Result<()> {
    const LONGEST_MESSAGE: usize = 1024;
    refuse_error_page(text)?;
    let (text, path) = (text.trim_ascii(), reply.url.path().to_lowercase());
    let short =
        (text.len() < LONGEST_MESSAGE).then(|| String::from_utf8_lossy(text).to_lowercase());
    let is_declared =
        reply.claims("csv") || reply.claims("separated") || (has_format && text.contains(&b'\n'));
    let is_error = match (Json::all_in(text).as_deref(), short) {
        (Ok([one]), _) if one.is_object() => {
            let members = one.members();
            (!is_record(&members) && reports_failure(&members))
                || (reply.claims("application/json") && !path.contains("json"))
        }
        (_, Some(xml)) if xml.starts_with('<') => {
            ["<status>error", "<status>fail", "fault>"].iter().any(|it| xml.contains(it))
        }
        // A few words are a table only if they look like one, or the server says so.
        (_, Some(words)) if !words.starts_with(['[', '{']) && !is_declared => {
            let (header, rows) = words.split_once('\n').unwrap_or((&words, ""));
            let has_cells = header.contains([',', ';', '\t', '|']);
            match path.ends_with("sv") {
                true => !has_cells && (rows.is_empty() || header.trim().contains(' ')),
                false => rows.is_empty() || !has_cells,
            }
        }
        _ => false,
    };
    match is_error {
        true => Err(Error::data("its reply is a message, and no file of records").fix(
            "check the URL; if the server has failed, sync again; if it is a table of one \
             column, set `format`; if it now serves JSON pages, set `records`",
        )),
        false => Ok(()),
    }
}

/// Only a `Link` header can be followed. Other signs of more pages are errors.
fn next_page(
    text: Option<&[u8]>,
    reply: &Reply,
    job: &Job,
    is_first_page: bool,
) -> Result<Option<Url>> {
    let paging = &job.resource.paging;
    let signs = Signs::of(reply, None, paging);
    if paging.strategy == Some(Strategy::None) {
        return Ok(None);
    } else if let Some(link) = &signs.next_link {
        return job.session.onward(&reply.url, link).map(Some);
    }
    let Some(text) = text
        .filter(|text| is_first_page && (text.len() as u64) < SHORT_BYTES)
        .map(<[u8]>::trim_ascii)
    else {
        return Ok(None);
    };
    let fix = "ask for JSON, whose pages can be followed, or for all records at once; if one \
        page is all that is wanted, set `paging: {strategy: none}`";
    let marks = [
        "rel=\"next\"",
        "<NextToken>",
        "<NextMarker>",
        "<NextContinuationToken>",
        "<IsTruncated>true",
        "<resumptionToken",
    ];
    if text.starts_with(b"<") {
        let mark = marks.iter().find(|mark| memchr::memmem::find(text, mark.as_bytes()).is_some());
        return mark.map_or(Ok(None), |mark| {
            Err(Error::config("it has more pages").cause(format!("its XML has {mark}")).fix(fix))
        });
    }
    // A table has a header, and JSON lines have none.
    let count = memchr::memchr_iter(b'\n', text).count() as u64 + u64::from(text.starts_with(b"{"));
    let standing = Standing {
        is_first_page,
        count,
        longest_page: 0,
        has_had_links: signs.has_links,
        asked_size: asked_size(&reply.url),
    };
    refuse_unfollowed(&signs, paging, &standing)
        .map_err(|error| Error { what: "it has more pages".into(), ..error }.fix(fix))?;
    Ok(None)
}
