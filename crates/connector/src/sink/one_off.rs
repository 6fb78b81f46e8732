//! What a sink needs to know of `skipprd load`, which has no pipeline behind it.

use skippr_error::Error;

/// The name under which a sink knows the loads of a state that is not kept. Their rows belong to no
/// pipeline, like rows that a person has inserted.
pub const ONE_OFF_LABEL: &str = "skipprd-load";

/// The refusal to touch a table that has rows. `place` names the table.
pub fn has_rows_already(place: impl std::fmt::Display) -> Error {
    Error::data(format!("{place} has rows already, so nothing was loaded")).fix(
        "add --mode append or --mode replace, or in a database --mode merge with --key; or name \
         another table with --table",
    )
}
