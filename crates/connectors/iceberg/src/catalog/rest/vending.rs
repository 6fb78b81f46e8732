//! How the catalog says that a table's files are reached, and the keys that it lends for that.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use skippr_aws::{Encryption, Lender, LentKeys, Login, Settings, service_and_region_of_host};
use skippr_error::{Error, Result};

use super::authentication::{is_due, renewal};
use super::client::{Client, Properties};
use super::endpoint::Endpoint;
use crate::storage::Files;

/// The part of a table's description that is about its storage.
#[derive(Clone, Deserialize)]
pub(super) struct Grant {
    pub config: Option<Properties>,
    #[serde(rename = "storage-credentials")]
    pub credentials: Option<Vec<ScopedCredentials>>,
}

#[derive(Clone, Deserialize)]
pub(super) struct ScopedCredentials {
    prefix: String,
    config: Properties,
}

impl Grant {
    /// What holds for the locations that start with `prefix`.
    fn properties(&self, client: &Client, prefix: &str) -> Result<Properties> {
        let covering =
            self.credentials.iter().flatten().filter(|scope| prefix.starts_with(&scope.prefix));
        let scoped = covering.max_by_key(|scope| scope.prefix.len()).map(|scope| &scope.config);
        let mut properties = client.config()?.properties.clone();
        for layer in [self.config.as_ref(), scoped].into_iter().flatten() {
            // A token and a time of expiry belong to the key that they came with.
            if layer.get(KEY_ID).is_some() {
                properties.0.retain(|key, _| !key.starts_with(SESSION_TOKEN));
            }
            properties = properties.under(Some(layer));
        }
        Ok(properties)
    }
}

const KEY_ID: &str = "s3.access-key-id";
const SESSION_TOKEN: &str = "s3.session-token";

/// Keys, with the time to renew them if the catalog has named one.
struct Lease {
    keys: LentKeys,
    renewal: Option<SystemTime>,
}

impl Lease {
    fn of(properties: &Properties) -> Option<Self> {
        let keys = LentKeys {
            id: properties.get(KEY_ID)?,
            secret: properties.get("s3.secret-access-key")?,
            session_token: properties.get(SESSION_TOKEN),
        };
        let end = properties.get("s3.session-token-expires-at-ms").and_then(|ms| ms.parse().ok());
        let end = end.and_then(|ms| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(ms)));
        // An end that has passed shows a wrong clock, and the store will say when the keys expire.
        let life = end.and_then(|end| end.duration_since(SystemTime::now()).ok());
        Some(Self { keys, renewal: life.and_then(renewal) })
    }
}

/// The keys for one prefix of one table. They are renewed by loading the table again, which every
/// catalog supports.
struct TableLender {
    client: Arc<Client>,
    table_path: String,
    full_name: String,
    prefix: String,
    lease: Mutex<Lease>,
}

impl TableLender {
    fn lease(&self) -> MutexGuard<'_, Lease> {
        self.lease.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lender for TableLender {
    fn keys(&self) -> Result<LentKeys> {
        let mut lease = self.lease();
        if is_due(lease.renewal) {
            let what = format!("cannot renew the keys for the files of {}", self.full_name);
            let grant: Grant = self.client.get(&self.table_path, &what)?;
            *lease =
                Lease::of(&grant.properties(&self.client, &self.prefix)?).ok_or_else(|| {
                    Error::config(what)
                        .cause("the catalog no longer lends any")
                        .fix("check this user's privileges in the catalog")
                })?;
        }
        Ok(lease.keys.clone())
    }

    fn note_refusal(&self, id: &str) {
        let mut lease = self.lease();
        if lease.keys.id == id {
            lease.renewal = Some(SystemTime::UNIX_EPOCH);
        }
    }
}

/// The storage of the tables of one catalog.
pub(super) struct Vendor {
    client: Arc<Client>,
    /// From the config. What they name counts before what the catalog does.
    settings: Settings,
    /// The last storage that had no lent keys, with what the catalog had said of it. It is used
    /// again, so that the user's own credentials are not looked up for each load.
    unlent: Mutex<Option<(Properties, Arc<Files>)>>,
}

impl Vendor {
    pub fn new(client: Arc<Client>, settings: Settings) -> Self {
        Self { client, settings, unlent: Mutex::default() }
    }

    pub fn files(&self, table_path: &str, full_name: &str, grant: &Grant) -> Result<Arc<Files>> {
        let mut general = grant.properties(&self.client, "")?;
        general.0.retain(|key, _| key.starts_with("s3.") || key == "client.region");
        let may_delete = general.get("s3.delete-enabled").is_none_or(|text| text != "false");
        let prefixes = grant.credentials.iter().flatten().map(|scope| &scope.prefix);
        let prefixes: Vec<_> = prefixes.filter(|prefix| prefix.starts_with("s3")).collect();
        let options = &self.client.options;
        if !options.borrows_keys || (prefixes.is_empty() && Lease::of(&general).is_none()) {
            let mut unlent = self.unlent.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some((_, files)) = unlent.as_ref().filter(|(known, _)| *known == general) {
                return Ok(files.clone());
            }
            let files = Files::scoped(self.settings_with(&general)?, Vec::new(), may_delete);
            return Ok(unlent.insert((general, Arc::new(files))).1.clone());
        }
        let settings = |prefix: &str| {
            let properties = grant.properties(&self.client, prefix)?;
            let mut settings = self.settings_with(&properties)?;
            if let Some(lease) = Lease::of(&properties) {
                // A session token goes with each request as it is.
                if let Some(url) =
                    settings.endpoint_url.as_ref().filter(|_| lease.keys.session_token.is_some())
                {
                    let endpoint = Endpoint::parse(url, "the store's endpoint", &options.place)?;
                    endpoint.check_private(options.allows_http, &options.place)?;
                }
                settings.login = Login::Lent(Arc::new(TableLender {
                    client: self.client.clone(),
                    table_path: table_path.into(),
                    full_name: full_name.into(),
                    prefix: prefix.into(),
                    lease: Mutex::new(lease),
                }));
            }
            Ok::<_, Error>(settings)
        };
        let scopes = prefixes.into_iter().map(|prefix| Ok((prefix.clone(), settings(prefix)?)));
        Ok(Arc::new(Files::scoped(settings("")?, scopes.collect::<Result<_>>()?, may_delete)))
    }

    fn settings_with(&self, properties: &Properties) -> Result<Settings> {
        let (mut settings, options) = (self.settings.clone(), &self.client.options);
        if settings.endpoint_url.is_none()
            && let Some(url) = properties.get("s3.endpoint")
        {
            let endpoint =
                Endpoint::parse(&url, "the s3.endpoint that the catalog names", &options.place)?;
            endpoint.check_private(options.allows_http, &options.place)?;
            settings.endpoint_url = Some(url);
            let path_style = properties.get("s3.path-style-access");
            settings.path_style =
                settings.path_style.or(path_style.map(|text| text.eq_ignore_ascii_case("true")));
        }
        let in_host =
            service_and_region_of_host(&options.endpoint.host).map(|(_, region)| region.into());
        let named = properties.get("s3.region").or(properties.get("client.region")).or(in_host);
        settings.region = settings.region.or(named);
        let algorithm = match properties.get("s3.sse.type").as_deref() {
            Some("s3") => Some("AES256"),
            Some("kms") => Some("aws:kms"),
            Some("dsse-kms") => Some("aws:kms:dsse"),
            _ => None,
        };
        settings.encryption = settings.encryption.or(algorithm.map(|algorithm| Encryption {
            algorithm,
            kms_key_id: properties.get("s3.sse.key").filter(|_| algorithm != "AES256"),
        }));
        Ok(settings)
    }
}
