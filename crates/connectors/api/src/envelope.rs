//! Finds the records in a JSON reply, and tells an error from an empty result.

use skippr_error::{Error, Result, some_of};

use crate::json::{Json, Member, folded};

/// What APIs call their list of records, and the objects around it. Names here are [`folded`].
const USUAL_NAMES: [&str; 20] = [
    "data", "items", "results", "result", "records", "rows", "value", "values", "entries", "hits",
    "docs", "response", "elements", "features", "content", "list", "objects", "embedded", "d",
    "nodes",
];
/// Words in the names of members that are about a reply, and are not its records.
const ABOUT_THE_REPLY: [&str; 37] = [
    "meta",
    "link",
    "page",
    "paging",
    "pagination",
    "cursor",
    "next",
    "prev",
    "total",
    "count",
    "offset",
    "limit",
    "more",
    "status",
    "success",
    "error",
    "warning",
    "message",
    "request",
    "size",
    "start",
    "skip",
    "token",
    "took",
    "time",
    "included",
    "kind",
    "etag",
    "object",
    "url",
    "code",
    "version",
    "odata",
    "last",
    "first",
    "max",
    "info",
];
const MAX_NESTING: usize = 4;

/// A reply, taken apart.
pub(crate) struct Envelope<'a> {
    pub root: Json<'a>,
    pub records: Vec<Json<'a>>,
    /// Where the records are. It is empty if the reply is their list, or is the one record.
    pub path: String,
    /// The members of the objects around and beside the records, by their paths.
    pub fields: Vec<(String, Json<'a>)>,
}

impl<'a> Envelope<'a> {
    /// `values` are those of the reply's text, and at least one. `path` is that of the records, if
    /// it is known.
    pub fn open(values: Vec<Json<'a>>, path: Option<&str>) -> Result<Self> {
        let (root, is_sequence) = (values[0], values.len() > 1);
        if is_sequence && path.is_none_or(str::is_empty) {
            return Ok(Self { root, records: values, path: String::new(), fields: Vec::new() });
        }
        let members = root.members();
        if reports_failure(&members) {
            return Err(Error::data("its reply reports an error")
                .fix("mend what the server says, and sync again"));
        }
        let path = path.map_or_else(
            || records_path(&members, 0).map(Option::unwrap_or_default),
            |it| Ok(it.into()),
        )?;
        let has_words =
            members.iter().any(|(name, it)| it.is_string() && !it.is_blank() && is_message(name));
        let records = match root.get(&path).filter(|_| !is_sequence) {
            Some(list) if list.is_list() => list.items(),
            Some(one) if one.is_object() => vec![one],
            // Some languages print a list with nothing in it so.
            Some(null) if null.is_null() && !has_words => Vec::new(),
            _ if path.is_empty() => {
                return Err(
                    Error::data("its reply is no record and no list of them").fix("check the URL")
                );
            }
            _ => {
                return Err(Error::data(format!("its reply has no records at \"{path}\""))
                    .fix("if the reply is no error, set `records` to the path of its list"));
            }
        };
        let mut fields = Vec::new();
        if !path.is_empty() {
            add_fields(&members, "", &path, &mut fields);
        }
        Ok(Self { root, records, path, fields })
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
    let own: Vec<_> = paths.filter(|(path, _)| folded(path) != folded(records)).collect();
    fields.extend(own.iter().cloned());
    for (path, value) in own.iter().filter(|(_, value)| value.is_object()) {
        let name = folded(path.rsplit('.').next().unwrap_or(path));
        // Other objects are data, whose `count` or `next` says nothing of pages.
        let is_open = folded(records).starts_with(&folded(path)) || is_about_the_reply(&name);
        if is_open && path.matches('.').count() < MAX_NESTING + 2 {
            add_fields(&value.members(), &format!("{path}."), records, fields);
        }
    }
}

fn is_about_the_reply(name: &str) -> bool {
    name == "ok" || ABOUT_THE_REPLY.iter().any(|word| name.contains(word))
}

fn has_id(members: &[Member]) -> bool {
    members.iter().any(|(name, _)| matches!(&*folded(name), "id" | "uuid"))
}

fn is_message(name: &str) -> bool {
    matches!(&*folded(name), "message" | "msg" | "detail" | "errormessage" | "note" | "information")
}

/// A record has an id, and its own `error` or `status` is data.
pub(crate) fn reports_failure(members: &[Member]) -> bool {
    let is_sign = |(name, value): &Member| match &*folded(name) {
        "error" | "errors" | "errormessage" | "errormessages" | "errorcode" | "fault" => {
            !value.is_blank()
                && value
                    .text()
                    .is_none_or(|text| !matches!(&*text.to_lowercase(), "0" | "ok" | "none"))
        }
        "ok" | "success" => value.flag() == Some(false),
        "status" | "statuscode" => value.text().is_some_and(|text| {
            matches!(&*text.to_lowercase(), "error" | "fail" | "failed" | "failure")
                || text.parse().is_ok_and(|code: u16| (400..600).contains(&code))
        }),
        _ => false,
    };
    let is_only_words = members.iter().any(|(name, _)| is_message(name))
        && members.iter().all(|(name, value)| {
            (is_message(name) || is_about_the_reply(&folded(name)) || value.is_null())
                && !value.is_list()
                && !value.is_object()
        });
    !has_id(members) && (is_only_words || members.iter().any(is_sign))
}

/// `None` if the object is a record itself.
fn records_path(members: &[Member], depth: usize) -> Result<Option<String>> {
    if has_id(members) || depth > MAX_NESTING {
        return Ok(None);
    }
    let is_usual = |(name, _): &&Member| USUAL_NAMES.contains(&&*folded(name));
    let is_container = |(_, value): &&Member| value.is_list() || value.is_object();
    let usual: Vec<_> = members.iter().filter(is_usual).filter(is_container).collect();
    // `accounts` has the word `count`, and is records all the same.
    let is_content = |(name, value): &&Member| {
        let name = folded(name);
        !is_about_the_reply(&name)
            || (value.starts_with_object()
                && !matches!(&*name, "links" | "included" | "warnings" | "errors"))
    };
    let mut content: Vec<_> = members.iter().filter(is_content).collect();
    if content.is_empty() {
        content.extend(members.iter().filter(|(name, value)| {
            value.is_list()
                && !matches!(&*folded(name), "links" | "included" | "warnings" | "errors")
        }));
    }
    let usual_lists: Vec<_> = usual.iter().copied().filter(|(_, value)| value.is_list()).collect();
    let only = [&usual_lists, &usual, &content]
        .into_iter()
        .find(|them| !them.is_empty())
        .filter(|them| them.len() == 1);
    match only.map(|them| them[0]) {
        Some((name, value)) if value.is_list() => return Ok(Some(name.to_string())),
        Some(member @ (name, value)) if value.is_object() => {
            let inner =
                records_path(&value.members(), depth + 1)?.map(|inner| format!("{name}.{inner}"));
            return Ok(inner.or_else(|| is_usual(&member).then(|| name.to_string())));
        }
        _ => {}
    }
    let may_be_records =
        |(_, value): &&&Member| value.starts_with_object() || (value.is_list() && value.is_blank());
    let lists: Vec<_> =
        content.iter().filter(may_be_records).map(|(name, _)| format!("\"{name}\"")).collect();
    match lists.is_empty() {
        true => Ok(None),
        false => {
            Err(Error::config("it is not evident where its reply has the records").fix(format!(
                "set `records` to the path of {}; or to \".\", which lands the reply as one row",
                some_of(&lists)
            )))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(text: &str) -> Result<(String, usize), String> {
        let envelope = Envelope::open(Json::all_in(text.as_bytes()).unwrap(), None);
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
