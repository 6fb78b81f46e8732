//! Finds the records in a JSON reply, and tells an error from an empty result.

use skippr_error::{Error, Result};

use crate::json::{Json, Member, folded};
use crate::words::{
    ERRORS, ESTIMATES, MESSAGES, PAGE_MARKS, RECORD_LISTS, TOTALS, is_about_the_reply, is_among,
    is_plainly_of_paging, word_of,
};

const MAX_NESTING: usize = 4;

/// A reply, taken apart.
pub(crate) struct Envelope<'a> {
    pub root: Json<'a>,
    pub records: Vec<Json<'a>>,
    /// Where the records are. It is empty if the reply is their list, or is the one record.
    pub path: String,
    /// That is the place of a list, and so where later replies have their records too.
    pub has_list: bool,
    /// It has null there, or nothing.
    pub is_null: bool,
    /// The members of the objects around and beside the records, by their paths.
    pub fields: Vec<(String, Json<'a>)>,
}

impl<'a> Envelope<'a> {
    /// `values` are those of the reply's text, and at least one. `path` is that of the records, if
    /// it is known. With `may_lack_records`, a reply that has nothing there is an empty page.
    pub fn open(values: Vec<Json<'a>>, path: Option<&str>, may_lack_records: bool) -> Result<Self> {
        let (root, is_sequence) = (values[0], values.len() > 1);
        if is_sequence && path.is_none_or(str::is_empty) {
            return Ok(Self::of_records(values));
        }
        let members = root.members();
        let is_envelope = path.is_some_and(|path| !path.is_empty()) || !is_record(&members);
        if is_envelope && (reports_failure(&members) || is_list_of_errors(root)) {
            return Err(Error::data("its reply reports an error")
                .fix("fix what the server says, and sync again"));
        }
        let is_found = path.is_none();
        let path = path.map_or_else(
            || records_path(&members, 0).map(Option::unwrap_or_default),
            |it| Ok(it.into()),
        )?;
        // Such as `{}`, or one that only counts.
        let is_bare = is_found
            && root.is_object()
            && path.is_empty()
            && members.iter().all(|(name, _)| is_about_the_reply(name));
        let mut fields = Vec::new();
        if !path.is_empty() || is_bare {
            add_fields(&members, "", &path, &mut fields);
        }
        let has_words = members
            .iter()
            .any(|(name, it)| it.is_string() && !it.is_blank() && is_among(name, MESSAGES));
        let counts_none = |(path, value): &(String, Json)| {
            [TOTALS, ESTIMATES].iter().any(|it| is_among(word_of(path), it))
                && value.count() == Some(0)
        };
        let found = root.get(&path);
        let records = match found.filter(|_| !is_sequence && !is_bare) {
            Some(list) if list.is_list() => list.items(),
            Some(one) if one.is_object() => vec![one],
            // Some languages print a list with nothing in it so.
            Some(null) if null.is_null() && !has_words => Vec::new(),
            None if root.is_object() && (may_lack_records || fields.iter().any(counts_none)) => {
                Vec::new()
            }
            _ => {
                let place = if path.is_empty() { String::new() } else { format!(" at \"{path}\"") };
                return Err(Error::data(format!("its reply has no records{place}")).fix(
                    "if the reply is no error, set `records` to the path of its list, or to \
                     \".\" for the reply itself; if the API leaves out a list that is empty, \
                     set `allow_missing_records: true`",
                ));
            }
        };
        let (has_list, is_null) =
            (!found.is_some_and(Json::is_object), found.is_none_or(Json::is_null));
        Ok(Self { root, records, path, has_list, is_null, fields })
    }

    /// With nothing around them. There is at least one.
    pub fn of_records(records: Vec<Json<'a>>) -> Self {
        let (root, path, fields) = (records[0], String::new(), Vec::new());
        Self { root, records, path, has_list: !root.is_object(), is_null: false, fields }
    }

    /// The names of the cells, if each record is a list of them.
    pub fn columns(&self) -> Option<Vec<Json<'a>>> {
        let (_, columns) =
            self.fields.iter().find(|(path, _)| path.rsplit('.').next() == Some("columns"))?;
        let name =
            |column: Json<'a>| if column.is_object() { column.get("name") } else { Some(column) };
        columns.items().into_iter().map(|column| name(column).filter(|it| it.is_string())).collect()
    }
}

fn add_fields<'a>(
    members: &[Member<'a>],
    prefix: &str,
    records: &str,
    fields: &mut Vec<(String, Json<'a>)>,
) {
    let paths = members.iter().map(|(name, value)| (format!("{prefix}{name}"), *value));
    let candidates: Vec<_> = paths.filter(|(path, _)| folded(path) != folded(records)).collect();
    // Any other object may be data, whose `count` or `next` says nothing of pages.
    let is_about_pages = folded(records).starts_with(&folded(prefix))
        || is_about_the_reply(word_of(prefix.trim_end_matches('.')));
    fields.extend(
        candidates
            .iter()
            .filter(|(path, _)| is_about_pages || is_plainly_of_paging(word_of(path)))
            .cloned(),
    );
    // Deeper down, what stands beside the records may be another list with pages of its own.
    let is_beside = !prefix.is_empty() && folded(records).starts_with(&folded(prefix));
    let is_open = |(path, value): &&(String, Json)| {
        value.is_object()
            && path.matches('.').count() <= MAX_NESTING
            && (!is_beside
                || folded(records).starts_with(&folded(path))
                || is_about_the_reply(word_of(path)))
    };
    for (path, value) in candidates.iter().filter(is_open) {
        add_fields(&value.members(), &format!("{path}."), records, fields);
    }
}

/// It has an id, so its own `items`, `error` or `status` are data. Some envelopes have one too.
pub(crate) fn is_record(members: &[Member]) -> bool {
    let is_of_envelope = |(name, value): &Member| match &*folded(name) {
        "jsonrpc" | "hasmore" | "nextcursor" | "nextpagetoken" => true,
        "resourcetype" => value.raw() == b"\"Bundle\"",
        "next" | "nextpage" => {
            members.iter().any(|(name, it)| it.is_list() && is_among(name, RECORD_LISTS))
        }
        _ => false,
    };
    members.iter().any(|(name, _)| is_among(name, "id uuid guid sid") && !name.starts_with('@'))
        && !members.iter().any(is_of_envelope)
}

pub(crate) fn reports_failure(members: &[Member]) -> bool {
    let is_fine =
        |value: Json| value.text().is_some_and(|text| is_among(&text, "0 ok none success"));
    let is_sign = |(name, value): &Member| match &*folded(name) {
        _ if is_among(name, ERRORS) => {
            !value.is_blank() && !is_fine(value.get("code").unwrap_or(*value))
        }
        "ok" | "success" => value.flag() == Some(false),
        // A search that has given up has only some of the records.
        "timedout" | "incompleteresults" => value.flag() == Some(true),
        "shards" => value.get("failed").is_some_and(|failed| !failed.is_blank()),
        "status" | "statuscode" | "code" => value.text().is_some_and(|text| {
            is_among(&text, "error fail failed failure")
                || text.parse().is_ok_and(|code: u16| (400..600).contains(&code))
        }),
        _ => false,
    };
    let is_word = |(name, value): &Member| {
        (is_among(name, MESSAGES) || is_about_the_reply(name) || value.is_null())
            && !value.is_list()
            && !value.is_object()
    };
    let is_only_words =
        members.iter().any(|(name, _)| is_among(name, MESSAGES)) && members.iter().all(is_word);
    is_only_words || members.iter().any(is_sign)
}

/// As in `[{"message": "Session expired", "errorCode": "INVALID_SESSION_ID"}]`.
fn is_list_of_errors(root: Json) -> bool {
    const LONGEST: usize = 4096;
    let is_error = |item: &Json| {
        let members = item.members();
        members.iter().any(|(name, value)| is_among(name, ERRORS) && !value.is_blank())
            && members.iter().all(|(name, _)| {
                [ERRORS, MESSAGES, "fields"].iter().any(|words| is_among(name, words))
            })
    };
    root.raw().len() < LONGEST && root.starts_with_object() && root.items().iter().all(is_error)
}

/// `None` if the object is a record itself.
fn records_path(members: &[Member], depth: usize) -> Result<Option<String>> {
    if is_record(members) || depth > MAX_NESTING {
        return Ok(None);
    }
    let is_usual = |(name, _): &&Member| is_among(word_of(name), RECORD_LISTS);
    // A list of plain values is hardly the records, beside one of objects.
    let has_objects = members
        .iter()
        .any(|(name, it)| it.starts_with_object() && !is_among(name, "columns fields link links"));
    let may_hold_records = |(_, it): &&Member| {
        it.is_object()
            || (it.is_list()
                && (!has_objects
                    || it.starts_with_object()
                    || it.is_blank()
                    || it.items()[0].is_list()))
    };
    let usual: Vec<_> = members.iter().filter(is_usual).filter(may_hold_records).collect();
    let usual_lists: Vec<_> = usual.iter().copied().filter(|(_, value)| value.is_list()).collect();
    let is_empty_page =
        members.iter().all(|(name, value)| value.is_null() || is_about_the_reply(name));
    if let Some((name, _)) =
        members.iter().filter(is_usual).find(|(_, value)| value.is_null() && is_empty_page)
    {
        return Ok(Some(name.to_string()));
    }
    // `accounts` has the word `count`, and is records all the same.
    let may_be_records = |(name, value): &&Member| {
        (value.starts_with_object() || (value.is_list() && value.is_blank()))
            && !is_among(name, "link links included warnings errors")
    };
    let lists: Vec<_> = members.iter().filter(may_be_records).collect();
    let content: Vec<_> =
        members.iter().filter(|it| !is_about_the_reply(&it.0) || may_be_records(it)).collect();
    let is_page =
        members.iter().any(|(name, _)| is_plainly_of_paging(name) || is_among(name, PAGE_MARKS));
    let paged_lists = if is_page { lists.clone() } else { Vec::new() };
    let choices = [&usual_lists, &usual, &paged_lists, &content];
    match choices.into_iter().find(|them| !them.is_empty()).map(|them| &them[..]) {
        Some([(name, value)]) if value.is_list() => return Ok(Some(name.to_string())),
        Some([member @ (name, value)]) if value.is_object() => {
            let inner =
                records_path(&value.members(), depth + 1)?.map(|inner| format!("{name}.{inner}"));
            return Ok(inner.or_else(|| is_usual(member).then(|| name.to_string())));
        }
        _ if lists.is_empty() => return Ok(None),
        _ => {}
    }
    let names: Vec<_> = lists.iter().take(5).map(|(name, _)| format!("\"{name}\"")).collect();
    Err(Error::config("it is not evident where its reply has the records").fix(format!(
        "set `records` to {}; or to \".\", which lands the reply as one row",
        names.join(" or ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(text: &str) -> Result<(String, usize), String> {
        let envelope = Envelope::open(Json::all_in(text.as_bytes()).unwrap(), None, false);
        envelope.map(|it| (it.path, it.records.len())).map_err(|error| error.what)
    }

    #[test]
    fn evident_records_are_found() {
        for (reply, path, count) in [
            (r#"[{"a":1},{"a":2}]"#, "", 2),
            (r#"{"a":1} {"a":2} {"a":3}"#, "", 3),
            (r#"{"object":"list","data":[{"a":1}],"has_more":false,"x":1}"#, "data", 1),
            (r#"{"tickets":[],"next_page":null,"count":0}"#, "tickets", 0),
            (r#"{"accounts":[{"a":1}],"total":1,"links":[{"rel":"self"}]}"#, "accounts", 1),
            (r#"{"ok":true,"messages":[],"has_more":false}"#, "messages", 0),
            (r#"{"took":1,"hits":{"total":2,"hits":[{"a":1},{"a":2}]}}"#, "hits.hits", 2),
            (r#"{"data":{"orders":{"nodes":[{"a":1}],"pageInfo":{}}}}"#, "data.orders.nodes", 1),
            (r#"{"data":{"id":1,"items":[{"a":1},{"a":2}]}}"#, "data", 1),
            (r#"{"id":1,"error":"disk full","items":[{"a":1},{"a":2}]}"#, "", 1),
            (r#"{"ok":true,"members":[{"a":1}],"cache_ts":1}"#, "members", 1),
            (r#"{"id":"r1","next":null,"results":[{"a":1},{"a":2}]}"#, "results", 2),
            (r#"{"@id":"/a","hydra:member":[{"a":1}],"hydra:totalItems":1}"#, "hydra:member", 1),
            (r#"{"data":{"videos":[{"a":1}]},"error":{"code":"ok"}}"#, "data.videos", 1),
            (r#"{"resultSizeEstimate":0}"#, "", 0),
            (r#"{"data":{"items":null,"total":0}}"#, "data.items", 0),
            (r#"{"users":[{"a":1},{"a":2}],"features":["beta"],"page":1}"#, "users", 2),
            (r#"{"sid":"SM1","status":"failed"}"#, "", 1),
            (r#"[{"message":"started","time":1}]"#, "", 1),
            (r#"{"city":"Oslo","temperature":3,"tags":["cold"]}"#, "", 1),
        ] {
            assert_eq!(open(reply), Ok((path.into(), count)), "{reply}");
        }
    }

    #[test]
    fn errors_and_doubts_are_no_records() {
        for reply in [
            r#"{"error":"quota"}"#,
            r#"{"data":[],"errors":[{"message":"timeout"}]}"#,
            r#"{"ok":false,"members":[]}"#,
            r#"{"message":"Service unavailable","code":17}"#,
            r#"{"jsonrpc":"2.0","id":1,"result":null,"error":{"message":"down"}}"#,
            r#"{"timed_out":true,"hits":{"hits":[{"a":1}]}}"#,
            r#"[{"message":"Session expired","errorCode":"INVALID_SESSION_ID"}]"#,
            r#"{"code":429,"msg":"Too many requests","data":[]}"#,
            r#"{"status":503,"title":"Down"}"#,
        ] {
            assert_eq!(open(reply), Err("its reply reports an error".into()), "{reply}");
        }
        for reply in [r#"{"users":[{"a":1}],"groups":[{"b":1}]}"#, r#"{"city":"Oslo","alerts":[]}"#]
        {
            assert_eq!(
                open(reply),
                Err("it is not evident where its reply has the records".into())
            );
        }
    }
}
