//! Chooses the namespace of each sheet of a workbook.
//!
//! A sheet that has landed keeps its namespace. Any other goes where sheets with its header went,
//! so that a table does not depend on the order of the sheets or on what their neighbours are.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use skippr_schema::names::{first_free, normalize, stem};
use xxhash_rust::xxh3::xxh3_64;

use super::Object;
use super::workbook::sheet_name;

/// A hash of each name in a header, which may be data and so is not kept. Part of the state format.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SheetHeader(Vec<u32>);

impl SheetHeader {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        // A stray note beside the table makes columns with no name.
        let is_made_up = |name: &String| {
            name.strip_prefix("column_").is_some_and(|number| number.parse::<u32>().is_ok())
        };
        let mut names: Vec<String> = names.into_iter().map(stem).collect();
        if !names.iter().all(is_made_up) {
            names.retain(|name| !is_made_up(name));
        }
        let mut hashes: Vec<u32> =
            names.iter().map(|name| xxh3_64(name.as_bytes()) as u32).collect();
        hashes.sort_unstable();
        Self(hashes)
    }

    fn shared_with(&self, other: &Self) -> usize {
        self.0.iter().filter(|name| other.0.binary_search(name).is_ok()).count()
    }

    /// Whether either has half of its names in the other.
    pub fn is_akin(&self, other: &Self) -> bool {
        self.shared_with(other) * 2 >= self.0.len().min(other.0.len()).max(1)
    }

    /// Whether the two have over half of their names in common.
    pub fn is_like(&self, other: &Self) -> bool {
        self.shared_with(other) * 2 > self.0.len().max(other.0.len())
    }
}

/// A sheet whose namespace is settled.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlacedSheet {
    pub namespace: String,
    pub name: String,
    pub header: SheetHeader,
}

struct SheetToPlace<'a> {
    name: &'a str,
    header: &'a SheetHeader,
    namespace: Option<String>,
}

/// Gives each sheet of one workbook its namespace, and adds it to `earlier`, which has the sheets
/// of all files of the namespace `base`. `landed_in` tells where a sheet has landed, if it has.
pub fn place(
    base: &str,
    sheets: &mut [Object],
    landed_in: impl Fn(&Object) -> Option<String>,
    earlier: &mut BTreeSet<PlacedSheet>,
) {
    let open = sheets.iter().filter_map(|object| {
        let (name, header) = (sheet_name(&object.key), &object.sheet.as_ref()?.header);
        Some(SheetToPlace { name, header, namespace: landed_in(object) })
    });
    for (placed, object) in choose(base, open.collect(), earlier).into_iter().zip(sheets) {
        if placed.namespace != base {
            object.namespace = Some(placed.namespace.clone());
        }
        earlier.insert(placed);
    }
}

fn choose(
    base: &str,
    mut sheets: Vec<SheetToPlace>,
    earlier: &BTreeSet<PlacedSheet>,
) -> Vec<PlacedSheet> {
    // A sheet of one column beside wider ones holds notes, and does not count.
    let is_wide = |header: &&SheetHeader| header.0.len() > 1;
    let mut headers: BTreeSet<_> = sheets.iter().map(|sheet| sheet.header).collect();
    if headers.iter().any(is_wide) {
        headers.retain(is_wide);
    }
    // Equal headers are matched first, so that a header that is only alike takes no table from them.
    settle(&mut sheets, |sheet, _| {
        let equal = earlier.iter().filter(|other| other.header == *sheet.header);
        Some(equal.max_by_key(|other| other.name == sheet.name)?.namespace.clone())
    });
    settle(&mut sheets, |sheet, all| {
        let is_alike = |other: &&PlacedSheet| {
            other.header.is_like(sheet.header) && !is_taken(&other.namespace, all)
        };
        let likeness = |other: &&PlacedSheet| {
            (other.name == sheet.name, other.header.shared_with(sheet.header))
        };
        Some(earlier.iter().filter(is_alike).max_by_key(likeness)?.namespace.clone())
    });
    settle(&mut sheets, |sheet, all| {
        let is_shared = all.iter().filter(|other| other.header == sheet.header).count() > 1;
        let is_base_free =
            !is_taken(base, all) && earlier.iter().all(|other| other.namespace != base);
        if headers.contains(sheet.header) && (headers.len() == 1 || (is_shared && is_base_free)) {
            return Some(base.into());
        }
        let name = Some(normalize(sheet.name)).filter(|name| !name.is_empty());
        let wanted = format!("{base}_{}", name.as_deref().unwrap_or("sheet"));
        Some(first_free(&wanted, |name| !is_taken(name, all)))
    });
    let placed = |SheetToPlace { name, header, namespace }| PlacedSheet {
        namespace: namespace.unwrap_or_else(|| base.into()),
        name: name.into(),
        header: header.clone(),
    };
    sheets.into_iter().map(placed).collect()
}

fn is_taken(namespace: &str, sheets: &[SheetToPlace]) -> bool {
    sheets.iter().any(|sheet| sheet.namespace.as_deref() == Some(namespace))
}

/// Gives each open sheet the namespace of a neighbour with its header, or else what `choose` says.
fn settle(
    sheets: &mut [SheetToPlace],
    choose: impl Fn(&SheetToPlace, &[SheetToPlace]) -> Option<String>,
) {
    for at in 0..sheets.len() {
        let sheet = &sheets[at];
        if sheet.namespace.is_none() {
            let mut twins = sheets.iter().filter(|other| other.header == sheet.header);
            let shared = twins.find_map(|other| other.namespace.clone());
            sheets[at].namespace = shared.or_else(|| choose(sheet, sheets));
        }
    }
}
