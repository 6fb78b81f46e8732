//! The HttpServer source, which receives webhooks.
//!
//! The `server` has a thread of its own. Its `endpoint` checks each request, leaves it in the `inbox`
//! and waits. The `reader` takes all that is there for one commit, and answers once that is durable.

mod access;
mod address;
mod bodies;
mod endpoint;
mod form;
mod header_fields;
mod inbox;
mod objects;
mod reader;
mod refusal;
mod server;
mod signature;
mod slack;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::header::HeaderName;
use hyper::http::uri::PathAndQuery;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_config::Secret;
use skippr_connector::adapters::queue;
use skippr_connector::{
    Capabilities, Connect, ConnectorContext, LogView, Notice, ReadContext, ReadMode, Source,
    SourceEvent, SourceReader,
};
use skippr_decode::{Format, ReadOptions};
use skippr_error::{Error, Result};

use access::Access;
use endpoint::Endpoint;
use header_fields::{HeaderFields, may_hold_credential};
use reader::WebhookReader;
use server::Server;
use signature::Signature;

/// Webhooks: the bodies of POST requests. Each is answered with 200 once it is in the WAL.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {
    /// An IP address and a port. Any but loopback needs `auth_token` or `signature`. Default: `127.0.0.1:8080`.
    listen_address: Option<String>,
    /// The path that senders post to. Default: `/`.
    path: Option<String>,
    /// Each request must have it: as a bearer token, as the password of basic authentication, or as `?token=`.
    auth_token: Option<Secret>,
    /// Each request must have an HMAC-SHA256 of its body: in hex, in base64, or as Stripe or Slack sends it.
    signature: Option<SignatureConfig>,
    /// The header with a delivery's unique id, such as `X-GitHub-Delivery`. A repeated id lands once.
    id_header: Option<String>,
    /// Headers that land in each record: `X-GitHub-Event` as `header_x_github_event`. Those that hold credentials are refused.
    #[serde(default)]
    header_fields: Vec<String>,
    #[serde(flatten)]
    read: ReadOptions,
}

#[derive(Deserialize, JsonSchema)]
struct SignatureConfig {
    /// The header that has the signature, such as `X-Hub-Signature-256`.
    header: String,
    /// The key that the sender signs with.
    secret: Secret,
}

struct WebhookSource {
    address: SocketAddr,
    endpoint: Arc<Endpoint>,
    /// It outlives a scan, so that the port stays open until the next one.
    server: Mutex<Option<Server>>,
    /// The config's `format`, which counts for more than a request's `Content-Type`.
    chosen_format: Option<Format>,
    read: ReadOptions,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, _: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let wrong = |what: String, fix: &str| Error::config(format!("{place}: {what}")).fix(fix);
        let header = |key: &str, name: &str| {
            let fix = "write only the name, such as X-Request-Id";
            HeaderName::try_from(name).map_err(|_| wrong(format!("{key} is no header's name"), fix))
        };
        let require_filled = |key: &str, secret: &Secret| match secret.expose().trim().is_empty() {
            true => Err(wrong(format!("{key} is empty"), "set its variable to a long random text")),
            false => Ok(()),
        };
        self.auth_token.iter().try_for_each(|token| require_filled("auth_token", token))?;
        let signature = self.signature.map(|SignatureConfig { header: name, secret }| {
            require_filled("signature.secret", &secret)?;
            Ok::<_, Error>(Signature::new(header("signature.header", &name)?, secret))
        });
        let signature = signature.transpose()?;
        let landing = self.header_fields.iter().map(|text| {
            let name = header("an item of header_fields", text)?;
            if may_hold_credential(&name) || signature.as_ref().is_some_and(|it| it.header == name)
            {
                let what = format!("header_fields names {text}, which may hold a credential");
                return Err(wrong(what, "take it out, since credentials must not land"));
            }
            Ok(name)
        });
        let header_fields = HeaderFields::new(landing.collect::<Result<_>>()?);
        let access = Access::new(self.auth_token.as_ref(), signature);
        let address = address::parse(self.listen_address.as_deref().unwrap_or("127.0.0.1:8080"))
            .ok_or_else(|| {
                let fix = "write one such as 127.0.0.1:8080, 0.0.0.0:8080 or \"[::1]:8080\"";
                wrong("listen_address is not an IP address with a port".into(), fix)
            })?;
        if access.is_open() && !address.ip().to_canonical().is_loopback() {
            let what = format!("anyone who can reach {address} could add rows");
            return Err(wrong(what, "set auth_token or signature, or listen on 127.0.0.1"));
        }
        let path = self.path.unwrap_or_else(|| "/".into());
        if !(path.starts_with('/')
            && PathAndQuery::try_from(&*path).is_ok_and(|it| it.path() == path))
        {
            let fix = "write one such as /hooks/github, with no query";
            return Err(wrong("path is not the path of a URL".into(), fix));
        }
        let id_header = self.id_header.map(|name| header("id_header", &name)).transpose()?;
        let endpoint = Arc::new(Endpoint::new(path, access, id_header, header_fields));
        // A dead letter has no `Content-Type`, and a guess could take any text for a table.
        let (chosen_format, server) = (self.read.format, Mutex::default());
        let format = chosen_format.or(Some(Format::Json));
        let read = ReadOptions { format, is_event: true, ..self.read };
        Ok(Arc::new(WebhookSource { address, endpoint, server, chosen_format, read }))
    }
}

impl WebhookSource {
    fn listen(&self) -> Result<()> {
        self.endpoint.inbox.open();
        let mut server = lock(&self.server);
        if server.is_none() {
            *server = Some(Server::start(self.address, self.endpoint.clone())?);
            log::info!("listening at {}", self.describe());
        }
        Ok(())
    }

    /// Returns once the last answers are on their way.
    fn stop_listening(&self) {
        lock(&self.server).take();
    }
}

impl Source for WebhookSource {
    fn describe(&self) -> String {
        format!("http://{}{}", self.address, self.endpoint.path)
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn capabilities(&self) -> Capabilities {
        queue::CAPABILITIES
    }

    fn check(&self) -> Result<String> {
        match address::bind(self.address) {
            Ok(_) => Ok(format!("can listen at {}", self.describe())),
            Err(error) if address::has_our_server(self.address, &error) => {
                Ok(format!("a sync is listening at {}", self.address))
            }
            Err(error) => Err(address::cannot_listen(self.address, &error)),
        }
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        match context.mode {
            ReadMode::Drain | ReadMode::Follow => {
                let reader = WebhookReader::new(self.clone(), context, log)?;
                self.listen().map(|()| Box::new(reader) as _)
            }
            ReadMode::Sample | ReadMode::Preview => Ok(Box::new(NoSample::new())),
            ReadMode::Audit => Err(Error::config("webhooks cannot be read a second time")
                .fix("have the sender deliver them again")),
        }
    }
}

/// A scan that commits nothing would have to refuse each request, and some senders never try again.
/// So it does not listen.
struct NoSample(Option<Notice>);

impl NoSample {
    fn new() -> Self {
        let warning =
            "only `skipprd sync` receives webhooks, and it infers their schema as they come";
        Self(Some(Notice::Warning(warning.into())))
    }
}

impl SourceReader for NoSample {
    fn next(&mut self, _: Duration, _: &dyn LogView) -> Result<SourceEvent> {
        Ok(self.0.take().map_or(SourceEvent::End { is_whole: true }, SourceEvent::Notice))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
