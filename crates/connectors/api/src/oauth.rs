//! Gets and renews OAuth 2 access tokens, by a client's credentials or by a refresh token.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use skippr_connector::paths::resolve;
use skippr_error::{Context, Error, Result};
use url::Url;

use crate::auth::{basic_header, missing};
use crate::client::{Request, Session};
use crate::config::AuthConfig;
use crate::json::Json;
use crate::reply::Reply;
use crate::secrets::Secrets;

/// Not `Debug`.
pub(crate) struct Tokens {
    url: Url,
    /// The form's fields, but for the client's and the refresh token.
    form: BTreeMap<String, String>,
    client_id: String,
    /// The client's secret, and the header that carries it with the id.
    client_secret: Option<(String, String)>,
    file: Option<PathBuf>,
    state: Mutex<TokenState>,
}

#[derive(Default)]
struct TokenState {
    /// With the time at which to renew it, if the server has named one.
    access: Option<(String, Option<Instant>)>,
    refresh: Option<String>,
    /// The server has refused the client's secret in a header, where the standard puts it.
    wants_secret_in_form: bool,
}

impl Tokens {
    pub fn new(config: AuthConfig, folder: &Path, secrets: &mut Secrets) -> Result<Self> {
        let url =
            crate::resource::parse_url(&config.token_url.ok_or_else(|| missing("token_url"))?)?;
        let client_id = config.client_id.ok_or_else(|| missing("client_id"))?;
        let refresh = config.refresh_token.map(|token| token.expose().trim().to_owned());
        let file = config.refresh_token_file.map(|path| resolve(folder, &path));
        let grant = match (&refresh, &file) {
            (Some(_), Some(_)) => {
                return Err(Error::config("auth has both refresh_token and refresh_token_file")
                    .fix("take one out"));
            }
            (None, None) if config.client_secret.is_none() => return Err(missing("client_secret")),
            (None, None) => "client_credentials",
            _ => "refresh_token",
        };
        let mut form = config.token_params;
        form.entry("grant_type".into()).or_insert(grant.into());
        form.extend(config.scope.map(|scope| ("scope".into(), scope)));
        let encoded =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let client_secret = config.client_secret.map(|secret| {
            let secret = secret.expose().trim();
            (secret.to_owned(), basic_header(&encoded(&client_id), &encoded(secret), secrets))
        });
        let state = Mutex::new(TokenState { refresh, ..TokenState::default() });
        Ok(Self { url, form, client_id, client_secret, file, state })
    }

    /// A token that is not about to expire, and is not the one that the API has `refused`. Threads
    /// that need one meanwhile wait for the same.
    pub fn access(&self, session: &Session, refused: Option<&str>) -> Result<String> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((token, renewal)) = &state.access
            && refused != Some(token)
            && renewal.is_none_or(|at| Instant::now() < at)
        {
            return Ok(token.clone());
        }
        let place = session.client.secrets.shown(&self.url);
        self.renew(&mut state, session).map_err(|error| Error {
            what: format!("no token came from {place}"),
            cause: error.cause.or(Some(error.what)),
            ..error
        })
    }

    fn renew(&self, state: &mut TokenState, session: &Session) -> Result<String> {
        let (secrets, asked) = (&session.client.secrets, Instant::now());
        if let Some(path) = &self.file {
            let token = std::fs::read_to_string(path)
                .context(|| format!("cannot read {}", path.display()))?;
            secrets.add_issued(token.trim());
            state.refresh = Some(token.trim().into());
        }
        let mut reply = self.ask(state, session)?;
        if matches!(reply.status, 400 | 401 | 403) && self.client_secret.is_some() {
            state.wants_secret_in_form ^= true;
            reply = self.ask(state, session)?;
        }
        let fix =
            "check auth.token_url, the client's id and secret, the scope and any refresh token";
        if reply.status != 200 {
            return Err(session.refusal(&reply).fix(fix));
        }
        let body = reply.head();
        let answer = Json::all_in(&body).ok().and_then(|all| all.first().copied());
        let field =
            |name| Some(answer?.get(name)?.text()?.into_owned()).filter(|it| !it.is_empty());
        let Some(token) = field("access_token") else {
            let cause = field("error").unwrap_or("its reply has no access_token".into());
            return Err(Error::config(secrets.out_of_message(&cause)).fix(fix));
        };
        secrets.add_issued(&token);
        if let Some(new) = field("refresh_token")
            .filter(|new| state.refresh.as_ref().is_some_and(|old| old != new))
        {
            secrets.add_issued(&new);
            self.keep(&new, session)?;
            state.refresh = Some(new);
        }
        let life = field("expires_in")
            .and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
        state.access =
            Some((token.clone(), life.and_then(|life| asked.checked_add(life - life / 10))));
        Ok(token)
    }

    fn ask(&self, state: &TokenState, session: &Session) -> Result<Reply> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(&self.form)
            .extend_pairs(state.refresh.iter().map(|it| ("refresh_token", it)));
        let mut headers = vec![
            ("accept".into(), "application/json".into()),
            ("content-type".into(), "application/x-www-form-urlencoded".into()),
        ];
        match &self.client_secret {
            Some((_, header)) if !state.wants_secret_in_form => {
                headers.push(("authorization".into(), header.clone()));
            }
            secret => {
                form.append_pair("client_id", &self.client_id);
                form.extend_pairs(secret.iter().map(|(secret, _)| ("client_secret", secret)));
            }
        }
        let body = Some(form.finish().into_bytes());
        session.send_as_it_is(&Request { headers, body, ..Request::get(self.url.clone()) })
    }

    /// The server may have ended the old refresh token, so the next run needs the new one.
    fn keep(&self, token: &str, session: &Session) -> Result<()> {
        let Some(path) = &self.file else {
            session.warn(
                "the server has issued a new refresh token, and may refuse the old one in the next \
                 run; with auth.refresh_token_file, each new one is kept"
                    .into(),
            );
            return Ok(());
        };
        let replace = || {
            let path = path.canonicalize()?;
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            writeln!(file, "{token}")?;
            file.as_file().sync_all()?;
            file.persist(&path).map(drop).map_err(|refusal| refusal.error)
        };
        replace().context(|| format!("cannot keep the new refresh token in {}", path.display()))
    }
}
