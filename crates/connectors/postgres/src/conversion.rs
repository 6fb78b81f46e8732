//! How values get into the columns of a table that someone else has made.

use skippr_schema::Type;
use skippr_sql::Conversion;

/// Every spelling that these types take stands for one value, and none is rounded.
const EXACT_TYPES: [&str; 6] = ["boolean", "uuid", "inet", "cidr", "macaddr", "macaddr8"];

pub(crate) fn conversion(ours: &Type, theirs: &str) -> Conversion {
    let is = |names: &[&str]| names.iter().any(|name| theirs.starts_with(name));
    let tests = |test: &str| Conversion {
        // The server's own spelling, which `COPY` writes, is not always that of a cast to text.
        is_kept: Some(format!("format('%s', {{theirs}}) = {{ours}} OR {test}")),
        ..Conversion::default()
    };
    let through = |ty| Conversion { through: Some(ty), ..Conversion::default() };
    match ours {
        Type::String if theirs.ends_with("[]") => tests("FALSE"),
        Type::String if EXACT_TYPES.contains(&theirs) || is(&["json"]) => {
            tests("{theirs} IS NOT NULL")
        }
        Type::String if theirs == "interval" => {
            tests("{ours} ~ '[A-Za-z:]' AND {theirs} IS NOT NULL")
        }
        Type::String if is(&["time without", "time("]) && theirs.ends_with("without time zone") => {
            tests(
                r"{ours} ~ '^[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]{1,6})?)?$' AND CAST({ours} AS time) = {theirs}",
            )
        }
        Type::String => tests("FALSE"),
        // A direct cast keeps 15 digits, and does not give 0.1 back from a `real`.
        Type::Double if is(&["real", "numeric"]) => through("text"),
        _ if ours.is_number() && theirs == "money" => through("numeric"),
        _ if ours.is_number() && is(&["json", "bit"]) => through("text"),
        _ => Conversion::default(),
    }
}
