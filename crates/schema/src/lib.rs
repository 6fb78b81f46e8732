//! What a value is, which column it belongs in, and how a schema grows. No I/O.
//!
//! Decoders sum up what they saw in a [`Profile`]. [`evolve`] is a pure function of the saved
//! schema and that profile, which is why the result cannot depend on threads or timing.

mod amount;
pub mod calendar;
mod columns;
mod data_keys;
mod dates;
mod declare;
mod diff;
mod evolve;
mod field_ids;
pub mod fitting_types;
mod infer;
pub mod locale;
pub mod names;
pub mod number;
mod profile;
mod shape;
mod spelling;
mod tag;
pub mod temporal;
mod types;
mod votes;
mod widen;
mod xml;

pub use amount::Currency;
pub use dates::DateFormat;
pub use declare::{Declaration, declare};
pub use diff::{Changes, changes, only_adds, retyped};
pub use evolve::{MAX_TYPE_DEPTH, Pin, Rules, evolve};
pub use locale::Reading;
pub use profile::{Doubt, Profile};
pub use shape::{Form, Origin, Shape};
pub use spelling::{FileLayout, Precedent, Precedents, Side, Spelling, Tally, Verdict};
pub use tag::Tag;
pub use types::{Field, Key, Schema, Type};
pub use votes::ValueKind;
pub use widen::Extent;
