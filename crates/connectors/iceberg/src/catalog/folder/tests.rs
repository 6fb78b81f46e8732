use std::fs;
use std::path::PathBuf;

use iceberg::spec::{NestedField, PrimitiveType};
use skippr_aws::Settings;
use tempfile::TempDir;

use super::*;

/// A table `t` whose property `count` is raised by each commit.
struct Counter {
    catalog: FolderCatalog,
    root: TempDir,
}

impl Counter {
    fn keeping(versions: u64) -> Self {
        let root = tempfile::tempdir().unwrap();
        let catalog = FolderCatalog {
            files: Arc::new(Files::new(Settings::default())),
            namespace: "n".into(),
            location: Location::of_path(root.path().to_str().unwrap()),
            description: String::new(),
            place: String::new(),
        };
        let properties = [
            ("write.metadata.delete-after-commit.enabled".into(), "true".into()),
            ("write.metadata.previous-versions-max".into(), versions.to_string()),
        ];
        catalog.create("t", schema(), properties.into()).unwrap();
        Self { catalog, root }
    }

    fn load(&self) -> Table {
        self.catalog.load("t").unwrap().unwrap()
    }

    fn set(&self, base: &Table, key: &str, value: String) -> Result<Table> {
        let updates = HashMap::from([(key.into(), value)]);
        self.catalog.commit(base, Vec::new(), vec![TableUpdate::SetProperties { updates }])
    }

    fn raise(&self, times: u64) {
        for _ in 0..times {
            let base = self.load();
            self.set(&base, "count", (count(&base) + 1).to_string()).unwrap();
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("t/metadata").join(name)
    }

    fn numbers(&self) -> Vec<u64> {
        self.catalog.versions("t").list().unwrap().iter().map(|version| version.number).collect()
    }
}

fn schema() -> Schema {
    let field = NestedField::optional(7, "a", PrimitiveType::Long.into());
    Schema::builder().with_fields([field.into()]).build().unwrap()
}

fn count(table: &Table) -> u64 {
    table.metadata.properties().get("count").map_or(0, |text| text.parse().unwrap())
}

#[test]
fn new_table_keeps_its_field_ids_and_is_made_once() {
    let counter = Counter::keeping(1);
    assert_eq!(counter.load().metadata.current_schema().field_id_by_name("a"), Some(7));
    counter.raise(3);
    let again = counter.catalog.create("t", schema(), HashMap::new());
    assert!(again.is_err_and(|error| error.is_conflict()));
    assert_eq!(counter.numbers(), [3, 4]);
}

#[test]
fn slow_writer_does_not_win_a_number_that_was_removed() {
    for later_commits in 1..6 {
        let counter = Counter::keeping(2);
        counter.raise(3);
        let base = counter.load();
        counter.raise(later_commits);
        assert!(counter.set(&base, "count", "0".into()).is_err_and(|error| error.is_conflict()));
        assert_eq!(count(&counter.load()), 3 + later_commits);
        assert_eq!(counter.numbers(), Vec::from_iter(2 + later_commits..=4 + later_commits));
    }
}

#[test]
fn any_hint_leads_to_the_latest_version_and_is_repaired() {
    let counter = Counter::keeping(2);
    counter.raise(4);
    // As two slow writers leave them, if both are killed before they notice.
    let strays = ["v4.metadata.json", "v5.metadata.json"].map(|name| counter.path(name));
    let strays = strays.map(|path| (fs::read(&path).unwrap(), path));
    counter.raise(6);
    for (file, path) in strays {
        fs::write(path, file).unwrap();
    }
    for hint in ["", "\0\0", "1", "4", "5", "9", "10\n", "12", "-1", "18446744073709551615"] {
        fs::write(counter.path("version-hint.text"), hint).unwrap();
        assert_eq!(count(&counter.load()), 10, "{hint:?}");
        assert_eq!(fs::read(counter.path("version-hint.text")).unwrap(), b"11");
    }
    assert!(counter.catalog.read_by_hint("t", 9).unwrap().is_some(), "it needs no listing");
}

#[test]
fn writer_that_has_missed_a_switch_to_gzip_loses() {
    let counter = Counter::keeping(5);
    let base = counter.load();
    counter.set(&base, "write.metadata.compression-codec", "gzip".into()).unwrap();
    assert!(counter.set(&base, "count", "9".into()).is_err_and(|error| error.is_conflict()));
    counter.raise(1);
    assert_eq!((count(&counter.load()), counter.numbers()), (1, vec![1, 2, 3]));
    assert!(counter.path("v3.gz.metadata.json").exists());
}

#[test]
fn commit_does_not_bring_a_dropped_table_back() {
    let counter = Counter::keeping(5);
    let base = counter.load();
    fs::remove_dir_all(counter.root.path().join("t")).unwrap();
    assert!(counter.set(&base, "count", "1".into()).is_err_and(|error| error.is_conflict()));
    assert!(counter.catalog.load("t").unwrap().is_none());
}

#[test]
fn racing_writers_lose_no_commit_while_old_versions_go() {
    const WRITERS: usize = 6;
    const COMMITS: usize = 25;
    let counter = Counter::keeping(1);
    let commit = |key: String| {
        let attempt = || {
            counter.catalog.load("t").and_then(|base| counter.set(&base.unwrap(), &key, "x".into()))
        };
        while attempt().inspect_err(|error| assert!(error.is_conflict(), "{error}")).is_err() {}
    };
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || (0..COMMITS).for_each(|at| commit(format!("key.{writer}.{at}"))));
        }
    });
    let latest = counter.load();
    let keys = latest.metadata.properties().keys().filter(|key| key.starts_with("key."));
    assert_eq!(keys.count(), WRITERS * COMMITS);
}
