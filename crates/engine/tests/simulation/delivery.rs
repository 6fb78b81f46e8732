//! Trouble at one table or sink stays there, and a load is retried as it was planned.

use std::sync::atomic::Ordering;
use std::time::Duration;

use skippr_config::WriteModeName;
use skippr_connector::{Clock, WriteMode};

use crate::faults::Environment;
use crate::records::Records;
use crate::sinks::{Database, Trouble};
use crate::sources::{Files, Messages};
use crate::world::{TABLES, World};

/// Each gives another order of the threads.
const SEEDS: std::ops::Range<u64> = 0..4;

fn assert_holds_nothing_up(trouble: fn(&'static str) -> Trouble) {
    for seed in SEEDS {
        let (stuck, other) = (TABLES[seed as usize % 2], TABLES[(seed as usize + 1) % 2]);
        let environment = Environment::new(seed, None);
        let (database, clock) = (Database::new(&environment), &environment.clock);
        let records =
            Records::<Messages>::in_two_tables(World::new(&environment, vec![database.clone()]));
        records.world.source.upstream.stays_open.store(true, Ordering::SeqCst);
        let has_all = |table| records.verify_table(table, database.ids(table)).is_ok();
        database.set_trouble(Some(trouble(stuck)));
        records.world.during_sync(|| {
            let goes_on = (0..3).all(|_| {
                records.append("a", 6);
                clock.wait_until(|| records.are_all_acknowledged() && has_all(other))
            });
            let was_stuck = database.ids(stuck).is_empty();
            database.set_trouble(None);
            assert!(goes_on && was_stuck, "seed {seed}");
            assert!(clock.wait_until(|| has_all(stuck)), "seed {seed}: {stuck} did not catch up");
        });
    }
}

#[test]
fn table_whose_load_hangs_holds_up_neither_another_table_nor_the_reader() {
    assert_holds_nothing_up(Trouble::TableHangs);
}

#[test]
fn table_whose_load_fails_holds_up_neither_another_table_nor_the_reader() {
    assert_holds_nothing_up(Trouble::TableFails);
}

/// A pass over files waits for its loads, but not for the retry of a table that has failed.
#[test]
fn retry_that_hangs_holds_up_no_later_pass_over_files() {
    for seed in SEEDS {
        let ([stuck, other], environment) = (TABLES, Environment::new(seed, None));
        let (database, clock) = (Database::new(&environment), &environment.clock);
        let records =
            Records::<Files>::in_two_tables(World::new(&environment, vec![database.clone()]));
        let has_all = |table| records.verify_table(table, database.ids(table)).is_ok();
        records.world.during_sync(|| {
            let troubles = [Trouble::TableFails, Trouble::TableHangs, Trouble::TableHangs];
            let goes_on = troubles.into_iter().all(|trouble| {
                database.set_trouble(Some(trouble(stuck)));
                records.append("a", 6);
                // Long enough for the next try of the table to begin.
                clock.park(Duration::from_secs(20));
                clock.wait_until(|| has_all(other))
            });
            database.set_trouble(None);
            assert!(goes_on, "seed {seed}");
            assert!(clock.wait_until(|| has_all(stuck)), "seed {seed}: {stuck} did not catch up");
        });
    }
}

#[test]
fn sink_that_is_down_holds_up_no_other_and_catches_up_in_the_same_run() {
    for seed in SEEDS {
        let environment = Environment::new(seed, None);
        let sinks = [Database::new(&environment), Database::new(&environment)];
        let world = World::<Files>::new(&environment, vec![sinks[0].clone(), sinks[1].clone()]);
        let (records, clock) = (Records::in_two_tables(world), &environment.clock);
        let catches_up = |sink: &Database| {
            clock.wait_until(|| records.verify_sink(|table| sink.ids(table)).is_ok())
        };
        records.world.during_sync(|| {
            // The first outage comes before its sink is bound, and the second after some loads.
            for down in [seed as usize % 2, (seed as usize + 1) % 2] {
                sinks[down].set_trouble(Some(Trouble::Down));
                for _ in 0..2 {
                    records.append("a", 6);
                    assert!(catches_up(&sinks[1 - down]), "seed {seed}: {down} holds the other up");
                }
                assert!(records.verify_sink(|table| sinks[down].ids(table)).is_err());
                sinks[down].set_trouble(None);
                assert!(catches_up(&sinks[down]), "seed {seed}: {down} stays behind");
            }
        });
    }
}

#[test]
fn sink_that_is_down_fails_a_single_run_but_only_after_the_other_has_its_rows() {
    for down in 0..2 {
        let environment = Environment::new(0, None);
        let sinks = [Database::new(&environment), Database::new(&environment)];
        let world = World::<Files>::new(&environment, vec![sinks[0].clone(), sinks[1].clone()]);
        let records = Records::in_two_tables(world);
        records.append("a", 12);
        sinks[down].set_trouble(Some(Trouble::Down));
        assert!(records.world.sync().unwrap_err().contains("down"));
        records.verify_sink(|table| sinks[1 - down].ids(table)).unwrap();

        sinks[down].set_trouble(None);
        records.world.sync().unwrap();
        sinks.iter().for_each(|sink| records.verify_sink(|table| sink.ids(table)).unwrap());
        assert!(skippr_wal::segment_names(&records.world.store()).unwrap().is_empty());
    }
}

#[test]
fn sink_that_turns_a_second_worker_away_gets_its_tables_one_by_one() {
    for seed in SEEDS {
        let environment = Environment::new(seed, None);
        let database = Database::new(&environment);
        let records =
            Records::in_two_tables(World::<Files>::new(&environment, vec![database.clone()]));
        records.append("a", 12);
        database.set_trouble(Some(Trouble::OneSlowConnection));
        records.world.sync().unwrap();
        records.verify_sink(|table| database.ids(table)).unwrap();
    }
}

#[test]
fn retried_load_keeps_the_mode_that_it_was_planned_with() {
    let environment = Environment::new(0, None);
    let database = Database::new(&environment);
    let mut records =
        Records::<Files>::in_one_table(World::new(&environment, vec![database.clone()]));
    records.append("a", 2);
    database.set_trouble(Some(Trouble::TableFails("p")));
    records.world.sync().unwrap_err();

    records.world.options.defaults.write_mode = Some(WriteModeName::Merge);
    records.world.options.defaults.primary_key = vec!["id".into()];
    records.append("a", 2);
    database.set_trouble(None);
    database.attempts.lock().unwrap().clear();
    records.world.sync().unwrap();

    let merge = WriteMode::Merge {
        primary_key: vec!["id".into()],
        order_by: Vec::new(),
        deletes: skippr_wal::Deletes::Ignore,
        keeps_history: false,
    };
    assert_eq!(*database.attempts.lock().unwrap(), [(1, WriteMode::Append), (2, merge)]);
    records.verify_sink(|table| database.ids(table)).unwrap();
}
