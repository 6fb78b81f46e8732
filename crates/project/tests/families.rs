//! A build may have any one family of connectors without the others.

use std::fs;
use std::path::Path;

#[test]
fn no_crate_among_the_connectors_depends_on_a_family() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../connectors");
    let crates: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(crates.len() > 1);
    for path in crates {
        let manifest = fs::read_to_string(path.join("Cargo.toml")).unwrap();
        let (_, dependencies) = manifest.split_once("[dependencies]").unwrap();
        for forbidden in ["skippr-connector-", "skippr-engine"] {
            assert!(!dependencies.contains(forbidden), "{} needs {forbidden}", path.display());
        }
    }
}
