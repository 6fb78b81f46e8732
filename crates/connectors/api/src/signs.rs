//! What a reply says of other pages, in its headers and around its records.

use serde_json::Value;
use skippr_error::is_misspelling;

use crate::config::{PagingConfig, Strategy, text_of};
use crate::envelope::Envelope;
use crate::json::{Json, folded};
use crate::reply::Reply;
use crate::words::{
    LAST_FLAGS, MORE_FLAGS, PAGE_COUNTS, TOKENS, TOTALS, is_about_next, is_among, word_of,
};

#[derive(Default)]
pub(crate) struct Signs {
    /// Of the `Link` header.
    pub next_link: Option<String>,
    pub last_link: Option<String>,
    pub has_links: bool,
    /// One that the body evidently has.
    pub next_url: Option<String>,
    /// The value at `paging.path` or in `paging.header`.
    pub named: Option<Value>,
    /// The count of the records on all pages, and where that stands.
    pub total: Option<(u64, String)>,
    pub page_count: Option<(u64, String)>,
    /// The most records that a page has.
    pub size: Option<(u64, String)>,
    /// Whether more pages follow, and where that stands.
    pub has_more: Option<(bool, String)>,
    /// Something that seems to lead to a next page.
    pub lead: Option<Lead>,
    /// The reply has nothing at `paging.path`, and this is spelled nearly so.
    pub meant: Option<String>,
    /// It has a place for a next page, whether that is filled or not.
    pub knows_next: bool,
}

pub(crate) struct Lead {
    pub name: String,
    pub is_header: bool,
    pub is_number: bool,
}

/// A header, or a member of the envelope.
struct Field<'a> {
    name: &'a str,
    word: String,
    json: Option<Json<'a>>,
    text: Option<String>,
}

impl Signs {
    pub fn of(reply: &Reply, envelope: Option<&Envelope>, paging: &PagingConfig) -> Self {
        let fields = fields_of(reply, envelope);
        let named = |name: &str| match envelope.and_then(|it| it.root.get(name)) {
            Some(json) => Some(json.get("value").unwrap_or(json).to_value()),
            None => reply.header(name).map(Value::from),
        };
        let count_among = |words: &str| {
            words.split(' ').find_map(|word| {
                let mut all = fields.iter().filter(|field| field.word == word);
                all.find_map(|field| Some((field.count()?, field.name.to_owned())))
            })
        };
        let flag = |field: &Field| {
            let is_reversed = is_among(&field.word, LAST_FLAGS);
            let is_set = field.text.as_deref()?.to_lowercase().parse::<bool>().ok()?;
            // A page that is not `truncated` may have others after it all the same.
            let is_known = is_reversed
                || is_among(&field.word, MORE_FLAGS)
                || (is_set && field.word == "truncated");
            is_known.then(|| (is_set != is_reversed, field.name.to_owned()))
        };
        let links: Vec<_> = reply
            .headers
            .get_all("link")
            .iter()
            .filter_map(|it| it.to_str().ok())
            .flat_map(links)
            .collect();
        let link = |rel: &str| {
            links.iter().find(|(relation, _)| relation == rel).map(|(_, url)| url.to_string())
        };
        let on_this_page = envelope.map_or(0, |it| it.records.len() as u64);
        Self {
            next_link: link("next"),
            last_link: link("last"),
            has_links: ["next", "prev", "first", "last"].iter().any(|rel| link(rel).is_some()),
            next_url: fields.iter().find_map(Field::next_url),
            named: paging
                .path
                .as_ref()
                .or(paging.header.as_ref())
                .and_then(|name| named(name))
                .filter(|it| !matches!(text_of(it).trim(), "" | "false" | "null")),
            total: match paging.total.as_deref() {
                Some("none") => None,
                _ if paging.strategy == Some(Strategy::None) => None,
                Some(name) => {
                    named(name).and_then(|it| Some((text_of(&it).parse().ok()?, name.into())))
                }
                // `count` is as often that of the page.
                None => count_among(TOTALS).filter(|(total, name)| {
                    *total != on_this_page || !is_among(word_of(name), "count")
                }),
            },
            page_count: count_among(PAGE_COUNTS),
            size: count_among("limit perpage pagesize maxresults"),
            has_more: match (&paging.has_more, envelope) {
                (Some(path), Some(envelope)) => {
                    envelope.root.get(path).and_then(Json::flag).map(|it| (it, path.clone()))
                }
                // The usual flags are about the other direction.
                _ if paging.path.as_ref().is_some_and(|path| is_backward(path)) => None,
                _ => fields.iter().find_map(flag),
            },
            lead: fields.iter().find_map(Field::lead),
            meant: paging.path.as_ref().filter(|path| named(path).is_none()).and_then(|path| {
                fields
                    .iter()
                    .find(|field| is_misspelling(path, field.name))
                    .map(|field| field.name.into())
            }),
            knows_next: fields.iter().any(|field| field.word.starts_with("next")),
        }
    }
}

fn is_backward(path: &str) -> bool {
    let word = folded(word_of(path));
    ["startcursor", "before", "prev"].iter().any(|start| word.starts_with(start))
}

fn fields_of<'a>(reply: &'a Reply, envelope: Option<&'a Envelope>) -> Vec<Field<'a>> {
    let headers = reply.headers.iter().filter_map(|(name, value)| {
        let (name, value) = (name.as_str(), value.to_str().ok()?.trim());
        // As in `items 0-24/319`.
        let range = value
            .rsplit_once('/')
            .filter(|_| name == "content-range" && !value.starts_with("bytes"));
        let (word, text) =
            range.map_or((name.trim_start_matches("x-"), value), |(_, total)| ("total", total));
        Some(Field { name, word: folded(word), json: None, text: Some(text.into()) })
    });
    let members = envelope.iter().flat_map(|it| &it.fields).map(|(path, json)| Field {
        name: path,
        word: folded(word_of(path)),
        json: Some(*json),
        text: json.text().map(Into::into),
    });
    headers.chain(members).collect()
}

impl Field<'_> {
    fn count(&self) -> Option<u64> {
        match &self.text {
            Some(text) => text.parse().ok(),
            None => self.json?.get("value")?.count(),
        }
    }

    fn next_url(&self) -> Option<String> {
        let inner = |json: Json| {
            ["href", "link", "url", "uri"]
                .iter()
                .find_map(|name| Some(json.get(name)?.text()?.into_owned()))
        };
        let is_next = |link: &Json| {
            link.get("rel")
                .or(link.get("relation"))
                .and_then(Json::text)
                .is_some_and(|rel| rel == "next")
        };
        let url = match self.json {
            Some(list) if is_among(&self.word, "link links") && list.is_list() => {
                list.items().into_iter().find(is_next).and_then(inner)
            }
            json if is_about_next(&self.word) => self.text.clone().or_else(|| inner(json?)),
            _ => None,
        };
        // A token in base64 may start with a slash too.
        let is_token = ["cursor", "token", "marker"].iter().any(|word| self.word.ends_with(word));
        let is_url = |url: &String| {
            ["http://", "https://", "/", "?"].iter().any(|start| url.starts_with(start))
                || (self.word.ends_with("link") && url.contains('?'))
        };
        url.filter(|url| !is_token && is_url(url))
    }

    fn lead(&self) -> Option<Lead> {
        let is_filled = self.json.is_none_or(|json| !json.is_blank())
            && self.text.as_deref().is_none_or(|text| !matches!(text, "" | "0" | "-1" | "null"));
        let is_number = self.count().is_some();
        let is_token = is_among(&self.word, TOKENS) || (self.word == "offset" && !is_number);
        // The members of an object are fields too, and one of them says more.
        let is_vague = self.json.is_some_and(Json::is_object)
            && !is_among(&self.word, "lastevaluatedkey continue");
        (is_filled
            && !is_vague
            && (is_token || is_about_next(&self.word) || self.name.contains("next.")))
        .then(|| Lead { name: self.name.into(), is_header: self.json.is_none(), is_number })
    }
}

/// Each relation of a `Link` header, with its URL. A URL may hold commas and semicolons.
fn links(header: &str) -> Vec<(String, &str)> {
    let mut found = Vec::new();
    for (url, parameters) in header.split('<').filter_map(|link| link.split_once('>')) {
        let pairs = parameters.split([';', ',']).filter_map(|pair| pair.split_once('='));
        for (_, value) in pairs.filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel")) {
            let relations = value.trim().trim_matches(['"', '\'']).split_whitespace();
            found.extend(relations.map(|relation| (relation.to_lowercase(), url)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_header_may_have_commas_in_urls_and_several_relations() {
        let header = r#"</a?ids=1,2;3>; title="x"; REL="next last",<b>;rel=prev"#;
        let found = [
            ("next".into(), "/a?ids=1,2;3"),
            ("last".into(), "/a?ids=1,2;3"),
            ("prev".into(), "b"),
        ];
        assert_eq!(links(header), found);
    }
}
