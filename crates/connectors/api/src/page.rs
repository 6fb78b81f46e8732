//! A JSON reply as records, each with what tells it from others.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use skippr_decode::ReadError;
use skippr_decode::json::syntax::compact;
use skippr_error::{Error, Result, is_outside_fault, suggest};
use url::Url;

use crate::client::Session;
use crate::cursor::Spelling;
use crate::envelope::Envelope;
use crate::job::Job;
use crate::json::{Json, Member, chained, find, hash_of_members};
use crate::reply::Reply;
use crate::signs::Signs;
use crate::throttle::server_time;

/// Unpacked. A page is held in memory.
pub(crate) const MAX_PAGE_BYTES: u64 = 256 << 20;
const USUAL_KEYS: [&str; 3] = ["id", "_id", "uuid"];

pub(crate) struct Page {
    /// A line for each record.
    pub lines: Vec<u8>,
    pub records: Vec<Record>,
    pub signs: Signs,
    /// It has no list at all, where an empty page would have an empty one.
    pub is_null: bool,
    pub url: Url,
    /// The server's, in seconds since 1970.
    pub time: i64,
    /// Set only if no other page can appear while it stays the same.
    pub etag: Option<String>,
}

pub(crate) struct Record {
    pub line: Range<usize>,
    pub hash: u64,
    /// The hash that it had while other fields were dropped.
    pub former_hash: Option<u64>,
    /// The hash of its key.
    pub key: Option<u64>,
    /// That of its cursor.
    pub value: Option<i64>,
}

/// Makes the pages of one listing.
pub(crate) struct PageReader<'a> {
    pub job: &'a Job<'a>,
    /// Where earlier replies had their records.
    pub path: Option<String>,
    pub spelling: Option<Spelling>,
    /// The name of each column from the parent, with that member as JSON.
    pub parent_columns: Vec<(String, String)>,
    /// The paths that do not land, and so do not count as a change.
    pub dropped: Vec<String>,
    /// Those of the checkpoint's hashes, if they were others.
    pub formerly_dropped: Option<Vec<String>>,
}

impl Page {
    pub fn digest(&self) -> u64 {
        self.records.iter().fold(0, |sum, record| chained(sum, record.hash))
    }
}

impl PageReader<'_> {
    pub fn read(&mut self, reply: &Reply) -> Result<Page> {
        let (session, resource) = (self.job.session, self.job.resource);
        let mut page = Page {
            lines: Vec::new(),
            records: Vec::new(),
            signs: Signs::default(),
            is_null: true,
            url: reply.url.clone(),
            time: server_time(&reply.headers)
                .duration_since(UNIX_EPOCH)
                .map_or(0, |it| it.as_secs() as i64),
            etag: None,
        };
        if reply.status == 204 {
            return Ok(page);
        }
        let text = text_of(reply, session, MAX_PAGE_BYTES + 1)?.unwrap_or_default();
        let envelope = self.envelope(&text, reply).map_err(|error| match error.cause {
            None => session.quoting(reply, error),
            Some(_) => error,
        })?;
        page.signs = Signs::of(reply, Some(&envelope), &resource.paging);
        let columns = envelope.columns().filter(|_| envelope.records.iter().all(|it| it.is_list()));
        let (mut object, mut has_cursor) = (Vec::new(), false);
        page.lines.reserve(text.len());
        for &record in &envelope.records {
            object.clear();
            as_object(record, columns.as_deref(), &mut object);
            has_cursor |= self.add(&session.client.secrets.out_of_records(&object), &mut page)?;
        }
        if let Some((cursor, first)) = resource.cursor.as_ref().zip(page.records.first())
            && !has_cursor
            && self.spelling.is_none()
        {
            let members = Json::trusted(page.lines[first.line.clone()].trim_ascii_end()).members();
            let fix = suggest(&cursor.path, members.iter().map(|(name, _)| name));
            return Err(Error::config(format!(
                "its records have no \"{}\", which is the cursor",
                cursor.path
            ))
            .fix(format!("{fix}\n         or write `cursor: \"\"` for none")));
        }
        // A full page stays the same when a header begins to lead to a second.
        let is_static = ["accept-ranges", "content-disposition"]
            .iter()
            .any(|name| reply.header(name).is_some());
        let is_alone = is_static || (envelope.root.is_object() && envelope.path.is_empty());
        page.etag =
            reply.header("etag").filter(|_| is_alone && !page.signs.has_links).map(Into::into);
        page.is_null = envelope.is_null;
        if envelope.has_list {
            self.path = Some(envelope.path);
        }
        Ok(page)
    }

    fn envelope<'t>(&self, text: &'t [u8], reply: &Reply) -> Result<Envelope<'t>> {
        if text.len() as u64 > MAX_PAGE_BYTES {
            let error = Error::data(format!("a page has over {} MiB", MAX_PAGE_BYTES >> 20));
            return Err(error
                .cause("it is held in memory")
                .fix("ask for smaller pages in `params`"));
        }
        refuse_error_page(text)?;
        let values = Json::all_in(text).map_err(|(_, fault)| {
            Error::data(format!("its reply is not JSON ({fault})")).fix(
                "sync again if the server has failed; `records`, `paging`, `cursor` and `parent` \
                 need JSON, and so does a URL that has given JSON before",
            )
        })?;
        let (chosen, is_list) =
            (&self.job.resource.records, values[0].is_list() || values[0].is_null());
        let envelope = match (chosen, self.path.as_deref()) {
            (None, Some("")) if !is_list && values.len() == 1 => {
                let fix = "if the reply is no error, set `records` to the path of its list";
                return Err(Error::data("its reply is not a list, as it was before").fix(fix));
            }
            // With its key, a reply is a record, whatever its `status` or `error` says.
            (Some(path), _) if path.is_empty() && self.has_record_key(values[0]) => {
                Envelope::of_records(values)
            }
            (chosen, earlier) => Envelope::open(
                values,
                chosen.as_deref().or(earlier),
                self.job.resource.may_lack_records,
            )?,
        };
        let has_path_twice = self
            .job
            .context
            .is_some_and(|it| it.record_hasher_for(self.job.namespace).has_record_field_path());
        if has_path_twice && chosen.is_none() && !envelope.path.is_empty() {
            return Err(Error::config("transform.record_field_path is set, and `records` is not")
                .cause(format!(
                    "the records are at \"{}\", and that path would be looked for within \
                    each",
                    envelope.path
                ))
                .fix(
                    "give the path as `records` of the source; or set both, if each record \
                    has a list of its own",
                ));
        }
        match reply.status == 202 {
            true => Err(Error::new(
                skippr_error::ErrorKind::Retry,
                "HTTP 202, so its result is not ready",
            )
            .fix("sync again later")),
            false => Ok(envelope),
        }
    }

    fn has_record_key(&self, value: Json) -> bool {
        let mut key = self.job.resource.record_key.iter().flatten();
        value.is_object() && key.any(|path| value.get(path).is_some())
    }

    /// Returns whether the record has the cursor's field.
    fn add(&mut self, object: &[u8], page: &mut Page) -> Result<bool> {
        let (members, start) = (Json::trusted(object).members(), page.lines.len());
        let cursor = self.job.resource.cursor.as_ref();
        let field = cursor.and_then(|cursor| find(&members, &cursor.path));
        let value =
            cursor.zip(field).map(|(cursor, field)| cursor.value(field, &mut self.spelling));
        page.lines.extend_from_slice(&object[..object.len() - 1]);
        let lacks = |(name, _): &&(String, String)| members.iter().all(|(key, _)| key != name);
        for (at, (_, member)) in self.parent_columns.iter().filter(lacks).enumerate() {
            page.lines.extend((at > 0 || !members.is_empty()).then_some(b','));
            page.lines.extend_from_slice(member.as_bytes());
        }
        page.lines.extend_from_slice(b"}\n");
        page.records.push(Record {
            line: start..page.lines.len(),
            hash: hash_of_members(&members, &self.dropped),
            former_hash: self
                .formerly_dropped
                .as_ref()
                .map(|dropped| hash_of_members(&members, dropped)),
            key: self.key_of(&members),
            value: value.transpose()?.flatten(),
        });
        Ok(field.is_some())
    }

    fn key_of(&self, members: &[Member]) -> Option<u64> {
        let of = |paths: &Vec<String>| {
            let found =
                paths.iter().filter_map(|path| find(members, path)).filter(|it| !it.is_null());
            found.map(Json::hash).reduce(chained)
        };
        let usual = || {
            let named =
                |key: &&str| members.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
            USUAL_KEYS
                .iter()
                .find_map(named)
                .filter(|(_, it)| !it.is_null())
                .map(|(_, it)| it.hash())
        };
        match &self.job.resource.record_key {
            Some(paths) => of(paths),
            None => self.job.primary_key.as_ref().and_then(of).or_else(usual),
        }
    }
}

/// Appends a record as an object on one line. Anything else becomes the member `value` of one,
/// unless the reply names the `columns` of its lists.
fn as_object(record: Json, columns: Option<&[Json]>, out: &mut Vec<u8>) {
    if record.is_object() {
        return compact(record.raw(), out);
    }
    let cells = record.items();
    let members = match columns.filter(|names| names.len() == cells.len() && !cells.is_empty()) {
        Some(names) => names.iter().copied().zip(cells).collect(),
        None => vec![(Json::trusted(b"\"value\""), record)],
    };
    for (at, (name, value)) in members.into_iter().enumerate() {
        out.push(if at == 0 { b'{' } else { b',' });
        out.extend_from_slice(name.raw());
        out.push(b':');
        compact(value.raw(), out);
    }
    out.push(b'}');
}

/// As [`Reply::text`].
pub(crate) fn text_of(reply: &Reply, session: &Session, most: u64) -> Result<Option<Vec<u8>>> {
    reply.text(&session.unpacker, most).map_err(|error| match error {
        ReadError::Refused { cause, fix } => {
            Error::data("its reply is refused").cause(cause).fix(fix)
        }
        ReadError::Io(error) if is_outside_fault(&error) => {
            Error::io("its reply cannot be kept", &error)
        }
        ReadError::Io(error) => {
            Error::data("its reply is cut off or damaged").cause(error).fix("sync again")
        }
    })
}

/// Proxies and login pages answer with status 200 too.
pub(crate) fn refuse_error_page(text: &[u8]) -> Result<()> {
    let text = text.trim_ascii_start();
    let start = String::from_utf8_lossy(&text[..text.len().min(1024)]).to_lowercase();
    let tags = start.split('<').skip(1).filter(|tag| !tag.starts_with(['?', '!']));
    let root = tags
        .filter_map(|tag| tag.split([' ', '>', '\n', '\r', '\t', '/']).next())
        .next()
        .unwrap_or_default();
    let tags_of_html = "html head body h1 h2 p br b div pre script meta center";
    let is_html =
        start.starts_with("<!doctype html") || tags_of_html.split(' ').any(|tag| tag == root);
    let what = match text.first() {
        None => "its reply is empty",
        Some(b'<') if is_html => "its reply is a web page",
        Some(b'<') if matches!(root, "error" | "errors" | "errorresponse") => {
            "its reply reports an error"
        }
        Some(_) => return Ok(()),
    };
    Err(Error::data(what).fix(
        "check that the URL is of the data itself, and whether it wants a login; if \
        the server has failed, sync again",
    ))
}
