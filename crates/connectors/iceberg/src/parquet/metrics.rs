//! What a manifest says of a data file, taken from the file's footer. Readers prune by it.

use std::collections::HashMap;

use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, Datum, PrimitiveType, Schema,
};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::Length;
use parquet::file::statistics::Statistics;

use super::ParquetFile;

/// As in Iceberg's own writers. More would make the manifests of a wide table slow to read.
const COLUMNS_WITH_BOUNDS: usize = 100;

/// All but the file's partition.
pub(crate) fn describe(file: &ParquetFile, schema: &Schema) -> DataFileBuilder {
    let footer = file.footer.metadata();
    let [mut sizes, mut values, mut nulls] = [(); 3].map(|()| HashMap::new());
    let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
    for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
        let info = column.self_type().get_basic_info();
        let field = info.has_id().then(|| schema.field_by_id(info.id())).flatten();
        let Some(field) = field.filter(|_| column.max_rep_level() == 0) else { continue };
        if values.len() >= COLUMNS_WITH_BOUNDS && !field.name.starts_with("_skippr_") {
            continue;
        }
        let chunks = Vec::from_iter(footer.row_groups().iter().map(|group| group.column(leaf)));
        sizes.insert(field.id, chunks.iter().map(|chunk| chunk.compressed_size() as u64).sum());
        values.insert(field.id, chunks.iter().map(|chunk| chunk.num_values() as u64).sum());
        let count: Option<u64> = chunks.iter().map(|chunk| null_count(chunk)).sum();
        nulls.extend(count.map(|count| (field.id, count)));
        if let Some((least, most)) =
            field.field_type.as_primitive_type().and_then(|ty| bounds(&chunks, ty))
        {
            lower.insert(field.id, least);
            upper.insert(field.id, most);
        }
    }
    let starts = footer
        .row_groups()
        .iter()
        .filter_map(|group| Some(group.columns().first()?.byte_range().0 as i64));
    let mut builder = DataFileBuilder::default();
    builder
        .content(DataContentType::Data)
        .file_path(file.location.clone())
        .file_format(DataFileFormat::Parquet)
        .record_count(footer.file_metadata().num_rows() as u64)
        .file_size_in_bytes(file.source.len())
        .column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .lower_bounds(lower)
        .upper_bounds(upper)
        .split_offsets(Some(starts.collect()));
    builder
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

/// `None` unless every chunk that has values has bounds.
fn bounds(chunks: &[&ColumnChunkMetaData], ty: &PrimitiveType) -> Option<(Datum, Datum)> {
    let filled = chunks.iter().filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64));
    let ranges = filled.map(|chunk| {
        let statistics = chunk.statistics()?;
        let [least, most] = [statistics.min_bytes_opt()?, statistics.max_bytes_opt()?];
        datum(least, statistics, ty).zip(datum(most, statistics, ty))
    });
    ranges.collect::<Option<Vec<_>>>()?.into_iter().reduce(|(least, most), (low, high)| {
        (if low < least { low } else { least }, if high > most { high } else { most })
    })
}

fn datum(bytes: &[u8], statistics: &Statistics, ty: &PrimitiveType) -> Option<Datum> {
    let mut bytes = bytes.to_vec();
    match (ty, statistics) {
        // Java orders these as signed numbers and other readers as bytes, so no bounds suit all.
        (PrimitiveType::Uuid, _) => return None,
        // Iceberg has every decimal with its highest byte first.
        (PrimitiveType::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_)) => {
            bytes.reverse()
        }
        _ => {}
    }
    Datum::try_from_bytes(&bytes, ty.clone()).ok().filter(|datum| !datum.is_nan())
}
