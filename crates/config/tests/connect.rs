//! Merging and loading, over a catalog with the kinds of field that connectors can have.

use std::fs;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use skippr_config::{Catalog, Config, ConnectorSpec, Edit, Role, Secret, save};
use skippr_error::Result;
use tempfile::TempDir;

#[derive(Debug, Deserialize, JsonSchema)]
struct Server {
    host: String,
    port: Option<u16>,
    password: Option<Secret>,
    object_store: Option<ObjectStore>,
}

#[derive(Debug, Deserialize, JsonSchema)]
struct ObjectStore {
    region: Option<String>,
    endpoint: Option<String>,
}

fn catalog() -> Catalog {
    let roles = [Role::DataSource, Role::DataSink, Role::SchemaSink];
    Catalog::new(roles.map(|role| ConnectorSpec::of::<Server>(role, "Server")).into())
}

fn merged(before: &str, role: Role, fields: Value) -> Result<String> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("skippr.yml");
    fs::write(&path, before).unwrap();
    let (name, fields) = ("db".to_owned(), fields.as_object().unwrap().clone());
    let wire = Edit::Wire { pipeline: "p".into(), role, name: name.clone() };
    let outcome =
        save(&path, &catalog(), &[wire, Edit::Entry { role, tag: "Server".into(), name, fields }]);
    let after = fs::read_to_string(&path).unwrap();
    assert!(outcome.is_ok() || after == before, "a failed connect changed the file");
    outcome.map(|()| after)
}

const WRITTEN_BY_HAND: &str = "\
# Loads the shop.
pipelines:
    p:
        data_source: data_sources.db  # the replica

data_sources:
    db:
        Server:
            # Ask before changing.
            host: old   # not the primary
            object_store:
                region: eu
                endpoint: there
            port: 1

    # Kept for the archive.
    other:
        Server: {host: x}
";

#[test]
fn given_fields_replace_their_own_and_all_else_stays() {
    let fields = json!({"host": "@new", "object_store": {"region": "us"}, "password": "${PW}"});
    let expected = WRITTEN_BY_HAND
        .replace("host: old", "host: \"@new\"")
        .replace(
            "                region: eu\n                endpoint: there\n",
            "              region: us\n",
        )
        .replace("port: 1\n", "port: 1\n            password: ${PW}\n");
    assert_eq!(merged(WRITTEN_BY_HAND, Role::DataSource, fields).unwrap(), expected);
}

#[test]
fn entry_in_braces_is_merged_too() {
    let before = "data_sources:\r\n  db:\r\n    Server: { host: a } # mine\r\n";
    let after = merged(before, Role::DataSource, json!({"port": "2"})).unwrap();
    assert!(after.contains("    Server: # mine\r\n      host: a\r\n      port: 2\r\n"), "{after}");
}

#[test]
fn schema_sink_hangs_on_the_data_sink() {
    let with_sink = merged("", Role::DataSink, json!({"host": "a"})).unwrap();
    let after = merged(&with_sink, Role::SchemaSink, json!({"host": "b"})).unwrap();
    assert!(after.contains("      host: a\n    schema_sink: schema_sinks.db\n"), "{after}");
}

#[test]
fn new_entry_needs_its_required_fields() {
    assert_eq!(merged("", Role::DataSource, json!({})).unwrap_err().what, "--host is missing");
}

#[test]
fn plaintext_secret_is_refused_and_never_repeated() {
    let by_flag = merged("", Role::DataSink, json!({"host": "a", "password": "hunter2"}));
    let by_hand = WRITTEN_BY_HAND.replace("port: 1", "password: hunter2${PW}");
    let by_hand = Config::parse(&by_hand, "skippr.yml".as_ref(), &catalog());
    for message in [by_flag.unwrap_err().to_string(), by_hand.err().unwrap().to_string()] {
        assert!(message.contains("password is a secret") && !message.contains("hunter2"));
    }
}

#[test]
fn variables_fill_fields_of_any_type_and_secrets_do_not_print() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(".env"), "SKIPPR_T_PORT=54\nSKIPPR_T_PW=hunter2\n").unwrap();
    let text = WRITTEN_BY_HAND
        .replace("port: 1", "port: ${SKIPPR_T_PORT}\n            password: ${SKIPPR_T_PW}")
        .replace("{host: x}", "{host: '${SKIPPR_T_UNSET}'}");
    let config = Config::parse(&text, &folder.path().join("skippr.yml"), &catalog()).unwrap();
    let server: Server = config.pipeline("p").unwrap().source.options().unwrap();
    assert!(!format!("{server:?}").contains("hunter2"));
    assert_eq!((&*server.host, server.port), ("old", Some(54)));
    assert_eq!(server.password.unwrap().expose(), "hunter2");
    let ObjectStore { region, endpoint } = server.object_store.unwrap();
    assert_eq!((region.as_deref(), endpoint.as_deref()), (Some("eu"), Some("there")));
}
