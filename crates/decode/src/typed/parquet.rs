//! Reads Parquet that anyone wrote, without the losses of the library's usual types.

use std::fs::File;
use std::io;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{Compression, ConvertedType, Type as Physical};
use parquet::errors::Result;
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use super::{Batches, damaged, refuse_joined, unsupported};
use skippr_columnar::parquet::{Reader, to_io};
use skippr_columnar::print::{INT96, INTERVAL, PARQUET_TYPE};

pub(crate) fn read_parquet(file: File) -> io::Result<Batches> {
    let metadata = metadata(&file).map_err(to_io)?;
    let schema = metadata.schema().clone();
    let groups = metadata.metadata().row_groups().iter();
    let columns = groups.clone().flat_map(|group| group.columns());
    if columns.clone().any(|column| column.compression() == Compression::LZO) {
        return Err(unsupported("it is compressed with LZO, which skipprd does not read"));
    }
    if columns.clone().any(|column| column.file_path().is_some_and(|path| !path.is_empty())) {
        return Err(unsupported(
            "it is a summary of other Parquet files, and has no rows of its own",
        ));
    }
    let data_end =
        columns.map(|column| column.byte_range()).map(|(start, length)| start + length).max();
    refuse_joined(&file, data_end.unwrap_or(0), b"\0PAR1PAR1")?;
    let mut left = groups.map(|group| group.num_rows()).fold(0, i64::saturating_add);
    let mut batches = Reader::new(file, metadata)?;
    let counted = std::iter::from_fn(move || match batches.next() {
        Some(batch) => Some(batch.inspect(|rows| left -= rows.num_rows() as i64)),
        None => (std::mem::take(&mut left) != 0)
            .then(|| Err(damaged("its rows and their count differ"))),
    });
    Ok(Batches { schema, rows: Box::new(counted) })
}

fn metadata(file: &File) -> Result<ArrowReaderMetadata> {
    let options =
        ArrowReaderOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let reader = ParquetMetaDataReader::new()
        .with_metadata_options(Some(options.metadata_options().clone()));
    let stored = reader.parse_and_finish(file)?.file_metadata().schema_descr_ptr();
    let plain = SchemaDescriptor::new(plainly(&stored.root_schema_ptr())?);
    let found = ArrowReaderMetadata::load(file, options.with_parquet_schema(Arc::new(plain)))?;
    let mut leaves = stored.columns().iter();
    let fields: Vec<_> =
        found.schema().fields().iter().map(|field| hint(field, &mut leaves)).collect();
    let hinted = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(Arc::new(corrected(found.metadata())?), hinted)
}

/// Mends what some writers get wrong in a footer, and other readers pass over.
fn corrected(metadata: &ParquetMetaData) -> Result<ParquetMetaData> {
    let mut groups = metadata.row_groups().to_vec();
    for column in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        // Zero stands for "none", and is where the file's own mark is.
        if column.dictionary_page_offset() == Some(0) {
            *column = column.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    let (file, rows) = (metadata.file_metadata(), groups.iter().map(|group| group.num_rows()));
    let file = FileMetaData::new(
        file.version(),
        rows.fold(0, i64::saturating_add),
        file.created_by().map(Into::into),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

/// The library wraps INT96 times after 2262 and drops an interval's months, so those are read as
/// the 12 bytes that they are.
fn twelve_bytes(ty: &Type) -> Option<&'static str> {
    match (ty.get_physical_type(), ty.get_basic_info().converted_type()) {
        (Physical::INT96, _) => Some(INT96),
        (_, ConvertedType::INTERVAL) => Some(INTERVAL),
        _ => None,
    }
}

fn plainly(ty: &TypePtr) -> Result<TypePtr> {
    let info = ty.get_basic_info();
    let leaf = |physical| {
        Type::primitive_type_builder(ty.name(), physical).with_repetition(info.repetition())
    };
    Ok(Arc::new(match &**ty {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(plainly).collect::<Result<_>>()?,
        },
        _ if twelve_bytes(ty).is_some() => {
            leaf(Physical::FIXED_LEN_BYTE_ARRAY).with_length(12).build()?
        }
        _ if info.converted_type() == ConvertedType::ENUM => {
            leaf(Physical::BYTE_ARRAY).with_converted_type(ConvertedType::UTF8).build()?
        }
        _ => return Ok(ty.clone()),
    }))
}

/// Asks for text as views, so that a long value which repeats is held once, and marks the 12 bytes.
fn hint(field: &FieldRef, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let mut hinted = field.as_ref().clone();
    let ty = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|child| hint(child, leaves)).collect())
        }
        DataType::List(element) => DataType::List(hint(element, leaves)),
        DataType::LargeList(element) => DataType::LargeList(hint(element, leaves)),
        DataType::ListView(element) => DataType::ListView(hint(element, leaves)),
        DataType::LargeListView(element) => DataType::LargeListView(hint(element, leaves)),
        DataType::FixedSizeList(element, size) => {
            DataType::FixedSizeList(hint(element, leaves), *size)
        }
        DataType::Map(entries, is_sorted) => DataType::Map(hint(entries, leaves), *is_sorted),
        scalar => {
            let name = leaves.next().and_then(|leaf| twelve_bytes(leaf.self_type()));
            hinted.metadata_mut().extend(name.map(|name| (PARQUET_TYPE.into(), name.into())));
            match scalar {
                DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
                DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
                other => other.clone(),
            }
        }
    };
    Arc::new(hinted.with_data_type(ty))
}
