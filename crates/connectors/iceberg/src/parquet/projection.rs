//! Gives a file's columns the names and types that the table has for them now.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, new_null_array};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields};
use iceberg::spec::TableMetadata;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY as FIELD_ID;
use serde_json::Value;
use skippr_columnar::arrow::conform_array;
use skippr_error::{Error, Result};

/// A field with its id, and the same without.
type Target<'a> = (&'a FieldRef, &'a FieldRef);

#[derive(Clone)]
pub(crate) enum Matching {
    /// For a segment, whose ids are the WAL's.
    ByName,
    /// A file that was added to the table from elsewhere has no ids, and gets them from this mapping.
    ById(Arc<Value>),
}

impl Matching {
    pub fn of(table: &TableMetadata) -> Self {
        let text = table.properties().get("schema.name-mapping.default");
        Self::ById(Arc::new(
            text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
        ))
    }

    pub(super) fn numbered(&self, fields: &Fields, location: &str) -> Result<Fields> {
        match self {
            Self::ById(mapping) if fields.iter().all(|field| id_of(field).is_none()) => match mapping.is_array() {
                true => Ok(fields.iter().map(|field| mapped(field, field.name(), mapping)).collect()),
                false => Err(Error::state(format!("{location} has no field ids"))
                    .fix("give the table a name mapping, or write the file again with another engine")),
            },
            _ => Ok(fields.clone()),
        }
    }

    pub(super) fn is_same(&self, in_file: &Field, target: &Field) -> bool {
        match self {
            Self::ByName => in_file.name() == target.name(),
            Self::ById(_) => id_of(in_file) == id_of(target),
        }
    }

    /// The values of `target` among `arrays`, which are those of `fields`.
    pub(super) fn member(
        &self,
        fields: &Fields,
        arrays: &[ArrayRef],
        target: Target,
        rows: usize,
    ) -> Result<ArrayRef, ArrowError> {
        match fields.iter().position(|field| self.is_same(field, target.0)) {
            Some(at) => self.project(&fields[at], &arrays[at], target),
            None => Ok(new_null_array(target.1.data_type(), rows)),
        }
    }

    fn project(
        &self,
        in_file: &Field,
        array: &ArrayRef,
        (numbered, plain): Target,
    ) -> Result<ArrayRef, ArrowError> {
        use DataType::{List, Map, Struct};
        Ok(match (in_file.data_type(), numbered.data_type(), plain.data_type()) {
            (Struct(in_file), Struct(numbered), Struct(plain)) => {
                let members = numbered.iter().zip(plain);
                let members = members.map(|target| {
                    self.member(in_file, array.as_struct().columns(), target, array.len())
                });
                let (members, nulls) = (members.collect::<Result<_, _>>()?, array.nulls().cloned());
                Arc::new(StructArray::try_new_with_length(
                    plain.clone(),
                    members,
                    nulls,
                    array.len(),
                )?)
            }
            (List(in_file), List(numbered), List(plain)) => {
                let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
                let values = self.project(in_file, &values, (numbered, plain))?;
                Arc::new(ListArray::try_new(plain.clone(), offsets, values, nulls)?)
            }
            (Map(in_file, _), Map(numbered, _), Map(plain, _)) => {
                let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
                let entries =
                    self.project(in_file, &(Arc::new(entries) as ArrayRef), (numbered, plain))?;
                Arc::new(MapArray::try_new(
                    plain.clone(),
                    offsets,
                    entries.as_struct().clone(),
                    nulls,
                    false,
                )?)
            }
            _ => conform_array(array, plain)?,
        })
    }
}

fn id_of(field: &Field) -> Option<&String> {
    field.metadata().get(FIELD_ID)
}

/// `field` with the ids that `mappings` has for `name` and below it.
fn mapped(field: &FieldRef, name: &str, mappings: &Value) -> FieldRef {
    let has_name = |it: &&Value| {
        it["names"].as_array().is_some_and(|all| all.iter().any(|known| known == name))
    };
    let Some(mapping) = mappings.as_array().into_iter().flatten().find(has_name) else {
        return field.clone();
    };
    let (mut field, below) = (field.as_ref().clone(), &mapping["fields"]);
    field.metadata_mut().insert(FIELD_ID.into(), mapping["field-id"].to_string());
    let ty = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(
            members.iter().map(|member| mapped(member, member.name(), below)).collect(),
        ),
        DataType::List(element) => DataType::List(mapped(element, "element", below)),
        DataType::Map(entries, is_sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair =
                pair.iter().zip(["key", "value"]).map(|(part, name)| mapped(part, name, below));
            let entries = entries.as_ref().clone().with_data_type(DataType::Struct(pair.collect()));
            DataType::Map(entries.into(), *is_sorted)
        }
        scalar => scalar.clone(),
    };
    field.with_data_type(ty).into()
}
