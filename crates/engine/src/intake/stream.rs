//! Reads a stream that may pause for hours, so that its rows are committed all the same.

use std::io::{self, BufRead, Cursor, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use skippr_formats::{Content, CutOff, KnownNames, Opened, Raw, ReadError, Step, Text, Unpacker};

use super::{Abandoned, Filler, Input, archive, spawn, stops, unreadable};
use crate::modes::WriteMode;
use crate::source::{Object, Source, Stream};
use crate::stop::Stop;

const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS_AHEAD: usize = 16;
/// How long a read waits in all before it reports that the stream is idle.
const PAUSE: Duration = Duration::from_millis(100);

/// The stream by name, or one file of the archive that it is.
type Part = (String, Result<Content, ReadError>);

pub(super) fn read(
    stream: Stream,
    names: KnownNames,
    patience: Duration,
    stop: Stop,
    filler: &mut Filler,
) -> Result<(), Abandoned> {
    let (sender, parts) = sync_channel(0);
    filler.unpacker.options.is_stream = true;
    let pump = Pump {
        parts: sender,
        stop: stop.clone(),
        source: filler.source.clone(),
        unpacker: filler.unpacker.clone(),
    };
    let name = stream.name.clone();
    if let Err(error) = spawn("pump", move || pump.run(stream.name, Ok(stream.bytes.into()))) {
        filler.window.failures.push((name, error));
    }
    let mut waiting = Waiting { since: None, patience };
    loop {
        match parts.recv_timeout(PAUSE) {
            Ok((name, Ok(content))) => {
                read_part(name, content, &names, &mut waiting, &stop, filler)?
            }
            Ok((name, Err(error))) => {
                filler.window.failures.push((name.clone(), unreadable(&name, error)))
            }
            Err(RecvTimeoutError::Timeout) if !stop.is_requested() => {}
            Err(_) => return Ok(()),
        }
    }
}

/// How long the oldest rows that are not sent yet have waited, and may.
struct Waiting {
    since: Option<Instant>,
    patience: Duration,
}

fn read_part(
    name: String,
    content: Content,
    names: &KnownNames,
    waiting: &mut Waiting,
    stop: &Stop,
    filler: &mut Filler,
) -> Result<(), Abandoned> {
    let input = Input::new(name, filler.namespace.clone(), None);
    let mut reader = filler.reader(content, &input.name);
    reader.expect_names(names.clone());
    let mut failure = None;
    loop {
        let step = reader.step();
        filler.window.guesses.extend(reader.take_guesses());
        match step {
            Ok(Step::Chunk(chunk)) => {
                waiting.since.get_or_insert_with(Instant::now);
                filler.window.bytes_read += chunk.text.len() as u64;
                filler.push(&input, chunk);
            }
            Ok(Step::Idle) if !stop.is_requested() && failure.is_none() => {}
            Ok(Step::End) => {
                let replaces = *filler.modes.of(&input.namespace) == WriteMode::Replace;
                let sign = reader.cut_off().filter(|_| replaces).and_then(|sign| match sign {
                    CutOff::Json => Some(stops::unfinished_json(&input.name)),
                    CutOff::Row => {
                        (!filler.may_shrink).then(|| stops::cut_off(&input.name, stops::SHORT_ROW))
                    }
                });
                filler.window.failures.extend(sign.map(|error| (input.name.clone(), error)));
                return Ok(());
            }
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
        filler.window.is_due =
            waiting.since.take_if(|since| since.elapsed() >= waiting.patience).is_some();
        if filler.window.is_due || filler.is_full() {
            filler.send()?;
        }
    }
}

/// Does the reads that cannot be interrupted.
struct Pump {
    parts: SyncSender<Part>,
    stop: Stop,
    source: Arc<dyn Source>,
    unpacker: Unpacker,
}

impl Pump {
    fn run(&self, name: String, raw: io::Result<Raw>) {
        if let Err(error) = self.unpack(&name, raw) {
            let _ = self.parts.send((name, Err(error)));
        }
    }

    fn unpack(&self, name: &str, raw: io::Result<Raw>) -> Result<(), ReadError> {
        let file = match self.unpacker.open(raw?)? {
            Opened::Zip(file) => Arc::new(file),
            Opened::Content(Content { text, is_typed, is_utf8, .. }) => {
                let (sender, blocks) = sync_channel(BLOCKS_AHEAD);
                let timed = Box::new(Timed {
                    blocks,
                    block: Cursor::default(),
                    waited: Duration::ZERO,
                    has_ended: false,
                });
                if self
                    .parts
                    .send((name.into(), Ok(Content { is_utf8, ..Content::new(timed, is_typed) })))
                    .is_ok()
                {
                    let _ = self.pump(text, &sender).map_err(|error| sender.send(Err(error)));
                }
                return Ok(());
            }
        };
        // The file is held here until the last member has been read.
        let open = Arc::new(|| Err(io::ErrorKind::NotSeekable.into()));
        let archive = Object::new(name.into(), String::new(), 0, open);
        let members = archive::members(&archive, &file, &*self.source, &self.unpacker)?;
        for member in members.into_iter().take_while(|_| !self.stop.is_requested()) {
            self.run(member.key, (member.open)());
        }
        Ok(())
    }

    /// An empty block marks the end of the text.
    fn pump(&self, mut text: Text, blocks: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
        let mut buffer = vec![0; BLOCK_BYTES];
        while !self.stop.is_requested() {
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
}

/// The pump's blocks as a reader that answers `WouldBlock` when they are slow to come.
struct Timed {
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: Cursor<Vec<u8>>,
    waited: Duration,
    has_ended: bool,
}

impl Read for Timed {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() && !self.has_ended {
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
            self.has_ended = self.block.get_ref().is_empty();
        }
        self.block.read(out)
    }
}
