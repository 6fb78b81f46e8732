//! Gives each field a number that stays the same while its name, type and place may change.
//!
//! The ids are written into Parquet, where table formats such as Iceberg go by them.

use std::collections::HashMap;

use crate::types::{Field, Schema, Type};

impl Schema {
    /// Numbers the fields that have no id. One that `earlier` has under the same path gets the id
    /// that it has there, and any other a new one.
    pub fn number_fields(&mut self, earlier: &Schema) {
        self.last_id = self.last_id.max(earlier.last_id);
        number(&mut self.fields, &earlier.fields, &mut self.last_id);
    }
}

fn number(fields: &mut [Field], earlier: &[Field], last_id: &mut u32) {
    let earlier: HashMap<&str, &Field> =
        earlier.iter().map(|field| (&*field.name, field)).collect();
    for field in fields {
        let known = earlier.get(&*field.name).filter(|known| known.id > 0);
        let mut next_id = || {
            *last_id += 1;
            *last_id
        };
        if field.id == 0 {
            field.id = known.map_or_else(&mut next_id, |known| known.id);
        }
        if let Some(known) = known.filter(|known| known.inner_ids.len() > field.inner_ids.len()) {
            field.inner_ids.clone_from(&known.inner_ids);
        }
        field.inner_ids.resize_with(inner_count(&field.ty), next_id);
        if let Some(children) = field.ty.fields_mut() {
            number(children, known.map_or(&[], |known| known.ty.fields()), last_id);
        }
    }
}

fn inner_count(ty: &Type) -> usize {
    match ty {
        Type::Array(element) => 1 + inner_count(element),
        Type::Map(_, value) => 2 + inner_count(value),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(schema: &Schema) -> Vec<(String, u32, Vec<u32>)> {
        let mut ids = Vec::new();
        schema.visit(|path, field| ids.push((path.into(), field.id, field.inner_ids.clone())));
        ids
    }

    #[test]
    fn ids_follow_their_fields_and_are_never_used_twice() {
        let items = |fields| Field::new("items", Type::Array(Box::new(Type::Struct(fields))));
        let long = |name| Field::new(name, Type::Long);
        let mut first = Schema::new(vec![items(vec![long("a")]), long("gone")]);
        first.number_fields(&Schema::default());
        let mut second = Schema::new(vec![long("new"), items(vec![long("b"), long("a")])]);
        second.number_fields(&first);
        let expected = [
            ("new", 5, vec![]),
            ("items", 1, vec![2]),
            ("items.b", 6, vec![]),
            ("items.a", 3, vec![]),
        ];
        assert_eq!(ids(&second), expected.map(|(path, id, inner)| (path.into(), id, inner)));
    }
}
