//! Hive-style partitions: which folder each row belongs in.

mod spelling;
mod split;

use std::cell::RefCell;
use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, TimestampMicrosecondArray};
use arrow_schema::{ArrowError, FieldRef};
use skippr_columnar::hive::NULL_PARTITION;
use skippr_columnar::print::Printer;
use skippr_config::{TimeUnit, TransformOptions};
use skippr_error::suggest;
use skippr_schema::calendar::{self, Clock, Moment};
use skippr_schema::names::{normalize, shortened};
use skippr_schema::{Field, Schema, Type, temporal};
use skippr_wal::FormerTypes;

pub(crate) use spelling::Spelling;
pub use split::split_by_partition;

const UNITS: [&str; 5] = ["year", "month", "day", "hour", "minute"];
/// Leaves room for a value in a folder's name, which is a key, `=` and a value.
const LONGEST_KEY: usize = 100;

#[derive(Clone)]
pub struct Partitioning {
    /// Each with the key of its folders.
    fields: Vec<(String, String)>,
    time_fields: Vec<String>,
    time_keys: Vec<String>,
    time_unit: TimeUnit,
}

impl Partitioning {
    /// The layout follows from the config alone, so that it is the same for every load.
    pub fn new(options: &TransformOptions) -> Self {
        let key = |name: &String| shortened(normalize(name), LONGEST_KEY);
        let mut fields: Vec<(String, String)> = Vec::new();
        for name in &options.batch_partition_fields {
            let is_new = fields.iter().all(|(_, taken)| *taken != key(name));
            fields.extend(is_new.then(|| (name.clone(), key(name))));
        }
        let time_fields = options.batch_time_fields.clone();
        let time_unit = options.batch_time_unit.unwrap_or(TimeUnit::Day);
        let units = &UNITS[..=time_unit as usize];
        // Readers let a folder's key hide a column of its name.
        let is_taken = options
            .batch_partition_fields
            .iter()
            .chain(&time_fields)
            .any(|name| units.contains(&&*key(name)));
        let time_key = |unit: &&str| {
            time_fields.first().map(|first| {
                if is_taken { format!("{}_{unit}", key(first)) } else { (*unit).into() }
            })
        };
        Self {
            fields,
            time_keys: units.iter().filter_map(time_key).collect(),
            time_fields,
            time_unit,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.time_fields.is_empty()
    }

    pub(crate) fn keys(&self) -> Vec<&str> {
        self.fields.iter().map(|(_, key)| key).chain(&self.time_keys).map(String::as_str).collect()
    }

    /// For each of `batch_partition_fields` that `schema` has, the fields from the top down to it.
    pub fn fields_in<'s>(&self, schema: &'s Schema) -> Vec<Vec<&'s Field>> {
        self.fields.iter().filter_map(|(name, _)| locate(&schema.fields, name)).collect()
    }

    /// The same for `batch_time_fields`.
    pub fn time_fields_in<'s>(&self, schema: &'s Schema) -> Vec<Vec<&'s Field>> {
        self.time_fields.iter().filter_map(|name| locate(&schema.fields, name)).collect()
    }

    pub fn time_unit(&self) -> TimeUnit {
        self.time_unit
    }

    /// Part of a sink's destination, since a folder with two layouts cannot be read as one table.
    pub fn describe(&self) -> Option<String> {
        let times: Vec<String> = self.time_fields.iter().map(|field| normalize(field)).collect();
        let time = self.time_keys.last().map(|unit| format!("{unit} of {}", times.join(" or ")));
        let keys: Vec<String> =
            self.fields.iter().map(|(_, key)| key.clone()).chain(time).collect();
        (!keys.is_empty()).then(|| keys.join(", "))
    }

    /// Whether rows may belong in other folders than they did under the `former` types, as `k=1`
    /// does once its column is a double.
    pub fn moves_rows(&self, schema: &Schema, former: &FormerTypes) -> bool {
        let scale = |ty: &Type| match ty {
            Type::Byte | Type::Short | Type::Integer | Type::Long => Some(0),
            Type::Decimal { scale, .. } => Some(*scale),
            _ => None,
        };
        let moves = |name: &String, is_time: bool| {
            let Some(mut chain) = locate(&schema.fields, name) else { return false };
            let Some(leaf) = chain.pop() else { return false };
            let above: String = chain.iter().map(|parent| format!("{}.", parent.name)).collect();
            let level = chain.last().map_or(&schema.fields[..], |parent| parent.ty.fields());
            let holds_it =
                |it: &&Field| it.name == leaf.name || it.sibling_of.as_ref() == Some(&leaf.name);
            level.iter().filter(holds_it).any(|Field { name, ty, .. }| {
                let is_alike = |old: &Type| {
                    (scale(old).is_some() && scale(old) == scale(ty))
                        || (is_time && !old.is_number() && old.widens_to(ty))
                };
                !former.get(&format!("{above}{name}")).into_iter().flatten().all(is_alike)
            })
        };
        self.fields.iter().any(|(name, _)| moves(name, false))
            || self.time_fields.iter().any(|name| moves(name, true))
    }

    /// About fields that `schema` lacks, or that cannot give a time. Without folders, only the former.
    pub fn warnings(&self, schema: &Schema, has_folders: bool) -> impl Iterator<Item = String> {
        let effect =
            if has_folders { format!(", so rows go to {NULL_PARTITION}") } else { String::new() };
        let missing = |option: &str, name: &String| {
            let mut paths = Vec::new();
            schema.visit(|path, _| paths.push(path.to_owned()));
            format!(
                "{option} names \"{name}\", which is no column{effect}; {}",
                suggest(name, paths)
            )
        };
        let mut warnings: Vec<String> = (self.fields.iter().map(|(name, _)| name))
            .filter(|name| locate(&schema.fields, name).is_none())
            .map(|name| missing("batch_partition_fields", name))
            .collect();
        let times: Vec<_> = self
            .time_fields
            .iter()
            .filter_map(|name| locate(&schema.fields, name)?.pop())
            .collect();
        let may_be_time = |field: &&Field| {
            use Type::*;
            matches!(
                field.ty,
                Null | Date | Timestamp | TimestampNs | TimestampNtz | TimestampNtzNs
            ) || field.ty.is_number()
        };
        match &times[..] {
            [] => warnings
                .extend(self.time_fields.first().map(|name| missing("batch_time_fields", name))),
            [first, ..] if has_folders && !times.iter().any(may_be_time) => warnings.push(format!(
                "\"{}\" is {}, so rows where it is no ISO 8601 time go to {NULL_PARTITION}",
                first.name, first.ty
            )),
            _ => {}
        }
        let hidden = self
            .time_keys
            .iter()
            .filter(|key| has_folders && schema.fields.iter().any(|field| field.name == **key));
        warnings.extend(hidden.map(|key| {
            format!("readers of partitions will show the folder {key}= in place of the column \"{key}\"; rename_fields can move it")
        }));
        warnings.into_iter()
    }

    /// Whether a load would put all of these rows into the folders of this path. An earlier release
    /// spelled some values otherwise, and a user may have moved a file.
    pub fn is_path_of(&self, path: &str, schema: &Schema, rows: &RecordBatch) -> bool {
        [false, true].into_iter().any(|is_catalogued| {
            let (cut_keys, mut is_same) = (RefCell::default(), true);
            let spelling = Spelling::new(is_catalogued, true, &cut_keys);
            let compare = |spelled: &[u8]| is_same &= spelled == path.as_bytes();
            self.each_path(schema, rows, &spelling, compare).is_ok() && is_same
        })
    }

    /// Calls `take` with each row's folders, such as `country=US/year=2026`.
    pub(crate) fn each_path(
        &self,
        schema: &Schema,
        rows: &RecordBatch,
        spelling: &Spelling,
        mut take: impl FnMut(&[u8]),
    ) -> Result<(), ArrowError> {
        let column = |name: &String| Column::find(schema, rows, name);
        let fields: Vec<_> =
            self.fields.iter().map(|(name, _)| column(name)).collect::<Result<_, _>>()?;
        let times: Vec<_> = self.time_fields.iter().map(column).collect::<Result<_, _>>()?;
        let (mut path, mut value) = (Vec::new(), Vec::new());
        // Neighbouring rows tend to share their minute, and then their time need not be read.
        let (mut time_folders, mut last_minute) = (Vec::new(), None);
        for at in 0..rows.num_rows() {
            path.clear();
            for ((_, key), column) in self.fields.iter().zip(&fields) {
                [b"/", key.as_bytes(), b"="].iter().for_each(|part| path.extend_from_slice(part));
                let text = column.as_ref().and_then(|column| column.text(at, &mut value));
                spelling.write(key, text, &mut path);
            }
            let minute = times.iter().flatten().next().and_then(|column| column.minute(at));
            if minute.is_none() || minute != last_minute {
                let mut columns = times.iter().flatten();
                let time = columns.find_map(|column| moment(column.text(at, &mut value)?));
                time_folders.clear();
                self.write_time_folders(time, &mut time_folders);
            }
            last_minute = minute;
            path.extend_from_slice(&time_folders);
            take(&path[1..]);
        }
        Ok(())
    }

    fn write_time_folders(&self, time: Option<Moment>, path: &mut Vec<u8>) {
        let parts = time.map(Moment::civil);
        for (unit, key) in self.time_keys.iter().enumerate() {
            let width = if unit == 0 { 4 } else { 2 };
            let _ = match parts {
                Some(parts) => write!(path, "/{key}={:0width$}", parts[unit]),
                None => write!(path, "/{key}={NULL_PARTITION}"),
            };
        }
    }
}

/// The fields from the top down to the one that `path` names, as it is or flattened.
fn locate<'s>(fields: &'s [Field], path: &str) -> Option<Vec<&'s Field>> {
    let named = |name: &str| {
        fields.iter().find(|field| field.name == name || field.name == normalize(name))
    };
    let nested = || {
        let (first, rest) = path.split_once('.')?;
        let parent = named(first)?;
        let Type::Struct(children) = &parent.ty else { return None };
        Some([vec![parent], locate(children, rest)?].concat())
    };
    nested().or_else(|| Some(vec![named(path)?]))
}

/// A field's values, with those that went to its siblings.
struct Column<'a> {
    parents: Vec<&'a ArrayRef>,
    printers: Vec<Printer<'a>>,
    /// The first of those columns, if it has the usual type of a time.
    micros: Option<&'a TimestampMicrosecondArray>,
}

impl<'a> Column<'a> {
    fn find(
        schema: &Schema,
        rows: &'a RecordBatch,
        path: &str,
    ) -> Result<Option<Self>, ArrowError> {
        let Some(mut chain) = locate(&schema.fields, path) else { return Ok(None) };
        let Some(leaf) = chain.pop() else { return Ok(None) };
        let (mut fields, mut targets, mut arrays): (_, &[FieldRef], _) =
            (&schema.fields[..], rows.schema_ref().fields(), rows.columns());
        let mut parents = Vec::new();
        for parent in chain {
            let array =
                &arrays[fields.iter().position(|field| field.name == parent.name).unwrap_or(0)];
            (fields, targets, arrays) =
                (parent.ty.fields(), array.as_struct().fields(), array.as_struct().columns());
            parents.push(array);
        }
        let holds_it = |&at: &usize| {
            fields[at].name == leaf.name || fields[at].sibling_of.as_ref() == Some(&leaf.name)
        };
        let printers =
            (0..fields.len()).filter(holds_it).map(|at| Printer::new(&targets[at], &arrays[at]));
        let micros = (0..fields.len()).find(holds_it).and_then(|at| arrays[at].as_primitive_opt());
        Ok(Some(Self { parents, micros, printers: printers.collect::<Result<_, _>>()? }))
    }

    /// The minutes since 1970, where they are known without reading any text.
    fn minute(&self, at: usize) -> Option<i64> {
        let micros = self.micros.filter(|micros| micros.is_valid(at))?.value(at);
        let is_there = self.parents.iter().all(|parent| parent.is_valid(at));
        is_there.then(|| micros.div_euclid(60_000_000))
    }

    fn text<'v>(&self, at: usize, value: &'v mut Vec<u8>) -> Option<&'v [u8]> {
        let printer = self.printers.iter().find(|printer| !printer.is_null(at))?;
        value.clear();
        printer.text(at, value);
        self.parents.iter().all(|parent| parent.is_valid(at)).then_some(value)
    }
}

/// An instant is taken in UTC, and a number as seconds, milliseconds or microseconds since 1970.
fn moment(text: &[u8]) -> Option<Moment> {
    let micros =
        temporal::parse(text).map(|time| time.micros()).or_else(|| temporal::parse_epoch(text));
    micros
        .map(|micros| Moment { nanos: i128::from(micros) * 1000, clock: Clock::Utc })
        .or_else(|| calendar::parse(text))
}
