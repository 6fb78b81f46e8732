//! A warehouse as a sink: each load is one transaction.

use std::time::Duration;

use skippr_engine::{Held, Load, LoadId, Receipt, Sink};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Schema;
use skippr_schema::names::stem;
use skippr_wal::Replaced;

use super::ledger::Ledger;
use super::plan::{Plan, mapped};
use super::write::Writer;
use super::{Access, Session, Table, Warehouse, probe};

/// After a connection is lost in mid-load. A longer outage is the engine's to wait out.
const PAUSES_MS: [u64; 5] = [100, 500, 1000, 2000, 4000];

pub(crate) struct SqlSink<W>(pub W);

impl<W: Warehouse> SqlSink<W> {
    fn table(&self, id: &LoadId) -> Table {
        Table { schema: self.0.schema().into(), name: self.0.identifier(&stem(&id.namespace)) }
    }

    fn ledger(&self) -> Ledger {
        Ledger::of(&self.0)
    }

    fn try_to_deliver(&self, session: &mut dyn Session, load: &Load) -> Result<Receipt> {
        let ledger = self.ledger();
        ledger.create(session, &self.0.traits())?;
        let plan = Plan::make(session, self.table(&load.id), mapped(&load.columns(), &self.0))?;
        let writer = Writer { warehouse: &self.0, plan: &plan, load };
        writer.prepare_early(session)?;
        // The lock also waits out the transaction of a writer that was killed while it committed.
        let is_new = |session: &mut dyn Session| {
            session.begin(&plan.table.quoted())?;
            ledger.last_load(session, &load.id, &plan.table).map(|last| last < load.id.sequence)
        };
        if !is_new(session)? {
            return Ok(Receipt::default());
        }
        writer.prepare(session)?;
        let lost_nuls = match writer.write(session, load.all_batches()) {
            Err(error) if error.kind == ErrorKind::Data => {
                session.run("ROLLBACK", &[])?;
                if !is_new(session)? {
                    return Ok(Receipt::default());
                }
                let refusals = probe::refusals(&writer, session)?;
                let rows: u64 = load.segments.iter().map(|segment| segment.rows).sum();
                if load.replaces() == Some(&Replaced::All) && refusals.len() as u64 == rows {
                    let what = format!(
                        "{} refuses every new row, so its rows were not replaced",
                        plan.table
                    );
                    return Err(Error { what, ..error });
                }
                return if refusals.is_empty() {
                    Err(error)
                } else {
                    Ok(Receipt { refusals, ..Receipt::default() })
                };
            }
            written => written?,
        };
        let end =
            if ledger.record(session, &load.id, &plan.table)? { "COMMIT" } else { "ROLLBACK" };
        session.run(end, &[]).map(|_| Receipt { lost_nuls, ..Receipt::default() })
    }

    fn try_to_read(&self, last: &LoadId, schema: &Schema) -> Result<Held<'static>> {
        let (mut session, table, ledger) =
            (self.0.connect(Access::Read)?, self.table(last), self.ledger());
        session.begin_snapshot()?;
        let last_load = ledger.last_load_if_any(&mut *session, last, &table)?;
        let Some(existing) = session.columns(&table)? else {
            return Ok(Held::nothing(last_load));
        };
        let count =
            session.run(&format!("SELECT CAST(count(*) AS text) FROM {}", table.quoted()), &[])?;
        let rows = count.into_iter().flatten().next().and_then(|count| count.parse().ok());
        let mut columns = mapped(schema, &self.0);
        columns.retain_mut(|column| column.find_in(&existing).is_some());
        Ok(Held {
            batches: session.select(&table, &columns, schema)?,
            last_load,
            rows,
            parquet_files: None,
        })
    }
}

impl<W: Warehouse> Sink for SqlSink<W> {
    fn destination(&self) -> String {
        self.0.destination()
    }

    fn can_change_rows(&self) -> bool {
        true
    }

    fn check(&self) -> Result<String> {
        self.0.connect(Access::Read)?.check_privileges(self.0.schema())?;
        Ok(format!("can create tables in {}", self.destination()))
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        let attempt = |mut session: Box<dyn Session>| {
            (self.try_to_deliver(&mut *session, load), session.has_timed_out())
        };
        let (mut delivered, mut has_timed_out) = attempt(self.0.connect(Access::Write)?);
        for pause in PAUSES_MS {
            let Some(error) = delivered
                .as_ref()
                .err()
                .filter(|error| error.kind == ErrorKind::Retry && !has_timed_out)
            else {
                break;
            };
            log::warn!("{}; trying again", error.clone().redacted().summary());
            std::thread::sleep(Duration::from_millis(pause));
            (delivered, has_timed_out) =
                self.0.connect(Access::Write).map_or_else(|error| (Err(error), false), attempt);
        }
        delivered
    }

    fn read<'a>(&'a self, last: &LoadId, schema: &Schema) -> Result<Held<'a>> {
        let held = self.try_to_read(last, schema)?;
        if self.0.traits().has_snapshots {
            return Ok(held);
        }
        // A query's result is fixed once it runs, so it is of that load if no other has come since.
        let session = &mut *self.0.connect(Access::Read)?;
        match self.ledger().last_load_if_any(session, last, &self.table(last))? == held.last_load {
            true => Ok(held),
            false => {
                Err(Error::new(ErrorKind::Busy, format!("{} is being loaded", self.table(last))))
            }
        }
    }

    fn last_load(&self, id: &LoadId) -> Result<u64> {
        self.ledger().last_load_if_any(&mut *self.0.connect(Access::Read)?, id, &self.table(id))
    }

    fn has_loads_of_another_state(&self, pipeline: &str, state: &str) -> Result<bool> {
        let (session, ledger) = (&mut *self.0.connect(Access::Read)?, self.ledger());
        if !ledger.exists(session)? {
            return Ok(false);
        }
        // A table that was dropped or emptied holds them no more.
        for table in ledger.tables_of_other_states(session, pipeline, state)? {
            let any_row = format!("SELECT 'row' FROM {} LIMIT 1", table.quoted());
            if session.columns(&table)?.is_some() && !session.run(&any_row, &[])?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
