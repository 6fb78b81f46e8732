//! Every record lands once, through each adapter, whatever fails.

use std::sync::Arc;

use crate::faults::{Environment, Flaw, STORMS, fail_each_step};
use crate::records::Records;
use crate::sinks::{Database, Folder};
use crate::sources::{Files, Lines, Messages, Partitions};
use crate::world::{Runs, World};

type Outcome = Result<(), String>;

/// A first load, an append with a new field and a broken line, a rename, and one more file.
fn story_of_files(records: &Records<Files>) -> Outcome {
    records.append("a", 6);
    records.append("b", 3);
    records.sync_until_done()?;
    records.append("a", 9);
    records.append_broken_line("a");
    records.world.source.upstream.rename("b", "c");
    records.append("b", 8);
    records.sync_until_done()?;
    records.verify()
}

fn files_to_wal(environment: &Arc<Environment>) -> Outcome {
    story_of_files(&Records::in_one_table(World::new(environment, Vec::new())))
}

fn files_to_sink(environment: &Arc<Environment>) -> Outcome {
    let folder = Folder::new(environment);
    let records = Records::in_one_table(World::new(environment, vec![folder.clone()]));
    story_of_files(&records)?;
    records.verify_sink(|table| folder.ids(table))
}

/// A first load, and then a new field and a broken message.
fn messages_to_sink<U: Lines>(environment: &Arc<Environment>) -> Outcome {
    let folder = Folder::new(environment);
    let records = Records::<U>::in_one_table(World::new(environment, vec![folder.clone()]));
    records.append("a", 6);
    records.append("b", 3);
    records.sync_until_done()?;
    records.append_broken_line("a");
    records.append("b", 4);
    records.sync_until_done()?;
    records.verify()?;
    records.verify_sink(|table| folder.ids(table))
}

fn two_tables_to_two_sinks(environment: &Arc<Environment>) -> Outcome {
    let (folder, database) = (Folder::new(environment), Database::new(environment));
    let world = World::<Files>::new(environment, vec![folder.clone(), database.clone()]);
    let records = Records::in_two_tables(world);
    records.append("a", 4);
    records.append("b", 2);
    records.sync_until_done()?;
    records.verify()?;
    records.verify_sink(|table| folder.ids(table))?;
    records.verify_sink(|table| database.ids(table))
}

/// The seed also chooses the tables, the sinks, and whether a run goes on after a failure.
fn storm<U: Lines>(seed: u64) -> Outcome {
    let (environment, mut random) = (Environment::new(seed, None), fastrand::Rng::with_seed(seed));
    environment.faults.plan_storm(&mut random, 30, 1000);
    let (folder, database) = (Folder::new(&environment), Database::new(&environment));
    let sinks = (seed % 3) as usize;
    let mut world =
        World::<U>::new(&environment, [folder.clone() as _, database.clone() as _][..sinks].into());
    world.runs = if seed.is_multiple_of(2) { Runs::Once } else { Runs::Continuously };
    let records =
        if random.bool() { Records::in_two_tables(world) } else { Records::in_one_table(world) };
    for _ in 0..6 {
        records.append(random.choice(["a", "b", "c"]).unwrap(), random.u64(1..12));
        if random.u8(..4) == 0 {
            records.append_broken_line("a");
        }
        records.sync_until_done()?;
    }
    records.verify()?;
    if sinks > 0 {
        records.verify_sink(|table| folder.ids(table))?;
    }
    if sinks > 1 {
        records.verify_sink(|table| database.ids(table))?;
    }
    Ok(())
}

fn storms<U: Lines>() {
    for seed in 0..STORMS {
        storm::<U>(seed).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
}

#[test]
fn every_row_of_files_reaches_the_sink_once_whichever_step_fails() {
    fail_each_step(None, files_to_sink).unwrap();
}

#[test]
fn every_row_of_files_stays_in_the_wal_once_whichever_step_fails() {
    fail_each_step(None, files_to_wal).unwrap();
}

#[test]
fn every_message_of_a_queue_lands_once_whichever_step_fails() {
    fail_each_step(None, messages_to_sink::<Messages>).unwrap();
}

#[test]
fn every_message_of_a_topic_lands_once_whichever_step_fails() {
    fail_each_step(None, messages_to_sink::<Partitions>).unwrap();
}

#[test]
fn every_sink_gets_every_table_once_whichever_step_fails() {
    fail_each_step(None, two_tables_to_two_sinks).unwrap();
}

#[test]
fn every_row_of_files_lands_once_under_seeded_storms_of_faults() {
    storms::<Files>();
}

#[test]
fn every_message_of_a_queue_lands_once_under_seeded_storms_of_faults() {
    storms::<Messages>();
}

#[test]
fn every_message_of_a_topic_lands_once_under_seeded_storms_of_faults() {
    storms::<Partitions>();
}

#[test]
fn each_source_is_told_of_all_that_is_committed() {
    fn is_told<U: Lines>() -> bool {
        let records = Records::<U>::in_one_table(World::new(&Environment::new(0, None), vec![]));
        records.append("a", 7);
        records.append("b", 7);
        records.sync_until_done().unwrap();
        records.are_all_acknowledged()
    }
    assert_eq!([is_told::<Files>(), is_told::<Messages>(), is_told::<Partitions>()], [true; 3]);
}

#[test]
fn one_seed_gives_the_same_steps_in_the_same_order() {
    let steps = |seed| {
        let environment = Environment::new(seed, None);
        two_tables_to_two_sinks(&environment).unwrap();
        environment.faults.steps()
    };
    assert_eq!(steps(1), steps(1));
    assert_ne!(steps(1), steps(2));
}

fn assert_noticed(flaw: Flaw, story: fn(&Arc<Environment>) -> Outcome, sign: &str) {
    let violation = fail_each_step(Some(flaw), story).unwrap_err();
    assert!(violation.contains(sign), "{violation}");
}

#[test]
fn simulation_notices_a_sink_that_takes_a_load_twice() {
    assert_noticed(Flaw::SinkForgetsLoads, files_to_sink, "twice");
}

#[test]
fn simulation_notices_segments_that_are_not_durable_before_their_commit() {
    assert_noticed(Flaw::SegmentsNotDurable, files_to_wal, "missing");
}

#[test]
fn simulation_notices_a_file_whose_bytes_change_under_one_version() {
    assert_noticed(Flaw::FileChangesUnderOneVersion, files_to_wal, "row 9 is missing");
}

#[test]
fn simulation_notices_a_queue_that_deletes_messages_on_receipt() {
    assert_noticed(Flaw::QueueDeletesOnReceipt, messages_to_sink::<Messages>, "not committed");
}

#[test]
fn simulation_notices_a_topic_that_resumes_past_its_offset() {
    assert_noticed(Flaw::ResumesPastItsPosition, messages_to_sink::<Partitions>, "is missing");
}
