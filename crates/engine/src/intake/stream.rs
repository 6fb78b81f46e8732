//! Reads a stream that may pause for hours, so that its rows are committed all the same.

use std::io::{self, BufRead, Cursor, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use skippr_formats::{ReadError, Step, Text, open_text};

use super::{Abandoned, Filler, Input, unreadable};
use crate::source::Stream;
use crate::sync::Stop;

const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS_AHEAD: usize = 16;
/// How long a read waits in all before it reports that the stream is idle.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) fn read(
    stream: Stream,
    patience: Duration,
    stop: Stop,
    filler: &mut Filler,
) -> Result<(), Abandoned> {
    let Stream { name, bytes } = stream;
    let input = Arc::new(Input { name, namespace: filler.namespace.clone(), open: None });
    let (sender, blocks) = sync_channel(BLOCKS_AHEAD);
    let (pump_stop, options) = (stop.clone(), filler.options.clone());
    std::thread::spawn(move || {
        if let Err(error) =
            open_text(bytes, &options).and_then(|text| pump(text, &sender, &pump_stop))
        {
            let _ = sender.send(Err(error));
        }
    });
    let timed = Timed { blocks, block: Cursor::default(), waited: Duration::ZERO };
    let mut reader = filler.reader(Box::new(timed), &input.name);
    let mut waiting_since: Option<Instant> = None;
    let mut failure = None;
    loop {
        match reader.step() {
            Ok(Step::Chunk(chunk)) => {
                waiting_since.get_or_insert_with(Instant::now);
                filler.window.bytes_read += chunk.text.len() as u64;
                filler.window.warnings.extend(reader.take_guesses());
                filler.push(&input, chunk);
            }
            Ok(Step::Idle) if !stop.is_requested() && failure.is_none() => {}
            Ok(Step::End) => return Ok(()),
            // The stream is idle from here on, which brings out the whole records before the fault.
            Err(error @ ReadError::Io(_)) if failure.is_none() => failure = Some(error),
            ended => {
                // The bytes cannot be read again, so half a record is kept as a dead letter.
                reader.abandon().into_iter().for_each(|chunk| filler.push(&input, chunk));
                let named = |error| (input.name.clone(), unreadable(&input.name, error));
                filler.window.failures.extend(failure.or(ended.err()).map(named));
                return Ok(());
            }
        }
        filler.window.is_due = waiting_since.take_if(|since| since.elapsed() >= patience).is_some();
        if filler.window.is_due || filler.is_full() {
            filler.send()?;
        }
    }
}

/// Does the reads that cannot be interrupted. An empty block marks the end of the stream.
fn pump(mut text: Text, blocks: &SyncSender<io::Result<Vec<u8>>>, stop: &Stop) -> io::Result<()> {
    let mut buffer = vec![0; BLOCK_BYTES];
    while !stop.is_requested() {
        let read = match text.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        if blocks.send(Ok(buffer[..read].to_vec())).is_err() || read == 0 {
            break;
        }
    }
    Ok(())
}

/// The pump's blocks as a reader that answers `WouldBlock` when they are slow to come.
struct Timed {
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    waited: Duration,
}

impl Read for Timed {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() {
            let start = Instant::now();
            let block = self.blocks.recv_timeout(PAUSE.saturating_sub(self.waited));
            self.waited += start.elapsed();
            match block {
                Ok(block) => self.block = Cursor::new(block?),
                // A pump that was told to stop has not seen the end of the stream.
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                    self.waited = Duration::ZERO;
                    return Err(io::ErrorKind::WouldBlock.into());
                }
            }
        }
        self.block.read(out)
    }
}
