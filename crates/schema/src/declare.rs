//! Fields as `metadata show` prints them and `metadata apply` takes them.

use serde::{Deserialize, Serialize};

use crate::evolve::MAX_TYPE_DEPTH;
use crate::names::normalize;
use crate::types::{Field, Schema, Type, join_path};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    pub name: String,
    /// May be left out of a declaration that only names nested fields.
    #[serde(default, alias = "type")]
    pub field_type: Option<String>,
    /// What an `array` holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub element_type: Option<String>,
    #[serde(default = "always")]
    pub nullable: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Declaration>,
}

fn always() -> bool {
    true
}

impl From<&Field> for Declaration {
    fn from(field: &Field) -> Self {
        let (field_type, element_type) = match &field.ty {
            Type::Array(element) => ("array".into(), Some(element.to_string())),
            other => (other.to_string(), None),
        };
        Self {
            name: field.name.clone(),
            field_type: Some(field_type),
            element_type,
            nullable: true,
            fields: field.ty.fields().iter().map(Self::from).collect(),
        }
    }
}

/// `schema` with the declared fields changed or added. The error names the field and the fix.
pub fn declare(schema: &Schema, declarations: &[Declaration]) -> Result<Schema, (String, String)> {
    let mut schema = schema.clone();
    declare_in(&mut schema.fields, declarations, "")?;
    Ok(schema)
}

fn declare_in(
    fields: &mut Vec<Field>,
    declarations: &[Declaration],
    parent: &str,
) -> Result<(), (String, String)> {
    for declaration in declarations {
        let is_exact = fields.iter().any(|field| field.name == declaration.name);
        let name = if is_exact { declaration.name.clone() } else { normalize(&declaration.name) };
        let path = join_path(parent, &name);
        let refuse = |fix: &str| (join_path(parent, &declaration.name), fix.to_owned());
        if name.is_empty() || path.matches('.').count() >= MAX_TYPE_DEPTH {
            return Err(refuse("name a field as `metadata show` does"));
        }
        if !declaration.nullable {
            return Err(refuse("leave out \"nullable\": every column may hold nulls"));
        }
        let index = fields.iter().position(|field| field.name == name).unwrap_or(fields.len());
        if index == fields.len() {
            if declaration.name.contains('.') {
                return Err(refuse("list a nested field under its parent's \"fields\""));
            }
            fields.push(Field::new(&name, Type::Null));
        }
        let field = &mut fields[index];
        if let Some(spelled) = spelled_type(declaration) {
            let changes = spelled != field.ty.to_string() && spelled != field.ty.label();
            if changes {
                (field.ty, field.extent) = (parse(&spelled).map_err(|fix| refuse(&fix))?, None);
            }
            // Naming a loaded column's present type must not make it read more loosely.
            field.declared |= field.ty != Type::Null && (changes || !field.loaded);
        }
        match field.ty.fields_mut() {
            Some(children) if children.is_empty() && declaration.fields.is_empty() => {
                return Err(refuse("list the struct's \"fields\", or declare it as json"));
            }
            Some(children) => declare_in(children, &declaration.fields, &path)?,
            None if declaration.field_type.is_none() => {
                return Err(refuse("give it a \"field_type\""));
            }
            None => {}
        }
    }
    Ok(())
}

fn spelled_type(declaration: &Declaration) -> Option<String> {
    let spelled = declaration.field_type.as_ref()?.replace(' ', "").to_lowercase();
    Some(match &declaration.element_type {
        Some(element) if spelled == "array" => format!("array<{element}>"),
        _ => spelled,
    })
}

fn parse(spelled: &str) -> Result<Type, String> {
    let element = spelled.strip_prefix("array<").and_then(|rest| rest.strip_suffix('>'));
    match (spelled, element) {
        ("struct", _) => Ok(Type::Struct(Vec::new())),
        ("null", _) => Ok(Type::Null),
        (_, Some(element)) if spelled.matches('<').count() < MAX_TYPE_DEPTH => {
            Ok(Type::Array(Box::new(parse(element)?)))
        }
        _ => spelled.parse(),
    }
}
