//! Reads a table back, as JSON Lines for the usual decoder.

use skippr_columnar::print::Printer;
use skippr_connector::Batches;
use skippr_error::{Error, Result};
use skippr_schema::{Schema, Type};
use skippr_sql::lines::{clock_of, decode, decode_all, write_line, write_value};
use skippr_sql::{MappedColumn, Table, list};

use crate::session::Login;

pub(crate) fn select(
    mut login: Login,
    table: &Table,
    columns: &[MappedColumn],
    schema: &Schema,
) -> Result<Batches<'static>> {
    let mut fetch = lines(&mut login, &table.quoted(), columns)?;
    Ok(decode(table, schema, move || {
        // The result is fetched in parts, for which the login must last.
        let _login = &login;
        fetch()
    }))
}

pub(crate) fn copy_out(
    login: &mut Login,
    table: &Table,
    rows: &str,
    columns: &[MappedColumn],
    schema: &Schema,
) -> Result<Batches<'static>> {
    decode_all(table, schema, lines(login, rows, columns)?)
}

/// Each call of the result gives the lines of some more rows, or nothing at the end.
fn lines(
    login: &mut Login,
    rows: &str,
    columns: &[MappedColumn],
) -> Result<impl FnMut() -> Result<Vec<u8>> + Send + use<>> {
    let values = list(columns, |column| format!("{} AS {}", expression(column), column.quoted()));
    let result = login.connection.stream(&format!("SELECT {values} FROM {rows}"), &[]);
    let (_, mut batches) = result.map_err(|failure| login.errors.of_statement(&failure))?;
    let (columns, errors) = (columns.to_vec(), login.errors.clone());
    Ok(move || {
        let Some(rows) = batches.find(|rows| !rows.as_ref().is_ok_and(|rows| rows.num_rows() == 0))
        else {
            return Ok(Vec::new());
        };
        let rows = rows.map_err(|failure| errors.of_statement(&failure))?;
        let printers = Printer::of_columns(&rows)
            .map_err(|cause| Error::data("cannot print the rows").cause(cause))?;
        let (mut out, mut text) = (Vec::new(), Vec::new());
        for at in 0..rows.num_rows() {
            write_line(&columns, &mut out, |index, out| {
                let (printer, ty) = (&printers[index], &columns[index].field.ty);
                if printer.is_null(at) || !comes_as_json(ty) {
                    return printer.json(at, out);
                }
                text.clear();
                printer.text(at, &mut text);
                write_value(&String::from_utf8_lossy(&text), ty, epoch_unit(ty).1, out);
            });
        }
        Ok(out)
    })
}

/// Whether the text of [`expression`] is a JSON value or a count since 1970.
fn comes_as_json(ty: &Type) -> bool {
    use Type::*;
    !matches!(ty, Boolean | Float | Double | Date | String | Uuid | Binary | Time | TimeNs)
}

/// Its name, and its length in nanoseconds.
fn epoch_unit(ty: &Type) -> (&'static str, i128) {
    match ty {
        Type::TimestampNs | Type::TimestampNtzNs => ("epoch_nanosecond", 1),
        _ => ("epoch_microsecond", 1000),
    }
}

fn expression(column: &MappedColumn) -> String {
    let value = format!("CAST({} AS {})", column.quoted(), column.ty);
    match &column.field.ty {
        Type::Time | Type::TimeNs => format!("CAST({value} AS VARCHAR)"),
        ty if !comes_as_json(ty) => value,
        ty if clock_of(ty).is_some() => {
            format!("CAST(DATE_PART({}, {value}) AS VARCHAR)", epoch_unit(ty).0)
        }
        _ if column.ty == "VARIANT" => format!("TO_JSON({value})"),
        _ => format!("CAST({value} AS VARCHAR)"),
    }
}
