//! The keys of the config.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use skippr_config::{AnyJson, Literal, Secret};
use skippr_decode::ReadOptions;

/// The pages of an HTTP API, or a file at a URL.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {
    /// The URL to read. With `resources`, the one that their paths start from.
    pub(crate) url: String,
    /// How to log in. Credentials go only to the scheme, host and port of `url`.
    pub(crate) auth: Option<AuthConfig>,
    #[serde(flatten)]
    pub(crate) endpoint: EndpointConfig,
    /// Several endpoints, each a namespace. An entry also takes the keys from `method` to `record_key`, which default to the source's.
    #[serde(default)]
    pub(crate) resources: BTreeMap<String, ResourceConfig>,
    /// The most requests to make, such as `10/s`, `600/m` or `5000/h`. By default only the server's replies slow it down.
    pub(crate) rate_limit: Option<String>,
    /// For how many parents a resource is read at a time. Default: 4.
    #[schemars(range(min = 1, max = 64))]
    pub(crate) concurrency: Option<usize>,
    /// How often a request is tried again after a 5xx or a broken connection. Default: 8.
    #[schemars(range(max = 100))]
    pub(crate) retries: Option<u32>,
    /// How long the server may say nothing. Default: 60.
    #[schemars(range(min = 1, max = 3600))]
    pub(crate) timeout_seconds: Option<u64>,
    /// A PEM file of authorities to trust, in place of this machine's.
    pub(crate) ca_cert: Option<String>,
    /// The codes of changes that are meant. An error gives each one.
    #[serde(default)]
    pub(crate) accept_changes: Vec<String>,
    /// If the URL is of a workbook: the sheets to read, by name or pattern. By default all that are visible.
    #[serde(default)]
    pub(crate) sheets: Vec<String>,
    /// If the URL is of a file: `append` lands a rewritten one whole, even if it repeats records. Default: `stop`.
    pub(crate) on_rewrite: Option<OnRewrite>,
    #[serde(flatten)]
    pub(crate) read: ReadOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnRewrite {
    Stop,
    Append,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct EndpointConfig {
    /// Default: `GET`, or `POST` if there is a `body`.
    pub method: Option<Method>,
    /// Headers of each request. They go only to the origin of `url`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Literal>")]
    pub headers: BTreeMap<String, Value>,
    /// Parameters of the query, such as a filter or the size of a page. Write one that repeats into the URL.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Literal>")]
    pub params: BTreeMap<String, Value>,
    /// What to send. YAML goes as JSON, and text that is not JSON as a form.
    #[schemars(with = "Option<AnyJson>")]
    pub body: Option<Value>,
    /// The path of the records in a reply, such as `data.items`, or `.` for the reply itself. By default its evident list.
    pub records: Option<String>,
    /// `true` takes a reply that lacks its list for an empty page, for an API that leaves out empty lists. Default: `false`.
    pub allow_missing_records: Option<bool>,
    /// How to ask for the next page. By default a `Link` header or an evident next URL is followed.
    pub paging: Option<PagingConfig>,
    /// The path of a time or a number in each record that rises when the record changes. Empty text means none.
    pub cursor: Option<String>,
    /// The parameter that asks for records from a cursor value on, such as `since`. Or write `{since}` in the URL, `params` or `body`.
    pub cursor_param: Option<String>,
    /// What the first sync sends for it. By default nothing is sent.
    #[schemars(with = "Option<Literal>")]
    pub cursor_start: Option<Value>,
    /// How to send a time: `unix`, `unix_ms`, or a pattern such as `%Y-%m-%d`. By default as the records spell it.
    pub cursor_format: Option<String>,
    /// `true` says that records come by falling cursor, so that reading ends at the first page of old ones.
    pub newest_first: Option<bool>,
    /// How far below the newest cursor value each sync reads again: a time such as `3d`, or a number.
    #[schemars(with = "Option<Literal>")]
    pub lookback: Option<Value>,
    /// The fields that tell records apart while pages shift. By default the `primary_key`, or else `id`, `_id` or `uuid`. `[]` means none.
    pub record_key: Option<Vec<String>>,
}

impl EndpointConfig {
    /// With what it leaves out taken from the source's keys.
    pub fn or(self, mut usual: Self) -> Self {
        usual
            .headers
            .retain(|name, _| !self.headers.keys().any(|header| header.eq_ignore_ascii_case(name)));
        usual.headers.extend(self.headers);
        usual.params.extend(self.params);
        Self {
            method: self.method.or(usual.method),
            headers: usual.headers,
            params: usual.params,
            body: self.body.or(usual.body),
            records: self.records.or(usual.records),
            allow_missing_records: self.allow_missing_records.or(usual.allow_missing_records),
            paging: self.paging.or(usual.paging),
            cursor: self.cursor.or(usual.cursor),
            cursor_param: self.cursor_param.or(usual.cursor_param),
            cursor_start: self.cursor_start.or(usual.cursor_start),
            cursor_format: self.cursor_format.or(usual.cursor_format),
            newest_first: self.newest_first.or(usual.newest_first),
            lookback: self.lookback.or(usual.lookback),
            record_key: self.record_key.or(usual.record_key),
        }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct ResourceConfig {
    /// What follows `url`. `{id}` stands for that field of the parent. By default the resource's name.
    pub path: Option<String>,
    /// The resource for each of whose records this one is read.
    pub parent: Option<String>,
    /// `true` reads it only for parents that have changed. That is right only if each change to a child shows in its parent.
    pub skip_unchanged_parents: Option<bool>,
    /// The statuses by which the API says that a parent has no such children, such as `[403, 409]`.
    #[serde(default)]
    pub skip_statuses: Vec<u16>,
    #[serde(flatten)]
    pub endpoint: EndpointConfig,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Method {
    Get,
    Post,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub(crate) struct PagingConfig {
    /// `none` reads one page, whatever it says of others.
    pub strategy: Option<Strategy>,
    /// For `next_url` and `cursor`: the path of that value in a reply. `data.-1.id` is the last record's id.
    pub path: Option<String>,
    /// In place of `path`: the header of a reply that has it.
    pub header: Option<String>,
    /// For `cursor`, `page` and `offset`: the parameter to send. By default the strategy's name.
    pub param: Option<String>,
    /// In place of `param`: where in a JSON `body` to send it, such as `variables.after`.
    pub body_path: Option<String>,
    /// The number of the first page, or the first offset. By default the API is asked whether it has a page 0, and offsets start at 0.
    pub start: Option<u32>,
    /// The path or the header that counts the records of all pages, or `none`. The usual names are found by default.
    pub total: Option<String>,
    /// The path of a flag that says whether more pages follow. The usual names are found by default.
    pub has_more: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Strategy {
    Link,
    NextUrl,
    Cursor,
    Page,
    Offset,
    None,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct AuthConfig {
    /// The kind of login, if there is one.
    pub strategy: AuthStrategy,
    /// For `bearer`: the token.
    pub token: Option<Secret>,
    /// For `basic`: the user's name.
    pub username: Option<String>,
    /// For `basic`: the password.
    pub password: Option<Secret>,
    /// For `api_key`: the key.
    pub key: Option<Secret>,
    /// For `api_key`: the header that carries it. Default: `X-API-Key`.
    pub header: Option<String>,
    /// For `api_key`, in place of `header`: the parameter that carries it.
    pub param: Option<String>,
    /// For `oauth2`: where tokens are issued.
    pub token_url: Option<String>,
    /// For `oauth2`: the client's id.
    pub client_id: Option<String>,
    /// For `oauth2`: the client's secret.
    pub client_secret: Option<Secret>,
    /// For `oauth2`: a refresh token. Without one, the grant is the client's credentials.
    pub refresh_token: Option<Secret>,
    /// In place of `refresh_token`: a file that holds it, and is rewritten when the server issues another.
    pub refresh_token_file: Option<String>,
    /// For `oauth2`: the scopes to ask for, with spaces between.
    pub scope: Option<String>,
    /// For `oauth2`: further fields of the request for a token, such as `audience`.
    #[serde(default)]
    pub token_params: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AuthStrategy {
    Bearer,
    Basic,
    ApiKey,
    Oauth2,
}

/// A literal as it was typed.
pub(crate) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
