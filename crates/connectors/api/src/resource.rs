//! One endpoint, checked and ready to make requests for.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use serde_json::Value;
use skippr_decode::{Format, ReadOptions};
use skippr_error::{Error, Result};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use crate::client::{Request, remove_params};
use crate::config::{EndpointConfig, Method, PagingConfig, ResourceConfig, Strategy, text_of};
use crate::cursor::Cursor;
use crate::json::{folded, plain_path};
use crate::paging;
use crate::secrets::{Secrets, is_secret_name};
use crate::template::{Placeholder, Site, Values, placeholders_in};

const FILE_ENDINGS: [&str; 20] = [
    "csv", "tsv", "psv", "jsonl", "ndjson", "parquet", "avro", "arrow", "feather", "xlsx", "xlsm",
    "xlsb", "xls", "ods", "zip", "gz", "zst", "bz2", "xz", "xml",
];

/// Not `Debug`: it may hold secrets.
pub(crate) struct Resource {
    /// `None` for the one resource of a source that has no `resources`.
    pub name: Option<String>,
    pub parent: Option<String>,
    pub skips_unchanged_parents: bool,
    pub skip_statuses: Vec<u16>,
    pub may_lack_records: bool,
    /// The paths of the parent's fields that its requests need.
    pub parent_fields: Vec<String>,
    pub records: Option<String>,
    pub paging: PagingConfig,
    pub cursor: Option<Cursor>,
    /// Requests ask for the records from a cursor value on.
    pub sends_since: bool,
    pub record_key: Option<Vec<String>>,
    /// The number of its first page, once the API has shown that.
    pub first_page: OnceLock<u64>,
    /// The log shows that it serves JSON pages, and no file.
    pub has_had_pages: AtomicBool,
    /// The source's `url`.
    pub base: Url,
    /// With placeholders, as the following have too.
    url: String,
    headers: Vec<(String, String)>,
    params: Vec<(String, String)>,
    body: Option<Value>,
}

pub(crate) fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        Error::config("a URL is not valid").fix("write it like https://api.example.com/v1/orders")
    })
}

impl Resource {
    /// Adds the credentials among its headers and parameters to `secrets`.
    pub fn new(
        name: Option<String>,
        config: ResourceConfig,
        base: &str,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let ResourceConfig { path, parent, skip_unchanged_parents, skip_statuses, endpoint } =
            config;
        let (cursor, may_lack_records) =
            (Cursor::new(&endpoint)?, endpoint.allow_missing_records == Some(true));
        let EndpointConfig { method, headers, params, body, records, paging, record_key, .. } =
            endpoint;
        let body = match (method, body) {
            (Some(Method::Get), Some(_)) => {
                return Err(
                    Error::config("a GET has no body").fix("set `method: POST`, or use `params`")
                );
            }
            (Some(Method::Post), None) => Some("".into()),
            (_, Some(Value::String(text))) if text.trim_start().starts_with(['{', '[']) => {
                Some(serde_json::from_str(&text).unwrap_or(text.into()))
            }
            (_, body) => body,
        };
        let as_text = |(name, value): (String, Value)| (name, text_of(&value));
        let mut resource = Self {
            url: path
                .as_ref()
                .or(name.as_ref())
                .map_or(base.trim().into(), |path| joined(base.trim(), path)),
            base: parse_url(base)?,
            name,
            parent,
            skips_unchanged_parents: skip_unchanged_parents == Some(true),
            skip_statuses,
            may_lack_records,
            parent_fields: Vec::new(),
            records: records.as_deref().map(plain_path),
            paging: paging::checked(paging.unwrap_or_default(), body.as_ref())?,
            sends_since: cursor.as_ref().is_some_and(|cursor| cursor.param.is_some()),
            cursor,
            record_key: record_key.map(|key| key.iter().map(|path| plain_path(path)).collect()),
            first_page: OnceLock::new(),
            has_had_pages: false.into(),
            headers: headers.into_iter().map(as_text).collect(),
            params: params.into_iter().map(as_text).collect(),
            body,
        };
        resource.find_placeholders()?;
        let sample = resource.sample_request()?;
        for (name, value) in &sample.headers {
            match folded(name) {
                word if is_secret_name(name) && word != "key" => secrets.add(value),
                word if word.ends_with("key") || word.ends_with("auth") => {
                    secrets.add_doubtful(value)
                }
                _ => {}
            }
        }
        sample.secret_params.iter().for_each(|(name, value)| secrets.add_param(name, value));
        let fields = resource.body.iter().filter_map(Value::as_object).flatten();
        fields
            .filter(|(name, _)| is_secret_name(name))
            .for_each(|(name, it)| secrets.add_param(name, &text_of(it)));
        Ok(resource)
    }

    fn find_placeholders(&mut self) -> Result<()> {
        let body = self.body.as_ref().map(text_of).unwrap_or_default();
        let texts = self.params.iter().chain(&self.headers).map(|(_, value)| value).chain([&body]);
        let in_url = placeholders_in(&self.url, Site::Url);
        for placeholder in in_url.chain(texts.flat_map(|text| placeholders_in(text, Site::Text))) {
            match placeholder {
                Placeholder::Since if self.cursor.as_ref().is_none_or(|it| it.start.is_none()) => {
                    return Err(Error::config("{since} has no value for the first sync")
                        .fix("set `cursor` and `cursor_start`"));
                }
                Placeholder::Since => self.sends_since = true,
                Placeholder::Parent { path, .. } if self.parent.is_none() => {
                    return Err(Error::config(format!(
                        "{{{path}}} stands for a field of a parent, and there is none"
                    ))
                    .fix(
                        "name a `parent` in an entry of `resources`; write %7B for a plain brace",
                    ));
                }
                Placeholder::Parent { path, .. } => self.parent_fields.push(path.into()),
            }
        }
        self.parent_fields.sort_unstable();
        self.parent_fields.dedup();
        match self.parent_fields.is_empty() && self.parent.is_some() {
            true => Err(Error::config("it uses no field of its parent").fix(
                "write one in its path, as in orders/{id}/items, or as {parent.id} in \
                `params` or `body`",
            )),
            false => Ok(()),
        }
    }

    /// The first request, for a parent whose every field is `_`.
    pub fn sample_request(&self) -> Result<Request> {
        let parent = self.parent_fields.iter().map(|path| (path.clone(), "_".into())).collect();
        self.request(&Values { since: None, parent }, None)
    }

    /// `page` is the number or the token that picks a page.
    pub fn request(&self, values: &Values, page: Option<Value>) -> Result<Request> {
        let leaves_path = |(path, value): &(String, Value)| {
            self.url.contains(&format!("{path}}}"))
                && text_of(value).split('/').any(|step| matches!(step, "." | ".."))
        };
        if values.parent.iter().any(leaves_path) {
            return Err(Error::data(
                "its parent has a value of dots, which would lead to another path",
            )
            .fix("send that field in `params`"));
        }
        let mut url = match values.whole(&self.url, Site::Url) {
            Some(link) => self
                .base
                .join(&text_of(link))
                .map_err(|_| Error::data("its parent has a URL that is not valid"))?,
            None => parse_url(&values.fill(&self.url, Site::Url))?,
        };
        let _ = (url.set_username(""), url.set_password(None));
        url.set_fragment(None);
        let fill =
            |(name, value): &(String, String)| (name.clone(), values.fill(value, Site::Text));
        let mut params: Vec<_> = self.params.iter().map(fill).collect();
        let since = self.cursor.as_ref().and_then(|it| it.param.clone()).zip(values.since.as_ref());
        params.extend(since.map(|(name, value)| (name, text_of(value))));
        params.extend(self.paging.param.clone().zip(page.as_ref().map(text_of)));
        for (name, value) in params {
            let is_same = |pair: &str| {
                form_urlencoded::parse(pair.as_bytes()).any(|(param, _)| param == name)
            };
            remove_params(&mut url, is_same);
            url.query_pairs_mut().append_pair(&name, &value);
        }
        let mut headers: Vec<_> = self.headers.iter().map(fill).collect();
        let body = self.body.as_ref().map(|body| match body {
            Value::String(text) if text.starts_with('<') => {
                ("application/xml", values.fill(text, Site::Form))
            }
            Value::String(text) => {
                ("application/x-www-form-urlencoded", values.fill(text, Site::Form))
            }
            json => {
                let mut json = values.fill_json(json);
                if let Some((path, page)) = self.paging.body_path.as_ref().zip(page) {
                    *path.split('.').fold(&mut json, member_of) = page;
                }
                ("application/json", json.to_string())
            }
        });
        let kind = body.as_ref().map(|(kind, _)| ("content-type", *kind));
        for (name, value) in
            [("accept", "application/json, */*;q=0.8"), ("accept-encoding", "gzip")]
                .into_iter()
                .chain(kind)
        {
            if !headers.iter().any(|(header, _)| header.eq_ignore_ascii_case(name)) {
                headers.push((name.into(), value.into()));
            }
        }
        let is_credential = |(name, _): &(String, String)| {
            is_secret_name(name) && self.paging.param.as_ref() != Some(name)
        };
        let secret_params = url.query_pairs().into_owned().filter(is_credential).collect();
        Ok(Request {
            headers,
            secret_params,
            body: body.map(|(_, text)| text.into_bytes()),
            ..Request::get(url)
        })
    }

    /// Hashes of where its records come from, and of the filters that choose them.
    pub fn identity(&self, secrets: &Secrets) -> Result<(u32, u32)> {
        let Request { url, body, .. } = self.sample_request()?;
        let chooses =
            |(name, _): &(String, String)| !is_secret_name(name) && !paging::is_size_param(name);
        let mut filters: Vec<_> = url.query_pairs().into_owned().filter(chooses).collect();
        filters.sort_unstable();
        let place =
            format!("{}{}", url.host_str().unwrap_or_default(), url.path().trim_end_matches('/'));
        let filters = format!("{filters:?}{}", String::from_utf8_lossy(&body.unwrap_or_default()));
        // A new credential changes neither.
        let hash = |text: &str| xxh3_64(secrets.out_of_message(text).as_bytes()) as u32;
        Ok((hash(&place), hash(&filters)))
    }

    /// The most records that its body asks for, and the name of that setting.
    pub fn size_in_body(&self) -> Option<(u64, String)> {
        let mut sizes =
            self.body.as_ref()?.as_object()?.iter().filter(|(name, _)| paging::is_size_param(name));
        sizes.find_map(|(name, size)| Some((text_of(size).parse().ok()?, name.clone())))
    }

    /// Whether the config has no key that only JSON pages can serve.
    pub fn may_be_file(&self) -> bool {
        matches!(self.paging.strategy, None | Some(Strategy::Link | Strategy::None))
            && self.records.is_none()
            && self.cursor.is_none()
            && self.parent.is_none()
    }

    /// Whether the config alone shows that it is a file.
    pub fn is_file(&self, options: &ReadOptions) -> bool {
        let has_ending = |request: Request| {
            let path = request.url.path().to_lowercase();
            path.rsplit_once('.').is_some_and(|(_, ending)| FILE_ENDINGS.contains(&ending))
        };
        self.may_be_file()
            && (options.format.is_some_and(|format| format != Format::Json)
                || self.sample_request().is_ok_and(has_ending))
    }
}

/// `path` below the path of `base`, with the parameters of both.
fn joined(base: &str, path: &str) -> String {
    let is_link = path.starts_with('{') && path.ends_with("url}") && path.matches('{').count() == 1;
    if is_link || path.starts_with("http://") || path.starts_with("https://") {
        return path.into();
    } else if path.is_empty() {
        return base.into();
    }
    let (root, query) = base.split_once('?').unwrap_or((base, ""));
    let mark = if query.is_empty() {
        ""
    } else if path.contains('?') {
        "&"
    } else {
        "?"
    };
    format!("{}/{}{mark}{query}", root.trim_end_matches('/'), path.trim_start_matches('/'))
}

/// Makes an object of `json` if it is none.
fn member_of<'a>(json: &'a mut Value, name: &str) -> &'a mut Value {
    if !json.is_object() {
        *json = Value::Null;
    }
    &mut json[name]
}
