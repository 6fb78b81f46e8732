//! The SQL with which a merge decides which of two rows is later.

use skippr_connector::TextOrder;
use skippr_schema::Type;

use crate::MappedColumn;
use crate::write::Writer;

const TIME: &str = "^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:]{5,8} ?(Z|[-+][0-9:]{2,5})?)?$";
const NUMBER: &str = "^[-+]?[0-9]{1,28}([.][0-9]{1,10})?$";

/// The start of an `ORDER BY` over the stage, with a comma after each term.
pub(crate) fn latest_first(writer: &Writer, columns: &[&MappedColumn]) -> String {
    terms(writer, columns, "DESC NULLS LAST")
}

/// The reverse of [`latest_first`].
pub(crate) fn earliest_first(writer: &Writer, columns: &[&MappedColumn]) -> String {
    terms(writer, columns, "ASC NULLS FIRST")
}

fn terms(writer: &Writer, columns: &[&MappedColumn], direction: &str) -> String {
    let keys = columns.iter().flat_map(|column| sort_keys(writer, column, &column.quoted()));
    keys.map(|key| format!("{key} {direction}, ")).collect()
}

/// Compares the rows `winner` and `stored`. The first key that differs decides, and a null is the least.
pub(crate) fn is_no_older(writer: &Writer, columns: &[&MappedColumn]) -> String {
    let pairs: Vec<_> = columns.iter().flat_map(|column| key_pairs(writer, column)).collect();
    pairs.into_iter().rev().fold("TRUE".to_owned(), |on_a_tie, [new, old]| {
        let is_greater = format!("{new} > {old} OR ({old} IS NULL AND {new} IS NOT NULL)");
        format!("({is_greater} OR ({new} IS NOT DISTINCT FROM {old} AND {on_a_tie}))")
    })
}

/// Each sort key of the winner, paired with the same key of the stored row.
fn key_pairs(writer: &Writer, column: &MappedColumn) -> Vec<[String; 2]> {
    let values =
        ["winner", "stored"].map(|row| format!("CAST({row}.{} AS {})", column.quoted(), column.ty));
    let [new, old] = values.each_ref().map(|value| sort_keys(writer, column, value));
    if writer.load.text_orders.get(&column.field.name) != Some(&TextOrder::Numbers) {
        return new.into_iter().zip(old).map(Into::into).collect();
    }
    // An id may be all digits by chance. If the stored value is not a number, both compare as text.
    let stored_number = &old[0];
    vec![
        [&new[0], stored_number]
            .map(|key| format!("CASE WHEN {stored_number} IS NOT NULL THEN {key} END")),
        values.map(|text| format!("CASE WHEN {stored_number} IS NULL THEN {text} END")),
    ]
}

/// Expressions that sort as the column's `value` is meant to.
fn sort_keys(writer: &Writer, column: &MappedColumn, value: &str) -> Vec<String> {
    let warehouse = writer.warehouse;
    match writer.load.text_orders.get(&column.field.name) {
        None => vec![value.into()],
        Some(TextOrder::Numbers) => {
            vec![warehouse.try_cast(value, &Type::Decimal { precision: 38, scale: 10 }, NUMBER)]
        }
        // A warehouse may round a time, so the fraction of its second is compared apart, digit by digit.
        Some(TextOrder::Times) => {
            let whole_seconds = format!("regexp_replace({value}, '[.][0-9]+', '')");
            let digits = format!("rtrim(regexp_replace(substr({value}, 21), '[^0-9].*', ''), '0')");
            vec![
                warehouse.try_cast(&whole_seconds, &Type::Timestamp, TIME),
                format!("CASE WHEN substr({value}, 20, 1) = '.' THEN {digits} ELSE '' END"),
            ]
        }
    }
}
