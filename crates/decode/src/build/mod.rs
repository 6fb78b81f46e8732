//! Fills Arrow columns from a shred.
//!
//! Every value goes to its column, or to a sibling, or else its record is rejected. The builder
//! checks that itself, so no fault in inference can drop a value.

mod constants;
mod route;
mod scalars;
mod sparse;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use arrow_array::{ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, Fields};
use skippr_schema::{DateFormat, Field, Key, Side, Spelling, Type};

use crate::cell::{Cell, Token};
use crate::options::Limits;
use crate::reject::{Reason, Reject};
use crate::shred::{Node, NodeId, ROOT, Renderer, Shred};
pub(crate) use constants::Constants;
use skippr_columnar::arrow::{self, Columns, NullArrays};

pub struct Built {
    pub rows: RecordBatch,
    /// In input order.
    pub rejects: Vec<Reject>,
    /// The columns that cells have missed for want of a decision, each with the reason.
    pub doubts: BTreeSet<(String, &'static str)>,
}

/// `contract` says that a value with no column breaks `on_schema_change`, not the column limit.
pub fn build(
    text: &[u8],
    shred: &Shred,
    columns: &Columns,
    contract: bool,
    limits: &Limits,
) -> Result<Built, ArrowError> {
    let mut builder = Builder::new(text, shred, columns, contract, limits);
    let fields = &columns.stored.fields;
    let mut records = Cow::Borrowed(&shred.nodes[ROOT].cells[..]);
    let mut rejects = shred.rejects.clone();
    builder.refuse_unknown_keys(fields);
    loop {
        let arrays = builder.columns_of(shred, &records)?;
        if builder.refusals.is_empty() {
            builder.refuse_missing_keys(&arrays, &records);
        }
        let mut refusals = std::mem::take(&mut builder.refusals);
        if refusals.is_empty() {
            let built = Built::new(columns, arrays, records.len(), rejects)?;
            return Ok(Built { doubts: builder.doubts, ..built });
        }
        refusals.sort_by_key(|&(position, _)| position);
        records.to_mut().retain(|record| {
            let first = refusals.partition_point(|&(position, _)| position < record.start);
            let refusal = refusals.get(first).filter(|(at, _)| record.contains(*at));
            let reject = |(_, reason): &(u32, Reason)| {
                shred.reject_of(*record, reason.clone(), builder.text)
            };
            rejects.extend(refusal.map(reject));
            refusal.is_none()
        });
    }
}

/// `None` if more columns could change the result.
pub fn build_if_all_fit(
    text: &[u8],
    shred: &Shred,
    columns: &Columns,
    limits: &Limits,
) -> Option<Built> {
    let (mut builder, fields, records) = (
        Builder::new(text, shred, columns, false, limits),
        &columns.stored.fields,
        &shred.nodes[ROOT].cells,
    );
    builder.refuse_unknown_keys(fields);
    builder.refusals.is_empty().then_some(())?;
    let arrays = builder.columns_of(shred, records).ok()?;
    builder.refuse_missing_keys(&arrays, records);
    (builder.refusals.is_empty() && !builder.has_made_do && builder.doubts.is_empty())
        .then(|| Built::new(columns, arrays, records.len(), shred.rejects.clone()))?
        .ok()
}

impl Built {
    fn new(
        columns: &Columns,
        arrays: Vec<ArrayRef>,
        rows: usize,
        mut rejects: Vec<Reject>,
    ) -> Result<Self, ArrowError> {
        rejects.sort_by_key(|reject| reject.range.start);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(Self {
            rows: RecordBatch::try_new_with_options(columns.arrow.clone(), arrays, &options)?,
            rejects,
            doubts: BTreeSet::new(),
        })
    }
}

struct Builder<'a> {
    text: &'a [u8],
    nodes: &'a [Node],
    columns: &'a Columns,
    contract: bool,
    limits: &'a Limits,
    /// Positions of values that no column takes. Their records are left out of the next attempt.
    refusals: Vec<(u32, Reason)>,
    /// Some value went to a sibling that is not of its own type.
    has_made_do: bool,
    dates: Option<&'a DateFormat>,
    doubts: BTreeSet<(String, &'static str)>,
}

/// The members of some nodes, by key. One column may be fed by several spellings' nodes.
type Members<'a> = AHashMap<&'a Key, Vec<NodeId>>;

impl<'a> Builder<'a> {
    fn new(
        text: &'a [u8],
        shred: &'a Shred,
        columns: &'a Columns,
        contract: bool,
        limits: &'a Limits,
    ) -> Self {
        Self {
            text: shred.text(text),
            nodes: &shred.nodes,
            columns,
            contract,
            limits,
            refusals: Vec::new(),
            has_made_do: false,
            dates: shred.dates.as_deref(),
            doubts: BTreeSet::new(),
        }
    }

    /// The top-level arrays of `records`, which are some or all of the shred's.
    fn columns_of(&mut self, shred: &Shred, records: &[Cell]) -> Result<Vec<ArrayRef>, ArrowError> {
        let columns = self.columns;
        let mut arrays =
            self.fields(&columns.stored.fields, &columns.arrow.fields, records, &[ROOT])?;
        let Some(constants) = &shred.constants else { return Ok(arrays) };
        let constants = Constants::build(constants, columns, self.contract, self.limits)?;
        self.has_made_do |= constants.has_made_do;
        match &constants.refusal {
            // A position within the record, since its start may be the end of the one before.
            Some(reason) => self
                .refusals
                .extend(records.iter().map(|record| (record.start + 1, reason.clone()))),
            None => constants.fill(&mut arrays, records.len())?,
        }
        Ok(arrays)
    }

    /// The one node in `sources`, if `cells` are just its own.
    fn sole(&self, sources: &[NodeId], cells: &[Cell]) -> Option<&'a Node> {
        let &[only] = sources else { return None };
        Some(&self.nodes[only]).filter(|node| std::ptr::eq(cells, &node.cells[..]))
    }

    /// The nodes of one column are spelled alike.
    fn spelling(&self, sources: &[NodeId]) -> Spelling {
        sources.first().map(|&id| self.nodes[id].spelling).unwrap_or_default()
    }

    fn members(&self, sources: &[NodeId]) -> Members<'a> {
        let mut members = Members::new();
        for &id in sources.iter().flat_map(|&source| &self.nodes[source].members) {
            members.entry(&self.nodes[id].key).or_default().push(id);
        }
        members
    }

    /// One array per field, each with one slot per cell of `parents`.
    fn fields(
        &mut self,
        fields: &[Field],
        targets: &Fields,
        parents: &[Cell],
        sources: &[NodeId],
    ) -> Result<Vec<ArrayRef>, ArrowError> {
        let (members, has_all_parents) =
            (self.members(sources), self.sole(sources, parents).is_some());
        let mut arrays: Vec<Option<ArrayRef>> = vec![None; fields.len()];
        for (index, field) in fields.iter().enumerate() {
            // An XML element with no attribute is its own text.
            let is_plain = |parent: &Cell| parent.token == Token::Untyped;
            let plain =
                if field.is_xml_text() && parents.iter().any(is_plain) { sources } else { &[] };
            let keyed = field.keys.iter().filter_map(|key| members.get(key)).flatten();
            let sources: Vec<NodeId> = keyed.chain(plain).copied().collect();
            if sources.is_empty() {
                continue;
            }
            let only = (sources.len() == 1 && plain.is_empty() && field.displaced_by.is_empty())
                .then(|| &self.nodes[sources[0]].cells[..]);
            if let Some(cells) = only
                && let Some(array) = self.sparse_array(field, cells, parents, &sources)?
            {
                arrays[index] = Some(array);
                continue;
            }
            // No object has two cells of one node, so as many cells as objects are one to each.
            let paired = only.filter(|cells| has_all_parents && cells.len() == parents.len());
            let mut cells =
                paired.map_or_else(|| self.gather(field, fields, &members, parents), Cow::Borrowed);
            if !plain.is_empty() {
                let or_own = |(at, parent): (usize, &Cell)| match is_plain(parent) {
                    true => *parent,
                    false => cells.get(at).copied().unwrap_or(Cell::ABSENT),
                };
                cells = parents.iter().enumerate().map(or_own).collect();
            }
            for (sibling, cells) in self.divert(field, fields, &mut cells, &sources) {
                arrays[sibling] = Some(self.array(&fields[sibling], None, &cells, &sources)?);
            }
            arrays[index] = Some(self.array(field, None, &cells, &sources)?);
        }
        let mut nulls = NullArrays::new(parents.len());
        let or_nulls = |(array, target): (Option<ArrayRef>, &Arc<arrow_schema::Field>)| {
            array.unwrap_or_else(|| nulls.of(target.data_type()))
        };
        Ok(arrays.into_iter().zip(targets).map(or_nulls).collect())
    }

    /// The array of `field`, or of its elements if their type is given. Every cell fits.
    fn array(
        &mut self,
        field: &Field,
        element: Option<&Type>,
        cells: &[Cell],
        sources: &[NodeId],
    ) -> Result<ArrayRef, ArrowError> {
        let has_no_null = self.sole(sources, cells).is_some_and(|node| node.summary.has_no_null);
        let nulls = || {
            (!has_no_null).then_some(())?;
            let valid = BooleanBuffer::collect_bool(cells.len(), |at| !cells[at].is_null());
            Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
        };
        Ok(match element.unwrap_or(&field.ty) {
            Type::Struct(fields) => {
                let targets = arrow::fields(fields);
                let children = self.fields(fields, &targets, cells, sources)?;
                Arc::new(StructArray::try_new(targets, children, nulls())?)
            }
            Type::Array(inner) => {
                let Items { cells, offsets, sources } =
                    self.elements(field.repeats && element.is_none(), cells, sources);
                let values = self.array(field, Some(inner), &cells, &sources)?;
                Arc::new(ListArray::try_new(arrow::element(inner), offsets, values, nulls())?)
            }
            Type::Map(key, value) => {
                let (keys, values) =
                    (self.map_keys(cells, sources), self.elements(false, cells, sources));
                let children = vec![
                    self.array(field, Some(key), &keys.cells, &keys.sources)?,
                    self.array(field, Some(value), &values.cells, &values.sources)?,
                ];
                let fields = arrow::entry_fields(key, value);
                let entries = StructArray::try_new(fields.clone(), children, None)?;
                let offsets = keys.offsets;
                Arc::new(MapArray::try_new(
                    arrow::entries(fields),
                    offsets,
                    entries,
                    nulls(),
                    false,
                )?)
            }
            scalar => {
                let node = if let &[only] = sources { Some(&self.nodes[only]) } else { None };
                let spelling = self.spelling(sources);
                let is_spelled = spelling.numbers.side() == Side::Second
                    || sources.iter().any(|&id| self.nodes[id].summary.is_spelled);
                let (spelling, dates) =
                    (is_spelled.then_some(spelling), self.dates.filter(|_| scalar.is_moment()));
                let (text, renderer) = (self.text, Renderer { nodes: self.nodes, text: self.text });
                let source = scalars::Source {
                    text,
                    cells,
                    field,
                    node,
                    spelling,
                    dates,
                    renderer,
                    sources,
                };
                source.array(scalar, nulls, self.limits)?
            }
        })
    }

    /// The cells of these nodes, in the order of the text.
    fn cells_of(&self, sources: &[NodeId]) -> Cow<'a, [Cell]> {
        if let &[only] = sources {
            return Cow::Borrowed(&self.nodes[only].cells);
        }
        let mut cells: Vec<Cell> =
            sources.iter().flat_map(|&id| &self.nodes[id].cells).copied().collect();
        cells.sort_by_key(|cell| cell.start);
        Cow::Owned(cells)
    }

    /// The elements of arrays, or the values of maps. With `repeats`, any other value is its own.
    fn elements(&self, repeats: bool, containers: &[Cell], sources: &[NodeId]) -> Items<'a> {
        let inner = sources.iter().filter_map(|&id| self.nodes[id].items).collect();
        let mut items = self.items(containers, inner, repeats);
        items.sources.extend(sources.iter().filter(|_| repeats));
        items
    }

    fn map_keys(&self, maps: &[Cell], sources: &[NodeId]) -> Items<'a> {
        self.items(maps, sources.iter().filter_map(|&id| self.nodes[id].map_keys).collect(), false)
    }

    fn items(&self, containers: &[Cell], sources: Vec<NodeId>, repeats: bool) -> Items<'a> {
        let all = self.cells_of(&sources);
        let is_own_item = |cell: &Cell| repeats && cell.token != Token::Array && !cell.is_null();
        let mut next = 0;
        // Most hold only a few, which are counted with no branch to guess.
        let mut pass = |position: u32, is_start: bool| {
            // As a rule no item stands between two containers.
            if is_start && all.get(next).is_none_or(|item| item.start >= position) {
                return next;
            }
            while let Some(few) = all[next..].first_chunk::<4>() {
                let count = few.iter().filter(|item| item.start < position).count();
                next += count;
                if count < few.len() {
                    return next;
                }
            }
            next += all[next..].iter().take_while(|item| item.start < position).count();
            next
        };
        let span = |container: &Cell| pass(container.start, true)..pass(container.end, false);
        let spans: Vec<Range<usize>> = containers.iter().map(span).collect();
        let held = |at: usize| {
            if is_own_item(&containers[at]) {
                &containers[at..=at]
            } else {
                &all[spans[at].clone()]
            }
        };
        let offsets = OffsetBuffer::from_lengths((0..containers.len()).map(|at| held(at).len()));
        // As a rule every item has its container here, and none need be copied.
        let is_all = !repeats && offsets.last() == Some(&(all.len() as i32));
        let cells =
            if is_all { all } else { (0..containers.len()).flat_map(held).copied().collect() };
        Items { cells, offsets, sources }
    }
}

/// What some containers hold.
struct Items<'a> {
    cells: Cow<'a, [Cell]>,
    /// Where each container's cells start.
    offsets: OffsetBuffer<i32>,
    sources: Vec<NodeId>,
}
