//! Which slot and which publication a pipeline has.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skippr_error::{Error, Result};

use super::session::CatalogSession;

const LONGEST_NAME: usize = 63;
/// Leaves room for the prefix, and for the end of a slot's name.
const LONGEST_STEM: usize = 40;

/// As the config gives them.
pub(crate) struct Names {
    slot: Option<String>,
    publication: Option<String>,
}

/// Part of the state format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Subscription {
    pub database_id: String,
    pub slot: String,
    pub publication: String,
    /// The slot was not there before the pipeline, so it goes with it.
    pub owns_slot: bool,
    pub owns_publication: bool,
    /// Its tables are kept equal to the source's, if the role may alter it.
    pub manages_publication: bool,
    /// Set once the slot has been started.
    pub publication_id: Option<String>,
    pub timeline: Option<u32>,
}

#[derive(Deserialize)]
struct Found {
    database_id: String,
    has_slot: bool,
    has_publication: bool,
}

impl Names {
    pub fn new(slot: Option<String>, publication: Option<String>, place: &str) -> Result<Self> {
        let is_plain = |name: &String| {
            (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_slot_letter)
        };
        if !slot.iter().all(is_plain) {
            return Err(Error::config(format!("{place}: replication_slot_name is not valid"))
                .fix("use up to 63 lower-case letters, digits and underscores"));
        }
        if publication.iter().any(|name| !(1..=LONGEST_NAME).contains(&name.len())) {
            return Err(Error::config(format!("{place}: publication_name is not valid"))
                .fix("use a name of 1 to 63 bytes"));
        }
        Ok(Self { slot, publication })
    }

    pub(super) fn agree_with(&self, saved: &Subscription) -> bool {
        self.slot.iter().all(|slot| *slot == saved.slot)
            && self.publication.iter().all(|publication| *publication == saved.publication)
    }
}

impl Subscription {
    /// The saved one, or else a new one. With it comes the id that the database has now.
    pub fn find(
        session: &mut CatalogSession,
        names: &Names,
        pipeline: &str,
        saved: Option<&Value>,
    ) -> Result<(Self, String)> {
        let saved = saved.map(Self::deserialize).transpose().map_err(|cause| {
            Error::state("the state's log is not that of a Postgres server")
                .cause(cause)
                .fix("name the earlier source, or give this one a pipeline of its own")
        })?;
        let plain = |letter: char| Some(letter).filter(|&it| is_slot_letter(it)).unwrap_or('_');
        let stem: String = pipeline.to_lowercase().chars().map(plain).take(LONGEST_STEM).collect();
        // A person may have to create the publication, so its name is foreseeable. Two projects
        // with a pipeline of one name must not share a slot, so that of the slot is not.
        let usual = format!("skippr_{stem}");
        let slot =
            names.slot.clone().unwrap_or_else(|| format!("{usual}_{:08x}", fastrand::u32(..)));
        let publication = names.publication.clone().unwrap_or(usual);
        let query = "SELECT oid::text AS database_id, \
                EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1) AS has_slot, \
                EXISTS (SELECT FROM pg_publication WHERE pubname = $2) AS has_publication \
            FROM pg_database WHERE datname = current_database()";
        let Found { database_id, has_slot, has_publication } =
            session.rows(query, &[&slot, &publication])?.remove(0);
        let new = Self {
            database_id: database_id.clone(),
            slot,
            publication,
            owns_slot: !has_slot,
            owns_publication: !has_publication,
            manages_publication: !has_publication || names.publication.is_none(),
            publication_id: None,
            timeline: None,
        };
        // Names that have never worked may be corrected, unless they stand for a slot of ours.
        let saved = match saved {
            Some(saved) if saved.publication_id.is_none() && !names.agree_with(&saved) => {
                let is_there = "SELECT FROM pg_replication_slots WHERE slot_name = $1";
                (saved.owns_slot && session.has_rows(is_there, &[&saved.slot])?).then_some(saved)
            }
            saved => saved,
        };
        Ok((saved.unwrap_or(new), database_id))
    }
}

fn is_slot_letter(letter: char) -> bool {
    letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_'
}

pub(super) fn temporary_slot() -> String {
    format!("skippr_snapshot_{:016x}", fastrand::u64(..))
}
