//! Which page comes next, and when there is none.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skippr_error::{Error, Result};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use crate::auth::Auth;
use crate::client::{Request, remove_params};
use crate::config::{PagingConfig, Strategy, text_of};
use crate::job::Job;
use crate::json::{chained, folded, plain_path};
use crate::page::Page;
use crate::resource::parse_url;
use crate::secrets::{has_credential, is_secret_name};
use crate::unfollowed::refuse_unfollowed;
use crate::words::is_among;

const MAX_EMPTY_PAGES: u32 = 1000;
const EMPTY_PAGES_AT_THE_END: u32 = 3;
/// Inserts may shift the records by just a page, but not again and again.
const MAX_REPEATED_PAGES: u32 = 2;
/// A page may come again with a field that differs each time.
const MAX_PAGES_OF_SAME_KEYS: u32 = 20;
pub(crate) const ONE_PAGE: &str =
    "if one page is all that is wanted, set `paging: {strategy: none}`";

/// What picks a page other than the plain first one. Part of the state format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Position {
    Url(String),
    Token(Value),
    /// A page's number, or an offset.
    Number(u64),
}

/// With its defaults filled in.
pub(crate) fn checked(mut paging: PagingConfig, body: Option<&Value>) -> Result<PagingConfig> {
    let (is_named, is_sent) = (
        paging.path.is_some() || paging.header.is_some(),
        paging.param.is_some() || paging.body_path.is_some(),
    );
    let (usual_param, takes_name) = match paging.strategy {
        Some(Strategy::Cursor) => (Some("cursor"), true),
        Some(Strategy::Page) => (Some("page"), false),
        Some(Strategy::Offset) => (Some("offset"), false),
        other => (None, other == Some(Strategy::NextUrl)),
    };
    let (what, fix) = if (is_named && !takes_name)
        || (is_sent && usual_param.is_none())
        || (paging.start.is_some() && (takes_name || usual_param.is_none()))
    {
        (
            "paging has a key that its strategy does not take",
            "next_url takes path or header; cursor takes those, and param or body_path; \
                page and offset take start, and param or body_path",
        )
    } else if !is_named && paging.strategy == Some(Strategy::Cursor) {
        (
            "paging does not say where a reply has its cursor",
            "set paging.path, such as meta.next_cursor, or paging.header",
        )
    } else if (paging.path.is_some() && paging.header.is_some())
        || (paging.param.is_some() && paging.body_path.is_some())
    {
        ("paging has both path and header, or both param and body_path", "take one out")
    } else if paging.body_path.is_some() && !body.is_some_and(Value::is_object) {
        ("paging.body_path needs a JSON object as the `body`", "set one, or use paging.param")
    } else {
        paging.param = paging.param.or(usual_param.filter(|_| !is_sent).map(Into::into));
        for path in
            [&mut paging.path, &mut paging.body_path, &mut paging.total, &mut paging.has_more]
        {
            *path = path.as_deref().map(plain_path);
        }
        return Ok(paging);
    };
    Err(Error::config(what).fix(fix))
}

pub(crate) fn is_size_param(name: &str) -> bool {
    is_among(name, "limit perpage pagesize pagelimit size top maxresults count take pagelen")
}

/// The most records that a URL asks for.
pub(crate) fn asked_size(url: &Url) -> Option<(u64, String)> {
    url.query_pairs()
        .filter(|(name, _)| is_size_param(name))
        .find_map(|(name, value)| Some((value.parse().ok()?, name.into())))
}

/// Whether a parameter counts records or pages. Then a record that is deleted shifts all later
/// ones, and one of them slips back into a page that has been read.
fn counts(name: &str, value: &str) -> bool {
    const ENDINGS: [&str; 9] = [
        "page",
        "pagenumber",
        "pagenum",
        "pageno",
        "offset",
        "skip",
        "start",
        "startat",
        "startindex",
    ];
    let name = folded(name);
    value.parse::<u32>().is_ok()
        && !is_size_param(&name)
        && (matches!(&*name, "p" | "from") || ENDINGS.iter().any(|it| name.ends_with(it)))
}

impl Position {
    pub fn is_by_count(&self, paging: &PagingConfig) -> bool {
        match self {
            Self::Number(_) => true,
            Self::Token(token) => paging
                .param
                .iter()
                .chain(&paging.body_path)
                .any(|name| counts(name, &text_of(token))),
            Self::Url(url) => Url::parse(url).is_ok_and(|url| {
                let steps: Vec<_> = url.path().split('/').collect();
                url.query_pairs().any(|(name, value)| counts(&name, &value))
                    || steps.windows(2).any(|pair| counts(pair[0], pair[1]))
            }),
        }
    }

    /// As the state may keep it. Credentials of the config are added again when it is used.
    pub fn without_secrets(&self, job: &Job) -> Option<Self> {
        let secrets = &job.session.client.secrets;
        match self {
            Self::Number(_) => Some(self.clone()),
            // A token is often made of the last record's values.
            _ if job.conceals() => None,
            Self::Token(token) => (!secrets.is_in(&text_of(token))).then(|| self.clone()),
            Self::Url(url) => {
                let mut url = Url::parse(url).ok()?;
                let is_added_again = |name: &str| {
                    is_secret_name(name)
                        || matches!(&job.session.client.auth, Auth::Param(param, _) if param == name)
                };
                remove_params(&mut url, |pair| {
                    secrets.is_in(pair)
                        && form_urlencoded::parse(pair.as_bytes())
                            .all(|(name, _)| is_added_again(&name))
                });
                let url = String::from(url);
                (!has_credential(&url) && !secrets.is_in(&url)).then_some(Self::Url(url))
            }
        }
    }

    /// `first` is the request for the plain first page, and `with` makes one for a number or a token.
    pub fn request(
        &self,
        first: &Request,
        with: impl Fn(Value) -> Result<Request>,
    ) -> Result<Request> {
        match self {
            Self::Url(url) => {
                Ok(Request { url: with_filters(parse_url(url)?, &first.url), ..first.clone() })
            }
            Self::Token(token) => with(token.clone()),
            Self::Number(number) => with((*number).into()),
        }
    }
}

/// Some servers put only the page's number into their next URL, which would then be of other
/// records. A token stands for its filters, and an API may refuse them beside it.
fn with_filters(mut next: Url, first: &Url) -> Url {
    let is_only_numbers =
        next.query_pairs().all(|(name, value)| counts(&name, &value) || is_size_param(&name));
    let is_numbered = next.query_pairs().any(|(name, value)| counts(&name, &value));
    if is_only_numbers
        && is_numbered
        && (next.origin(), next.path()) == (first.origin(), first.path())
    {
        let is_left_out =
            |(name, _): &(String, String)| next.query_pairs().all(|(param, _)| param != **name);
        let left_out: Vec<_> = first.query_pairs().into_owned().filter(is_left_out).collect();
        next.query_pairs_mut().extend_pairs(left_out);
    }
    next
}

/// Follows the pages of one pass.
#[derive(Default)]
pub(crate) struct Pager {
    positions: HashSet<u64>,
    digests: HashSet<u64>,
    repeated_pages: u32,
    empty_pages: u32,
    /// A hash of the keys of the last page, and how many before it had the same.
    keys: (u64, u32),
}

/// How far a pass has come, with the page at hand.
pub(crate) struct Standing {
    pub is_first_page: bool,
    pub count: u64,
    pub longest_page: u64,
    /// The API has had `Link` headers, so a page without one is the last.
    pub has_had_links: bool,
    /// The most records that the request allows, and the name of that setting.
    pub asked_size: Option<(u64, String)>,
}

impl Pager {
    pub fn has_had_empty_page(&self) -> bool {
        self.empty_pages > 0
    }

    /// Whether it has just the records of an earlier page.
    pub fn is_repeated(&mut self, page: &Page) -> bool {
        let is_repeated = !page.records.is_empty() && !self.digests.insert(page.digest());
        self.repeated_pages = if is_repeated { self.repeated_pages + 1 } else { 0 };
        let keys = page
            .records
            .iter()
            .try_fold(0, |sum, record| Some(chained(sum, record.key?)))
            .filter(|_| !page.records.is_empty());
        self.keys = keys
            .map_or((0, 0), |keys| (keys, if keys == self.keys.0 { self.keys.1 + 1 } else { 0 }));
        self.empty_pages = if page.records.is_empty() { self.empty_pages + 1 } else { 0 };
        is_repeated
    }

    /// `None` if `page`, which is that of `at`, is the last.
    pub fn next(
        &mut self,
        job: &Job,
        at: Option<&Position>,
        page: &Page,
        standing: &Standing,
    ) -> Result<Option<Position>> {
        let (paging, signs, length) =
            (&job.resource.paging, &page.signs, page.records.len() as u64);
        let has_more = signs.has_more.as_ref().map(|(has_more, _)| *has_more);
        let link = |reference: Option<String>| {
            reference
                .map(|it| job.session.onward(&page.url, &it).map(|url| Position::Url(url.into())))
        };
        let next = match (paging.strategy, at) {
            (Some(Strategy::None), _) => return Ok(None),
            (None | Some(Strategy::Link), _) if signs.next_link.is_some() => {
                link(signs.next_link.clone()).transpose()?
            }
            _ if has_more == Some(false) => return Ok(None),
            (Some(Strategy::NextUrl), _) if paging.path.is_some() || paging.header.is_some() => {
                link(signs.named.as_ref().map(text_of)).transpose()?
            }
            (None | Some(Strategy::NextUrl), _) => link(signs.next_url.clone()).transpose()?,
            (Some(Strategy::Cursor), _) => signs.named.clone().map(Position::Token),
            (Some(Strategy::Page), Some(Position::Number(number))) => {
                Some(Position::Number(number + 1))
            }
            (Some(Strategy::Offset), Some(Position::Number(offset))) => {
                Some(Position::Number(offset + length))
            }
            _ => None,
        };
        let Some(next) = next else {
            return refuse_unfollowed(signs, paging, standing).map(|()| None);
        };
        let is_at_total = signs.total.as_ref().is_some_and(|(total, _)| standing.count >= *total);
        let is_new = self.positions.insert(xxh3_64(&serde_json::to_vec(&next).unwrap_or_default()));
        // Some APIs name a next page for ever, and some give their last page for any number beyond it.
        let is_past_the_end = match length {
            0 if has_more == Some(true) => false,
            // A server that filters its pages after it has cut them may leave one empty.
            0 if matches!(next, Position::Url(_)) && next.is_by_count(paging) => {
                !is_new
                    || is_at_total
                    || (signs.last_link.is_none() && self.empty_pages >= EMPTY_PAGES_AT_THE_END)
            }
            0 => !is_new || is_at_total || next.is_by_count(paging),
            _ => {
                self.repeated_pages > 0
                    && next.is_by_count(paging)
                    && (is_at_total || length < standing.longest_page)
            }
        };
        if is_past_the_end {
            return Ok(None);
        }
        let cause = if !is_new
            || self.repeated_pages > MAX_REPEATED_PAGES
            || self.keys.1 > MAX_PAGES_OF_SAME_KEYS
        {
            "the same page keeps coming".into()
        } else if self.empty_pages > MAX_EMPTY_PAGES {
            format!("{MAX_EMPTY_PAGES} pages in a row were empty")
        } else {
            return Ok(Some(next));
        };
        Err(Error::config("its pages go round in a loop").cause(cause).fix(format!(
            "check `paging` against the API's manual, since it may ignore a parameter of \
                another name; if it repeats its last page for any later one, ask for another \
                size of page; {ONE_PAGE}"
        )))
    }
}

/// The position of the last page, where the `first` one, which is that of `at`, shows it.
pub(crate) fn last_position(job: &Job, at: Option<&Position>, first: &Page) -> Option<Position> {
    let before_last = || first.signs.total.as_ref()?.0.checked_sub(1);
    match (job.resource.paging.strategy, at) {
        (Some(Strategy::Offset), Some(Position::Number(start))) => {
            Some(Position::Number(start.checked_add(before_last()?)?))
        }
        (Some(Strategy::Page), Some(Position::Number(start))) => {
            let by_total = || before_last()?.checked_div(first.records.len() as u64);
            let further =
                by_total().or_else(|| first.signs.page_count.as_ref()?.0.checked_sub(1))?;
            Some(Position::Number(start.checked_add(further)?))
        }
        _ => job
            .session
            .onward(&first.url, first.signs.last_link.as_ref()?)
            .ok()
            .map(|url| Position::Url(url.into())),
    }
}

/// A hash that stays the same for the last page, which is that of `at`, unless pages have shifted.
pub(crate) fn ending(paging: &PagingConfig, at: Option<&Position>, page: &Page) -> Option<u64> {
    let last = page.records.last()?.hash;
    Some(match at {
        // Its last page may start anywhere, and the total shows a shift.
        _ if paging.strategy == Some(Strategy::Offset) => last,
        Some(Position::Number(number)) => chained(page.digest(), *number),
        _ => {
            let numbers = page.url.query_pairs().filter(|(name, value)| counts(name, value));
            numbers
                .map(|(_, value)| xxh3_64(value.as_bytes()))
                .fold(page.digest(), u64::wrapping_add)
        }
    })
}
