//! Rows into a table: `PUT` them on a stage as Parquet, then `COPY INTO`.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use skippr_columnar::parquet::Encodings;
use skippr_columnar::print::Printer;
use skippr_connector::Batches;
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema, Type};
use skippr_sql::lines::clock_of;
use skippr_sql::{MappedColumn, Scratch, Session, list};

use crate::session::Login;

/// Snowflake loads files side by side, but each on one core.
const FILE_ROWS: usize = 1 << 20;

pub(crate) fn copy(
    login: &mut Login,
    table: &str,
    columns: &[MappedColumn],
    rows: Batches,
) -> Result<()> {
    let field = |(at, column): (usize, &MappedColumn)| {
        let ty = &column.field.ty;
        Field::new(format!("c{at}"), if goes_as_it_is(ty) { ty.clone() } else { Type::String })
    };
    let schema = Schema::new(columns.iter().enumerate().map(field).collect());
    let arrow = skippr_columnar::arrow::schema(&schema);
    // A new folder for each try, since Snowflake skips a file that it has seen before.
    let folder = format!("@{}/skippr/{}/", login.stage(), skippr_wal::random_id()?);
    let mut rows = rows.map(|batch| for_upload(&batch?, columns, &arrow)).peekable();
    // A file is named after its descriptor, so all stay open.
    let mut files = Vec::new();
    while rows.peek().is_some() {
        let mut count = 0;
        let some = std::iter::from_fn(|| {
            let batch = rows.next_if(|_| count < FILE_ROWS)?;
            count += batch.as_ref().map_or(0, RecordBatch::num_rows);
            Some(batch)
        });
        // Its usual scanner is not known to read delta encodings.
        let file = Scratch::of_rows(&std::env::temp_dir(), &schema, Encodings::Basic, some)?;
        login.run(&format!("PUT 'file://{}' {folder} AUTO_COMPRESS = FALSE", file.path()), &[])?;
        file.0.set_len(0).map_err(|error| Error::io("cannot empty a scratch file", &error))?;
        files.push(file);
    }
    if files.is_empty() {
        return Ok(());
    }
    let (names, values) =
        (list(columns, MappedColumn::quoted), list(columns.iter().enumerate(), value));
    let options = "FILE_FORMAT = (TYPE = PARQUET) ON_ERROR = ABORT_STATEMENT PURGE = TRUE";
    let loaded = login.run(
        &format!("COPY INTO {table} ({names}) FROM (SELECT {values} FROM {folder}) {options}"),
        &[],
    )?;
    // `COPY` succeeds even if it finds no file.
    match loaded.iter().filter(|row| row.get(1).is_some_and(|status| status == "LOADED")).count()
        == files.len()
    {
        true => Ok(()),
        false => Err(Error::new(
            skippr_error::ErrorKind::Retry,
            format!("Snowflake did not load all files of {folder}"),
        )
        .fix("check that nothing else empties that stage")),
    }
}

/// All else goes as text, which no option of the file format can round or shift.
fn goes_as_it_is(ty: &Type) -> bool {
    matches!(
        ty,
        Type::Boolean | Type::Byte | Type::Short | Type::Integer | Type::Long | Type::Double
    )
}

fn value((at, column): (usize, &MappedColumn)) -> String {
    let (staged, ty) = (format!("$1:c{at}"), &column.ty);
    match &column.field.ty {
        native if goes_as_it_is(native) => format!("{staged}::{ty}"),
        Type::String | Type::Uuid => format!("{staged}::VARCHAR"),
        Type::Binary => format!("TO_BINARY({staged}::VARCHAR, 'BASE64')"),
        // Without `d`, an object that repeats a key is refused. With it, the last value counts.
        _ if ty == "VARIANT" => format!("PARSE_JSON({staged}::VARCHAR, 'd')"),
        _ => format!("{staged}::VARCHAR::{ty}"),
    }
}

fn for_upload(
    rows: &RecordBatch,
    columns: &[MappedColumn],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let bug = |cause| Error::state("cannot print the rows").cause(cause);
    let printers = Printer::of_columns(rows).map_err(bug)?;
    let array =
        |((column, array), printer): ((&MappedColumn, &ArrayRef), &Printer)| match &column.field.ty
        {
            ty if goes_as_it_is(ty) || *ty == Type::String => Ok(array.clone()),
            _ => as_text(column, printer, rows.num_rows()),
        };
    let arrays: Result<_> = columns.iter().zip(rows.columns()).zip(&printers).map(array).collect();
    RecordBatch::try_new(schema.clone(), arrays?).map_err(bug)
}

fn as_text(column: &MappedColumn, printer: &Printer, rows: usize) -> Result<ArrayRef> {
    let (mut texts, mut text) = (StringBuilder::new(), Vec::new());
    let has_year = clock_of(&column.field.ty).is_some();
    for at in 0..rows {
        if printer.is_null(at) {
            texts.append_null();
            continue;
        }
        text.clear();
        printer.text(at, &mut text);
        if has_year && (text.get(4) != Some(&b'-') || text.starts_with(b"0000")) {
            let cause = format!("the year of \"{}\" is not between 1 and 9999", column.name);
            return Err(Error::data("Snowflake cannot hold a row").cause(cause));
        }
        texts.append_value(String::from_utf8_lossy(&text));
    }
    Ok(Arc::new(texts.finish()))
}
