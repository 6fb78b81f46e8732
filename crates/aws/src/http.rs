//! The HTTP client, as AWS's variables set it up.

use std::sync::LazyLock;
use std::time::Duration;

use skippr_http::{Client, Request};
pub(crate) use skippr_http::{Reply, header};

/// How long a server may be silent, beyond the time that it was asked to wait.
pub(crate) static SILENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(positive_variable("SKIPPR_AWS_TIMEOUT_SECONDS").unwrap_or(30).into())
});

pub(crate) fn positive_variable(name: &str) -> Option<u32> {
    std::env::var(name).ok()?.trim().parse().ok().filter(|&number| number > 0)
}

pub(crate) fn exchange(
    request: Request<&[u8]>,
    silence: Duration,
) -> Result<Reply, skippr_http::Error> {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        Client::new(
            std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(Into::into),
        )
    });
    CLIENT.exchange(request, silence)
}
