//! Rows in a lake, or in the WAL alone, are replaced in one step for a reader, whatever fails.

use std::sync::Arc;

use skippr_config::WriteModeName::{self, Replace, ReplaceFile};
use skippr_wal::Placement;

use crate::faults::{Environment, fail_each_step};
use crate::records::Records;
use crate::sinks::Folder;
use crate::sources::Files;
use crate::world::World;

type Outcome = Result<(), String>;

struct Table {
    records: Records<Files>,
    folder: Option<Arc<Folder>>,
}

impl Table {
    fn new(environment: &Arc<Environment>, mode: WriteModeName, has_sink: bool) -> Self {
        let folder = has_sink.then(|| Folder::new(environment));
        let mut world = World::new(environment, folder.iter().map(|it| it.clone() as _).collect());
        world.options.defaults.write_mode = Some(mode);
        world.options.buffer_threshold_bytes = Some(90);
        Self { records: Records::in_one_table(world), folder }
    }

    fn files(&self) -> &Files {
        &self.records.world.source.upstream
    }

    /// After each failure a reader must see the rows `before` or those `after`, and no mix of them.
    fn sync(&self, before: &[i64], after: &[i64]) -> Outcome {
        let is_one_of = |allowed: &[&[i64]], ids: Vec<i64>| match allowed.contains(&&ids[..]) {
            true => Ok(()),
            false => Err(format!("the table has {ids:?}, and should have one of {allowed:?}")),
        };
        let seen = || self.records.read().map(|(ids, _)| ids);
        self.records.world.sync_until_done(|| is_one_of(&[before, after], seen()?))?;
        is_one_of(&[after], seen()?)?;
        self.folder.iter().try_for_each(|folder| {
            let mut ids = folder.ids("p");
            ids.sort_unstable();
            is_one_of(&[after], ids)
        })
    }
}

fn correct_one_of_two_files(table: Table) -> Outcome {
    table.files().write("a", [1, 2]);
    table.files().write("b", [3]);
    table.sync(&[], &[1, 2, 3])?;
    table.files().write("a", [40, 50]);
    table.sync(&[1, 2, 3], &[3, 40, 50])?;
    table.files().rename("b", "c");
    table.sync(&[3, 40, 50], &[3, 40, 50])
}

fn whichever_step_fails(mode: WriteModeName, has_sink: bool) {
    let story = |environment: &Arc<Environment>| {
        correct_one_of_two_files(Table::new(environment, mode, has_sink))
    };
    fail_each_step(None, story).unwrap();
}

#[test]
fn lake_replaces_a_file_whichever_step_fails() {
    whichever_step_fails(ReplaceFile, true);
}

#[test]
fn lake_replaces_all_rows_whichever_step_fails() {
    whichever_step_fails(Replace, true);
}

#[test]
fn wal_replaces_a_file_whichever_step_fails() {
    whichever_step_fails(ReplaceFile, false);
}

#[test]
fn wal_replaces_all_rows_whichever_step_fails() {
    whichever_step_fails(Replace, false);
}

#[test]
fn files_that_grew_over_more_loads_than_the_log_places_are_replaced() {
    let table = Table::new(&Environment::new(0, None), ReplaceFile, true);
    for count in 1..=67 {
        table.files().write("a", 0..count);
        table.files().write("b", 100..100 + count);
        table.records.world.sync().unwrap();
    }
    let queue = || table.records.world.state().namespaces["p"].rows.clone();
    assert!(matches!(queue().delivered_inputs.of("a")[0], Placement::Among(..)));
    table.files().write("a", [99]);
    table.sync(&[], &Vec::from_iter(99..167)).unwrap();
    assert_eq!((queue().delivered_rows, queue().delivered_inputs.rows_of("b")), (68, 67));
    table.files().write("b", [200]);
    table.sync(&[], &[99, 200]).unwrap();
}
