//! Where rows have nulls, for the columns that a user has made required or has dropped.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use iceberg::spec::{NestedFieldRef, Type};

/// The name of a required field that has a null where its parent has none. `arrays` are those of
/// `fields`, and `absent` marks the rows whose parent is null.
pub(crate) fn find_forbidden_null<'f>(
    fields: &'f [NestedFieldRef],
    arrays: &[ArrayRef],
    absent: Option<&NullBuffer>,
) -> Option<&'f str> {
    fields.iter().zip(arrays).find_map(|(field, array)| {
        let nulls = NullBuffer::union(absent, array.nulls());
        let count = |nulls: Option<&NullBuffer>| nulls.map_or(0, NullBuffer::null_count);
        if field.required && count(nulls.as_ref()) > count(absent) {
            return Some(&*field.name);
        }
        let (part, values) = match &*field.field_type {
            Type::Struct(members) => {
                let arrays = array.as_struct_opt()?.columns();
                return find_forbidden_null(members.fields(), arrays, nulls.as_ref());
            }
            Type::List(list) => (&list.element_field, array.as_list_opt::<i32>()?.values()),
            Type::Map(map) => (&map.value_field, array.as_map_opt()?.values()),
            _ => return None,
        };
        let (part, values) = (std::slice::from_ref(part), std::slice::from_ref(values));
        find_forbidden_null(part, values, None).map(|_| &*field.name)
    })
}

/// Whether the member that `path` names below `array` has any value.
pub(super) fn has_value(array: &ArrayRef, path: &[&str]) -> bool {
    match (array.data_type(), path) {
        (_, []) => array.logical_null_count() < array.len(),
        (DataType::Struct(_), [name, rest @ ..]) => {
            array.as_struct().column_by_name(name).is_some_and(|member| has_value(member, rest))
        }
        (DataType::List(_), _) => has_value(array.as_list::<i32>().values(), path),
        (DataType::Map(..), _) => has_value(array.as_map().values(), path),
        _ => false,
    }
}
