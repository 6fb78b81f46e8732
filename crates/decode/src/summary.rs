//! Sums up each field of a shred, on the core that has parsed it.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use skippr_schema::names::{is_normal, stem};
use skippr_schema::{DateFormat, Form, Origin, Shape, Tally};

use crate::cell::{Cell, Detail, Token};
use crate::chunk::Chunk;
use crate::parsed::{self, Parsed};
use crate::shred::{Node, NodeId, Shred};

const TELLING_PERCENTAGES: usize = 100;

#[derive(Clone, Debug, Default)]
pub(crate) struct Summary {
    pub shapes: Vec<Shape>,
    /// Only of untyped cells.
    pub tally: Tally,
    /// Some cell is a number or a date only once it is spelled plainly.
    pub is_spelled: bool,
    pub parsed: Parsed,
    /// False if that is not known.
    pub has_no_null: bool,
    /// Each cell is null, or text with no escape.
    pub is_plain_text: bool,
    pub objects: usize,
    pub arrays: usize,
    pub maps: usize,
    /// Some container's contents were not all noted.
    pub partial: bool,
    /// Members that give one name and stand in one object.
    pub clashes: Vec<(NodeId, NodeId)>,
}

impl Shred {
    /// `examines` takes the second look at each value that some types call for.
    pub fn summarize(&mut self, chunk_text: &[u8], examines: bool) {
        if let Some(constants) = &mut self.constants {
            constants.dates.clone_from(&self.dates);
            constants.summarize(&[], examines);
        }
        let summary = |node: &Node| {
            let (cells, text) = (&node.cells, self.text(chunk_text));
            let dates = self.dates.as_deref();
            let mut summary = match examines || self.is_typed {
                is_examined if is_examined || dates.is_some() => {
                    examine(cells, text, is_examined, dates)
                }
                _ => summarize(cells, text),
            };
            summary.is_spelled = summary.shapes.iter().any(|shape| shape.is_spelled());
            if self.has_cells() {
                summary.tally = summary.tally(cells, text, dates);
            }
            Summary { clashes: clashes(&self.nodes, node), ..summary }
        };
        let summaries: Vec<Summary> = self.nodes.iter().map(summary).collect();
        self.nodes.iter_mut().zip(summaries).for_each(|(node, summary)| node.summary = summary);
    }

    /// Takes the second look at each value that columns from typed inputs call for, or `date_format`.
    pub fn look_again(&mut self, chunk: &Chunk, examines: bool, dates: Option<&Arc<DateFormat>>) {
        self.dates = dates.cloned();
        if dates.is_some() || (examines && !self.is_typed) {
            self.summarize(&chunk.text, examines);
        }
    }
}

impl Summary {
    /// Each shape counts once, which is free. Cells are counted only where they may disagree, or too few may tell.
    fn tally(&self, cells: &[Cell], text: &[u8], dates: Option<&DateFormat>) -> Tally {
        let (mut of_shapes, mut of_cells, mut scratch) =
            (Tally::default(), Tally::default(), Vec::new());
        self.shapes.iter().for_each(|&shape| of_shapes.add(shape));
        of_shapes.text_cells *= cells.len() as u64;
        let is_text = |shape: &Shape| matches!(shape.form, Form::Text | Form::NullWord);
        if self.shapes.iter().all(is_text)
            && let Some(of_shares) = tally_of_percentages(cells, text)
        {
            return of_shares;
        }
        if !self.is_spelled && !of_shapes.has_only_ambiguous_numbers() {
            return of_shapes;
        }
        for cell in cells {
            let Some(shape) = cell.shape(text, &mut scratch) else { continue };
            of_cells.add(cell.obeying(shape, dates, text));
            if of_cells.suffices_for(&of_shapes) {
                of_cells.merge(&of_shapes);
                break;
            }
        }
        of_cells
    }

    #[inline(never)]
    fn note(&mut self, cell: Cell, text: &[u8], scratch: &mut Vec<u8>, last_code: &mut u64) {
        let Some(shape) = cell.shape(text, scratch) else { return self.count_containers(cell, 1) };
        if std::mem::replace(last_code, shape.code()) != *last_code && !self.shapes.contains(&shape)
        {
            self.shapes.push(shape);
        }
    }

    #[inline(always)]
    fn count_containers(&mut self, cell: Cell, count: usize) {
        self.objects += count * usize::from(cell.token == Token::Object);
        self.arrays += count * usize::from(cell.token == Token::Array);
        self.maps += count * usize::from(cell.token == Token::Map);
        self.partial |= cell.detail == Detail::Partial;
    }
}

/// `14,20%` stays text, and yet shows how its file spells numbers.
fn tally_of_percentages(cells: &[Cell], text: &[u8]) -> Option<Tally> {
    let figure = |cell: &Cell| text[cell.span()].trim_ascii_end().strip_suffix(b"%");
    let values = cells.iter().filter(|cell| !cell.is_null());
    values.clone().next().filter(|first| first.token == Token::Untyped).and_then(figure)?;
    let mut tally = Tally::default();
    let figures = values.take(TELLING_PERCENTAGES).filter_map(figure);
    figures.for_each(|figure| tally.add(Shape::of(figure, Origin::Cell)));
    Some(tally)
}

/// The first value says which reader is likely to take the rest.
fn summarize(cells: &[Cell], text: &[u8]) -> Summary {
    let (mut summary, mut scratch, mut last_code) = (Summary::default(), Vec::new(), u64::MAX);
    let Some(&first) = cells.iter().find(|cell| !cell.is_null()) else { return summary };
    let (token, shape) = (first.token, first.shape(text, &mut scratch));
    let is_like_first = |cell: &Cell| (cell.token == token) & (cell.detail == Detail::Plain);
    let (alike, nulls) = cells.iter().fold((0, 0), |(alike, nulls), cell| {
        (alike + usize::from(is_like_first(cell)), nulls + usize::from(cell.is_null()))
    });
    let (is_uniform, mut parsed) = (alike + nulls == cells.len(), Parsed::Nothing);
    if shape.is_none() && is_uniform {
        summary.count_containers(first, alike);
        return Summary { has_no_null: nulls == 0, ..summary };
    }
    let mut note = |cell: Cell| summary.note(cell, text, &mut scratch, &mut last_code);
    match shape.inspect(|_| note(first)).map(|shape| (shape.origin, shape.form)) {
        Some((Origin::Literal | Origin::Cell, Form::Number(_))) => {
            parsed = parsed::numbers(cells, text, token, note)
        }
        Some((_, Form::Date | Form::Timestamp | Form::TimestampNtz)) => {
            parsed = parsed::times(cells, text, token, note)
        }
        Some((origin, Form::Text)) => note_unless(cells, note, |cell| {
            is_like_first(cell) && Shape::is_surely_text(&text[cell.span()], origin)
        }),
        Some((Origin::Literal, _)) => note_unless(cells, note, is_like_first),
        Some((_, Form::Boolean)) => note_unless(cells, note, |cell| {
            is_like_first(cell) & is_true_or_false(&text[cell.span()])
        }),
        _ => note_unless(cells, note, |_| false),
    }
    let is_plain_text = is_uniform && matches!(token, Token::String | Token::Untyped);
    Summary { parsed, is_plain_text, has_no_null: nulls == 0, ..summary }
}

#[inline(never)]
fn note_unless(cells: &[Cell], note: impl FnMut(Cell), is_known: impl Fn(&Cell) -> bool) {
    cells.iter().filter(|cell| !cell.is_null() && !is_known(cell)).copied().for_each(note);
}

/// With no branch on which of the two it is.
fn is_true_or_false(text: &[u8]) -> bool {
    let (Some(head), Some(tail)) = (text.first_chunk::<4>(), text.last_chunk::<4>()) else {
        return false;
    };
    ((text.len() == 4) & (head == b"true"))
        | ((text.len() == 5) & (head == b"fals") & (tail == b"alse"))
}

fn examine(cells: &[Cell], text: &[u8], is_examined: bool, dates: Option<&DateFormat>) -> Summary {
    let (mut summary, mut scratch, mut codes) = (Summary::default(), Vec::new(), AHashSet::new());
    for &cell in cells {
        let look = if is_examined { Cell::examined_shape } else { Cell::shape };
        match look(cell, text, &mut scratch).map(|shape| cell.obeying(shape, dates, text)) {
            Some(shape) => summary.shapes.extend(codes.insert(shape.code()).then_some(shape)),
            None => summary.count_containers(cell, 1),
        }
    }
    summary
}

fn clashes(nodes: &[Node], parent: &Node) -> Vec<(NodeId, NodeId)> {
    // Two keys that are their own stems differ in those too.
    let is_plain = |&id: &NodeId| nodes[id].key.repeat == 0 && is_normal(&nodes[id].key.text);
    if parent.members.iter().all(is_plain) {
        return Vec::new();
    }
    let mut namesakes: AHashMap<String, Vec<NodeId>> = AHashMap::new();
    for &id in &parent.members {
        namesakes.entry(stem(&nodes[id].key.text)).or_default().push(id);
    }
    let mut pairs = Vec::new();
    for group in namesakes.values().filter(|group| group.len() > 1) {
        let owner = |cell: &Cell| parent.cells.partition_point(|object| object.start <= cell.start);
        let owners: Vec<Vec<usize>> =
            group.iter().map(|&id| nodes[id].cells.iter().map(owner).collect()).collect();
        for later in 1..group.len() {
            let meets = |&earlier: &usize| {
                owners[earlier].iter().any(|object| owners[later].binary_search(object).is_ok())
            };
            pairs.extend((0..later).filter(meets).map(|earlier| (group[earlier], group[later])));
        }
    }
    pairs
}
