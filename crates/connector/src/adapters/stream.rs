//! The adapter for bytes that can be read once, such as standard input.
//!
//! A stream may pause for hours, and its rows are committed all the same. It has no position, so
//! what was read and not yet committed is lost in a crash.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Cursor, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use skippr_decode::typed::{FormatReader, TypedRows};
use skippr_decode::{
    Body, Content, CutOff, KnownNames, Opened, Raw, ReadError, Step, Text, Unpacker,
};
use skippr_error::Result;

use super::headers::Headers;
use super::objects::sheet_tables::{PlacedSheet, place};
use super::objects::workbook::{OpenWorkbook, SheetOrigin, sheet_name};
use super::objects::{Object, archive};
use super::refusals;
use super::window::{
    Abandoned, Events, ReadInterruption, ReadingThread, WindowEnd, WindowFiller, spawn, unreadable,
};
use crate::{
    Capabilities, Input, Lifetime, LogView, Opener, ReadContext, SourceEvent, SourceReader,
    Splitting, Stop, Urgency, WriteMode,
};

pub const CAPABILITIES: Capabilities = Capabilities {
    lifetime: Lifetime::UntilClosed,
    can_reread: false,
    can_rewind: false,
    splitting: Splitting::Impossible,
    has_named_inputs: false,
    declares_tables: false,
    is_consistent: false,
    has_changes: false,
    has_tombstones: false,
};

const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS_AHEAD: usize = 16;
/// How long a read waits in all before it reports that the stream is idle.
const PAUSE: Duration = Duration::from_millis(100);

enum Part {
    /// The stream by name, or one file of the archive that it is.
    Content(String, Result<Content, ReadError>),
    Workbook(OpenWorkbook),
}

pub fn reader(
    name: &str,
    bytes: Text,
    context: &ReadContext,
    log: &dyn LogView,
) -> Result<Box<dyn SourceReader>> {
    let (name, headers) = (name.to_owned(), Headers::new(context, &log.state()));
    let thread = ReadingThread::start(context, move |filler| read(name, bytes, headers, filler))?;
    Ok(Box::new(StreamReader { thread, events: Events::default() }))
}

struct StreamReader {
    thread: ReadingThread,
    events: Events,
}

impl SourceReader for StreamReader {
    /// After a stop, the thread ends by itself, once it has handed over all that it took in.
    fn next(&mut self, wait: Duration, _: &dyn LogView) -> Result<SourceEvent> {
        if let Some(event) = self.events.pop() {
            return Ok(event);
        }
        if let Some(mut window) = self.thread.next(wait)? {
            let (setbacks, is_last) =
                (std::mem::take(&mut window.setbacks), window.end == WindowEnd::Last);
            self.events.add(window);
            for setback in setbacks {
                if let ReadInterruption::Failed { error, .. } = setback {
                    self.events.fail(error, None);
                }
            }
            if is_last {
                self.events.push(SourceEvent::End { is_whole: true });
            }
        }
        Ok(self.events.pop().unwrap_or(SourceEvent::Idle))
    }
}

fn read(
    name: String,
    bytes: Text,
    mut headers: Headers,
    filler: &mut WindowFiller,
) -> Result<(), Abandoned> {
    let ((sender, parts), stop) = (sync_channel(0), filler.context.stop.clone());
    filler.context.unpacker.options.is_stream = true;
    let pump = BlockingReader {
        parts: sender,
        stop: stop.clone(),
        unpacker: filler.context.unpacker.clone(),
    };
    let whole = name.clone();
    if let Err(error) = spawn("pump", move || pump.run(whole, Ok(bytes.into()))) {
        filler.window.fail(&name, error);
    }
    let mut waiting = FlushTimer { since: None, patience: filler.context.buffer_time };
    let base = filler.context.default_namespace.clone();
    let mut placed = headers.sheets_of(&base);
    loop {
        let inputs = match parts.recv_timeout(PAUSE) {
            Ok(Part::Content(name, content)) => {
                vec![(Input::new(name, base.clone(), None), content)]
            }
            Ok(Part::Workbook(mut book)) => {
                filler.window.guesses.append(&mut book.notes);
                sheets_of(&book, &mut placed, filler)
            }
            Err(RecvTimeoutError::Timeout) if !stop.is_requested() => continue,
            Err(_) => return Ok(()),
        };
        for (input, content) in inputs {
            let names = headers.of(&input.namespace);
            match content {
                Ok(content) => read_part(input, content, names, &mut waiting, &stop, filler)?,
                Err(error) => filler.window.fail(&input.name, unreadable(&input.name, error)),
            }
        }
    }
}

/// Their text is in a scratch file, so unlike the stream they can be opened again.
fn sheets_of(
    book: &OpenWorkbook,
    placed: &mut BTreeSet<PlacedSheet>,
    filler: &WindowFiller,
) -> Vec<(Arc<Input>, Result<Content, ReadError>)> {
    let mut sheets = book.objects.clone();
    sheets.retain(|sheet| book.has_rows(sheet));
    place(&filler.context.default_namespace, &mut sheets, |_| None, placed);
    let input = |sheet: Object| {
        let (text, name) = (book.sheets.clone(), sheet_name(&sheet.key).to_owned());
        let open: Opener = Arc::new(move || text.open(&name));
        let namespace = filler.namespace_of(&sheet).to_owned();
        let check = |origin: &SheetOrigin| origin.check_privacy(&namespace, &filler.context);
        let content = sheet.sheet.iter().try_for_each(check).and_then(|()| filler.content(&sheet));
        (Input::new(sheet.key, namespace, Some(open)), content)
    };
    sheets.into_iter().map(input).collect()
}

/// How long the oldest rows that are not sent yet have waited, and may.
struct FlushTimer {
    since: Option<Instant>,
    patience: Duration,
}

fn read_part(
    input: Arc<Input>,
    content: Content,
    names: KnownNames,
    waiting: &mut FlushTimer,
    stop: &Stop,
    filler: &mut WindowFiller,
) -> Result<(), Abandoned> {
    // The files of an archive may differ, and so may what follows them.
    let is_uniform = content.is_typed() && !input.name.contains(archive::SEPARATOR);
    let mut reader = filler.reader(content, &input.name, &input.namespace);
    if let Some(open) = &input.open {
        reader = reader.of_file(filler.context.unpacker.reopener(open.clone()));
    }
    reader.expect_names(names);
    let mut failure = None;
    loop {
        let step = reader.step();
        filler.window.guesses.extend(reader.take_guesses());
        match step {
            Ok(Step::Chunk(chunk)) => {
                waiting.since.get_or_insert_with(|| filler.context.clock.now());
                filler.window.bytes_read += chunk.bytes();
                filler.window.is_uniform = is_uniform;
                filler.push(&input, chunk);
            }
            Ok(Step::Idle) if !stop.is_requested() && failure.is_none() => {}
            Ok(Step::End) => {
                let replaces = filler.context.modes.of(&input.namespace) == WriteMode::Replace;
                let sign = reader.cut_off().filter(|_| replaces).and_then(|sign| match sign {
                    CutOff::Json => Some(refusals::unfinished_json(&input.name)),
                    CutOff::Row => (!filler.context.may_shrink)
                        .then(|| refusals::cut_off(&input.name, refusals::SHORT_ROW)),
                });
                sign.into_iter().for_each(|error| filler.window.fail(&input.name, error));
                return Ok(());
            }
            // The stream is idle from here on, which brings out the whole records before the fault.
            Err(error @ ReadError::Io(_)) if failure.is_none() => failure = Some(error),
            ended => {
                // The bytes cannot be read again, so half a record is kept as a dead letter.
                reader.abandon().into_iter().for_each(|chunk| filler.push(&input, chunk));
                if let Some(error) = failure.or(ended.err()) {
                    filler.window.fail(&input.name, unreadable(&input.name, error));
                }
                return Ok(());
            }
        }
        let now = filler.context.clock.now();
        if waiting.since.take_if(|since| now - *since >= waiting.patience).is_some() {
            filler.send(WindowEnd::Boundary(Urgency::Deliver))?;
        } else if filler.is_full() {
            filler.send(WindowEnd::default())?;
        }
    }
}

/// Does the reads that cannot be interrupted.
struct BlockingReader {
    parts: SyncSender<Part>,
    stop: Stop,

    unpacker: Unpacker,
}

impl BlockingReader {
    fn run(&self, name: String, raw: io::Result<Raw>) {
        if let Err(error) = self.unpack(&name, raw) {
            let _ = self.parts.send(Part::Content(name, Err(error)));
        }
    }

    fn unpack(&self, name: &str, raw: io::Result<Raw>) -> Result<(), ReadError> {
        let open = Arc::new(|| Err(io::ErrorKind::NotSeekable.into()));
        let archive = Object::new(name.into(), String::new(), 0, open);
        let file = match self.unpacker.open(raw?)? {
            Opened::Zip(file) => Arc::new(file),
            Opened::Workbook(workbook) => {
                let (choice, latest) = Default::default();
                let book =
                    OpenWorkbook::read(&archive, workbook, &choice, &self.unpacker, &latest)?;
                let _ = self.parts.send(Part::Workbook(book));
                return Ok(());
            }
            Opened::Content(content) => {
                self.pump(name, content.body);
                return Ok(());
            }
        };
        // The file is held here until the last member has been read.
        let members = archive::members(&archive, &file, None, &self.unpacker)?;
        for member in members.into_iter().take_while(|_| !self.stop.is_requested()) {
            self.run(member.key, (member.open)());
        }
        Ok(())
    }

    /// Hands over a body that never blocks for long, and feeds it until it ends or a stop comes.
    fn pump(&self, name: &str, body: Body) {
        let offer = |body| {
            self.parts
                .send(Part::Content(name.into(), Ok(Content { body, is_packed: false })))
                .is_ok()
        };
        match body {
            Body::Text { mut text, is_utf8 } => {
                let ((sender, blocks), mut buffer) =
                    (Timed::channel(BLOCKS_AHEAD), vec![0; BLOCK_BYTES]);
                if offer(Body::Text {
                    text: Box::new(TimedText { blocks, block: Cursor::default() }),
                    is_utf8,
                }) {
                    self.feed(&sender, || {
                        let read = text.read(&mut buffer)?;
                        Ok((read > 0).then(|| buffer[..read].to_vec()))
                    });
                }
            }
            Body::Sheet(_) => _ = offer(body),
            Body::Typed(mut format) => {
                let (sender, rows) = Timed::channel(1);
                if offer(Body::Typed(Box::new(TimedRows { no_rows: format.no_rows(), rows }))) {
                    self.feed(&sender, || format.next_rows());
                }
            }
        }
    }

    fn feed<T>(&self, sender: &SyncSender<Item<T>>, mut next: impl FnMut() -> Item<T>) {
        while !self.stop.is_requested() {
            let item = match next() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                item => item,
            };
            let has_more = matches!(item, Ok(Some(_)));
            if sender.send(item).is_err() || !has_more {
                return;
            }
        }
    }
}

/// `None` marks the end.
type Item<T> = io::Result<Option<T>>;

/// What the pump has read. It answers `WouldBlock` when that is slow to come.
struct Timed<T> {
    items: Receiver<Item<T>>,
    waited: Duration,
    has_ended: bool,
}

impl<T> Timed<T> {
    fn channel(items_ahead: usize) -> (SyncSender<Item<T>>, Self) {
        let (sender, items) = sync_channel(items_ahead);
        (sender, Self { items, waited: Duration::ZERO, has_ended: false })
    }

    fn next(&mut self) -> Item<T> {
        if self.has_ended {
            return Ok(None);
        }
        let start = Instant::now();
        let item = self.items.recv_timeout(PAUSE.saturating_sub(self.waited));
        self.waited += start.elapsed();
        // A pump that was told to stop has not seen the end of the stream either.
        let Ok(item) = item else {
            self.waited = Duration::ZERO;
            return Err(io::ErrorKind::WouldBlock.into());
        };
        item.inspect(|item| self.has_ended = item.is_none())
    }
}

struct TimedText {
    blocks: Timed<Vec<u8>>,
    block: Cursor<Vec<u8>>,
}

impl Read for TimedText {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.blocks.next()?.unwrap_or_default());
        }
        self.block.read(out)
    }
}

struct TimedRows {
    no_rows: TypedRows,
    rows: Timed<TypedRows>,
}

impl FormatReader for TimedRows {
    fn no_rows(&self) -> TypedRows {
        self.no_rows.slice(0..0)
    }

    fn next_rows(&mut self) -> io::Result<Option<TypedRows>> {
        self.rows.next()
    }
}
