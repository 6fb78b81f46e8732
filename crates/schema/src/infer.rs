//! The narrowest scalar type that holds a set of values, and the siblings for those it does not.

use std::collections::BTreeMap;

use crate::number::MAX_DIGITS;
use crate::profile::Profile;
use crate::shape::{Form, Origin, Shape};
use crate::types::Type;
use crate::votes::ValueKind;

/// The type of a field's values of one kind, along with its delimited cells, which have no kind.
pub(crate) fn scalar_type(seen: &Profile, kind: Option<ValueKind>) -> Type {
    let counts = |shape: &Shape| kind_of(*shape).is_none_or(|shape_kind| Some(shape_kind) == kind);
    let mut shapes: Vec<Shape> = seen.shapes.iter().copied().filter(counts).collect();
    let of_all = common_type(&shapes);
    // `infinity` goes to a sibling, so that the times beside it stay times.
    shapes.retain(|shape| shape.form != Form::Endless);
    Some(common_type(&shapes)).filter(Type::is_moment).unwrap_or(of_all)
}

/// Whether the values are of more than one of JSON's kinds.
pub(crate) fn has_mixed_kinds(seen: &Profile) -> bool {
    let containers = [
        (seen.objects, ValueKind::Object),
        (seen.arrays, ValueKind::Array),
        (seen.maps, ValueKind::Map),
    ];
    let containers = containers.into_iter().filter(|&(count, _)| count > 0).map(|(_, kind)| kind);
    let mut kinds = seen.shapes.iter().filter_map(|&shape| kind_of(shape)).chain(containers);
    kinds.next().is_some_and(|first| kinds.any(|kind| kind != first))
}

/// The types of the siblings to add so that every scalar in `misfits` has a column.
///
/// A misfit goes to the sibling of its own type or, failing that, to the `string` one.
pub(crate) fn missing_siblings(misfits: &[Shape], existing: &[&Type]) -> Vec<Type> {
    let mut groups: BTreeMap<&str, Vec<Shape>> = BTreeMap::new();
    for &shape in misfits {
        groups.entry(shape.own_type().label()).or_default().push(shape);
    }
    let mut missing: Vec<Type> = Vec::new();
    for (label, shapes) in groups {
        let needed = match existing.iter().find(|ty| ty.label() == label) {
            Some(ty) if shapes.iter().all(|shape| shape.fits(ty, false)) => continue,
            Some(_) => Type::String,
            None => common_type(&shapes),
        };
        if !existing.contains(&&needed) && !missing.contains(&needed) {
            missing.push(needed);
        }
    }
    missing
}

fn kind_of(shape: Shape) -> Option<ValueKind> {
    match (shape.origin, shape.form) {
        (Origin::Cell, _) | (Origin::Typed, Form::NullWord) => None,
        (Origin::Typed, _) => Some(ValueKind::of_scalar(&shape.tag.ty())),
        (Origin::Quoted, _) => Some(ValueKind::String),
        (Origin::Literal, Form::Boolean) => Some(ValueKind::Boolean),
        (Origin::Literal, _) => Some(ValueKind::Number),
    }
}

fn common_type(shapes: &[Shape]) -> Type {
    let values = || shapes.iter().filter(|shape| shape.form != Form::NullWord);
    let mut own_types: Vec<Type> = values().map(|shape| shape.own_type()).collect();
    if own_types.is_empty() {
        own_types.extend(shapes.iter().map(|shape| shape.own_type()));
    }
    own_types.dedup();
    let candidates = if own_types.len() > 1 && own_types.iter().all(Type::is_number) {
        wider_numbers(&own_types, shapes)
    } else {
        // Text stays text, and nanoseconds go before microseconds.
        own_types.sort_by_key(|ty| (*ty != Type::String, !ty.needs_examining()));
        own_types
    };
    let holds_all = |ty: &Type| values().all(|shape| shape.fits(ty, false));
    candidates.into_iter().find(holds_all).unwrap_or(Type::String)
}

/// The types to try, in order, for numbers whose own types differ.
fn wider_numbers(own_types: &[Type], shapes: &[Shape]) -> Vec<Type> {
    if own_types.iter().all(|ty| ty.integer_bits().is_some()) {
        return own_types.iter().max_by_key(|ty| ty.integer_bits()).into_iter().cloned().collect();
    }
    let has_floats = own_types.iter().any(|ty| matches!(ty, Type::Float | Type::Double));
    let used = |shape: &Shape| if let Form::Number(digits) = shape.form { digits.scale } else { 0 };
    let stated = |ty: &Type| if let Type::Decimal { scale, .. } = *ty { scale } else { 0 };
    let used = shapes.iter().map(used).max().unwrap_or(0).min(MAX_DIGITS);
    let scales = [own_types.iter().map(stated).fold(used, u8::max), used];
    let decimals = scales.map(|scale| Type::Decimal { precision: MAX_DIGITS, scale });
    let mut candidates: Vec<Type> =
        has_floats.then_some(Type::Double).into_iter().chain(decimals).collect();
    // An input that says its numbers are exact keeps them so beside text.
    let has_tag = |test: fn(Type) -> bool| {
        shapes.iter().any(|shape| shape.origin == Origin::Typed && test(shape.tag.ty()))
    };
    if has_tag(|ty| matches!(ty, Type::Decimal { .. }))
        && !has_tag(|ty| matches!(ty, Type::Float | Type::Double))
    {
        candidates.sort_by_key(|ty| *ty == Type::Double);
    }
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    fn type_of(cells: &[&str]) -> String {
        let shapes: Vec<_> = cells.iter().map(|c| Shape::of(c.as_bytes(), Origin::Cell)).collect();
        common_type(&shapes).to_string()
    }

    #[test]
    fn numbers_widen_only_as_far_as_they_must() {
        assert_eq!(type_of(&["1", "-20"]), "long");
        assert_eq!(type_of(&["1", "2.0"]), "double");
        assert_eq!(type_of(&["1", "70000000000000000001"]), "decimal(38,0)");
        assert_eq!(type_of(&["9007199254740993", "0.25"]), "decimal(38,2)");
        assert_eq!(type_of(&["9007199254740993", "1e-30"]), "string");
        assert_eq!(type_of(&["1e300", "1e-300"]), "double");
        assert_eq!(type_of(&[&"9".repeat(39)]), "string");
    }

    #[test]
    fn cells_that_disagree_are_text() {
        assert_eq!(type_of(&["1", "A7"]), "string");
        assert_eq!(type_of(&["1", "0042"]), "string");
        assert_eq!(type_of(&["1", "+44"]), "string");
        assert_eq!(type_of(&["1", "12E3"]), "string");
        assert_eq!(type_of(&["1", "true"]), "string");
        assert_eq!(type_of(&["2026-01-01", "2026-01-01 10:00:00"]), "string");
        assert_eq!(type_of(&["2026-01-01T10:00:00Z", "2026-01-01 10:00:00"]), "string");
    }

    #[test]
    fn nanoseconds_hold_coarser_times_that_they_reach() {
        let fine = "2026-01-01T10:00:00.123456789Z";
        assert_eq!(type_of(&["2026-01-01T10:00:00Z", fine]), "timestamp_ns");
        assert_eq!(type_of(&["9999-01-01T10:00:00Z", fine]), "string");
    }

    #[test]
    fn null_words_count_only_when_alone() {
        assert_eq!(type_of(&["1", "NA", "\\N", "null", "n/a", "#N/A"]), "long");
        assert_eq!(type_of(&["NA"]), "string");
    }
}
