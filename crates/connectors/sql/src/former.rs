//! Works out which of its field's former types a stored column still has.

use skippr_schema::{Field, Type};
use skippr_wal::FormerTypes;

use crate::{Column, MappedColumn, Warehouse};

/// A stored column whose values are still those of a former type.
pub(crate) struct Outdated {
    /// The column as it is to become.
    pub target: MappedColumn,
    pub stored: Column,
    /// The types that its values may have, from the oldest. A warehouse may spell several alike.
    pub from: Vec<Type>,
}

/// Whether the field, or one inside it, has changed its type.
pub(crate) fn has_changed(field: &Field, former: &FormerTypes) -> bool {
    former.keys().any(|path| path.split('.').next() == Some(&field.name))
}

impl Outdated {
    /// `None` if the column needs no conversion, or has a type that the field never had.
    /// `is_read_again` says that its values may not convert, even if their spelling could stay.
    pub fn find(
        warehouse: &dyn Warehouse,
        ours: &MappedColumn,
        stored: &Column,
        former: &FormerTypes,
        is_read_again: bool,
    ) -> Option<Self> {
        let (Field { name, ty, .. }, mut target) = (&ours.field, ours.clone());
        let mut from: Vec<Type> = match warehouse.nested_type(&stored.ty) {
            Some(nested) => {
                target.field.ty = overlay(&nested, ty, name, &types_at(former, name), former);
                target.ty = warehouse.column_type(&target.field.ty);
                Vec::from_iter((target.field.ty != nested).then_some(nested))
            }
            None => (0..former.values().map(Vec::len).max()?)
                .map(|age| version(ty, name, former, age))
                .filter(|version| warehouse.column_type(version) == stored.ty)
                .filter(|version| {
                    stored.ty != ours.ty || is_read_again || is_respelled(version, ty)
                })
                .collect(),
        };
        from.dedup();
        (!from.is_empty()).then(|| Self { target, stored: stored.clone(), from })
    }

    /// A column of numbers that another pipeline has widened, though not as far as this one needs.
    pub fn find_shared(
        warehouse: &dyn Warehouse,
        ours: &MappedColumn,
        stored: &Column,
    ) -> Option<Self> {
        let size = stored.ty.strip_suffix(')').and_then(|start| start.split_once('('));
        let decimal = size.and_then(|(_, size)| format!("decimal({size})").parse().ok());
        let from = [Type::Short, Type::Integer, Type::Long, Type::Float]
            .into_iter()
            .chain(decimal)
            .find(|ty| warehouse.column_type(ty) == stored.ty && stored.ty != ours.ty)?;
        let is_wider = match (digits(&from), &ours.field.ty) {
            (None | Some((_, 0)), Type::Double) => true,
            (Some((_, old)), &Type::Decimal { precision: 38, scale }) => scale >= old,
            (Some(old), to) => digits(to).is_some_and(|new| new.0 >= old.0 && new.1 >= old.1),
            (None, _) => false,
        };
        is_wider.then(|| Self { target: ours.clone(), stored: stored.clone(), from: vec![from] })
    }

    pub fn latest_type(&self) -> &Type {
        &self.from[self.from.len() - 1]
    }

    /// Whether only its values change, as when text becomes a time that is stored as text.
    pub fn keeps_sql_type(&self) -> bool {
        self.stored.ty == self.target.ty
    }

    /// The condition on a value under which the warehouse's own cast gives what our conversion
    /// does. `None` where a cast may round it, or spell it in another way.
    pub fn cast_condition(&self) -> Option<String> {
        let (value, from, to) = (self.target.quoted(), self.latest_type(), &self.target.field.ty);
        let within = |most: i128| Some(format!("{value} BETWEEN -{most} AND {most}"));
        match (digits(from), digits(to)) {
            _ if self.keeps_sql_type() => None,
            (Some(old), Some(new)) if new.1 < old.1 => None,
            (Some(old), Some(new)) if new.0 >= old.0 && is_integer(from) >= is_integer(to) => {
                Some("TRUE".into())
            }
            (Some(old), Some(new)) if new.0 < old.0 && !is_integer(to) => {
                within(10i128.pow(new.0.into()) - 1)
            }
            (Some((_, 0)), None) if *to == Type::Double => within(1 << 53),
            (Some((_, 0)), None) if *to == Type::String => Some("TRUE".into()),
            _ if (from, to) == (&Type::Float, &Type::Double) => Some("TRUE".into()),
            // Only a warehouse with nested types of its own gets here, and it has `TRY_CAST`.
            _ if is_nested(from) && only_widens_binary_numbers(from, to) => Some(format!(
                "TRY_CAST(TRY_CAST({value} AS {}) AS {}) IS NOT DISTINCT FROM {value}",
                self.target.ty, self.stored.ty
            )),
            _ => None,
        }
    }
}

pub(crate) fn is_nested(ty: &Type) -> bool {
    matches!(ty, Type::Struct(_) | Type::Array(_) | Type::Map(..))
}

fn is_integer(ty: &Type) -> bool {
    matches!(ty, Type::Byte | Type::Short | Type::Integer | Type::Long)
}

/// The most digits that an exact number has before its point, and after it.
fn digits(ty: &Type) -> Option<(u8, u8)> {
    match *ty {
        Type::Byte => Some((3, 0)),
        Type::Short => Some((5, 0)),
        Type::Integer => Some((10, 0)),
        Type::Long => Some((19, 0)),
        Type::Decimal { precision, scale } => Some((precision - scale, scale)),
        _ => None,
    }
}

/// Whether `test` holds for any pair of types that stand at the same place in `from` and `to`.
fn any_part(from: &Type, to: &Type, test: fn(&Type, &Type) -> bool) -> bool {
    match (from, to) {
        (Type::Struct(old), Type::Struct(new)) => old.iter().any(|old| {
            new.iter().any(|new| new.name == old.name && any_part(&old.ty, &new.ty, test))
        }),
        (Type::Array(old), Type::Array(new)) => any_part(old, new, test),
        (Type::Map(old_key, old), Type::Map(new_key, new)) => {
            any_part(old_key, new_key, test) || any_part(old, new, test)
        }
        _ => from != to && test(from, to),
    }
}

fn only_widens_binary_numbers(from: &Type, to: &Type) -> bool {
    !any_part(from, to, |from, to| match to {
        Type::Double => !is_integer(from) && *from != Type::Float,
        _ => !is_integer(from) || digits(to).is_none(),
    })
}

/// Whether values are written differently under two types that have the same SQL type.
fn is_respelled(from: &Type, to: &Type) -> bool {
    use Type::*;
    any_part(from, to, |from, to| match (from, to) {
        (Null, _) | (_, Json) | (Uuid, String) => false,
        (Time, TimeNs) | (Timestamp, TimestampNs) | (TimestampNtz, TimestampNtzNs) => false,
        _ => !(from.is_number() && to.is_number()),
    })
}

/// `ty` with the former type of this age in each place that has one.
fn version(ty: &Type, path: &str, former: &FormerTypes, age: usize) -> Type {
    let older = former.get(path).and_then(|types| types.get(age).or(types.last()));
    let mut ty = older.unwrap_or(ty).clone();
    for member in ty.fields_mut().into_iter().flatten() {
        member.ty = version(&member.ty, &format!("{path}.{}", member.name), former, age);
    }
    ty
}

fn types_at<'a>(former: &'a FormerTypes, path: &str) -> Vec<&'a Type> {
    former.get(path).into_iter().flatten().collect()
}

/// `stored` with the type of `ours` in each place where it has a former one. All else stays, since
/// another pipeline may have added members. `older` are the former types of this place.
fn overlay(stored: &Type, ours: &Type, path: &str, older: &[&Type], former: &FormerTypes) -> Type {
    let inside = |stored: &Type, ours: &Type, is_key: bool| {
        let older = older.iter().filter_map(|ty| match ty {
            Type::Map(key, _) if is_key => Some(&**key),
            Type::Array(inner) | Type::Map(_, inner) => Some(&**inner),
            _ => None,
        });
        Box::new(overlay(stored, ours, path, &older.collect::<Vec<_>>(), former))
    };
    let is_alike = |old: &&Type| {
        *old == stored
            || (is_nested(old) && std::mem::discriminant(*old) == std::mem::discriminant(stored))
    };
    match (stored, ours) {
        (Type::Struct(members), Type::Struct(fields)) => {
            let mut members = members.clone();
            for member in &mut members {
                if let Some(field) = fields.iter().find(|field| field.name == member.name) {
                    let path = format!("{path}.{}", member.name);
                    let older = types_at(former, &path);
                    member.ty = overlay(&member.ty, &field.ty, &path, &older, former);
                }
            }
            Type::Struct(members)
        }
        (Type::Array(stored), Type::Array(ours)) => Type::Array(inside(stored, ours, false)),
        (Type::Map(stored_key, stored), Type::Map(our_key, ours)) => {
            Type::Map(inside(stored_key, our_key, true), inside(stored, ours, false))
        }
        _ if older.iter().any(is_alike) => ours.clone(),
        _ => stored.clone(),
    }
}
