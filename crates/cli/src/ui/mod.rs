//! The verb `ui`: a read-only page about every pipeline, for a browser on this machine.

mod cache;
mod config;
mod guard;
mod views;

use std::collections::HashMap;
use std::time::Duration;

use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use serde_json::json;
use skippr_connector::Stop;
use skippr_error::{Error, Result};

use crate::args::ReportStyle;
use crate::global::Global;
use crate::http::{Server, response};
use crate::{signals, terminal};
pub use config::PageConfig;
use guard::Guard;
use views::Views;

/// How long a browser has to send its request and take the answer.
const PATIENCE: Duration = Duration::from_secs(5);
const HTML: &str = include_str!("page/index.html");
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/plot.js"),
    include_str!("page/sections.js"),
    include_str!("page/main.js"),
);

#[derive(clap::Args)]
pub struct Args {
    /// Serve the page at this loopback address [default: a free port of 127.0.0.1]
    #[arg(long, value_name = "HOST:PORT")]
    addr: Option<String>,
    /// How to print the page's address
    #[arg(long, value_name = "MODE", default_value = "text")]
    output: ReportStyle,
}

pub fn run(global: &Global, args: &Args) -> Result<()> {
    let stop = signals::stop_on_signals()?;
    let config = PageConfig::of_file(global.config_path(), global.overrides())?;
    let page = Page::serve(args.addr.as_deref(), config)?;
    match args.output {
        ReportStyle::Json => terminal::line(json!({"url": page.url}).to_string())?,
        ReportStyle::Text => {
            terminal::line(&page.url)?;
            terminal::note(
                "Open that address; whoever has it can see your rows. Ctrl-C stops the page.",
            );
        }
    }
    page.serve_until(&stop);
    Ok(())
}

pub struct Page {
    /// With the token.
    pub url: String,
    _server: Server,
}

impl Page {
    pub fn serve(address: Option<&str>, config: PageConfig) -> Result<Self> {
        let address = guard::loopback(address.unwrap_or("127.0.0.1:0"))?;
        let (guard, views) = (Guard::new()?, Views::new(config));
        let token = guard.token.clone();
        let routes = move |request: &Parts| {
            let query = request.uri.query().unwrap_or_default().as_bytes();
            let query: HashMap<String, String> =
                form_urlencoded::parse(query).into_owned().collect();
            let answer = guard.refusal(request, query.get("token"));
            guard::with_headers(
                answer.unwrap_or_else(|| route(request.uri.path(), &query, &guard, &views)),
            )
        };
        let server = Server::start(address, PATIENCE, routes).map_err(|cause| {
            Error::config(format!("cannot serve the page at {address}"))
                .cause(cause)
                .fix("name a free port, or no address at all")
        })?;
        Ok(Self { url: format!("http://{}/?token={token}", server.address), _server: server })
    }

    pub fn serve_until(self, stop: &Stop) {
        while !stop.is_requested() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

fn route(
    path: &str,
    query: &HashMap<String, String>,
    guard: &Guard,
    views: &Views,
) -> Response<String> {
    let file = |content_type, body: &str| response(StatusCode::OK, content_type, body.into());
    let value = |key: &str| query.get(key).map_or("", String::as_str);
    let (name, is_urgent) = (value("pipeline"), query.contains_key("refresh"));
    let data = match path {
        "/" => return file("text/html; charset=utf-8", &HTML.replace("{token}", &guard.token)),
        "/page.js" => return file("text/javascript; charset=utf-8", SCRIPT),
        "/page.css" => return file("text/css; charset=utf-8", include_str!("page/page.css")),
        "/icon.svg" => return file("image/svg+xml", include_str!("page/icon.svg")),
        "/api/pipelines" => Ok(views.overview()),
        "/api/pipeline" => views.pipeline(name, is_urgent),
        "/api/rows" => views.rows(name, value("namespace"), is_urgent),
        _ => Err(Error::config("there is no such page").fix("open the address that was printed")),
    };
    let (status, body) = match data {
        Ok(data) => (StatusCode::OK, data),
        Err(error) => (StatusCode::NOT_FOUND, json!({"problem": views::problem(&error)})),
    };
    response(status, "application/json", body.to_string())
}
