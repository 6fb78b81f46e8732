//! Keeps the engine's modules in layers, which the compiler does not ask of one crate.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The first name of each `crate::` path, also within `crate::{a, b::{c, d}}`.
fn imports(code: &str) -> BTreeSet<String> {
    let first_name = |path: &str| {
        path.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()
    };
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        names.insert(first_name(path));
        let mut depth = 0;
        for (at, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (..=0, _) => break,
                (1, '{' | ',') => drop(names.insert(first_name(&path[at + 1..]))),
                _ => {}
            }
        }
    }
    names
}

/// Of a file, or of all files in a folder. Comments are left out, since they may link upwards.
fn code_in(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code_in(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

#[test]
fn top_level_modules_import_each_other_in_no_cycle() {
    let mut modules = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        modules.entry(name).or_default().extend(imports(&code_in(&path)));
    }
    modules.remove("lib");
    let names: BTreeSet<String> = modules.keys().cloned().collect();
    for (name, imported) in &mut modules {
        imported.retain(|other| other != name && !other.is_empty());
        let hidden: Vec<_> = imported.difference(&names).collect();
        assert!(hidden.is_empty(), "{name} uses {hidden:?} by a re-export, which hides its module");
    }
    // A module that imports none of the rest, or that none of them imports, is in no cycle.
    while let Some(free) = modules.keys().find(|&name| {
        !modules[name].iter().any(|other| modules.contains_key(other))
            || !modules.values().any(|imported| imported.contains(name))
    }) {
        modules.remove(&free.clone());
    }
    assert!(modules.is_empty(), "these modules import each other: {modules:?}");
}

#[test]
fn grouped_imports_count_for_each_of_their_modules() {
    let found = imports("use crate::{a, b::{c, d}};\nfn f() { crate::e::g(h, i) }");
    assert_eq!(Vec::from_iter(found.iter().filter(|name| !name.is_empty())), ["a", "b", "e"]);
}
