//! Sinks that apply a source's changes end equal to it, whatever fails.

use std::sync::Arc;

use serde_json::Value;
use skippr_config::WriteModeName;

use crate::faults::{Environment, Flaw, STORMS, fail_each_step};
use crate::sinks::{Database, id_of};
use crate::sources::ChangeLog;
use crate::sources::Edit::{ChangeKey, Delete, Insert, Truncate, Update};
use crate::world::{Runs, TABLES, World};

struct Replication {
    world: World<ChangeLog>,
    replicas: Vec<Arc<Database>>,
}

impl Replication {
    fn new(environment: &Arc<Environment>, replicas: usize) -> Self {
        let replicas: Vec<_> = (0..replicas).map(|_| Database::new(environment)).collect();
        let mut world =
            World::new(environment, replicas.iter().map(|sink| sink.clone() as _).collect());
        world.options.defaults.write_mode = Some(WriteModeName::Merge);
        world.options.defaults.primary_key = vec!["id".into()];
        Self { world, replicas }
    }

    fn source(&self) -> &ChangeLog {
        &self.world.source.upstream
    }

    /// Call it after each batch of edits, since a later truncation would hide an earlier mistake.
    fn sync_and_compare(&self) -> Result<(), String> {
        self.world.sync_until_done(|| Ok(()))?;
        let values = |row: &Value| {
            let (version, note) = (row["version"].as_i64(), row["note"].as_str());
            (id_of(row), (version.unwrap_or(-1), note.unwrap_or("null").to_owned()))
        };
        for (replica, name) in
            self.replicas.iter().flat_map(|replica| TABLES.map(|name| (replica, name)))
        {
            let mut found: Vec<_> = replica.table(name).rows.iter().map(values).collect();
            found.sort();
            let expected = Vec::from_iter(self.source().table(name));
            if found != expected {
                return Err(format!("{name} differs: it has {found:?}, and not {expected:?}"));
            }
        }
        Ok(())
    }
}

/// Each kind of change, both to a row of the same load and to one that the sink already has.
fn story(environment: &Arc<Environment>) -> Result<(), String> {
    let replication = Replication::new(environment, 1);
    let edit = |table, edits: &[_]| {
        edits.iter().for_each(|&edit| replication.source().edit(TABLES[table], edit))
    };
    edit(0, &[Insert(1), Update(1), Insert(2), ChangeKey(2, 3), Insert(4), Insert(5), Delete(5)]);
    edit(1, &[Insert(1)]);
    replication.sync_and_compare()?;
    edit(0, &[Delete(4), Update(1), ChangeKey(3, 4)]);
    edit(1, &[Truncate, Insert(2)]);
    replication.sync_and_compare()
}

fn storm(seed: u64) -> Result<(), String> {
    let (environment, mut random) = (Environment::new(seed, None), fastrand::Rng::with_seed(seed));
    environment.faults.plan_storm(&mut random, 30, 1000);
    let mut replication = Replication::new(&environment, 2);
    replication.world.runs = if seed.is_multiple_of(2) { Runs::Once } else { Runs::Continuously };
    // Small commits change the sink's rows, and large ones fold many changes of one row.
    replication.world.options.buffer_threshold_bytes = random.choice([100, 1000, 100_000]);
    for _ in 0..4 {
        for _ in 0..12 {
            let (name, id, other) = (TABLES[random.usize(..2)], random.i64(0..4), random.i64(0..6));
            let table = replication.source().table(name);
            let edit = match random.u8(..12) {
                0 => Truncate,
                _ if !table.contains_key(&id) => Insert(id),
                1..3 => Delete(id),
                3..9 if !table.contains_key(&other) => ChangeKey(id, other),
                _ => Update(id),
            };
            replication.source().edit(name, edit);
        }
        replication.sync_and_compare()?;
    }
    Ok(())
}

#[test]
fn sink_ends_equal_to_the_source_whichever_step_fails() {
    fail_each_step(None, story).unwrap();
}

#[test]
fn sinks_end_equal_to_the_source_under_seeded_storms_of_faults() {
    for seed in 0..STORMS {
        storm(seed).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
}

#[test]
fn source_is_told_the_position_of_its_last_committed_change() {
    let replication = Replication::new(&Environment::new(0, None), 1);
    (0..5).for_each(|id| replication.source().edit(TABLES[0], Insert(id)));
    replication.sync_and_compare().unwrap();
    assert_eq!(replication.source().unconfirmed(), 0);
}

#[test]
fn simulation_notices_a_reader_of_changes_that_resumes_past_its_position() {
    let violation = fail_each_step(Some(Flaw::ResumesPastItsPosition), |environment| {
        let replication = Replication::new(environment, 1);
        [Insert(1), Delete(1)].into_iter().try_for_each(|edit| {
            replication.source().edit(TABLES[0], edit);
            replication.sync_and_compare()
        })
    });
    assert!(violation.as_ref().is_err_and(|text| text.contains("differs")), "{violation:?}");
}
