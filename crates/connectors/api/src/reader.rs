//! One scan. Only a reply shows whether a URL serves a file or pages, so it first asks for each that
//! may be a file. It then reads the files, and then the pages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use skippr_connector::adapters::objects::{self, Object};
use skippr_connector::adapters::table_scans::{self, ScanCallback, TableScan};
use skippr_connector::{
    Capabilities, InputError, LogView, Notice, ReadContext, ReadMode, Reread, STACK_BYTES, Source,
    SourceEvent, SourceReader, WriteMode,
};
use skippr_error::{Context, Error, Result, shell_word};
use skippr_wal::{Checkpoint, Checkpoints};

use crate::client::Session;
use crate::files::{self, Content, Files};
use crate::job::Job;
use crate::progress::{has_listings, key_prefix};
use crate::reply::Reply;
use crate::scan;
use crate::source::ApiSource;

/// What the reader's threads share.
struct Scan {
    source: Arc<ApiSource>,
    session: Session,
    context: ReadContext,
}

/// The resources, by what they serve.
#[derive(Default)]
struct Sorted {
    files: Vec<Object>,
    /// Each resource's index, with its first reply if that has been fetched.
    pages: Vec<(usize, Option<Reply>)>,
    failures: Vec<InputError>,
}

enum Phase {
    Asking(Receiver<Sorted>),
    /// They come first, since their adapter may have a `replace` start again.
    Files(Box<dyn SourceReader>),
    Pages(Box<dyn SourceReader>),
}

pub(crate) struct ApiReader {
    scan: Arc<Scan>,
    phase: Phase,
    pages: Vec<(usize, Option<Reply>)>,
    events: VecDeque<SourceEvent>,
}

impl ApiReader {
    pub fn start(source: Arc<ApiSource>, context: &ReadContext, log: &dyn LogView) -> Result<Self> {
        let session =
            Session::new(source.client.clone(), context.stop.clone(), context.unpacker.clone());
        let scan = Arc::new(Scan { source, session, context: context.clone() });
        let (mut sorted, mut unknown, mut checkpoints) =
            (Sorted::default(), Vec::new(), Checkpoints::new());
        for index in 0..scan.source.resources.len() {
            let (job, state) = (scan.job(index), log.state());
            let key = files::key(&job)?;
            let has_had_pages = has_listings(job.namespace, &state.checkpoints);
            if !context.is_share(job.namespace) {
                continue;
            } else if job.resource.may_be_file()
                && (!has_had_pages || job.resource.is_file(&context.unpacker.options))
            {
                checkpoints.extend(state.checkpoints.get(&key).map(|saved| (key, saved)));
                unknown.push(index);
            } else {
                sorted.pages.push((index, None));
            }
        }
        let ((sender, answer), shared) = (channel(), scan.clone());
        let ask = move || sender.send(shared.sort(unknown, &checkpoints, sorted)).is_ok();
        std::thread::Builder::new()
            .name("download".into())
            .stack_size(STACK_BYTES)
            .spawn(ask)
            .context(|| "cannot start a thread")?;
        Ok(Self { scan, phase: Phase::Asking(answer), pages: Vec::new(), events: VecDeque::new() })
    }

    fn read_files(&mut self, sorted: Sorted, log: &dyn LogView) -> Result<()> {
        let Scan { source, session, context } = &*self.scan;
        self.events.extend(
            session.take_warnings().into_iter().map(Notice::Warning).map(SourceEvent::Notice),
        );
        self.events.extend(sorted.failures.into_iter().map(SourceEvent::Failed));
        self.pages = sorted.pages;
        if sorted.files.is_empty() {
            return self.read_pages(log);
        }
        let mut context = ReadContext { worker: None, ..context.clone() };
        // The engine asks for a reread only if the config shows that the inputs are files.
        if context.mode == ReadMode::Audit && context.reread.is_none() {
            let stopped = context.stopped_namespaces.clone();
            let is_chosen = Box::new(move |_: &str, namespace: &str| !stopped.contains(namespace));
            context.reread = Some(Arc::new(Reread {
                is_chosen,
                takes_corrections: true,
                drops_missing: true,
                ranks: Default::default(),
            }));
        }
        let files = Files {
            objects: sorted.files,
            sheets: source.sheets.clone(),
            lands_repeats: source.lands_repeats,
        };
        self.phase = Phase::Files(objects::reader(Arc::new(files), &context, log)?);
        Ok(())
    }

    fn read_pages(&mut self, log: &dyn LogView) -> Result<()> {
        self.pages.sort_by_key(|(index, _)| *index);
        let table = |(index, first): (usize, Option<Reply>)| {
            let (scan, namespace) = (self.scan.clone(), self.scan.job(index).namespace.to_owned());
            let saved = log.state().checkpoints.with_prefix(&key_prefix(&namespace)).collect();
            let read = move |_: Option<Checkpoint>, _: &WriteMode, callback: &mut ScanCallback| {
                scan::read(&scan.source.family(), &scan.job(index), saved, first, callback)
                    .map(|()| None)
            };
            TableScan {
                key: format!("api:{namespace}"),
                namespace,
                is_uniform: false,
                read: Box::new(read),
            }
        };
        let scans = std::mem::take(&mut self.pages).into_iter().map(table).collect();
        // Even in a merge, no record may be committed without the checkpoint that remembers it. A
        // record that went back to its remembered version would not land again.
        let commits_only_when_asked = Capabilities::default();
        self.phase = Phase::Pages(table_scans::reader(
            scans,
            commits_only_when_asked,
            &self.scan.context,
            log,
        )?);
        Ok(())
    }
}

impl Scan {
    fn job(&self, index: usize) -> Job<'_> {
        Job::new(
            &self.source.resources[index],
            &self.session,
            &self.context,
            &self.source.accepted_changes,
        )
    }

    /// The advice for files names ways on that need the config to show that the inputs are files.
    fn with_own_advice(&self, mut failure: InputError) -> InputError {
        let is_for_files = failure.error.fix.as_ref().is_some_and(|fix| fix.contains("--input"));
        if is_for_files && !self.source.capabilities().has_named_inputs {
            let namespace =
                shell_word(failure.namespace.as_ref().unwrap_or(&self.context.default_namespace));
            failure.error.fix = Some(format!(
                "use write_mode: replace or merge; or replace its rows this once with \
                    `skipprd reload -p {} --namespace {namespace} --drop-missing`",
                self.context.pipeline_name
            ));
        }
        failure
    }

    fn sort(&self, unknown: Vec<usize>, checkpoints: &Checkpoints, mut sorted: Sorted) -> Sorted {
        for index in unknown {
            let job = self.job(index);
            match files::fetch(&job, &self.source.sheets, checkpoints) {
                Ok(Content::Pages(first)) => sorted.pages.push((index, Some(first))),
                Ok(Content::Files(objects)) => sorted.files.extend(objects),
                // A workbook may feed other namespaces than its own.
                Err(error) => {
                    let may_feed_others = !checkpoints.is_empty();
                    let namespace = (!may_feed_others).then(|| job.namespace.into());
                    sorted.failures.push(InputError { error, namespace });
                }
            }
        }
        sorted
    }
}

impl SourceReader for ApiReader {
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent> {
        if let Some(event) = self.events.pop_front() {
            return Ok(event);
        }
        match &mut self.phase {
            Phase::Asking(_) if self.scan.context.stop.is_requested() => {
                return Ok(SourceEvent::End { is_whole: false });
            }
            Phase::Asking(answer) => match answer.recv_timeout(wait) {
                Ok(sorted) => self.read_files(sorted, log)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::state("a download stopped before its end")
                        .fix("report this as a bug; nothing that was committed is lost"));
                }
            },
            Phase::Files(reader) => match reader.next(wait, log)? {
                SourceEvent::End { is_whole: true } if !self.pages.is_empty() => {
                    self.read_pages(log)?
                }
                SourceEvent::Failed(failure) => {
                    return Ok(SourceEvent::Failed(self.scan.with_own_advice(failure)));
                }
                event => return Ok(event),
            },
            Phase::Pages(reader) => return reader.next(wait, log),
        }
        Ok(self.events.pop_front().unwrap_or(SourceEvent::Idle))
    }
}
