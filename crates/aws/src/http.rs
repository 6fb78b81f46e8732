//! One HTTP exchange, with this machine's authorities and proxy.

use std::io::Read;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::Agent;
use ureq::http::{Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

pub(crate) type Reply = Response<Vec<u8>>;

const CONNECT: Duration = Duration::from_secs(10);
const IDLE_CONNECTIONS: usize = 64;

/// How long a server may be silent, beyond the time that it was asked to wait.
pub(crate) static SILENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(positive_variable("SKIPPR_AWS_TIMEOUT_SECONDS").unwrap_or(30).into())
});

pub(crate) fn positive_variable(name: &str) -> Option<u32> {
    std::env::var(name).ok()?.trim().parse().ok().filter(|&number| number > 0)
}

pub(crate) fn exchange(request: Request<&[u8]>, silence: Duration) -> Result<Reply, ureq::Error> {
    // Reading the authorities takes longer than a small sync does.
    static PLAIN: LazyLock<Agent> = LazyLock::new(|| agent(TlsConfig::default()));
    static SECURE: LazyLock<Agent> = LazyLock::new(|| agent(tls()));
    let agent = if request.uri().scheme_str() == Some("http") { &*PLAIN } else { &*SECURE };
    let host = request.uri().host().unwrap_or_default();
    let is_near =
        ["127.", "169.254.", "[::1]", "[fd00:ec2:"].iter().any(|own| host.starts_with(own))
            || host == "localhost";
    let request = agent
        .configure_request(request)
        .proxy(agent.config().proxy().filter(|_| !is_near).cloned())
        .timeout_connect(Some(CONNECT.min(silence)))
        .timeout_per_read(Some(silence))
        .timeout_per_write(Some(silence))
        .build();
    let (head, body) = match request.body().is_empty() && request.method().is_safe() {
        true => agent.run(request.map(drop))?,
        false => agent.run(request)?,
    }
    .into_parts();
    let mut bytes = Vec::with_capacity(body.content_length().unwrap_or(0).min(16 << 20) as usize);
    body.into_reader().read_to_end(&mut bytes)?;
    Ok(Response::from_parts(head, bytes))
}

pub(crate) fn header<'a>(reply: &'a Reply, name: &str) -> Option<&'a str> {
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

fn tls() -> TlsConfig {
    let roots = match std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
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
