//! `connect`, whose subcommands and flags come from the field catalog.

use clap::builder::PossibleValuesParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::{Map, Value};
use skippr_config::{Catalog, Config, ConnectorSpec, Edit, FieldSpec, Role, ValueKind};
use skippr_error::{Error, Result};
use skippr_project::catalog;

use crate::args::Global;
use crate::terminal;

pub fn with_connectors(connect: Command) -> Command {
    add_roles(connect, &catalog())
}

fn add_roles(connect: Command, catalog: &Catalog) -> Command {
    let asks_for_more =
        |command: Command| command.subcommand_required(true).arg_required_else_help(true);
    let role_command = |role: Role| {
        let about = match role {
            Role::DataSource => "Where the records come from",
            Role::DataSink => "Where the rows go",
            Role::DeadletterSink => "Where the records that cannot land go",
            Role::SchemaSink => "The catalog that a data sink keeps in step",
        };
        let connectors = catalog.connectors(role).map(connector_command);
        asks_for_more(Command::new(kebab(role.key())).about(about).subcommands(connectors))
    };
    let roles = Role::ALL.into_iter().filter(|&role| catalog.connectors(role).next().is_some());
    asks_for_more(connect.subcommands(roles.map(role_command)))
}

fn connector_command(spec: &ConnectorSpec) -> Command {
    let name =
        |id: &'static str, help| Arg::new(id).long(id).required(true).value_name("NAME").help(help);
    Command::new(kebab(spec.tag))
        .about(spec.doc.clone())
        .arg(name("pipeline", "The pipeline to wire it into").short('p'))
        .arg(name("name", "The entry's name in the config"))
        .args(flags(&spec.fields, ""))
}

/// A nested field's flag joins the names, as in `--object-store-region`.
pub fn flags(fields: &[FieldSpec], prefix: &str) -> Vec<Arg> {
    let flags_of = |field: &FieldSpec| {
        let id = format!("{prefix}{}", kebab(&field.name));
        let required = if field.required { " (required in a new entry)" } else { "" };
        let flag = Arg::new(&id).long(&id).help(format!("{}{required}", field.doc));
        vec![match &field.kind {
            ValueKind::Object(fields) => return flags(fields, &format!("{id}-")),
            ValueKind::Text | ValueKind::Literal => flag.value_name("TEXT"),
            ValueKind::Secret => flag.value_name("'${NAME}'").allow_hyphen_values(true),
            ValueKind::Integer { .. } => flag.value_name("N"),
            ValueKind::Boolean => {
                flag.value_name("BOOL").num_args(0..=1).default_missing_value("true")
            }
            ValueKind::Choice(choices) => flag
                .value_name("CHOICE")
                .ignore_case(true)
                .value_parser(PossibleValuesParser::new(choices)),
            ValueKind::List(_) => flag.value_name("A,B").action(ArgAction::Append),
            ValueKind::LiteralOrMap => flag.value_name("[KEY=]VALUE").action(ArgAction::Append),
            ValueKind::Map(_) => flag.value_name("KEY=VALUE").action(ArgAction::Append),
        }]
    };
    fields.iter().flat_map(flags_of).collect()
}

pub fn values(fields: &[FieldSpec], prefix: &str, matches: &ArgMatches) -> Map<String, Value> {
    let value = |field: &FieldSpec| {
        let id = format!("{prefix}{}", kebab(&field.name));
        if let ValueKind::Object(fields) = &field.kind {
            let nested = values(fields, &format!("{id}-"), matches);
            return (!nested.is_empty()).then_some(Value::Object(nested));
        }
        let given: Vec<&str> = matches.get_many::<String>(&id)?.map(String::as_str).collect();
        Some(match &field.kind {
            ValueKind::Map(_) => {
                given.iter().map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect()
            }
            ValueKind::LiteralOrMap if given.iter().any(|value| value.contains('=')) => {
                given.iter().map(|pair| pair.split_once('=').unwrap_or(("*", pair))).collect()
            }
            _ => given.join(",").into(),
        })
    };
    fields.iter().filter_map(|field| Some((field.name.clone(), value(field)?))).collect()
}

struct Connection {
    role: Role,
    tag: String,
    name: String,
    pipeline: String,
    fields: Map<String, Value>,
}

fn connection(catalog: &Catalog, connect: &ArgMatches) -> Option<Connection> {
    let (role, matches) = connect.subcommand()?;
    let role = Role::ALL.into_iter().find(|known| kebab(known.key()) == role)?;
    let (kind, matches) = matches.subcommand()?;
    let spec = catalog.connectors(role).find(|spec| kebab(spec.tag) == kind)?;
    Some(Connection {
        role,
        tag: spec.tag.into(),
        name: matches.get_one::<String>("name")?.clone(),
        pipeline: matches.get_one::<String>("pipeline")?.clone(),
        fields: values(&spec.fields, "", matches),
    })
}

pub fn run(global: &Global, matches: &ArgMatches) -> Result<()> {
    let (catalog, path) = (catalog(), global.config_path());
    let connection = matches.subcommand().and_then(|(_, connect)| connection(&catalog, connect));
    let Connection { role, tag, name, pipeline, fields } =
        connection.ok_or_else(|| Error::config("connect needs a connector"))?;
    let done = format!(
        "Saved {}.{name} for pipeline \"{pipeline}\" in {}",
        role.section(),
        path.display()
    );
    let mut edits = Vec::new();
    // What comes from the environment belongs to this shell, not in the file.
    for (id, keys, value) in global.settings() {
        let typed = value.filter(|_| matches.value_source(id) == Some(ValueSource::CommandLine));
        let keys = ["skippr"].iter().chain(keys).map(|&key| key.into());
        edits.extend(typed.map(|value| Edit::Set(keys.collect(), value.clone().into())));
    }
    edits.extend([
        Edit::Wire { pipeline: pipeline.clone(), role, name: name.clone() },
        Edit::Entry { role, tag, name: name.clone(), fields },
    ]);
    let changes_entry =
        matches!(edits.last(), Some(Edit::Entry { fields, .. }) if !fields.is_empty());
    skippr_config::save(&path, &catalog, &edits)?;
    let config = Config::load(&path, &catalog)?;
    let others: Vec<&str> =
        config.pipeline_names().into_iter().filter(|other| *other != pipeline).collect();
    for other in others
        .iter()
        .filter(|other| changes_entry && config.entry_of(other, role).as_ref() == Some(&name))
    {
        terminal::note(format!(
            "warning: pipeline \"{other}\" uses {name} too, and gets these settings; if that is wrong, connect each with a --name of its own"
        ));
    }
    if !others.is_empty() && config.entry_of(&pipeline, Role::DataSource).is_none() {
        terminal::note(format!(
            "warning: pipeline \"{pipeline}\" has no source yet; the others are {}",
            others.join(", ")
        ));
    }
    terminal::text(done)
}

fn kebab(name: &str) -> String {
    let mut kebab = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && !kebab.is_empty() {
            kebab.push('-');
        }
        kebab.push(if letter == '_' { '-' } else { letter.to_ascii_lowercase() });
    }
    kebab
}

#[cfg(test)]
mod tests {
    use schemars::JsonSchema;
    use serde_json::json;

    use super::*;

    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only the schema is used")]
    struct Bucket {
        s3_bucket: String,
        anonymous: Option<bool>,
        object_store: Option<Store>,
    }

    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "only the schema is used")]
    struct Store {
        region: String,
        secret_access_key: Option<skippr_config::Secret>,
    }

    #[test]
    fn nested_flags_make_one_block() {
        let catalog =
            Catalog::new(vec![ConnectorSpec::of::<Bucket>(Role::DataSource, "BigBucket")]);
        let words = "connect data-source big-bucket -p p --name n --s3-bucket b --anonymous \
                     --object-store-region eu --object-store-secret-access-key ${KEY}";
        let matches =
            add_roles(Command::new("connect"), &catalog).get_matches_from(words.split_whitespace());
        assert_eq!(
            Value::Object(connection(&catalog, &matches).unwrap().fields),
            json!({
                "s3_bucket": "b",
                "anonymous": "true",
                "object_store": {"region": "eu", "secret_access_key": "${KEY}"},
            })
        );
    }
}
