//! The wider type that a column takes when numbers or times come that its own cannot hold.
//!
//! The rows that have landed must survive it too. They are not at hand, so each column remembers
//! how much room they take, as an [`Extent`].

use serde::{Deserialize, Serialize};

use crate::number::{MAX_DIGITS, SAFE_DOUBLE_DIGITS};
use crate::profile::Profile;
use crate::shape::{Form, Origin, Shape};
use crate::types::{Field, Type};

/// More digits than any decimal has.
const ANY_DIGITS: u8 = MAX_DIGITS + 1;
/// Smaller counts of digits are not told apart, so that a schema does not change as its ids grow.
const FEWEST_DIGITS: u8 = SAFE_DOUBLE_DIGITS as u8;

/// An upper bound on some numbers or timestamps. The default is that of no values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extent {
    /// The most digits before the point.
    pub integer: u8,
    /// The most digits after it.
    pub scale: u8,
    /// A double would change some of the numbers, or 64 bits of nanoseconds miss some of the times.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_long: bool,
}

impl Extent {
    /// Of all values of a scalar type. `None` for a type whose values never decide how it widens.
    fn of_type(ty: &Type) -> Option<Self> {
        let (integer, scale) = match *ty {
            Type::Byte => (3, 0),
            Type::Short => (5, 0),
            Type::Integer => (10, 0),
            Type::Long => (19, 0),
            Type::Decimal { precision, scale } => (precision - scale, scale),
            Type::Float | Type::Double => {
                return Some(Self { integer: ANY_DIGITS, scale: ANY_DIGITS, is_long: false });
            }
            Type::Timestamp | Type::TimestampNtz => {
                return Some(Self { is_long: true, ..Self::default() });
            }
            _ => return None,
        };
        Some(Self { integer, scale, is_long: integer + scale > FEWEST_DIGITS })
    }

    /// Of a typed column whose values are stored as whole numbers of at most this magnitude.
    pub fn of_stored(ty: &Type, magnitude: u128) -> Self {
        let is_float = matches!(ty, Type::Float | Type::Double);
        let Some(all) = Self::of_type(ty).filter(|_| !is_float) else { return Self::default() };
        let digits = magnitude.checked_ilog10().map_or(0, |log| log as u8 + 1);
        let is_long = if all.scale > 0 { digits > FEWEST_DIGITS } else { magnitude >> 53 > 0 };
        all.min(Self { integer: digits.saturating_sub(all.scale), scale: all.scale, is_long })
    }

    fn of_shape(shape: Shape) -> Self {
        let is_long = |ty| !shape.fits(&ty, false);
        match shape.form {
            Form::Number(digits) => {
                Self { integer: digits.integer, scale: digits.scale, is_long: !digits.fits_double }
            }
            Form::Timestamp => Self { is_long: is_long(Type::TimestampNs), ..Self::default() },
            Form::TimestampNtz => {
                Self { is_long: is_long(Type::TimestampNtzNs), ..Self::default() }
            }
            Form::NullWord => Self::default(),
            _ => Self { is_long: true, ..Self::default() },
        }
    }

    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self {
            integer: self.integer.max(other.integer),
            scale: self.scale.max(other.scale),
            is_long: self.is_long || other.is_long,
        }
    }

    fn min(self, other: Self) -> Self {
        Self {
            integer: self.integer.min(other.integer),
            scale: self.scale.min(other.scale),
            is_long: self.is_long && other.is_long,
        }
    }

    /// Whether `to` holds the values of the type `from` that lie within this extent.
    fn survives(self, from: &Type, to: &Type) -> bool {
        use Type::*;
        match (from, to) {
            _ if from == to => true,
            (Time, TimeNs) => true,
            (Timestamp, TimestampNs) | (TimestampNtz, TimestampNtzNs) => !self.is_long,
            _ if !from.is_number() => false,
            (_, Double) => !self.is_long,
            (_, &Decimal { precision, scale }) => {
                self.scale <= scale && self.integer <= precision - scale
            }
            _ => from.integer_bits().zip(to.integer_bits()).is_some_and(|(from, to)| from <= to),
        }
    }
}

impl Type {
    /// Whether this type holds every value of `other`, as the same number or time.
    pub fn includes(&self, other: &Type) -> bool {
        Extent::of_type(other).unwrap_or_default().survives(other, self)
    }

    /// Whether `wider` is a type that this one may widen to, if its values allow.
    pub fn widens_to(&self, wider: &Type) -> bool {
        match (self, wider) {
            (Type::Array(narrower), Type::Array(wider)) => narrower.widens_to(wider),
            (Type::Map(own_key, narrower), Type::Map(wider_key, wider)) => {
                wider_key.includes(own_key) && narrower.widens_to(wider)
            }
            _ => Extent::default().survives(self, wider),
        }
    }

    /// What an array or a map holds, at any depth.
    pub fn innermost(&self) -> &Type {
        match self {
            Type::Array(inner) | Type::Map(_, inner) => inner.innermost(),
            other => other,
        }
    }
}

impl Field {
    /// Whether the column's extent alone shows that `ty` holds all of its values.
    pub fn surely_fits(&self, ty: &Type) -> bool {
        let (narrower, wider) = (self.ty.innermost(), ty.innermost());
        let extent = self.extent.or(Extent::of_type(narrower)).unwrap_or_default();
        self.ty == *ty || (self.ty.widens_to(ty) && extent.survives(narrower, wider))
    }
}

/// One column, with what is known of the values that it has had.
#[derive(Clone, Copy)]
pub(crate) struct Widening {
    /// `None` if they may be any values of the type.
    pub landed: Option<Extent>,
    pub is_declared: bool,
    pub has_nanoseconds: bool,
}

impl Widening {
    /// The extent of the column, of the type `ty`, once it has those of `seen` that fit it.
    fn extent(self, ty: &Type, seen: &Profile) -> Extent {
        let all = Extent::of_type(ty).unwrap_or_default();
        let is_float = |shape: &Shape| {
            shape.origin == Origin::Typed && matches!(shape.tag.ty(), Type::Float | Type::Double)
        };
        // Floats that go by column are not looked at, so they may have any digits.
        if matches!(ty, Type::Float | Type::Double) && seen.shapes.iter().any(is_float) {
            return all;
        }
        let fitting = seen.shapes.iter().filter(|shape| shape.fits(ty, self.is_declared));
        let known = self.landed.unwrap_or(all).max(seen.extent);
        fitting.map(|&shape| Extent::of_shape(shape)).fold(known, Extent::max).min(all)
    }

    /// What a column remembers after a load that has changed its type from `old` to `new`, or not.
    pub fn remembered(self, old: &Type, new: &Type, seen: &Profile) -> Option<Extent> {
        let (mut ty, mut seen, nothing) = (new, seen, Profile::default());
        while let Type::Array(inner) | Type::Map(_, inner) = ty {
            (ty, seen) = (inner, seen.items.as_deref().unwrap_or(&nothing));
        }
        let all = Extent::of_type(ty)?;
        let landed = self.landed.or(Extent::of_type(old.innermost())).unwrap_or_default();
        let extent = Self { landed: Some(landed), ..self }.extent(ty, seen);
        Some(all.min(Extent { integer: extent.integer.max(FEWEST_DIGITS), ..extent }))
    }

    /// The scalar type `ty`, or the narrowest that holds its values and the most of `seen`.
    pub fn widen(self, ty: &Type, seen: &Profile) -> Type {
        let fits = |shape: &Shape, ty: &Type| shape.fits(ty, self.is_declared);
        // The text `0.1` fits a float, but would no longer print so if the column widened later.
        let is_inexact = |shape: &Shape| {
            *ty == Type::Float
                && !self.is_declared
                && shape.origin != Origin::Typed
                && shape.own_type() == Type::Double
        };
        let is_misfit = |shape: &Shape| {
            (!fits(shape, ty) || is_inexact(shape)) && shape.own_type() != Type::String
        };
        let misfits: Vec<Shape> = seen.shapes.iter().copied().filter(is_misfit).collect();
        if misfits.is_empty() {
            return ty.clone();
        }
        let extent = self.extent(ty, seen);
        let candidates = match ty {
            Type::Time if self.has_nanoseconds => vec![Type::TimeNs],
            Type::Timestamp if self.has_nanoseconds => vec![Type::TimestampNs],
            Type::TimestampNtz if self.has_nanoseconds => vec![Type::TimestampNtzNs],
            _ if ty.is_number() => self.wider_numbers(ty, extent, &misfits),
            _ => Vec::new(),
        };
        let held = |wider: &Type| misfits.iter().filter(|shape| fits(shape, wider)).count();
        let safe = candidates.into_iter().filter(|wider| extent.survives(ty, wider));
        let best = safe.rev().max_by_key(held).filter(|wider| held(wider) > 0);
        best.unwrap_or_else(|| ty.clone())
    }

    /// The type that a database declares for the column, if that only adds room.
    pub fn follow(self, ty: &Type, declared: &Type, seen: &Profile) -> Type {
        let is_finer = matches!(declared, Type::TimeNs | Type::TimestampNs | Type::TimestampNtzNs);
        let is_followed = !ty.includes(declared)
            && (self.has_nanoseconds || !is_finer)
            && self.extent(ty, seen).survives(ty, declared);
        if is_followed { declared.clone() } else { ty.clone() }
    }

    /// The types to try, in the order in which a first load would.
    fn wider_numbers(self, ty: &Type, extent: Extent, misfits: &[Shape]) -> Vec<Type> {
        let is_float = |ty: &Type| matches!(ty, Type::Float | Type::Double);
        let numbers = || misfits.iter().filter(|shape| shape.own_type().is_number());
        let own_types: Vec<Type> = numbers().map(|shape| shape.own_type()).collect();
        let widest = own_types.iter().filter(|integer| integer.integer_bits().is_some());
        let mut candidates =
            Vec::from_iter(widest.max_by_key(|integer| integer.integer_bits()).cloned());

        let used = numbers().map(|&shape| Extent::of_shape(shape).scale);
        let stated = own_types.iter().filter_map(|ty| match *ty {
            Type::Decimal { scale, .. } => Some(scale),
            _ => None,
        });
        let least = if let Type::Decimal { scale, .. } = *ty { scale } else { extent.scale };
        let mut scales: Vec<u8> = used.chain(stated).map(|scale| scale.max(least)).collect();
        scales.retain(|&scale| scale <= MAX_DIGITS);
        // The largest scale comes first, and a smaller one serves if that leaves too few digits.
        scales.sort_unstable_by_key(|&scale| std::cmp::Reverse(scale));
        let decimals =
            scales.into_iter().map(|scale| Type::Decimal { precision: MAX_DIGITS, scale });

        // Exact numbers stay exact beside text. Only a typed input's floats make doubles of them.
        let has_typed = |test: &dyn Fn(&Type) -> bool| {
            numbers().any(|shape| shape.origin == Origin::Typed && test(&shape.tag.ty()))
        };
        let is_decimal = |ty: &Type| matches!(ty, Type::Decimal { .. });
        let may_be_double = match is_decimal(ty) || has_typed(&is_decimal) {
            true => has_typed(&is_float) && !self.is_declared,
            false => is_float(ty) || own_types.iter().any(is_float),
        };
        candidates.extend(may_be_double.then_some(Type::Double));
        candidates.extend(decimals);
        candidates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(texts: &[&str]) -> Profile {
        let shape =
            |text: &&str| Shape::of(text.as_bytes(), Origin::Cell).examined(text.as_bytes());
        Profile { shapes: texts.iter().map(shape).collect(), ..Profile::default() }
    }

    /// `landed` is `None` for a column whose values are not known.
    fn widened(ty: &str, landed: Option<&[&str]>, later: &[&str]) -> String {
        let ty: Type = ty.parse().unwrap();
        let new =
            Widening { landed: Some(Extent::default()), is_declared: false, has_nanoseconds: true };
        let landed = landed.and_then(|texts| new.remembered(&ty, &ty, &cells(texts)));
        Widening { landed, ..new }.widen(&ty, &cells(later)).to_string()
    }

    #[test]
    fn column_widens_as_far_as_old_and_new_values_need() {
        let huge = "9007199254740993";
        assert_eq!(widened("long", Some(&["100"]), &["12.50", "x"]), "double");
        assert_eq!(widened("long", Some(&[huge]), &["12.50"]), "decimal(38,1)");
        assert_eq!(widened("long", Some(&["1"]), &["0.25", huge]), "decimal(38,2)");
        assert_eq!(widened("long", Some(&["1"]), &["100000000000000000000"]), "decimal(38,0)");
        assert_eq!(widened("double", Some(&["0.125"]), &[huge]), "decimal(38,3)");
        assert_eq!(widened("integer", Some(&["1"]), &["3000000000"]), "long");
        assert_eq!(widened("float", Some(&["1.5"]), &["0.123456789012"]), "double");
        assert_eq!(widened("decimal(5,2)", Some(&["1.5"]), &["12345.5"]), "decimal(38,2)");
        assert_eq!(widened("decimal(38,2)", Some(&["1.5"]), &["0.001"]), "decimal(38,3)");
    }

    #[test]
    fn column_whose_values_are_unknown_widens_only_by_its_type() {
        assert_eq!(widened("long", None, &["12.5"]), "decimal(38,1)");
        assert_eq!(widened("integer", None, &["12.5"]), "double");
        assert_eq!(widened("double", None, &["9007199254740993"]), "double");
        assert_eq!(widened("timestamp", None, &["2026-01-01T10:00:00.123456789Z"]), "timestamp");
    }

    #[test]
    fn column_stays_if_widening_would_lose_a_value_or_change_its_kind() {
        assert_eq!(widened("double", Some(&["1e300"]), &["9007199254740993"]), "double");
        assert_eq!(widened("long", Some(&["9007199254740993"]), &["NaN"]), "long");
        assert_eq!(widened("long", Some(&["1"]), &["007.5", "true", "2026-01-01"]), "long");
    }

    #[test]
    fn timestamps_widen_to_nanoseconds_that_reach_them() {
        let fine = ["2026-01-01T10:00:00.123456789Z"];
        assert_eq!(widened("timestamp", Some(&["2026-01-01T10:00:00Z"]), &fine), "timestamp_ns");
        assert_eq!(widened("timestamp", Some(&["9999-01-01T10:00:00Z"]), &fine), "timestamp");
    }
}
