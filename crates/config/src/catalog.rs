//! The one field catalog. Checks, flags, help and the reference all come from the config structs.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::model::{PipelineOptions, Settings};

/// A value that the config holds only as `${NAME}`, and that is never printed.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "writeOnly": true, "pattern": r"^\$\{\w+\}$"})
    }
}

/// Stands in a schema for text, a number or a boolean, as YAML reads it.
pub struct Literal;

impl JsonSchema for Literal {
    fn schema_name() -> Cow<'static, str> {
        "Literal".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// Stands in a schema for one [`Literal`], or a map that has one for each name.
pub struct LiteralOrMap;

impl JsonSchema for LiteralOrMap {
    fn schema_name() -> Cow<'static, str> {
        "LiteralOrMap".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "number", "boolean", "object"],
            "additionalProperties": Literal::json_schema(generator),
        })
    }
}

/// Stands in a schema for text, or for maps and lists of any shape.
pub struct AnyJson;

impl JsonSchema for AnyJson {
    fn schema_name() -> Cow<'static, str> {
        "AnyJson".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "object", "array"]})
    }
}

/// What a connector's entry does for a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    DataSource,
    DataSink,
    DeadletterSink,
    SchemaSink,
}

impl Role {
    pub const ALL: [Role; 4] =
        [Role::DataSource, Role::DataSink, Role::DeadletterSink, Role::SchemaSink];

    /// The key that refers to an entry.
    pub fn key(self) -> &'static str {
        match self {
            Role::DataSource => "data_source",
            Role::DataSink => "data_sink",
            Role::DeadletterSink => "deadletter_sink",
            Role::SchemaSink => "schema_sink",
        }
    }

    /// The root key under which the entries stand.
    pub fn section(self) -> String {
        format!("{}s", self.key())
    }
}

/// A list may be written as text with commas between its items, which an editor must not flag.
fn allow_text_for_lists(schema: &mut Value) {
    if schema.get("type").is_some_and(|ty| ty == "array") {
        schema["type"] = json!(["array"]);
    }
    for (key, member) in schema.as_object_mut().into_iter().flatten() {
        match member {
            Value::Array(types) if key == "type" => {
                let is_list = types[0] == "array" && !types.contains(&json!("string"));
                types.extend(is_list.then(|| json!("string")));
            }
            Value::Array(options) => options.iter_mut().for_each(allow_text_for_lists),
            other => allow_text_for_lists(other),
        }
    }
}

/// What a key takes.
#[derive(Clone, Debug, PartialEq)]
pub enum ValueKind {
    Text,
    /// A number or a boolean if it reads as one and has no quotes, and else text.
    Literal,
    /// One literal, or a map of them.
    LiteralOrMap,
    /// Literals, nulls, lists and maps, in any arrangement.
    AnyJson,
    Secret,
    Boolean,
    Integer {
        min: u64,
        max: u64,
    },
    Choice(Vec<String>),
    List(Box<ValueKind>),
    /// Keys of the user's choosing.
    Map(Box<ValueKind>),
    Object(Vec<FieldSpec>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct FieldSpec {
    pub name: String,
    pub doc: String,
    pub required: bool,
    pub kind: ValueKind,
}

impl ValueKind {
    fn of(schema: &Value) -> Self {
        if let Some(options) = schema["anyOf"].as_array() {
            return options
                .iter()
                .find(|s| s["type"] != "null")
                .map_or(ValueKind::Text, ValueKind::of);
        }
        if let Some(choices) = schema["enum"].as_array().or(schema["oneOf"].as_array()) {
            let name =
                |choice: &Value| choice.as_str().or(choice["const"].as_str()).map(Into::into);
            return ValueKind::Choice(choices.iter().filter_map(name).collect());
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("boolean") => ValueKind::Boolean,
            Some("integer") => ValueKind::Integer {
                min: schema["minimum"].as_u64().unwrap_or(0),
                max: schema["maximum"].as_u64().unwrap_or(u64::MAX),
            },
            Some("array") => ValueKind::List(Box::new(ValueKind::of(&schema["items"]))),
            Some("object") if schema["additionalProperties"].is_object() => {
                ValueKind::Map(Box::new(ValueKind::of(&schema["additionalProperties"])))
            }
            Some("object") => ValueKind::Object(fields_of(schema)),
            _ if schema["type"][1] == "object" => ValueKind::AnyJson,
            _ if schema["type"][3] == "object" => ValueKind::LiteralOrMap,
            _ if schema["type"][1] == "number" => ValueKind::Literal,
            _ if schema["writeOnly"] == true => ValueKind::Secret,
            _ => ValueKind::Text,
        }
    }

    /// What a key of an object or a map takes.
    pub fn member(&self, key: &str) -> Option<&ValueKind> {
        match self {
            ValueKind::Map(value) => Some(value),
            ValueKind::LiteralOrMap => Some(&ValueKind::Literal),
            ValueKind::AnyJson => Some(self),
            _ => self.fields().iter().find(|field| field.name == key).map(|field| &field.kind),
        }
    }

    pub(crate) fn takes_literal(&self) -> bool {
        matches!(self, ValueKind::Literal | ValueKind::LiteralOrMap | ValueKind::AnyJson)
    }

    pub fn fields(&self) -> &[FieldSpec] {
        match self {
            ValueKind::Object(fields) => fields,
            _ => &[],
        }
    }
}

fn fields_of(object: &Value) -> Vec<FieldSpec> {
    let field = |(name, schema): (&String, &Value)| FieldSpec {
        name: name.clone(),
        doc: doc_of(schema),
        required: object["required"].as_array().is_some_and(|all| all.contains(&json!(name))),
        kind: ValueKind::of(schema),
    };
    object["properties"].as_object().into_iter().flatten().map(field).collect()
}

fn doc_of(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    refuse_unknown_keys(&mut schema);
    schema
}

/// serde cannot say this of a struct with flattened parts, so it is said of all of them here.
fn refuse_unknown_keys(schema: &mut Value) {
    let Some(object) = schema.as_object_mut() else { return };
    if object.get("properties").is_some_and(Value::is_object) {
        object.insert("additionalProperties".into(), false.into());
    }
    object.values_mut().for_each(refuse_unknown_keys);
}

#[derive(Clone, Debug)]
pub struct ConnectorSpec {
    role: Role,
    /// The key that picks this connector in YAML, such as `File`.
    pub tag: &'static str,
    pub doc: String,
    pub fields: Vec<FieldSpec>,
    schema: Value,
}

impl ConnectorSpec {
    pub fn of<T: JsonSchema>(role: Role, tag: &'static str) -> Self {
        let mut schema = schema_of::<T>();
        schema["type"] = json!(["object", "null"]);
        Self { role, tag, doc: doc_of(&schema), fields: fields_of(&schema), schema }
    }
}

/// The connectors that this build lacks, each with the cargo feature that has it.
pub(crate) type LeftOut = Vec<(&'static str, &'static str)>;

#[derive(Clone, Debug)]
pub struct Catalog {
    connectors: Vec<ConnectorSpec>,
    pub(crate) left_out: LeftOut,
    /// What the whole file takes. Working that out is most of a short command's time.
    pub(crate) root: Arc<ValueKind>,
}

impl Catalog {
    pub fn new(connectors: Vec<ConnectorSpec>) -> Self {
        let catalog = Self { connectors, left_out: Vec::new(), root: Arc::new(ValueKind::Text) };
        Self { root: Arc::new(ValueKind::of(&catalog.strict_schema())), ..catalog }
    }

    #[must_use]
    pub fn without(self, left_out: LeftOut) -> Self {
        Self { left_out, ..self }
    }

    pub fn connectors(&self, role: Role) -> impl Iterator<Item = &ConnectorSpec> {
        let role = if role == Role::DeadletterSink { Role::DataSink } else { role };
        self.connectors.iter().filter(move |connector| connector.role == role)
    }

    /// The JSON Schema of the whole file.
    pub fn json_schema(&self) -> Value {
        let mut schema = self.strict_schema();
        allow_text_for_lists(&mut schema);
        schema
    }

    fn strict_schema(&self) -> Value {
        let map_of =
            |value: Value| json!({"type": ["object", "null"], "additionalProperties": value});
        let object =
            |keys| json!({"type": "object", "properties": keys, "additionalProperties": false});
        let mut root = Map::new();
        root.insert("skippr".into(), schema_of::<Settings>());
        root.insert("pipelines".into(), map_of(schema_of::<PipelineOptions>()));
        for role in Role::ALL {
            let tagged = |spec: &ConnectorSpec| (spec.tag.to_owned(), spec.schema.clone());
            let mut entry: Map<_, _> = self.connectors(role).map(tagged).collect();
            if role == Role::DataSink {
                entry.insert(Role::SchemaSink.key().into(), json!({"type": "string"}));
            }
            root.insert(role.section(), map_of(object(entry)));
        }
        let mut schema = object(root);
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["title"] = "skippr.yml".into();
        schema
    }

    /// What the whole file takes.
    pub fn root(&self) -> &ValueKind {
        &self.root
    }
}
