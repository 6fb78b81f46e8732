//! Traces a column of the sink's key back to the source's column that it comes from.

use skippr_connector::ReadContext;

use crate::Column;

/// The index of the one among `columns` that lands in `sink_column`. `None` if none does, or several.
pub(crate) fn source_column(
    sink_column: &str,
    columns: &[Column],
    namespace: &str,
    context: &ReadContext,
) -> Option<usize> {
    let mut feeding = (0..columns.len()).filter(|&at| {
        (context.fate_of)(namespace, &columns[at].name).column.as_deref() == Some(sink_column)
    });
    feeding.next().filter(|_| feeding.next().is_none())
}
