//! Reads what is new in files and objects, one after the other.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::sync::Arc;

use skippr_decode::{Opened, Position, Raw};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Namespace, State};

use super::ahead::Ahead;
use super::landed::LandedObjects;
use super::progress::{is_replaced, pending};
use super::reading::{Interrupted, ObjectRead};
use super::sheet_history::Workbooks;
use super::xml_records::KnownRecords;
use super::{Listing, Object, ObjectList, ObjectSource, archive, held, reread, routing};
use crate::adapters::headers::Headers;
use crate::adapters::window::{Abandoned, WindowFiller};
use crate::{ReadContext, lineage};

/// After this many failures in a row, the network or a permission is at fault, and the rest would
/// fail too.
const MAX_FAULTS_IN_A_ROW: usize = 8;

/// The objects that an earlier try within one scan has given up on.
#[derive(Clone, Default)]
pub(super) struct SkippedObjects {
    pub failed: HashSet<String>,
    /// The families that are being written or rotated, and are left for later.
    pub postponed: HashSet<String>,
}

/// One read through the objects of a listing.
pub(super) struct Scan {
    pub(super) source: Arc<dyn ObjectSource>,
    objects: ObjectList,
    passed_over: SkippedObjects,
    /// The checkpoints that hold a record back, each with whether its file is lost.
    holders: Vec<(String, bool)>,
    /// Rotated files that were found to be copies, each with the key of its original.
    pub(super) twins: Vec<(Object, String)>,
    pub(super) landed: LandedObjects,
    pub(super) rules: Rules,
    pub(super) xml_records: KnownRecords,
    pub(super) headers: Headers,
    pub(super) workbooks: Workbooks,
}

/// What the config and the state say of how files land.
pub(super) struct Rules {
    pub lands_repeats: bool,
    /// Some table has rows that a `replace` would delete.
    pub has_delivered_rows: bool,
    pub has_lineage: bool,
    /// Earlier rows name their file, as far as the schemas tell.
    pub had_lineage: bool,
    pub conceals: bool,
    /// A compressed file is one commit up to this much text. A longer one is checked whole first.
    pub unchecked_bytes: u64,
}

impl Scan {
    pub fn plan(
        source: Arc<dyn ObjectSource>,
        context: &ReadContext,
        listing: &Listing,
        state: &State,

        passed_over: &SkippedObjects,
        warn: impl FnMut(String),
    ) -> Result<Self> {
        let (name, modes) = (&context.default_namespace, &context.modes);
        let checkpoints = &state.checkpoints;
        let is_ours = |object: &Object| {
            context.is_share(object.family()) && !passed_over.failed.contains(&object.key)
        };
        let is_always_read = |object: &Object| is_replaced(object, name, modes, checkpoints);
        // An empty file keeps its checkpoint, since it may be about to get its text back.
        let has_news = |object: &Object| {
            object.bytes > 0
                || is_always_read(object)
                || (object.is_selected && !checkpoints.contains_key(&object.key))
        };
        let (listed, is_candidate) = (&listing.objects, |it: &Object| is_ours(it) && has_news(it));
        let objects = match &context.reread {
            Some(reread) => reread::chosen(listed, is_candidate, checkpoints, reread, context)?,
            None => pending(listed, is_candidate, checkpoints, is_always_read, warn)?,
        };
        let mut holders = held::holders(&listing.objects, listing.is_gone.as_deref(), checkpoints);
        holders.retain(|(key, _)| context.is_share(key) && context.reread.is_none());
        let landed = match objects.is_empty() && holders.is_empty() {
            true => LandedObjects::new(Default::default(), Default::default()),
            false => LandedObjects::new(checkpoints.clone(), listed.clone()),
        };
        let mut columns = state.namespaces.values().flat_map(|saved| &saved.schema.fields);
        let rules = Rules {
            lands_repeats: listing.lands_repeats,
            has_delivered_rows: state
                .namespaces
                .values()
                .flat_map(Namespace::queues)
                .any(|queue| queue.sealed_rows() > 0),
            has_lineage: context.has_lineage,
            had_lineage: columns.any(|column| column.name == lineage::SOURCE),
            conceals: context.conceals,
            unchecked_bytes: context.commit_bytes,
        };
        Ok(Self {
            source,
            headers: if objects.is_empty() {
                Headers::default()
            } else {
                Headers::new(context, state)
            },
            objects,
            passed_over: passed_over.clone(),
            holders,
            twins: Vec::new(),
            landed,
            rules,
            xml_records: KnownRecords::new(),
            workbooks: Workbooks::default(),
        })
    }

    pub fn objects(&self) -> &ObjectList {
        &self.objects
    }

    pub(super) fn run(mut self, filler: &mut WindowFiller) -> Result<(), Abandoned> {
        let objects = std::mem::take(&mut self.objects);
        if objects.iter().any(|object| !self.landed.checkpoints.contains_key(&object.key)) {
            self.landed.index_now();
        }
        self.read(objects, filler)?;
        for (twin, original) in std::mem::take(&mut self.twins) {
            // The copy may still be needed until its original has landed.
            if !self.is_passed_over(&twin) && !self.passed_over.failed.contains(&original) {
                let mut reading = ObjectRead::new(twin, &mut self, filler);
                let outcome = reading.skip_as_copy_of(&original);
                reading.conclude(outcome)?;
            }
        }
        if self.passed_over.postponed.is_empty()
            && let Err(error) = held::bury(&self.holders, &mut self.landed, filler)
        {
            filler.window.fail("", error);
        }
        Ok(())
    }

    /// A log waits for its rotated files, so that its records land in their order.
    fn is_passed_over(&self, object: &Object) -> bool {
        self.passed_over.postponed.contains(object.family())
            || self.passed_over.failed.contains(&object.key)
    }

    pub(super) fn postpone(&mut self, object: &Object) {
        self.passed_over.postponed.insert(object.family().into());
    }

    /// Returns whether all objects were read to their ends.
    fn read(
        &mut self,
        mut objects: ObjectList,
        filler: &mut WindowFiller,
    ) -> Result<bool, Abandoned> {
        let count = objects.len();
        routing::screen(&mut objects, &self.landed.checkpoints, filler);
        let (mut is_whole, mut left, mut faults_in_a_row) =
            (objects.len() == count, objects.len(), 0);
        for (object, raw) in Ahead::new(objects.iter()) {
            if faults_in_a_row == MAX_FAULTS_IN_A_ROW {
                let error =
                    Error::new(ErrorKind::Retry, format!("{left} more objects were not tried"))
                        .cause(format!("the {MAX_FAULTS_IN_A_ROW} before them all failed"))
                        .fix("fix that and run again, or leave those out with `exclude`");
                filler.window.fail(&object.key, error);
                return Ok(false);
            }
            left -= 1;
            if self.is_passed_over(&object) {
                is_whole = false;
                continue;
            }
            let (key, is_remote) = (object.key.clone(), object.is_remote);
            let mut reading = ObjectRead::new(object, self, filler);
            let outcome = reading.run(raw);
            is_whole &= matches!(outcome, Ok(true));
            match reading.conclude(outcome)? {
                None => faults_in_a_row = 0,
                Some(kind) => {
                    faults_in_a_row += usize::from(is_remote && kind != ErrorKind::Data);
                    self.passed_over.failed.insert(key);
                }
            }
        }
        Ok(is_whole)
    }
}

impl ObjectRead<'_> {
    /// Returns whether the object was read to its end.
    fn run(&mut self, raw: Option<io::Result<Raw>>) -> Result<bool, Interrupted> {
        if self.object.bytes == 0 {
            return self.note_empty().map(|()| true);
        }
        match self.open(raw)? {
            Opened::Content(content) => self.read_records(content),
            Opened::Zip(_) | Opened::Workbook(_) if self.skip_if_unwanted() => Ok(true),
            Opened::Zip(file) => self.read_members(Arc::new(file)),
            Opened::Workbook(workbook) => self.read_sheets(workbook),
        }
    }

    fn read_members(&mut self, file: Arc<File>) -> Result<bool, Interrupted> {
        let (source, unpacker) = (&*self.scan.source, &self.filler.context.unpacker);
        self.read_parts(archive::members(&self.object, &file, Some(source), unpacker)?)
    }

    /// An archive or a workbook counts as read only once all of its members are.
    pub fn read_parts(&mut self, members: Vec<Object>) -> Result<bool, Interrupted> {
        let WindowFiller { context, window, .. } = &mut *self.filler;
        let ReadContext { default_namespace: namespace, modes, .. } = &*context;
        let Scan { landed, passed_over, .. } = &mut *self.scan;
        landed.list_members(&members);
        let members = ObjectList::from_iter(members);
        // The archive's own checkpoint stays, since members that are not chosen may have changed.
        if let Some(reread) = &context.reread {
            let chosen = reread::chosen(&members, |_| true, &landed.checkpoints, reread, context)?;
            return Ok(self.scan.read(chosen, self.filler)?);
        }
        let is_always_read =
            |member: &Object| is_replaced(member, namespace, modes, &landed.checkpoints);
        let is_untried = |member: &Object| !passed_over.failed.contains(&member.key);
        let has_failed = !members.iter().all(|member| is_untried(&member));
        let new = pending(&members, is_untried, &landed.checkpoints, is_always_read, |warning| {
            window.warnings.push(warning)
        })?;
        // The archive's identity is saved first, so that its members follow it if it is renamed.
        self.advance(Position::default(), false)?;
        let unpacked: u64 = new.iter().map(|member| member.bytes).sum();
        let outer = self.filler.byte_weight;
        self.filler.byte_weight *= self.object.bytes as f64 / unpacked.max(1) as f64;
        let is_whole = self.scan.read(new, self.filler)? && !has_failed;
        (self.filler.byte_weight, self.bytes_reported) = (outer, self.object.bytes);
        self.advance(Position::default(), is_whole).map(|()| is_whole)
    }
}
