//! Brings cells from the threads that parse them to the one that writes them, in the order of their rows.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{Builder, Scope};

use super::guarded;
use super::values::Value;

const BATCH_CELLS: usize = 2048;
const BATCHES_AHEAD: usize = 16;

pub(super) struct SheetCell<'a> {
    /// Its row and its column, from 0.
    pub place: (u32, u32),
    pub value: Value<'a>,
    /// Set only where the format tells it along with the value.
    pub is_formula: bool,
}

type Batch<'a> = io::Result<Vec<SheetCell<'a>>>;

/// A parser's end.
pub(super) struct Feed<'a> {
    batch: Vec<SheetCell<'a>>,
    sender: SyncSender<Batch<'a>>,
}

impl<'a> Feed<'a> {
    /// Fails if the cells are no longer wanted.
    #[inline]
    pub fn push(
        &mut self,
        place: (u32, u32),
        value: Value<'a>,
        is_formula: bool,
    ) -> io::Result<()> {
        self.batch.push(SheetCell { place, value, is_formula });
        if self.batch.len() == BATCH_CELLS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let batch = std::mem::replace(&mut self.batch, Vec::with_capacity(BATCH_CELLS));
        self.sender.send(Ok(batch)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// The writer's end.
struct Lane<'a> {
    batches: Receiver<Batch<'a>>,
    cells: std::vec::IntoIter<SheetCell<'a>>,
}

impl<'a> Lane<'a> {
    fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        parse: impl FnOnce(&mut Feed<'a>) -> io::Result<()> + Send + 'scope,
    ) -> io::Result<Self>
    where
        'a: 'scope,
    {
        let (sender, batches) = sync_channel(BATCHES_AHEAD);
        Builder::new().name("sheet".into()).spawn_scoped(scope, move || {
            let mut feed = Feed { batch: Vec::new(), sender };
            if let Err(error) = guarded(|| parse(&mut feed)).and_then(|()| feed.flush()) {
                let _ = feed.sender.send(Err(error));
            }
        })?;
        Ok(Self { batches, cells: Vec::new().into_iter() })
    }

    /// The row of its next cell. `None` at its end.
    #[inline]
    fn row(&mut self) -> io::Result<Option<u32>> {
        while self.cells.as_slice().is_empty() {
            let Ok(batch) = self.batches.recv() else { return Ok(None) };
            self.cells = batch?.into_iter();
        }
        Ok(Some(self.cells.as_slice()[0].place.0))
    }
}

/// Runs each parser on a thread of its own, and gives `take` the cells of all, from the top row down.
pub(super) fn merge<'a, Error: From<io::Error>>(
    parsers: impl IntoIterator<Item = impl FnOnce(&mut Feed<'a>) -> io::Result<()> + Send>,
    mut take: impl FnMut(SheetCell<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    std::thread::scope(|scope| {
        let lanes = parsers.into_iter().map(|parse| Lane::start(scope, parse));
        let mut lanes = lanes.collect::<io::Result<Vec<_>>>()?;
        loop {
            let mut top: Option<(u32, &mut Lane)> = None;
            for lane in &mut lanes {
                if let Some(row) = lane.row()?
                    && top.as_ref().is_none_or(|top| row < top.0)
                {
                    top = Some((row, lane));
                }
            }
            let Some((row, lane)) = top else { return Ok(()) };
            while lane.row()? == Some(row) {
                lane.cells.next().map_or(Ok(()), &mut take)?;
            }
        }
    })
}
