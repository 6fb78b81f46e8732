//! Arrow batches as tagged lines.

use std::io;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::guard::guard;
use super::{Lines, STEP_BYTES, damaged, end_line};
use crate::output::Printer;

/// Setting up a printer can take time in proportion to the rows it is given.
const STEP_ROWS: usize = 1024;

pub(crate) struct Batches {
    pub schema: SchemaRef,
    pub rows: Box<dyn Iterator<Item = io::Result<RecordBatch>> + Send>,
}

pub(crate) struct BatchLines {
    batches: Batches,
    /// What is left of the batch being printed. `None` until the sample is out.
    rest: Option<RecordBatch>,
    record_bytes: usize,
}

impl BatchLines {
    pub fn open(
        read: impl FnOnce() -> io::Result<Batches>,
        record_bytes: usize,
    ) -> io::Result<Self> {
        Ok(Self { batches: guard(read)?, rest: None, record_bytes })
    }

    fn print(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let Some(rest) = &mut self.rest else {
            let none = self.rest.insert(RecordBatch::new_empty(self.batches.schema.clone()));
            Printer::of_rows(none).map_err(damaged)?.sample(out);
            end_line(0, self.record_bytes, out);
            return Ok(true);
        };
        if rest.num_rows() == 0 {
            let Some(next) = self.batches.rows.next() else { return Ok(false) };
            *rest = next?;
        }
        let step = rest.slice(0, rest.num_rows().min(STEP_ROWS));
        let (printer, mut printed) = (Printer::of_rows(&step).map_err(damaged)?, 0);
        while printed < step.num_rows() && out.len() < STEP_BYTES * 4 {
            let start = out.len();
            printer.tagged(printed, out);
            end_line(start, self.record_bytes, out);
            printed += 1;
        }
        *rest = rest.slice(printed, rest.num_rows() - printed);
        Ok(true)
    }
}

impl Lines for BatchLines {
    fn more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        guard(|| self.print(out))
    }
}
