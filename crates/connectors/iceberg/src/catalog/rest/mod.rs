//! Tables in a catalog that speaks Iceberg's REST protocol, and that writes their metadata itself.

mod authentication;
mod client;
mod endpoint;
mod vending;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::Schema;
use iceberg::{TableRequirement, TableUpdate};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skippr_aws::{Failure, Outcome, Settings};
use skippr_error::{Error, ErrorKind, Result};

use super::metadata::{self, conflict};
use super::{Catalog, Table};
use crate::storage::Storage;
pub(crate) use authentication::{Authentication, OAuthClient};
pub(crate) use client::RestOptions;
use client::{Client, Properties};
pub(crate) use endpoint::Endpoint;
use endpoint::encoded;
use vending::{Grant, ScopedCredentials, Vendor};

/// Parts the levels of a namespace in a path, unless the catalog names another.
const USUAL_SEPARATOR: &str = "%1F";

pub(crate) struct RestCatalog {
    client: Arc<Client>,
    vendor: Vendor,
    /// With dots between its levels.
    namespace: String,
}

/// The answer to loading, creating or changing a table.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct TableAnswer {
    metadata_location: Option<String>,
    metadata: Box<RawValue>,
    config: Option<Properties>,
    storage_credentials: Option<Vec<ScopedCredentials>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct TablePage {
    identifiers: Option<Vec<Identifier>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

/// A 404 from something in front of the catalog must not read as "there is no such table".
fn is_missing(failure: &Failure) -> bool {
    // Catalogs spell it in many ways. Java's have the plainest one for a wrong path or a lost file.
    let said = failure.error.cause.as_deref().unwrap_or_default().to_lowercase();
    let is_of_table =
        !said.contains("://") && ["table ", "namespace "].iter().any(|it| said.contains(it));
    failure.status == 404
        && !failure.code.is_empty()
        && !failure.code.contains("Warehouse")
        && (failure.code != "NotFoundException" || is_of_table)
}

impl RestCatalog {
    /// `storage` is how the config says that buckets are reached.
    pub fn new(options: RestOptions, namespace: String, storage: Settings) -> Self {
        let client = Arc::new(Client::new(options));
        Self { vendor: Vendor::new(client.clone(), storage), client, namespace }
    }

    fn namespace_path(&self) -> Result<String> {
        let separator = self.client.config()?.properties.get("namespace-separator");
        let levels = self.namespace.split('.').map(|level| encoded(level).to_string());
        let namespace =
            Vec::from_iter(levels).join(separator.as_deref().unwrap_or(USUAL_SEPARATOR));
        Ok(format!("namespaces/{namespace}"))
    }

    fn tables_path(&self) -> Result<String> {
        Ok(self.namespace_path()? + "/tables")
    }

    fn table_path(&self, name: &str) -> Result<String> {
        Ok(format!("{}/{}", self.tables_path()?, encoded(name)))
    }

    /// The answer to a commit lends no keys, so then `storage` is that of the table before it.
    fn table(
        &self,
        name: &str,
        answer: TableAnswer,
        storage: Option<Arc<dyn Storage>>,
    ) -> Result<Table> {
        let TableAnswer { metadata_location, metadata, config, storage_credentials } = answer;
        let grant = Grant { config, credentials: storage_credentials };
        let full_name = format!("{}.{name}", self.namespace);
        let storage = match storage {
            Some(storage) => storage,
            None => self.vendor.files(&self.table_path(name)?, &full_name, &grant)?,
        };
        let location = metadata_location.unwrap_or_else(|| "the catalog's answer".into());
        metadata::read_table((&self.namespace, name), location, metadata.get().as_bytes(), storage)
    }

    /// Creates the namespace, after those above it if the catalog needs them.
    fn create_namespace(&self, levels: &[&str]) -> Outcome<()> {
        let what = format!("cannot create the Iceberg namespace {}", levels.join("."));
        let body = json!({"namespace": levels, "properties": {}});
        let create =
            || self.client.repeating(|| self.client.post::<IgnoredAny>("namespaces", &body, &what));
        let created = match (create(), levels) {
            (Err(failure), [above @ .., _])
                if !above.is_empty() && matches!(failure.status, 400 | 404) =>
            {
                self.create_namespace(above).and_then(|()| create())
            }
            (created, _) => created,
        };
        match created {
            Err(failure) if failure.status != 409 => Err(failure),
            _ => Ok(()),
        }
    }
}

/// The updates with the ids that new schemas and partition fields get, which some catalogs need.
fn spelled_out(
    base: &Table,
    requirements: &[TableRequirement],
    updates: Vec<TableUpdate>,
) -> Result<Vec<Value>> {
    let built = metadata::apply(base, requirements, updates)?;
    let spell = |update: &TableUpdate| {
        let mut spelled = json!(update);
        match update {
            TableUpdate::AddSchema { .. } => {
                spelled["last-column-id"] = built.metadata.last_column_id().into();
            }
            TableUpdate::AddSpec { spec } => {
                if let Some(bound) =
                    spec.spec_id().and_then(|id| built.metadata.partition_spec_by_id(id))
                {
                    spelled["spec"] = json!(**bound);
                }
            }
            _ => {}
        }
        spelled
    };
    Ok(built.changes.iter().map(spell).collect())
}

impl Catalog for RestCatalog {
    fn describe(&self) -> String {
        let RestOptions { endpoint, prefix, warehouse, .. } = &self.client.options;
        let owners = [warehouse, prefix].into_iter().flatten();
        let owners: String = owners.flat_map(|name| [" of ", name]).collect();
        format!("the namespace {}{owners} at {}", self.namespace, endpoint.url)
    }

    fn check(&self) -> Result<()> {
        self.list_tables().map(drop)
    }

    fn list_tables(&self) -> Result<Vec<String>> {
        let what = format!("cannot list the Iceberg tables of {}", self.namespace);
        let (first, mut names, mut tokens) = (self.tables_path()?, Vec::new(), HashSet::new());
        let mut path = first.clone();
        loop {
            let page: TablePage = match self.client.get(&path, &what) {
                Err(failure) if is_missing(&failure) => return Ok(names),
                page => page?,
            };
            names.extend(page.identifiers.into_iter().flatten().map(|table| table.name));
            let Some(token) = page.next_page_token.filter(|token| !token.is_empty()) else {
                return Ok(names);
            };
            path = format!("{first}?pageToken={}", encoded(&token));
            if !tokens.insert(token) {
                return Err(Error::config(what)
                    .cause("the catalog gives the same page again and again")
                    .fix("check that no proxy in front of it drops a URL's query"));
            }
        }
    }

    fn load(&self, name: &str) -> Result<Option<Table>> {
        let what = format!("cannot read the Iceberg table {}.{name}", self.namespace);
        match self.client.get(&self.table_path(name)?, &what) {
            Err(failure) if is_missing(&failure) => Ok(None),
            answer => self.table(name, answer?, None).map(Some),
        }
    }

    fn create(
        &self,
        name: &str,
        schema: Schema,
        mut properties: HashMap<String, String>,
    ) -> Result<Table> {
        let what = format!("cannot create the Iceberg table {}.{name}", self.namespace);
        let mut body = json!({"name": name, "schema": schema, "stage-create": false, "properties": properties});
        // A catalog's default may be another version.
        body["properties"]["format-version"] = "2".into();
        // A user may have the right to create tables, and not to create or look at namespaces.
        match self.client.get::<IgnoredAny>(&self.namespace_path()?, &what) {
            Err(failure) if failure.status == 404 => {
                self.create_namespace(&Vec::from_iter(self.namespace.split('.')))?;
            }
            Err(failure) if failure.may_pass() => return Err(failure.into()),
            _ => {}
        }
        let path = self.tables_path()?;
        let answer = match self.client.repeating(|| self.client.post(&path, &body, &what)) {
            Err(failure) if failure.status == 409 && self.load(name)?.is_none() => {
                return Err(Error::config(what)
                    .cause(
                        "the catalog has something of that name which is no table, such as a view",
                    )
                    .fix("rename that, or give the namespace another `table`"));
            }
            answer => answer?,
        };
        let table = self.table(name, answer, None)?;
        // Not every catalog keeps the properties of a new table.
        properties.retain(|key, _| !table.metadata.properties().contains_key(key));
        match properties.is_empty() {
            true => Ok(table),
            false => self.commit(
                &table,
                Vec::new(),
                vec![TableUpdate::SetProperties { updates: properties }],
            ),
        }
    }

    fn commit(
        &self,
        base: &Table,
        mut requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table> {
        // The name may by now be another table's.
        let same_table = TableRequirement::UuidMatch { uuid: base.metadata.uuid() };
        if !requirements.contains(&same_table) {
            requirements.push(same_table);
        }
        let body = json!({
            "identifier": {"namespace": Vec::from_iter(self.namespace.split('.')), "name": base.name},
            "updates": spelled_out(base, &requirements, updates)?,
            "requirements": requirements,
        });
        let what = format!("cannot commit to the Iceberg table {}", base.full_name);
        let (path, mut attempts) = (self.table_path(&base.name)?, self.client.attempts());
        let mut may_yet_apply = false;
        let mut send = || loop {
            let failure = match self.client.post(&path, &body, &what) {
                Ok(answer) => return self.table(&base.name, answer, Some(base.storage.clone())),
                Err(failure) if is_missing(&failure) => return Err(conflict(&base.full_name)),
                Err(failure) => failure,
            };
            may_yet_apply |= !(400..500).contains(&failure.status);
            // Some catalogs answer 400 to a snapshot that another one's number has overtaken.
            let is_open = failure.status == 400 || (failure.may_pass() && attempts.pause());
            if !is_open {
                return Err(failure.into());
            }
            // The commit is sent again only while the table shows that it has not been applied.
            if self.load(&base.name)?.is_none_or(|latest| latest.metadata != base.metadata) {
                return Err(conflict(&base.full_name).caused_by(failure.into()));
            }
            if !failure.may_pass() {
                return Err(failure.into());
            }
        };
        // A refusal says nothing of an earlier attempt that got no answer.
        send().map_err(|error| match may_yet_apply && !error.is_conflict() {
            true => Error { kind: ErrorKind::Retry, ..error },
            false => error,
        })
    }
}
