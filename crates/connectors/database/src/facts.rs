//! What a server tells about itself, beside its rows.

use serde::{Deserialize, Serialize};

/// A table or query that is about to be read.
pub struct ReadTarget<'a> {
    pub sql: &'a str,
    /// As [`super::Reader::table`] gave it.
    pub table: Option<&'a str>,
    /// The name of its cursor's column.
    pub cursor: Option<&'a str>,
    pub has_rowversion_cursor: bool,
}

/// Where rows have come from. Part of the state format. What a server does not tell is `None`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The server and database, as the config names them.
    pub address: String,
    /// The same in a server, its replicas and its physical backups, and different in any other.
    pub cluster: Option<String>,
    pub database: String,
    /// Survives renaming the database, but not restoring it from a dump.
    pub database_id: Option<String>,
    /// Changes with a failover, or a recovery from a backup.
    pub timeline: Option<String>,
    /// With its schema.
    pub table: Option<String>,
    pub table_id: Option<String>,
    /// The id of the sequence or identity that fills the cursor. It changes when that is recreated.
    pub counter_id: Option<String>,
    /// For a view or query: the id of the table whose column its cursor is.
    #[serde(default)]
    pub base_id: Option<String>,
    /// The data files of the tables that are read and have a sequence. Truncating or rewriting a
    /// table gives it a new file.
    #[serde(default)]
    pub files: Vec<String>,
    /// Whether the cursor's table was made along with its rows, as `CREATE TABLE AS` does.
    #[serde(default)]
    pub is_derived: bool,
}

impl Origin {
    /// Whether each row has drawn its own value from a counter. A join may repeat a value, and a
    /// filter may let an old one in.
    pub(crate) fn is_serial(&self) -> bool {
        self.counter_id.is_some() && self.base_id.is_none()
    }
}

impl Origin {
    pub(crate) fn is_same_database(&self, other: &Self) -> bool {
        let Some((ours, theirs)) = self.cluster.as_ref().zip(other.cluster.as_ref()) else {
            return self.database == other.database;
        };
        ours == theirs
            && (self.database == other.database
                || (self.database_id.is_some() && self.database_id == other.database_id))
    }
}

#[derive(Default)]
pub struct Identity {
    pub origin: Origin,
    /// The last value that the cursor's sequence, identity or rowversion has handed out.
    pub counter: Option<i128>,
    /// Grows with every transaction that writes.
    pub next_xid: Option<u64>,
    /// The transaction that wrote the first row of the cursor's table, unless it also defined a column.
    pub first_row_xid: Option<u64>,
    pub is_replica: bool,
}

/// Times count nanoseconds since 1970, by the server's clock.
#[derive(Default)]
pub struct Activity {
    pub now: i128,
    /// How far the server's own time zone is ahead of UTC.
    pub zone_offset: i128,
    /// How far the clocks of that zone are about to be put back.
    pub setback: i128,
    pub open: Vec<OpenTransaction>,
    /// On a replica: the oldest transaction of the primary that is known to be open.
    pub oldest_xid: Option<u64>,
    /// No rowversion below this can still be committed.
    pub lowest_open_rowversion: Option<i128>,
    pub is_replica: bool,
}

impl Activity {
    /// The id that stands for all transactions of the primary that are older than `xid`.
    pub fn id_of_those_before(xid: u64) -> String {
        format!("before {xid}")
    }

    /// Whether the transaction that an earlier look has given this id is still open.
    pub(crate) fn is_open(&self, id: &str) -> bool {
        match id.strip_prefix("before ").and_then(|xid| xid.parse::<u64>().ok()) {
            Some(xid) => self.oldest_xid.is_some_and(|oldest| oldest < xid),
            None => self.open.iter().any(|transaction| transaction.id == id),
        }
    }
}

#[derive(Clone)]
pub struct OpenTransaction {
    /// Stays the same while the transaction is open.
    pub id: String,
    /// Names the transaction in messages.
    pub name: String,
    /// `None` if this login may not see the start time.
    pub started: Option<i128>,
    pub involvement: TransactionRole,
}

/// What an open transaction has had to do with the table so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransactionRole {
    /// It has not touched the table, but may yet write rows that carry the time of its start.
    Bystander,
    /// It has written to the table, or has drawn from a sequence that may fill it.
    Writer,
    /// A writer that waits for its two-phase commit. It may have had another id before.
    Prepared,
    /// It has written something, and the server does not show what.
    PossibleWriter,
}
