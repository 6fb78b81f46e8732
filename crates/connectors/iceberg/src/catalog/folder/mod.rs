//! Tables with no catalog service, in the layout of Iceberg's Hadoop tables.

#[cfg(test)]
mod tests;
mod versions;

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{Schema, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use percent_encoding::percent_decode_str;
use skippr_error::{Error, Result};
use skippr_schema::names::path_component;

use super::metadata::{self, PLAIN_ENDING, PendingMetadata, conflict};
use super::{Catalog, Table};
use crate::storage::{Files, Location, Storage};
use versions::{Version, Versions};

/// How often a load lists again because the latest version was removed before it could be read.
const LISTINGS: usize = 10;

pub(crate) struct FolderCatalog {
    pub files: Arc<Files>,
    pub namespace: String,
    /// The namespace's folder, with no `/` at its end.
    pub location: String,
    /// The same, as messages and the state spell it.
    pub description: String,
    pub place: String,
}

impl FolderCatalog {
    fn location_of(&self, name: &str) -> String {
        format!("{}/{}", self.location, path_component(name))
    }

    fn versions(&self, name: &str) -> Versions<'_> {
        Versions { files: &self.files, folder: format!("{}/metadata", self.location_of(name)) }
    }

    fn read(&self, name: &str, version: Version) -> Result<Option<Table>> {
        let location = self.versions(name).location(version);
        let Some(file) = self.files.read(&location)? else { return Ok(None) };
        metadata::read_table((&self.namespace, name), location, &file, self.files.clone()).map(Some)
    }

    /// The latest version on a disk, if it can be told from the hint with no listing.
    fn read_by_hint(&self, name: &str, hint: u64) -> Result<Option<(Version, Table)>> {
        let versions = self.versions(name);
        let Some(version) = versions.last_from(hint)? else { return Ok(None) };
        // Damage in an old version must not hide the latest one.
        let Ok(Some(table)) = self.read(name, version) else { return Ok(None) };
        let log = table.metadata.metadata_log();
        let (Some(oldest), Some(previous)) = (log.first(), log.last()) else { return Ok(None) };
        let (Some(oldest), Some(parent)) =
            (Version::parse(&oldest.metadata_file), Version::parse(&previous.metadata_file))
        else {
            return Ok(None);
        };
        // Other engines leave versions behind when they start to remove old ones, and a young
        // table is cheap to list.
        if oldest.number <= 1 || !self.files.exists(&versions.location(oldest))? {
            return Ok(None);
        }
        let follows_parent = versions.outline(parent)?.is_some_and(|found| {
            let is_known = |id| table.metadata.snapshot_by_id(id).is_some();
            found.last_updated_ms == Some(previous.timestamp_ms)
                && found.current_snapshot_id().is_none_or(is_known)
        });
        Ok(follows_parent.then_some((version, table)))
    }

    fn read_by_listing(&self, name: &str) -> Result<Option<(Version, Table)>> {
        for _ in 0..LISTINGS {
            let listed = self.versions(name).list()?;
            let highest = listed.last().map(|version| version.number);
            let Some(version) = listed.into_iter().find(|version| Some(version.number) == highest)
            else {
                return Ok(None);
            };
            if let Some(table) = self.read(name, version)? {
                return Ok(Some((version, table)));
            }
        }
        Err(conflict(&format!("{}.{name}", self.namespace)))
    }

    /// Its metadata names every file by an absolute location, which a move or a copy does not change.
    fn check_not_moved(&self, table: &Table) -> Result<()> {
        let (written, actual) = (table.metadata.location(), self.location_of(&table.name));
        if Location::parse(written)?.is_same_folder(Location::parse(&actual)?) {
            return Ok(());
        }
        Err(Error::state(format!("the Iceberg table {} was moved or copied", table.full_name))
            .cause(format!("it lies at {actual}, and its metadata names the files at {written}"))
            .fix(format!(
                "move it back, or make the old place a link to this one; for a table of its own, \
                 name a new warehouse at {} and load it again",
                self.place
            )))
    }

    /// Whether the file that was just created is a commit on top of `base`, and no stray version.
    /// It also returns the listing, if it needed one.
    fn confirm(
        &self,
        base: &Table,
        version: Version,
        written: &TableMetadata,
    ) -> Result<(bool, Option<Vec<Version>>)> {
        let versions = self.versions(&base.name);
        let parent = version_of(base)?;
        if versions.is_local() {
            let is_base = versions.outline(parent)?.is_some_and(|found| {
                found.last_updated_ms == Some(base.metadata.last_updated_ms())
                    && found.current_snapshot_id() == base.metadata.current_snapshot_id()
            });
            if is_base && versions.find(version.number)? == [version] {
                return Ok((true, None));
            }
        }
        let listed = versions.list()?;
        let is_confirmed = match listed.last() {
            // A number that is in the latest version's log has never been freed.
            Some(last) if last.number > version.number => {
                self.read_by_listing(&base.name)?.is_some_and(|(_, latest)| {
                    latest.metadata.metadata_log().iter().any(|entry| {
                        Version::parse(&entry.metadata_file) == Some(version)
                            && entry.timestamp_ms == written.last_updated_ms()
                    })
                })
            }
            // Anything else means that the table was dropped, or that the number has two files.
            _ => {
                let rivals = listed.iter().filter(|listed| listed.number == version.number);
                !versions.is_local() && listed.contains(&parent) && rivals.eq([&version])
            }
        };
        Ok((is_confirmed, Some(listed)))
    }

    /// Two writers would overwrite each other's commits in a store that ignores the condition.
    fn check_exclusive(&self, location: &str, file: &[u8]) -> Result<()> {
        if self.files.local_path(location).is_some() || !self.files.create(location, file)? {
            return Ok(());
        }
        self.files.delete(location)?;
        Err(Error::config(format!("cannot keep Iceberg tables in {}", self.description))
            .cause("the store ignores If-None-Match, so one commit could overwrite another")
            .fix(format!("upgrade the store, or add a REST or Glue catalog at {}", self.place)))
    }
}

fn version_of(table: &Table) -> Result<Version> {
    Version::parse(&table.metadata_location).ok_or_else(|| conflict(&table.full_name))
}

impl Catalog for FolderCatalog {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn check(&self) -> Result<()> {
        self.files.folders(&self.location)?;
        self.files.check_writable(&self.location)
    }

    fn list_tables(&self) -> Result<Vec<String>> {
        let mut tables = Vec::new();
        for folder in self.files.folders(&self.location)? {
            let name = percent_decode_str(&folder).decode_utf8_lossy().into_owned();
            let versions = self.versions(&name);
            if path_component(&name) == folder
                && (versions.hint()?.is_some() || !versions.list()?.is_empty())
            {
                tables.push(name);
            }
        }
        Ok(tables)
    }

    fn load(&self, name: &str) -> Result<Option<Table>> {
        let versions = self.versions(name);
        let hint = versions.hint()?;
        let hinted = match hint {
            Some(hint) if versions.is_local() => self.read_by_hint(name, hint)?,
            _ => None,
        };
        let latest = hinted.map_or_else(|| self.read_by_listing(name), |found| Ok(Some(found)))?;
        let Some((version, table)) = latest else { return Ok(None) };
        self.check_not_moved(&table)?;
        // A writer that was killed after its commit has nothing more to commit in its next run.
        if hint != Some(version.number)
            && let Err(error) = versions.write_hint(version)
        {
            log::warn!("other readers may see an old {}: {}", table.full_name, error.summary());
        }
        Ok(Some(table))
    }

    fn create(
        &self,
        name: &str,
        schema: Schema,
        properties: HashMap<String, String>,
    ) -> Result<Table> {
        let (versions, full_name) = (self.versions(name), format!("{}.{name}", self.namespace));
        if !versions.list()?.is_empty() {
            return Err(conflict(&full_name));
        }
        // Catalog services name their files like `00001-<uuid>.metadata.json`.
        if self.files.list(&versions.folder, "0")?.iter().any(|file| file.ends_with(PLAIN_ENDING)) {
            return Err(Error::config(format!("cannot create the Iceberg table {full_name}"))
                .cause(format!("{} holds a table of a catalog service", self.location_of(name)))
                .fix(format!("name that catalog, or another warehouse, at {}", self.place)));
        }
        let first =
            PendingMetadata::first(&full_name, &self.location_of(name), schema, properties)?;
        let version = Version { number: 1, ending: first.ending };
        let location = versions.location(version);
        if !self.files.create(&location, &first.file)? || versions.list()? != [version] {
            return Err(conflict(&full_name));
        }
        self.check_exclusive(&location, &first.file)?;
        versions.write_hint(version)?;
        Ok(first.into_table((&self.namespace, name), location, self.files.clone()))
    }

    fn commit(
        &self,
        base: &Table,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table> {
        let versions = self.versions(&base.name);
        let built = metadata::apply(base, &requirements, updates)?;
        let next = PendingMetadata::encode(&base.full_name, built.metadata)?;
        let version = Version { number: version_of(base)?.number + 1, ending: next.ending };
        let location = versions.location(version);
        if !self.files.create(&location, &next.file)? {
            return Err(conflict(&base.full_name));
        }
        let (is_confirmed, listed) = self.confirm(base, version, &next.metadata)?;
        if !is_confirmed {
            self.files.delete(&location)?;
            return Err(conflict(&base.full_name));
        }
        versions.write_hint(version)?;
        if let Some(kept) = metadata::previous_versions_kept(&next.metadata)
            && let Err(error) = versions.remove_before(version.number.saturating_sub(kept), listed)
        {
            log::warn!("old metadata of {} stays: {}", base.full_name, error.summary());
        }
        Ok(next.into_table((&self.namespace, &base.name), location, self.files.clone()))
    }
}
