//! The standard chains for credentials, the region and endpoints.

use std::time::{Duration, SystemTime};

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::error::ErrorMetadata;
use aws_types::service_config::ServiceConfigKey;
use skippr_error::{Context, Error, ErrorKind, Result};

use crate::endpoint::Variant;
use crate::failure::WRONG_KEYS;
use crate::http::{SILENCE, exchange};
use crate::session::Role;

const MARGIN: Duration = Duration::from_secs(5 * 60);
/// Another program may write new keys to the profile.
const REREAD: Duration = Duration::from_secs(15 * 60);

/// `asks_instance` adds the instance's metadata, which takes seconds to fail where there is none.
pub(crate) fn region(asks_instance: bool) -> Result<Option<String>> {
    let around = ProviderConfig::without_region().with_http_client(client());
    let mut chain = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::builder().configure(&around).build());
    if asks_instance {
        chain =
            chain.or_else(aws_config::imds::region::Builder::default().configure(&around).build());
    }
    Ok(block_on(chain.region())?
        .map(|region| region.to_string())
        .filter(|region| !region.is_empty()))
}

/// From `AWS_ENDPOINT_URL_<SERVICE>`, `AWS_ENDPOINT_URL` or the profile.
pub(crate) fn endpoint(service: &str, region: &str) -> Result<Option<String>> {
    let config = block_on(load(region))?;
    let key = ServiceConfigKey::builder()
        .service_id(service)
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url");
    let service_url = key.build().ok().and_then(|key| config.service_config()?.load_config(key));
    Ok(service_url.or(config.endpoint_url().map(Into::into)).filter(|url| !url.is_empty()))
}

/// From `AWS_USE_FIPS_ENDPOINT` and `AWS_USE_DUALSTACK_ENDPOINT`, or the profile.
pub(crate) fn variant(region: &str) -> Result<Variant> {
    let config = block_on(load(region))?;
    Ok(Variant {
        is_fips: config.use_fips() == Some(true),
        is_dual_stack: config.use_dual_stack() == Some(true),
    })
}

/// `None` if no link of the chain is set up. One that is set up and fails is an error.
pub(crate) fn credentials(region: &str, role: Option<&Role>) -> Result<Option<Credentials>> {
    block_on(async {
        let config = load(region).await;
        let Some(chain) = config.credentials_provider() else { return Ok(None) };
        match (chain.provide_credentials().await, role) {
            (Ok(credentials), None) => Ok(Some(credentials)),
            (Ok(credentials), Some(role)) => assume(role, credentials, &config).await.map(Some),
            (Err(CredentialsError::CredentialsNotLoaded(_)), _) => Ok(None),
            (Err(error), _) => Err(explain("cannot get AWS credentials", &error)
                .fix("check AWS_PROFILE or the role; for SSO, run `aws sso login`")),
        }
    })?
}

async fn assume(role: &Role, caller: Credentials, config: &SdkConfig) -> Result<Credentials> {
    let mut provider =
        AssumeRoleProvider::builder(&role.arn).session_name("skippr").configure(config);
    if let Some(id) = &role.external_id {
        provider = provider.external_id(id);
    }
    provider.build_from_provider(caller).await.provide_credentials().await.map_err(|error| {
        explain(&format!("cannot assume the role {}", role.arn), &error)
            .fix("allow sts:AssumeRole on it, and check its trust policy and external_id")
    })
}

fn explain(what: &str, error: &CredentialsError) -> Error {
    let causes = || std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let refusal = causes().find_map(|cause| cause.downcast_ref::<ErrorMetadata>());
    match refusal.map(|refusal| (refusal.code().unwrap_or_default(), refusal.message())) {
        Some((code @ ("AccessDenied" | "ValidationError"), message)) => {
            Error::config(what).cause(format!("{code}: {}", message.unwrap_or_default()))
        }
        // The message may repeat the request's headers, with the session token.
        Some((code, _)) if WRONG_KEYS.contains(&code) => Error::config(what).cause(code),
        _ => {
            let is_misconfigured = matches!(error, CredentialsError::InvalidConfiguration(_));
            let kind = if is_misconfigured { ErrorKind::Config } else { ErrorKind::Retry };
            let causes: Vec<String> = causes().map(ToString::to_string).collect();
            Error::new(kind, what).cause(if causes.is_empty() {
                error.to_string()
            } else {
                causes.join(": ")
            })
        }
    }
}

/// When to ask the chain again.
pub(crate) fn renewal(credentials: Option<&Credentials>) -> SystemTime {
    let now = SystemTime::now();
    let life = credentials
        .and_then(Credentials::expiry)
        .map(|end| end.duration_since(now).unwrap_or_default());
    now + life.map_or(REREAD, |life| life.saturating_sub(MARGIN).max(life / 2))
}

async fn load(region: &str) -> SdkConfig {
    let loader = aws_config::defaults(BehaviorVersion::latest());
    loader.region(Region::new(region.to_owned())).http_client(client()).load().await
}

fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    Ok(runtime.context(|| "cannot look for AWS credentials")?.block_on(future))
}

fn client() -> SharedHttpClient {
    http_client_fn(|settings, _| {
        SharedHttpConnector::new(Blocking { silence: settings.read_timeout().unwrap_or(*SILENCE) })
    })
}

/// Lets the chain use our client, so that there is one TLS stack.
#[derive(Debug)]
struct Blocking {
    silence: Duration,
}

impl Blocking {
    fn send(&self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request =
            request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
        let (head, body) = request.into_parts();
        let request = skippr_http::Request::from_parts(head, body.bytes().unwrap_or_default());
        let reply =
            exchange(request, self.silence).map_err(|error| ConnectorError::io(error.into()))?;
        reply
            .map(SdkBody::from)
            .try_into()
            .map_err(|error| ConnectorError::other(Box::new(error), None))
    }
}

impl HttpConnector for Blocking {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::ready(self.send(request))
    }
}
