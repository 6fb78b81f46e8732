//! Files of position deletes, each row of which names a data file and a row of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_DELETE_FILE_PATH as PATH_ID, RESERVED_FIELD_ID_DELETE_FILE_POS as POSITION_ID,
};
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, Datum};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{PARQUET_FIELD_ID_META_KEY, ProjectionMask};
use roaring::RoaringBitmap;
use skippr_columnar::parquet::{Writer, to_io};
use skippr_error::Result;

use super::{ParquetFile, unreadable};
use crate::errors::damaged;

const PATH: &str = "file_path";
const POSITION: &str = "pos";
const BATCH_ROWS: usize = 8192;

/// The deleted rows of each data file, by its location.
pub(crate) type Positions = BTreeMap<String, RoaringBitmap>;

pub(crate) fn read_positions(file: ParquetFile) -> Result<Positions> {
    let ParquetFile { location, source, footer } = file;
    let malformed = || damaged(&location, skippr_columnar::damaged("it holds no position deletes"));
    let mut fields = footer.schema().fields().to_vec();
    let place = |name| footer.schema().index_of(name).map_err(|_| malformed());
    let (path, position) = (place(PATH)?, place(POSITION)?);
    // A path is long and repeats on every row, so it is not spelled out for each.
    let paths = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    fields[path] = fields[path].as_ref().clone().with_data_type(paths).into();
    let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
    let mask = ProjectionMask::roots(footer.parquet_schema(), [path, position]);
    let batches = ArrowReaderMetadata::try_new(footer.metadata().clone(), options)
        .map(|footer| ParquetRecordBatchReaderBuilder::new_with_metadata(source, footer))
        .and_then(|reader| reader.with_projection(mask).with_batch_size(BATCH_ROWS).build())
        .map_err(|cause| damaged(&location, to_io(cause)))?;
    let mut all = Positions::new();
    for batch in batches {
        let batch = batch.map_err(|cause| unreadable(&location, cause))?;
        let paths = batch[PATH].as_dictionary::<Int32Type>();
        let positions = batch[POSITION].as_primitive_opt::<Int64Type>();
        let positions = positions.filter(|it| it.null_count() + paths.null_count() == 0);
        let mut positions = positions.ok_or_else(malformed)?.values().iter();
        for run in paths.keys().values().chunk_by(|a, b| a == b) {
            let path = paths.values().as_string::<i32>().value(run[0] as usize);
            let run = positions.by_ref().take(run.len());
            all.entry(path.into())
                .or_default()
                .extend(run.filter_map(|&at| u32::try_from(at).ok()));
        }
    }
    Ok(all)
}

/// Writes them in the order that the format demands. Describes the file, but for its place.
pub(crate) fn write_positions(positions: &Positions, out: &File) -> io::Result<DataFileBuilder> {
    let field = |name, ty, id: i32| {
        Field::new(name, ty, false)
            .with_metadata([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())].into())
    };
    let fields =
        vec![field(PATH, DataType::Utf8, PATH_ID), field(POSITION, DataType::Int64, POSITION_ID)];
    let schema = Arc::new(Schema::new(fields));
    let mut writer = Writer::new(out, &schema)?;
    for (path, rows) in positions {
        let paths = StringArray::new_repeated(path, BATCH_ROWS.min(rows.len() as usize));
        let mut rows = rows.iter().map(i64::from).peekable();
        while rows.peek().is_some() {
            let some = Int64Array::from(Vec::from_iter(rows.by_ref().take(BATCH_ROWS)));
            let batch = RecordBatch::try_new(
                schema.clone(),
                vec![Arc::new(paths.slice(0, some.len())), Arc::new(some)],
            );
            writer.write(&[batch.map_err(skippr_columnar::to_io)?])?;
        }
    }
    writer.finish()?;
    let bound = |path: Option<&String>| {
        path.map(|path| (PATH_ID, Datum::string(path))).into_iter().collect()
    };
    let mut builder = DataFileBuilder::default();
    builder
        .content(DataContentType::PositionDeletes)
        .file_format(DataFileFormat::Parquet)
        .record_count(positions.values().map(RoaringBitmap::len).sum())
        .file_size_in_bytes(out.metadata()?.len())
        .lower_bounds(bound(positions.keys().next()))
        .upper_bounds(bound(positions.keys().next_back()));
    Ok(builder)
}
