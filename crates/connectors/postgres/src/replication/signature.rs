//! Tells from two looks at the catalog whether a table's rows have changed behind the log's back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skippr_database::capture::{Effect, Unlogged};
use skippr_error::{Error, Result};
use tokio_postgres::types::Type;

use super::session::CatalogSession;

/// Part of the state format.
#[derive(Serialize, Deserialize)]
pub(super) struct Signature {
    pub id: u32,
    /// Changes whenever the table is added to the publication, or that is altered.
    /// `None` while it is not in it.
    pub membership: Option<String>,
    /// Changes when the table is truncated or rewritten.
    file: u32,
    /// Counts the dropped columns too.
    width: i16,
    pub partitions: BTreeMap<u32, Partition>,
    pub columns: Vec<Attribute>,
    /// By id: the label of each enum's value, and the fields of each composite type.
    spellings: BTreeMap<u32, String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Partition {
    file: u32,
    /// The id of that transaction.
    attached_by: String,
    /// It was made as a partition, so the log has had all of its rows.
    was_never_apart: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Attribute {
    pub number: i16,
    pub name: String,
    pub type_id: u32,
    pub modifier: i32,
    /// The transaction that last altered it.
    version: String,
    /// The rows that are older than it have been given a value.
    is_prefilled: bool,
    /// For a generated column.
    pub expression: Option<String>,
    pub is_virtual: bool,
    /// The numbers of the columns in the expression.
    pub inputs: Vec<i16>,
    pub collation: Option<String>,
}

impl Signature {
    pub fn read(saved: &Value) -> Result<Self> {
        Self::deserialize(saved)
            .map_err(|cause| Error::state("a table's checkpoint cannot be read").cause(cause))
    }
}

pub(super) fn compare(
    session: &mut CatalogSession,
    old: &Value,
    new: &Value,
) -> Result<Option<Unlogged>> {
    let (old, new) = (Signature::read(old)?, Signature::read(new)?);
    let lost = match () {
        _ if old.id != new.id => Some("another table has taken its name"),
        _ if old.membership != new.membership => Some("its publication has changed"),
        // Such a publication lets a table be unlogged for a while, which gives it a new file.
        _ if old.file != new.file && new.membership.iter().any(|it| it.ends_with("all")) => {
            Some("it has been truncated or rewritten")
        }
        _ => changed_partitions(session, &old, &new)?,
    };
    Ok(match lost {
        Some(reason) => Some(Unlogged { effect: Effect::Lost, reason: reason.into() }),
        None => {
            changed_values(&old, &new).map(|reason| Unlogged { effect: Effect::Changed, reason })
        }
    })
}

/// The log has no word of a partition that is truncated, detached, dropped or attached.
fn changed_partitions(
    session: &mut CatalogSession,
    old: &Signature,
    new: &Signature,
) -> Result<Option<&'static str>> {
    let is_kept = |(id, was): (&u32, &Partition)| {
        let now = new.partitions.get(id);
        now.is_some_and(|now| (now.file, &now.attached_by) == (was.file, &was.attached_by))
    };
    if !old.partitions.iter().all(is_kept) {
        return Ok(Some("a partition has been truncated, rewritten or taken away"));
    }
    for (id, partition) in new.partitions.iter().filter(|(id, _)| !old.partitions.contains_key(id))
    {
        // A table has its own id as its file until it is truncated, and one with partitions has none.
        let has_first_file = [*id, 0].contains(&partition.file);
        let is_empty = format!("SELECT WHERE pg_relation_size({id}) = 0");
        if !(has_first_file && (partition.was_never_apart || session.has_rows(&is_empty, &[])?)) {
            return Ok(Some("a partition has been attached"));
        }
    }
    Ok(None)
}

fn changed_values(old: &Signature, new: &Signature) -> Option<String> {
    let is_rewritten = old.file != new.file;
    let is_text =
        |column: &Attribute| [Type::TEXT.oid(), Type::VARCHAR.oid()].contains(&column.type_id);
    // A column may have come and gone unseen, and left values under a name that is now another's.
    let added = new.columns.iter().filter(|column| column.number > old.width).count();
    let has_missed_columns = added as i16 != new.width - old.width;
    let change = |now: &Attribute| {
        let news = match old.columns.iter().find(|was| was.number == now.number) {
            None if now.is_prefilled
                || now.expression.is_some()
                || is_rewritten
                || has_missed_columns =>
            {
                "is new, and older rows may have values in it"
            }
            None if old.columns.iter().any(|was| was.name == now.name) => {
                "has been dropped and added"
            }
            Some(was) if was.name != now.name => "has had another name",
            Some(was) if was.type_id != now.type_id && !(is_text(was) && is_text(now)) => {
                "has another type"
            }
            Some(was) if was.expression != now.expression => "is generated in another way",
            Some(was) if is_rewritten && was.version != now.version => "has been altered",
            _ => return None,
        };
        Some(format!("the column \"{}\" {news}", now.name))
    };
    let is_respelled = |(id, was)| new.spellings.get(id).is_some_and(|now| now != was);
    new.columns.iter().find_map(change).or_else(|| {
        old.spellings
            .iter()
            .any(is_respelled)
            .then(|| "the type of a column has been altered".into())
    })
}
