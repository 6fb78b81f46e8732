//! `skippr.yml`: load it, check it against the field catalog, fill in `${ENV}`, merge and save.

mod catalog;
mod check;
mod connect;
mod duration;
mod edit;
mod env;
mod file;
mod model;
mod rename;
mod template;
mod wiring;
mod yaml;

pub use catalog::{
    AnyJson, Catalog, ConnectorSpec, FieldSpec, Literal, LiteralOrMap, Role, Secret, ValueKind,
};
pub use connect::{Edit, merge, save, text_at};
pub use duration::duration;
pub use env::variables;
pub use file::{Config, Connector, PipelineConfig, locate, read_text};
pub use model::{
    DeletesName, Encryption, LimitOptions, NamespaceEntry, NamespaceOptions, OnSchemaChange,
    PipelineOptions, Settings, Sse, StorageMode, StoreSettings, StoreType, TimeUnit,
    TransformOptions, WriteModeName,
};
