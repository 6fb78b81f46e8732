//! Reads and writes manifests and their lists.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, DataFileBuilder, FormatVersion, Literal, Manifest, ManifestContentType, ManifestFile,
    ManifestList, ManifestListWriter, ManifestWriterBuilder, PartitionSpec, PrimitiveLiteral,
    PrimitiveType, SchemaRef, Snapshot, StructType, TableMetadata,
};
use skippr_error::Result;

use crate::catalog::Table;
use crate::errors::{OrInvalid, missing};
use crate::parquet::Positions;

/// A live file, as a manifest has it.
#[derive(Clone)]
pub(crate) struct Entry {
    pub file: Arc<DataFile>,
    pub spec_id: i32,
    /// `None` until it is committed.
    pub provenance: Option<Provenance>,
}

#[derive(Clone, Copy)]
pub(crate) struct Provenance {
    snapshot_id: i64,
    pub sequence: i64,
    file_sequence: i64,
}

/// What has been parsed of one table's files, which never change. A sync that keeps running so
/// reads only those that are new.
#[derive(Default)]
pub(crate) struct FileCache {
    manifests: Mutex<HashMap<String, Arc<[Entry]>>>,
    positions: Mutex<HashMap<String, Arc<Positions>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl FileCache {
    /// The live entries of a manifest.
    pub fn entries(&self, table: &Table, manifest: &ManifestFile) -> Result<Arc<[Entry]>> {
        let location = &manifest.manifest_path;
        if let Some(entries) = lock(&self.manifests).get(location) {
            return Ok(entries.clone());
        }
        let entries: Arc<[Entry]> = read_entries(table, manifest)?.into();
        lock(&self.manifests).insert(location.clone(), entries.clone());
        Ok(entries)
    }

    pub(super) fn positions(
        &self,
        location: &str,
        read: impl FnOnce() -> Result<Positions>,
    ) -> Result<Arc<Positions>> {
        if let Some(positions) = lock(&self.positions).get(location) {
            return Ok(positions.clone());
        }
        let positions = Arc::new(read()?);
        lock(&self.positions).insert(location.into(), positions.clone());
        Ok(positions)
    }

    /// Forgets all but these manifests, and the files that they name.
    pub(super) fn keep(&self, manifests: &[ManifestFile]) {
        let wanted: HashSet<&String> = manifests.iter().map(|it| &it.manifest_path).collect();
        let mut known = lock(&self.manifests);
        known.retain(|location, _| wanted.contains(location));
        let deletes = manifests.iter().filter(|it| it.content == ManifestContentType::Deletes);
        let deletes =
            deletes.filter_map(|it| known.get(&it.manifest_path)).flat_map(|all| all.iter());
        let live: HashSet<&str> = deletes.map(|entry| entry.file.file_path()).collect();
        lock(&self.positions).retain(|location, _| live.contains(&**location));
    }
}

pub(crate) fn read_list(table: &Table, location: &str) -> Result<Vec<ManifestFile>> {
    let bytes = table.storage.read(location)?.ok_or_else(|| missing(location))?;
    let list = ManifestList::parse_with_version(&bytes, FormatVersion::V2).or_invalid(location)?;
    Ok(list.consume_entries().into_iter().collect())
}

/// Those that are live.
pub(crate) fn read_entries(table: &Table, manifest: &ManifestFile) -> Result<Vec<Entry>> {
    if !manifest.has_added_files() && !manifest.has_existing_files() {
        return Ok(Vec::new());
    }
    let location = &manifest.manifest_path;
    let bytes = table.storage.read(location)?.ok_or_else(|| missing(location))?;
    let (entries, _) = Manifest::parse_avro(&bytes).or_invalid(location)?.into_parts();
    let live = entries.into_iter().filter(|entry| entry.is_alive()).map(Arc::unwrap_or_clone);
    let entry = |entry: iceberg::spec::ManifestEntry| Entry {
        provenance: Some(Provenance {
            snapshot_id: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
            sequence: entry.sequence_number.unwrap_or(manifest.sequence_number),
            file_sequence: entry.file_sequence_number.unwrap_or(manifest.sequence_number),
        }),
        file: Arc::new(entry.data_file),
        spec_id: manifest.partition_spec_id,
    };
    Ok(live.map(entry).collect())
}

/// A spec, with the latest schema that has all of its columns.
pub(super) struct BoundSpec {
    pub spec: Arc<PartitionSpec>,
    pub schema: SchemaRef,
    ty: StructType,
}

impl BoundSpec {
    pub fn of(table: &TableMetadata, spec_id: i32) -> Result<Self> {
        let mut schemas = Vec::from_iter(table.schemas_iter());
        schemas.sort_by_key(|it| (it.schema_id() == table.current_schema_id(), it.schema_id()));
        let bound = table.partition_spec_by_id(spec_id).and_then(|spec| {
            schemas.into_iter().rev().find_map(|schema| {
                let ty = spec.partition_type(schema).ok()?;
                Some(Self { spec: spec.clone(), schema: schema.clone(), ty })
            })
        });
        let unknown =
            || iceberg::Error::new(iceberg::ErrorKind::DataInvalid, "no schema has its columns");
        bound.ok_or_else(unknown).or_invalid(format!("the partition spec {spec_id}"))
    }

    /// A file's partition, with the types that its columns have been promoted to since.
    pub fn partition_of(&self, file: &DataFile) -> iceberg::spec::Struct {
        use PrimitiveLiteral::{Double, Float, Int, Long};
        let values = file.partition().iter().zip(self.ty.fields());
        let promoted =
            values.map(|(value, field)| match (value?, field.field_type.as_primitive_type()) {
                (Literal::Primitive(Int(value)), Some(PrimitiveType::Long)) => {
                    Some(Literal::Primitive(Long((*value).into())))
                }
                (Literal::Primitive(Float(value)), Some(PrimitiveType::Double)) => {
                    Some(Literal::Primitive(Double(f64::from(value.0).into())))
                }
                (value, _) => Some(value.clone()),
            });
        promoted.collect()
    }

    fn with_promoted_partition(&self, file: &DataFile) -> iceberg::Result<DataFile> {
        let partition = self.partition_of(file);
        if partition == *file.partition() {
            return Ok(file.clone());
        }
        let mut builder = DataFileBuilder::default();
        builder
            .content(file.content_type())
            .file_path(file.file_path().into())
            .file_format(file.file_format())
            .partition(partition)
            .record_count(file.record_count())
            .file_size_in_bytes(file.file_size_in_bytes())
            .value_counts(file.value_counts().clone())
            .null_value_counts(file.null_value_counts().clone())
            .lower_bounds(file.lower_bounds().clone())
            .upper_bounds(file.upper_bounds().clone())
            .key_metadata(file.key_metadata().map(Vec::from))
            .equality_ids(file.equality_ids())
            .referenced_data_file(file.referenced_data_file());
        builder.build().map_err(|cause| {
            iceberg::Error::new(iceberg::ErrorKind::DataInvalid, cause.to_string())
        })
    }
}

/// The library's writers are async, but never wait while they write to memory.
fn in_memory<T>(
    location: &str,
    write: impl AsyncFnOnce(iceberg::io::OutputFile) -> iceberg::Result<T>,
) -> Result<(T, Vec<u8>)> {
    let (memory, name) = (FileIO::new_with_memory(), "memory:/file");
    let written = async {
        let result = write(memory.new_output(name)?).await?;
        Ok((result, memory.new_input(name)?.read().await?.into()))
    };
    let stalled = || Err(iceberg::Error::new(iceberg::ErrorKind::Unexpected, "its writer waits"));
    written.now_or_never().unwrap_or_else(stalled).or_invalid(location)
}

/// A manifest of these entries, each with whether this snapshot removes it.
pub(super) fn encode_manifest(
    location: &str,
    snapshot_id: i64,
    (content, spec): (ManifestContentType, &BoundSpec),
    entries: &[(Entry, bool)],
) -> Result<(ManifestFile, Vec<u8>)> {
    in_memory(location, async |output| {
        let builder = ManifestWriterBuilder::new(
            output,
            Some(snapshot_id),
            spec.schema.clone(),
            (*spec.spec).clone(),
        );
        let mut writer = match content {
            ManifestContentType::Data => builder.build_v2_data(),
            ManifestContentType::Deletes => builder.build_v2_deletes(),
        };
        for (entry, is_removed) in entries {
            let file = spec.with_promoted_partition(&entry.file)?;
            match entry.provenance {
                None => writer.add_file(file, iceberg::spec::UNASSIGNED_SEQUENCE_NUMBER),
                Some(old) if *is_removed => {
                    writer.add_delete_file(file, old.sequence, Some(old.file_sequence))
                }
                Some(old) => writer.add_existing_file(
                    file,
                    old.snapshot_id,
                    old.sequence,
                    Some(old.file_sequence),
                ),
            }?;
        }
        Ok(ManifestFile { manifest_path: location.into(), ..writer.write_manifest_file().await? })
    })
}

pub(super) fn encode_list(snapshot: &Snapshot, manifests: Vec<ManifestFile>) -> Result<Vec<u8>> {
    let encoded = in_memory(snapshot.manifest_list(), async |output| {
        let (id, parent) = (snapshot.snapshot_id(), snapshot.parent_snapshot_id());
        let mut writer =
            ManifestListWriter::v2(output.writer().await?, id, parent, snapshot.sequence_number());
        writer.add_manifests(manifests.into_iter())?;
        writer.close().await
    });
    encoded.map(|(_, bytes)| bytes)
}
