//! The log knows which input each row came from, and an input that fails doubles no row.

use std::io;
use std::sync::Arc;

use skippr_config::WriteModeName;
use skippr_connector::adapters::objects::moved;
use skippr_connector::read_segment;
use skippr_wal::Placement;

use crate::faults::Environment;
use crate::records::{Records, id_in};
use crate::sinks::{Database, Trouble, id_of, rows_of};
use crate::sources::Files;
use crate::world::World;

fn files_to_database() -> (Records<Files>, Arc<Database>) {
    let environment = Environment::new(0, None);
    let database = Database::new(&environment);
    let mut world = World::new(&environment, vec![database.clone()]);
    // Three records fill a commit.
    world.options.buffer_threshold_bytes = Some(40);
    (Records::in_one_table(world), database)
}

fn file_of(records: &Records<Files>, id: i64) -> String {
    records.world.source.upstream.name_of(|line| id_in(line) == Some(id))
}

/// Commits from three files in turn, with no sink, so that the segments pile up and are merged.
fn commit_and_merge(records: &mut Records<Files>) {
    let sinks = std::mem::take(&mut records.world.sinks);
    for _ in 0..4 {
        ["a", "b", "c"].into_iter().for_each(|name| records.append(name, 3));
        records.world.sync().unwrap();
    }
    let segments = &records.world.state().namespaces["p"].rows.segments;
    assert!(segments.iter().any(|segment| segment.rows > 9), "nothing was merged");
    records.world.sinks = sinks;
}

#[test]
fn merged_segments_name_the_input_of_each_row() {
    let (mut records, _) = files_to_database();
    commit_and_merge(&mut records);
    let (state, store) = (records.world.state(), records.world.store());
    let table = &state.namespaces["p"];
    for segment in &table.rows.segments {
        let batches = read_segment(segment, &store, &table.schema).unwrap();
        let rows = batches.flat_map(|batch| rows_of(&batch.unwrap()));
        let actual: Vec<_> = rows.map(|row| file_of(&records, id_of(&row))).collect();
        let runs = segment.inputs.covering(segment.rows);
        let logged = runs.flat_map(|(input, rows)| vec![input; rows as usize]);
        assert_eq!(Vec::from_iter(logged), actual);
    }
}

#[test]
fn log_places_each_input_in_the_sink_after_compaction_quarantine_and_a_rename() {
    let (mut records, database) = files_to_database();
    commit_and_merge(&mut records);
    database.set_trouble(Some(Trouble::RefusesMultiplesOf(5)));
    records.world.sync().unwrap();
    records.world.source.upstream.rename("b", "d");
    records.append("d", 4);
    records.world.sync().unwrap();

    let (state, ledger) = (records.world.state(), database.table("p").ledger);
    assert_eq!(state.dead_letters.rows(), 8);
    let ids_at = |placement: &Placement| match *placement {
        Placement::Run(load, segment, first, rows) => {
            ledger[&load][segment][first as usize..][..rows as usize].to_vec()
        }
        Placement::Among(..) => panic!("so few placements should be exact"),
    };
    for name in ["a", "b", "c", "d"] {
        let placements = state.namespaces["p"].rows.delivered_inputs.of(name);
        let expected = (0..40).filter(|&id| id % 5 != 0 && file_of(&records, id) == name);
        assert_eq!(Vec::from_iter(placements.iter().flat_map(ids_at)), Vec::from_iter(expected));
    }
}

/// A table under `replace` that has had one load, and whose second file is about to fail after
/// the rows of the first, and some of its own, have been handed over.
fn replace_that_will_meet(error: io::Error) -> (Records<Files>, Arc<Database>) {
    let (mut records, database) = files_to_database();
    let options = &mut records.world.options;
    options.defaults.write_mode = Some(WriteModeName::Replace);
    options.buffer_threshold_bytes = Some(16 << 10);
    options.limits.first_load_bytes = Some(16 << 10);
    records.append("a", 1000);
    records.world.sync().unwrap();
    // It must be longer than what is read at once to tell its format.
    records.append("b", 15_000);
    records.world.source.upstream.fail_once_in_mid_read("b", error);
    (records, database)
}

fn assert_scan_started_over(records: &Records<Files>) {
    let observed = records.world.source.observed.lock().unwrap();
    assert!(observed.aborts > 0 && observed.restarts > 0, "the file did not fail in mid-scan");
}

#[test]
fn replace_doubles_no_row_when_a_file_moves_in_mid_scan() {
    let (records, database) = replace_that_will_meet(moved());
    records.world.sync().unwrap();
    assert_scan_started_over(&records);
    records.verify_sink(|table| database.ids(table)).unwrap();
}

#[test]
fn replace_keeps_the_old_rows_when_a_file_fails_in_mid_scan_and_doubles_none_later() {
    let (records, database) = replace_that_will_meet(io::ErrorKind::ConnectionReset.into());
    records.world.sync().unwrap_err();
    assert_scan_started_over(&records);
    assert!(database.ids("p").into_iter().eq(0..1000));

    records.world.sync().unwrap();
    records.verify_sink(|table| database.ids(table)).unwrap();
}
