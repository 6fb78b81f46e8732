//! Parses JSON records into cells.

use std::ops::Range;

use ahash::AHashMap;
use skippr_schema::{Key, MAX_TYPE_DEPTH, Tag};

use super::records::{Found, Records};
use super::repair::repair;
use super::syntax::{self, Fault, Parsed, entries, skip_own_value, skip_space, skip_value};
use crate::cell::{Cell, Detail, Token};
use crate::options::Limits;
use crate::reject::Reason;
use crate::repair::Patched;
use crate::shred::{
    MAX_RECORDS, Node, NodeId, ROOT, Shred, ShredSize, Vetting, most_records, most_slots,
};
use crate::tagged::{self, tag_at};
use skippr_columnar::scan::{Block, line_end, padded};

/// After so many records, the lists of cells get the room that the rest is likely to need.
const SAMPLE_RECORDS: usize = 64;

/// With `patched`, broken records are repaired into it.
pub(crate) fn shred(
    text: &[u8],
    in_array: bool,
    size: ShredSize,
    limits: &Limits,
    mut patched: Option<&mut Patched>,
) -> Vec<Shred> {
    let vetting = Vetting::new(text, limits);
    let mut records = Records::new(text, in_array, false, limits);
    let mut shreds = Vec::new();
    let mut shredder = Shredder::new(text, limits);
    loop {
        if shredder.is_full(size) {
            let next = Shredder { shift: shredder.shift, ..Shredder::new(text, limits) };
            shreds.push(std::mem::replace(&mut shredder, next).shred);
        }
        let (record, reason) = match records.next(|at| shredder.object(ROOT, at, 0)) {
            Found::Record(record) => {
                if shredder.shred.nodes[ROOT].cells.len() == SAMPLE_RECORDS {
                    shredder.reserve(text.len() - record.end, size);
                }
                let too_wide =
                    shredder.is_too_wide().then_some(Reason::TooManyColumns(limits.columns));
                let Some(reason) = vetting.objection(record.clone()).or(too_wide) else { continue };
                (record, reason)
            }
            // At the end of a chunk it would open an array, and it holds no value.
            Found::Broken(record, _) if text[record.clone()] == *b"[" => continue,
            Found::Broken(record, reason) => {
                (record.clone(), vetting.objection(record).unwrap_or(reason))
            }
            Found::Nothing => break,
        };
        shredder.shred.roll_back(record.start.wrapping_add(shredder.shift));
        let patched = patched.as_deref_mut().filter(|_| !matches!(reason, Reason::TooLarge(_)));
        if patched.and_then(|patched| shredder.mend(record.clone(), patched)).is_none() {
            shredder.shred.reject(record, reason);
        }
    }
    shreds.push(shredder.shred);
    shreds
}

/// Shreds the tagged lines in a part of `text`.
pub(crate) fn shred_tagged(text: &[u8], part: Range<usize>, limits: &Limits) -> Vec<Shred> {
    let text = &text[..part.end];
    let vetting = Vetting::new(text, limits);
    let fresh = || Shredder { is_own_text: true, ..Shredder::new(text, limits) };
    let (mut shreds, mut shredder, mut at) = (Vec::new(), fresh(), part.start);
    while at < text.len() {
        if shredder.is_full(ShredSize::Buildable) {
            shreds.push(std::mem::replace(&mut shredder, fresh()).shred);
        }
        let line = at..line_end(text, at);
        at = line.end + 1;
        let objection = vetting.objection(line.clone()).or_else(|| {
            match shredder.object(ROOT, line.start, 0) {
                Ok(_) => shredder.is_too_wide().then_some(Reason::TooManyColumns(limits.columns)),
                Err(Fault::TooDeep) => Some(Reason::TooDeep(limits.depth)),
                Err(Fault::Expected(expected, at)) => {
                    Some(Reason::Syntax { expected, at: at - line.start + 1 })
                }
            }
        });
        if let Some(reason) = objection {
            shredder.shred.roll_back(line.start);
            shredder.shred.reject(line, reason);
        }
    }
    shreds.push(shredder.shred);
    shreds
}

/// The root is nobody's member, so its id stands for "none".
const NONE: NodeId = ROOT;

/// What speeds up finding a node. Kept beside [`Shred::nodes`], index for index.
#[derive(Default)]
struct Guide {
    /// The key as it was written, from its opening quote through its colon.
    opening: Opening,
    /// The member that came first in the last object.
    first: NodeId,
    /// The keys that followed this one lately, the latest first.
    next: [NodeId; 2],
    /// The node for a second use of this key in one object.
    repeat: NodeId,
    /// The number of the object that last had this key. The root's counts the objects.
    used_in: usize,
    by_key: AHashMap<Box<[u8]>, NodeId>,
}

#[derive(Default)]
struct Opening {
    text: Box<[u8]>,
    /// The first 16 bytes, which for most keys is all of them, to compare in one step.
    head: Block,
    /// A bit for each of those that counts.
    mask: u32,
}

impl Opening {
    fn new(text: &[u8]) -> Self {
        let length = text.len().min(16);
        Self {
            text: text.into(),
            head: Block::from_array(padded(&text[..length])),
            mask: (1 << length) - 1,
        }
    }

    #[inline(always)]
    fn starts(&self, text: &[u8]) -> bool {
        match text.first_chunk() {
            Some(&head)
                if !Block::from_array(head).simd_eq(self.head).to_bitmask() & self.mask != 0 =>
            {
                false
            }
            Some(_) if self.text.len() <= 16 => true,
            _ => text.starts_with(&self.text),
        }
    }
}

struct Shredder<'a> {
    text: &'a [u8],
    limits: &'a Limits,
    shred: Shred,
    guides: Vec<Guide>,
    most_slots: usize,
    keys_in_record: usize,
    /// How far the cells of `text` lie from where they will stand in the patched text.
    shift: usize,
    /// The text is repaired or tagged, and may hold more than strict JSON.
    is_own_text: bool,
    scratch: Vec<u8>,
}

impl<'a> Shredder<'a> {
    fn new(text: &'a [u8], limits: &'a Limits) -> Self {
        let guides = vec![Guide::default()];
        Self {
            text,
            limits,
            shred: Shred::default(),
            guides,
            most_slots: most_slots(),
            keys_in_record: 0,
            shift: 0,
            is_own_text: false,
            scratch: Vec::new(),
        }
    }

    fn is_full(&self, size: ShredSize) -> bool {
        let objects = self.guides[ROOT].used_in;
        let is_large =
            self.shred.records() >= MAX_RECORDS || objects * self.guides.len() > self.most_slots;
        (is_large && size == ShredSize::Buildable)
            || self.shred.nodes[ROOT].members.len() > self.limits.columns
    }

    /// Lists that grow by doubling are copied each time, and leave their old pages behind.
    #[cold]
    fn reserve(&mut self, bytes_left: usize, size: ShredSize) {
        let records = &self.shred.nodes[ROOT].cells;
        let sample_bytes: usize = records.iter().map(|record| record.span().len()).sum();
        let mut more_records = bytes_left * SAMPLE_RECORDS / sample_bytes.max(1);
        if size == ShredSize::Buildable {
            more_records = more_records.min(most_records(self.guides.len()));
        }
        // A field that is rare in the sample says little about the rest.
        let is_common = |node: &&mut Node| node.cells.len() >= SAMPLE_RECORDS / 8;
        for node in self.shred.nodes.iter_mut().filter(is_common) {
            let likely = node.cells.len() * more_records / SAMPLE_RECORDS;
            node.cells.reserve_exact(likely + likely / 6);
        }
    }

    fn is_too_wide(&self) -> bool {
        self.keys_in_record > self.limits.columns
    }

    /// Takes in a broken record as repaired, if it can be.
    #[cold]
    fn mend(&mut self, record: Range<usize>, patched: &mut Patched) -> Option<()> {
        let repaired = repair(&self.text[record.clone()], self.limits.depth).ok()?;
        let start = record.start.wrapping_add(self.shift);
        let mut inner = Shredder {
            shift: start,
            is_own_text: true,
            ..Shredder::new(&repaired.json, self.limits)
        };
        self.trade_nodes(&mut inner);
        let mut end = Some(0);
        while let Some(at) = end.filter(|&at| at < repaired.json.len()) {
            end = inner.object(ROOT, at, 0).ok().filter(|_| !inner.is_too_wide());
        }
        self.trade_nodes(&mut inner);
        if end.is_none() {
            self.shred.roll_back(start);
            return None;
        }
        self.shred.count_repairs(repaired.kinds);
        patched.patch(self.text, record, &repaired.json);
        self.shift = patched.shift();
        Some(())
    }

    fn trade_nodes(&mut self, other: &mut Shredder) {
        std::mem::swap(&mut self.shred, &mut other.shred);
        std::mem::swap(&mut self.guides, &mut other.guides);
    }

    #[inline(always)]
    fn push(&mut self, id: NodeId, cell: Cell) {
        self.shred.nodes[id].cells.push(cell.shifted(self.shift));
    }

    /// `depth` counts the containers around the value.
    #[inline(always)]
    fn value(&mut self, id: NodeId, at: usize, depth: usize) -> Parsed<usize> {
        if let Some(bytes) = self.text[at..].first_chunk::<48>()
            && bytes[0] <= b'9'
            && let Some((cell, end)) = syntax::short_scalar(bytes, at)
        {
            self.push(id, cell);
            return Ok(end);
        }
        self.other_value(id, at, depth)
    }

    #[inline(never)]
    fn other_value(&mut self, id: NodeId, at: usize, depth: usize) -> Parsed<usize> {
        match self.text.get(at) {
            Some(b'{' | b'[') => self.container(id, at, depth),
            _ => match syntax::scalar(self.text, at) {
                Ok((cell, end)) => {
                    self.push(id, cell);
                    Ok(end)
                }
                Err(fault) if self.is_own_text => self.own_value(id, at, depth, fault),
                Err(fault) => Err(fault),
            },
        }
    }

    #[inline(never)]
    fn own_value(&mut self, id: NodeId, at: usize, depth: usize, fault: Fault) -> Parsed<usize> {
        let start = at + tagged::LENGTH;
        let (cell, end) = match tag_at(self.text, at) {
            None => syntax::not_finite(self.text, at).ok_or(fault)?,
            Some((tagged::MAP, key)) => return self.map(id, start, key, depth),
            Some((_, Tag::HASHED)) => syntax::scalar(self.text, start)?,
            Some((_, Tag::UNTYPED)) => {
                let (cell, end) = syntax::scalar(self.text, start)?;
                (Cell { token: Token::Untyped, ..cell }, end)
            }
            Some((_, tag @ Tag::JSON)) if !self.text[start..].starts_with(b"null") => {
                let end = self.skip(start, depth)?;
                (self.typed(Cell::new(start..end, Token::Typed, Detail::Plain), tag), end)
            }
            Some((_, tag)) => {
                let (cell, end) = syntax::scalar(self.text, start)?;
                (self.typed(cell, tag), end)
            }
        };
        self.push(id, cell);
        Ok(end)
    }

    fn typed(&mut self, cell: Cell, tag: Tag) -> Cell {
        self.shred.is_typed = true;
        let detail = if cell.token == Token::Null { Detail::Missing } else { cell.detail };
        Cell { token: Token::Typed, detail, tag, ..cell }
    }

    fn map(&mut self, id: NodeId, start: usize, key_tag: Tag, depth: usize) -> Parsed<usize> {
        if depth >= self.limits.depth.min(MAX_TYPE_DEPTH) {
            return self.container(id, start, depth);
        }
        let (text, items) = (self.text, self.items_of(id));
        let keys = self.shred.nodes[id].map_keys.unwrap_or_else(|| self.add_node(Key::new(""), 0));
        self.shred.nodes[id].map_keys = Some(keys);
        let end = entries(text, start, b'}', |at| {
            let (key, after) = syntax::key(text, at)?;
            let key = self.typed(key, key_tag);
            self.push(keys, key);
            self.value(items, after, depth + 1)
        })?;
        self.push(id, Cell::new(start..end, Token::Map, Detail::Plain));
        Ok(end)
    }

    fn skip(&self, at: usize, depth: usize) -> Parsed<usize> {
        let skip = if self.is_own_text { skip_own_value } else { skip_value };
        skip(self.text, at, self.limits.depth.saturating_sub(depth))
    }

    fn items_of(&mut self, id: NodeId) -> NodeId {
        let items = self.shred.nodes[id].items.unwrap_or_else(|| self.add_node(Key::new(""), 0));
        self.shred.nodes[id].items = Some(items);
        items
    }

    #[inline(always)]
    fn container(&mut self, id: NodeId, at: usize, depth: usize) -> Parsed<usize> {
        let is_object = self.text[at] == b'{';
        if depth >= self.limits.depth {
            Err(Fault::TooDeep)
        } else if depth >= MAX_TYPE_DEPTH {
            let end = self.skip(at, depth)?;
            let token = if is_object { Token::Object } else { Token::Array };
            self.push(id, Cell::new(at..end, token, Detail::Partial));
            Ok(end)
        } else if is_object {
            self.object(id, at, depth)
        } else {
            self.array(id, at, depth)
        }
    }

    #[inline(always)]
    fn array(&mut self, id: NodeId, start: usize, depth: usize) -> Parsed<usize> {
        let items = self.items_of(id);
        let end = entries(self.text, start, b']', |at| self.value(items, at, depth + 1))?;
        self.push(id, Cell::new(start..end, Token::Array, Detail::Plain));
        Ok(end)
    }

    fn object(&mut self, id: NodeId, start: usize, depth: usize) -> Parsed<usize> {
        let text = self.text;
        let (mut previous, mut place, mut detail) = (NONE, 0, Detail::Plain);
        self.guides[ROOT].used_in += 1;
        let (number, mut guesses) = (self.guides[ROOT].used_in, [self.guides[id].first, NONE]);
        let end = entries(text, start, b'}', |at| {
            place += 1;
            let guide = &mut self.guides[guesses[0]];
            let (member, after_key) = if guesses[0] != NONE
                && guide.used_in != number
                && guide.opening.starts(&text[at..])
            {
                (previous, guesses, guide.used_in) = (guesses[0], guide.next, number);
                (previous, at + guide.opening.text.len())
            } else {
                let (member, after_key) = self.member(id, previous, guesses, at, place)?;
                if member != NONE {
                    (previous, guesses) = (member, self.guides[member].next);
                }
                let member = self.unused(id, member, number, place);
                if member == NONE {
                    detail = Detail::Partial;
                    return self.skip(skip_space(text, after_key), depth + 1);
                }
                (member, after_key)
            };
            self.value(member, skip_space(text, after_key), depth + 1)
        })?;
        self.keys_in_record = place as usize;
        self.push(id, Cell::new(start..end, Token::Object, detail));
        Ok(end)
    }

    /// The node of the key at `at`, or [`NONE`] if its object has too many.
    #[inline(never)]
    fn member(
        &mut self,
        id: NodeId,
        previous: NodeId,
        guesses: [NodeId; 2],
        at: usize,
        place: u32,
    ) -> Parsed<(NodeId, usize)> {
        for guess in guesses {
            let opening = &self.guides[guess].opening;
            if guess != NONE && opening.starts(&self.text[at..]) {
                return Ok((guess, at + opening.text.len()));
            }
        }
        let (member, after_key) = self.look_up(id, at, place)?;
        match previous {
            NONE => self.guides[id].first = member,
            _ => self.guides[previous].next = [member, guesses[0]],
        }
        Ok((member, after_key))
    }

    fn look_up(&mut self, id: NodeId, at: usize, place: u32) -> Parsed<(NodeId, usize)> {
        let (cell, after_key) = syntax::key(self.text, at)?;
        let key = cell.value(self.text, &mut self.scratch);
        if let Some(&member) = self.guides[id].by_key.get(key) {
            return Ok((member, after_key));
        }
        if !self.has_room(id) {
            return Ok((NONE, after_key));
        }
        let key: Box<[u8]> = cell.value(self.text, &mut self.scratch).into();
        let member = self.add_node(Key::new(String::from_utf8_lossy(&key)), place);
        self.shred.nodes[id].members.push(member);
        self.guides[member].opening = Opening::new(&self.text[at..after_key]);
        self.guides[id].by_key.insert(key, member);
        Ok((member, after_key))
    }

    /// The node for this use of `member`'s key in the object of that `number`.
    #[inline(never)]
    fn unused(&mut self, id: NodeId, mut member: NodeId, number: usize, place: u32) -> NodeId {
        while member != NONE
            && std::mem::replace(&mut self.guides[member].used_in, number) == number
        {
            if self.guides[member].repeat == NONE && self.has_room(id) {
                let key = &self.shred.nodes[member].key;
                let added = self.add_node(Key { repeat: key.repeat + 1, ..key.clone() }, place);
                self.shred.nodes[id].members.push(added);
                self.guides[member].repeat = added;
            }
            member = self.guides[member].repeat;
        }
        member
    }

    /// A shred ends once its root is past the limit, so any record within the limit finds room.
    fn has_room(&self, id: NodeId) -> bool {
        self.shred.nodes[id].members.len() < self.limits.columns * if id == ROOT { 2 } else { 1 }
    }

    fn add_node(&mut self, key: Key, place: u32) -> NodeId {
        self.shred.nodes.push(Node::new(key, place));
        self.guides.push(Guide::default());
        self.guides.len() - 1
    }
}
