//! YAML as a tree that remembers its lines.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput};
use serde_json::Value;

/// Aliases can multiply a small file into a huge tree.
const MAX_NODES: usize = 1_000_000;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Node {
    Null,
    /// Types come from the catalog, so `no` and `1.10` stay as they were typed.
    Scalar(String),
    /// An item of a list that is a number or a boolean, and has no quotes.
    Literal(Value),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: String,
    pub value: Node,
    /// From 1.
    pub line: usize,
    /// From 0.
    pub column: usize,
    /// The value is a scalar without quotes.
    pub is_plain: bool,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.value == other.value
    }
}

impl Entry {
    pub fn new(key: &str, value: Node) -> Self {
        Self { key: key.into(), value, line: 0, column: 0, is_plain: false }
    }

    /// Its value, if that is a number or a boolean and has no quotes.
    pub fn literal(&self) -> Option<Value> {
        literal(self.value.text().filter(|_| self.is_plain)?)
    }
}

/// A number or a boolean that prints back as it was typed. So `1.10` and `007` stay text.
fn literal(text: &str) -> Option<Value> {
    let value: Value = serde_json::from_str(text).ok()?;
    let printed = value.to_string();
    ((value.is_number() || value.is_boolean()) && printed == text).then_some(value)
}

impl Node {
    pub fn to_json(&self) -> Value {
        let member = |entry: &Entry| {
            (entry.key.clone(), entry.literal().unwrap_or_else(|| entry.value.to_json()))
        };
        match self {
            Node::Null => Value::Null,
            Node::Scalar(text) => text.as_str().into(),
            Node::Literal(value) => value.clone(),
            Node::List(items) => items.iter().map(Node::to_json).collect(),
            Node::Map(entries) => entries.iter().map(member).collect(),
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Node::Scalar(text) = self { Some(text) } else { None }
    }

    pub fn entries(&self) -> &[Entry] {
        match self {
            Node::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn find(&self, path: &[&str]) -> Option<&Entry> {
        let (first, rest) = path.split_first()?;
        let entry = self.entries().iter().find(|entry| entry.key == *first)?;
        if rest.is_empty() { Some(entry) } else { entry.value.find(rest) }
    }

    /// Puts `value` at `path`, making maps on the way.
    pub fn set(&mut self, path: &[&str], value: Node) {
        let Some((first, rest)) = path.split_first() else { return *self = value };
        let mut entries = self.entries().to_vec();
        let at = entries.iter().position(|entry| entry.key == *first).unwrap_or(entries.len());
        if at == entries.len() {
            entries.push(Entry::new(first, Node::Null));
        }
        entries[at].value.set(rest, value);
        *self = Node::Map(entries);
    }
}

/// Why a text is not YAML that we can use.
#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub line: usize,
    pub cause: String,
    pub kind: SyntaxErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyntaxErrorKind {
    DuplicateKey,
    Malformed,
}

impl SyntaxError {
    fn malformed(line: usize, cause: &str) -> Self {
        Self { line, cause: cause.into(), kind: SyntaxErrorKind::Malformed }
    }
}

pub(crate) fn parse(text: &str) -> Result<Node, SyntaxError> {
    let mut tree = Tree { parser: Parser::new_from_str(text), anchors: HashMap::new(), nodes: 0 };
    let mut root = Node::Null;
    loop {
        match tree.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => match tree.node(event, span, 0)? {
                Node::Null => {}
                node if root == Node::Null => root = node,
                _ => {
                    return Err(SyntaxError::malformed(
                        span.start.line(),
                        "a second document starts here",
                    ));
                }
            },
        }
    }
}

struct Tree<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Each with its count of nodes.
    anchors: HashMap<usize, (Node, usize)>,
    nodes: usize,
}

impl<'a> Tree<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), SyntaxError> {
        let problem =
            |error: ScanError| SyntaxError::malformed(error.marker().line(), error.info());
        self.parser.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default()))).map_err(problem)
    }

    fn node(&mut self, event: Event, span: Span, depth: usize) -> Result<Node, SyntaxError> {
        let (line, before) = (span.start.line(), self.nodes);
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            return Err(SyntaxError::malformed(line, "it is too large or nests too deeply"));
        }
        let (node, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _) if is_null(&text) => {
                (Node::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Node::Scalar(text.into_owned()), anchor),
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            Event::Alias(anchor) if self.anchors.contains_key(&anchor) => {
                let (node, nodes) = self.anchors[&anchor].clone();
                self.nodes += nodes;
                (node, 0)
            }
            _ => return Err(SyntaxError::malformed(line, "a value is missing")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.nodes - before));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Node, SyntaxError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Node::List(items)),
                (event, span) => {
                    let is_plain = matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..));
                    let item = self.node(event, span, depth + 1)?;
                    let literal = item.text().filter(|_| is_plain).and_then(literal);
                    items.push(literal.map_or(item, Node::Literal));
                }
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Node, SyntaxError> {
        let (mut entries, mut inherited) = (Vec::<Entry>::new(), Vec::new());
        loop {
            let (key, start) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), span) => (key.into_owned(), span.start),
                (_, span) => {
                    return Err(SyntaxError::malformed(span.start.line(), "a key must be text"));
                }
            };
            let (event, span) = self.next()?;
            let is_plain = matches!(event, Event::Scalar(_, ScalarStyle::Plain, ..));
            let value = self.node(event, span, depth + 1)?;
            if let Some(first) = entries.iter().find(|entry| entry.key == key) {
                let cause = format!("\"{key}\" is already set on line {}", first.line);
                return Err(SyntaxError {
                    line: start.line(),
                    cause,
                    kind: SyntaxErrorKind::DuplicateKey,
                });
            }
            match value {
                Node::List(maps) if key == "<<" => inherited.extend(maps),
                map if key == "<<" => inherited.push(map),
                value => entries.push(Entry {
                    key,
                    value,
                    line: start.line(),
                    column: start.col(),
                    is_plain,
                }),
            }
        }
        for entry in inherited.iter().flat_map(Node::entries) {
            if entries.iter().all(|present| present.key != entry.key) {
                entries.push(entry.clone());
            }
        }
        Ok(Node::Map(entries))
    }
}

fn is_null(plain: &str) -> bool {
    matches!(plain, "" | "~" | "null" | "Null" | "NULL")
}
