//! An Avro schema as a table of nodes, so that a type can refer to itself.

use std::collections::HashMap;

use serde_json::Value;
use skippr_schema::calendar::{Clock, NANOS_PER_DAY};
use skippr_schema::{Tag, Type};

use super::{KEYS_ATTRIBUTE, NAME_ATTRIBUTE};
use crate::json::write_string;
use skippr_columnar::print::spelling;

pub(super) type Id = usize;

pub(super) enum Node {
    Null,
    Scalar(Tag, Scalar),
    Record(Vec<RecordField>),
    Array(Id),
    Map(Tag, Id),
    Union(Vec<Id>),
}

pub(super) struct RecordField {
    pub name: String,
    /// The name as a key of JSON, with its colon.
    pub opening: Vec<u8>,
    pub id: Id,
}

impl RecordField {
    fn new(name: &str, id: Id) -> Self {
        let mut opening = Vec::new();
        write_string(name.as_bytes(), &mut opening);
        opening.push(b':');
        Self { name: name.into(), opening, id }
    }
}

pub(super) enum Scalar {
    Boolean,
    Integer,
    Float,
    Double,
    Enum(Vec<String>),
    /// A count of this many nanoseconds since 1970.
    Moment(i128, Clock),
    /// A count of this many nanoseconds since midnight.
    Time(i128),
    /// Bytes, of a fixed size if one is given.
    Bytes(Option<u64>, Meaning),
}

#[derive(Clone, Copy)]
pub(super) enum Meaning {
    Binary,
    Text,
    Json,
    Uuid,
    Duration,
    Decimal(i16),
    /// Each value has its own scale.
    BigDecimal,
}

pub(super) struct Schema {
    pub nodes: Vec<Node>,
    pub root: Id,
    /// The values are no records, so each is the field `value` of one.
    pub is_wrapped: bool,
}

/// What is wrong with a schema.
type Parsed<T> = Result<T, &'static str>;

impl Schema {
    pub fn parse(json: &[u8], references: &[&[u8]]) -> Parsed<Self> {
        let (mut parser, mut root) = (Parser::default(), 0);
        for json in references.iter().chain([&json]) {
            let json: Value =
                serde_json::from_slice(json).map_err(|_| "is not JSON, or nests too deeply")?;
            root = parser.node(&json, "")?;
        }
        let is_wrapped = !parser.gives_objects(root);
        if is_wrapped {
            root = parser.add(Node::Record(vec![RecordField::new("value", root)]));
        }
        Ok(Self { nodes: parser.nodes, root, is_wrapped })
    }
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    named: HashMap<String, Id>,
}

impl Parser {
    fn gives_objects(&self, id: Id) -> bool {
        let is_record = |&id: &Id| matches!(self.nodes[id], Node::Record(_));
        is_record(&id)
            || matches!(&self.nodes[id], Node::Union(branches) if branches.iter().all(is_record))
    }

    fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn node(&mut self, json: &Value, space: &str) -> Parsed<Id> {
        let name = match json {
            Value::Array(branches) => {
                let branches = branches
                    .iter()
                    .map(|branch| self.node(branch, space))
                    .collect::<Parsed<_>>()?;
                return Ok(self.add(Node::Union(branches)));
            }
            Value::String(name) => name,
            Value::Object(_) => match &json["type"] {
                Value::String(name) => name,
                inner => return self.node(inner, space),
            },
            _ => return Err("lacks a type"),
        };
        let node = match &**name {
            "null" => Node::Null,
            "array" if json.is_object() => Node::Array(self.node(&json["items"], space)?),
            "map" if json.is_object() => {
                let keys = json[KEYS_ATTRIBUTE].as_str().and_then(|name| name.parse().ok());
                let keys = keys.map(|ty| Tag::of(&ty)).filter(|&tag| tag != Tag::UNTYPED);
                Node::Map(keys.unwrap_or(Tag::STRING), self.node(&json["values"], space)?)
            }
            "record" | "error" | "enum" | "fixed" if json.is_object() => {
                return self.define(name, json, space);
            }
            _ => match scalar(name, json, None) {
                Some(node) => node,
                None => {
                    let known = self.named.get(&format!("{space}.{name}")).or(self.named.get(name));
                    let known = known.or(self.named.get(&format!(".{name}")));
                    return known.copied().ok_or("uses a type that it does not define");
                }
            },
        };
        Ok(self.add(node))
    }

    fn define(&mut self, kind: &str, json: &Value, space: &str) -> Parsed<Id> {
        let name = json["name"].as_str().unwrap_or_default();
        let (space, name) =
            name.rsplit_once('.').unwrap_or((json["namespace"].as_str().unwrap_or(space), name));
        let id = self.add(Node::Record(Vec::new()));
        self.named.insert(format!("{space}.{name}"), id);
        self.nodes[id] = match kind {
            "fixed" => json["size"]
                .as_u64()
                .and_then(|size| scalar("bytes", json, Some(size)))
                .ok_or("lacks a size")?,
            "enum" => {
                let symbols = json["symbols"].as_array().ok_or("lacks an enum's symbols")?.iter();
                let symbols: Option<_> =
                    symbols.map(|symbol| symbol.as_str().map(Into::into)).collect();
                Node::Scalar(
                    Tag::STRING,
                    Scalar::Enum(symbols.ok_or("has a symbol that is not text")?),
                )
            }
            _ => {
                let fields = json["fields"].as_array().ok_or("lacks a record's fields")?.iter();
                Node::Record(fields.map(|field| self.field(field, space)).collect::<Parsed<_>>()?)
            }
        };
        Ok(id)
    }

    fn field(&mut self, json: &Value, space: &str) -> Parsed<RecordField> {
        let name = json[NAME_ATTRIBUTE]
            .as_str()
            .or(json["name"].as_str())
            .ok_or("lacks a field's name")?;
        Ok(RecordField::new(name, self.node(&json["type"], space)?))
    }
}

/// A logical type that is unknown, or does not suit its type, is passed over, as Avro asks.
fn scalar(name: &str, json: &Value, size: Option<u64>) -> Option<Node> {
    let moment = |unit, clock: Clock| (clock.type_of(unit), Scalar::Moment(unit, clock));
    let bytes = |ty, meaning| (ty, Scalar::Bytes(size, meaning));
    let digits = |key: &str| json[key].as_i64().or_else(|| json[key].as_str()?.parse().ok());
    let (ty, scalar) = match (name, json["logicalType"].as_str().unwrap_or_default()) {
        ("int", "date") => moment(NANOS_PER_DAY, Clock::None),
        ("int", "time-millis") => (Type::Time, Scalar::Time(1_000_000)),
        ("long", "time-micros") => (Type::Time, Scalar::Time(1000)),
        ("long", "timestamp-millis") => moment(1_000_000, Clock::Utc),
        ("long", "timestamp-micros") => moment(1000, Clock::Utc),
        ("long", "timestamp-nanos") => moment(1, Clock::Utc),
        ("long", "local-timestamp-millis") => moment(1_000_000, Clock::Local),
        ("long", "local-timestamp-micros") => moment(1000, Clock::Local),
        ("long", "local-timestamp-nanos") => moment(1, Clock::Local),
        ("string", "uuid") => bytes(Type::Uuid, Meaning::Text),
        ("string", "json") => bytes(Type::Json, Meaning::Json),
        ("bytes", "uuid") if size == Some(16) => bytes(Type::Uuid, Meaning::Uuid),
        ("bytes", "duration") if size == Some(12) => bytes(Type::String, Meaning::Duration),
        ("bytes", "big-decimal") => bytes(spelling::decimal_tag(38, 0).ty(), Meaning::BigDecimal),
        ("bytes", "decimal")
            if let (Some(precision @ 1..), scale @ 0..=1000) =
                (digits("precision"), digits("scale").unwrap_or(0)) =>
        {
            bytes(spelling::decimal_tag(precision, scale).ty(), Meaning::Decimal(scale as i16))
        }
        ("boolean", _) => (Type::Boolean, Scalar::Boolean),
        ("int", _) => (Type::Integer, Scalar::Integer),
        ("long", _) => (Type::Long, Scalar::Integer),
        ("float", _) => (Type::Float, Scalar::Float),
        ("double", _) => (Type::Double, Scalar::Double),
        ("string", _) => bytes(Type::String, Meaning::Text),
        ("bytes", _) => bytes(Type::Binary, Meaning::Binary),
        _ => return None,
    };
    Some(Node::Scalar(Tag::of(&ty), scalar))
}
