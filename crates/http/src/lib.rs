//! One HTTP exchange, with this machine's authorities and proxy.

pub mod oauth;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
pub use ureq::Error;
pub use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

pub type Reply = Response<Vec<u8>>;

const CONNECT: Duration = Duration::from_secs(10);
const IDLE_CONNECTIONS: usize = 64;

/// Keeps its connections open.
pub struct Client {
    /// In place of this machine's.
    authorities: Option<PathBuf>,
    plain: OnceLock<Agent>,
    secure: OnceLock<Agent>,
}

impl Client {
    pub fn new(authorities: Option<PathBuf>) -> Self {
        Self { authorities, plain: OnceLock::new(), secure: OnceLock::new() }
    }

    /// `silence` is how long the server may say nothing. Any status is a reply.
    pub fn exchange(&self, request: Request<&[u8]>, silence: Duration) -> Result<Reply, Error> {
        let (head, body) = self.send(request, silence)?.into_parts();
        let mut bytes =
            Vec::with_capacity(body.content_length().unwrap_or(0).min(16 << 20) as usize);
        body.into_reader().read_to_end(&mut bytes)?;
        Ok(Response::from_parts(head, bytes))
    }

    /// As [`Client::exchange`], for a body that may be too large for memory.
    pub fn stream(
        &self,
        request: Request<&[u8]>,
        silence: Duration,
    ) -> Result<Response<impl Read + use<>>, Error> {
        Ok(self.send(request, silence)?.map(Body::into_reader))
    }

    fn send(&self, request: Request<&[u8]>, silence: Duration) -> Result<Response<Body>, Error> {
        // Reading the authorities takes longer than a small sync does.
        let agent = match request.uri().scheme_str() {
            Some("http") => self.plain.get_or_init(|| agent(TlsConfig::default())),
            _ => self.secure.get_or_init(|| agent(tls(self.authorities.as_deref()))),
        };
        let host = request.uri().host().unwrap_or_default();
        let is_near = ["127.", "169.254.", "[::1]", "[fd00:ec2:"]
            .iter()
            .any(|prefix| host.starts_with(prefix))
            || host == "localhost";
        let request = agent
            .configure_request(request)
            .proxy(agent.config().proxy().filter(|_| !is_near).cloned())
            .timeout_connect(Some(CONNECT.min(silence)))
            .timeout_per_read(Some(silence))
            .timeout_per_write(Some(silence))
            .build();
        match request.body().is_empty() && request.method().is_safe() {
            true => agent.run(request.map(drop)),
            false => agent.run(request),
        }
    }
}

pub fn header<'a>(reply: &'a Reply, name: &str) -> Option<&'a str> {
    reply.headers().get(name)?.to_str().ok()
}

fn agent(tls: TlsConfig) -> Agent {
    Agent::config_builder()
        .tls_config(tls)
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(IDLE_CONNECTIONS)
        .max_idle_connections_per_host(IDLE_CONNECTIONS)
        .user_agent(concat!("skipprd/", env!("CARGO_PKG_VERSION")))
        .build()
        .new_agent()
}

fn tls(authorities: Option<&Path>) -> TlsConfig {
    let roots = match authorities {
        Some(path) => CertificateDer::pem_file_iter(path).into_iter().flatten().flatten().collect(),
        None => rustls_native_certs::load_native_certs().certs,
    };
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    #[expect(deprecated, reason = "the other provider takes minutes longer to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .build()
}
