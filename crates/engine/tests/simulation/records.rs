//! Writes numbered records to a source, and checks that each lands once.

use std::cell::Cell;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use serde_json::{Value, json};
use skippr_engine::{Dataset, Reporter};
use skippr_wal::TableId;

use crate::sources::Lines;
use crate::world::{TABLES, World};

const BROKEN_LINE: &str = "{\"id\":?}\n";

pub struct Records<U> {
    pub world: World<U>,
    /// The records go to each in turn.
    tables: &'static [&'static str],
    written: Cell<i64>,
    broken_lines: Cell<u64>,
}

pub fn id_in(line: &str) -> Option<i64> {
    serde_json::from_str::<Value>(line).ok()?["id"].as_i64()
}

impl<U: Lines> Records<U> {
    pub fn in_one_table(world: World<U>) -> Self {
        Self { world, tables: &["p"], written: Cell::new(0), broken_lines: Cell::new(0) }
    }

    pub fn in_two_tables(mut world: World<U>) -> Self {
        world.options.transform.namespace_fields = vec!["t".into()];
        Self { tables: &TABLES, ..Self::in_one_table(world) }
    }

    fn table_of(&self, id: i64) -> &'static str {
        self.tables[id as usize % self.tables.len()]
    }

    /// Every twelfth brings a new field, up to a limit that keeps long inputs narrow.
    pub fn append(&self, input: &str, count: u64) {
        for _ in 0..count {
            let id = self.written.replace(self.written.get() + 1);
            let mut record = json!({"id": id, format!("f{}", (id / 12).min(8)): 1});
            if self.tables.len() > 1 {
                record["t"] = self.table_of(id).into();
            }
            self.world.source.upstream.push(input, format!("{record}\n"));
        }
    }

    pub fn append_broken_line(&self, input: &str) {
        self.append(input, 1);
        self.world.source.upstream.push(input, BROKEN_LINE.into());
        self.broken_lines.set(self.broken_lines.get() + 1);
    }

    /// After a failed run, a reader must see each row at most once, and every acknowledged one.
    pub fn sync_until_done(&self) -> Result<(), String> {
        self.world.sync_until_done(|| {
            let landed = self.read()?.0;
            match self.acknowledged().into_iter().find(|id| !landed.contains(id)) {
                Some(id) => Err(format!("row {id} was acknowledged but is not committed")),
                None => Ok(()),
            }
        })
    }

    fn acknowledged(&self) -> Vec<i64> {
        let source = &self.world.source;
        let lines = source.upstream.acknowledged(&source.observed.lock().unwrap());
        lines.iter().filter_map(|line| id_in(line)).collect()
    }

    /// The ids that a reader sees, and the count of dead letters.
    pub fn read(&self) -> Result<(Vec<i64>, u64), String> {
        let (pipeline, reporter) = (self.world.onlooker(), Reporter::new("p", |_, _| {}));
        let read = || -> skippr_error::Result<_> {
            let (dataset, mut ids) = (Dataset::open(&pipeline)?, Vec::new());
            for name in dataset.namespaces() {
                for batch in dataset.rows(&TableId::Rows(name.into()), &reporter)?.batches {
                    ids.extend(batch?["id"].as_primitive::<Int64Type>().values());
                }
            }
            let letters = dataset.rows(&TableId::DeadLetters, &reporter)?.batches;
            let counts = letters.map(|batch| batch.map(|batch| batch.num_rows() as u64));
            Ok((ids, counts.sum::<skippr_error::Result<u64>>()?))
        };
        let (ids, dead_letters) = read().map_err(|error| error.summary())?;
        Ok((distinct(ids)?, dead_letters))
    }

    /// Checks what a reader sees.
    pub fn verify(&self) -> Result<(), String> {
        let (ids, dead_letters) = self.read()?;
        require_all(ids, (0..self.written.get()).collect())?;
        match self.broken_lines.get() {
            broken if broken == dead_letters => Ok(()),
            broken => Err(format!("{broken} broken lines made {dead_letters} dead letters")),
        }
    }

    pub fn verify_table(&self, table: &str, ids: Vec<i64>) -> Result<(), String> {
        require_all(ids, (0..self.written.get()).filter(|&id| self.table_of(id) == table).collect())
    }

    pub fn verify_sink(&self, ids_in: impl Fn(&str) -> Vec<i64>) -> Result<(), String> {
        self.tables.iter().try_for_each(|table| self.verify_table(table, ids_in(table)))
    }

    pub fn are_all_acknowledged(&self) -> bool {
        require_all(self.acknowledged(), (0..self.written.get()).collect()).is_ok()
    }
}

fn require_all(found: Vec<i64>, expected: Vec<i64>) -> Result<(), String> {
    let found = distinct(found)?;
    match expected.iter().find(|id| found.binary_search(id).is_err()) {
        Some(id) => Err(format!("row {id} is missing")),
        None if found != expected => Err(format!("some of {found:?} belong elsewhere")),
        None => Ok(()),
    }
}

fn distinct(mut ids: Vec<i64>) -> Result<Vec<i64>, String> {
    ids.sort_unstable();
    match ids.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("row {} landed twice", pair[0])),
        None => Ok(ids),
    }
}
