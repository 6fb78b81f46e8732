//! `connect`, whose subcommands and flags come from the field catalog.

use clap::builder::PossibleValuesParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::{Map, Value};
use skippr_config::{Catalog, Config, ConnectorSpec, Edit, FieldSpec, Role, ValueKind, text_at};
use skippr_error::{Error, Result};
use skippr_project::catalog;

use crate::global::Global;
use crate::terminal;

const REMOVE: &str = "remove";

pub fn with_connectors(connect: Command) -> Command {
    add_roles(connect, catalog())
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
        let mut connectors: Vec<_> = catalog.connectors(role).map(connector_command).collect();
        if role == Role::DataSink {
            connectors = connectors.into_iter().map(with_sink_flags).chain([removal()]).collect();
        }
        asks_for_more(Command::new(kebab(role.key())).about(about).subcommands(connectors))
    };
    let roles = Role::ALL.into_iter().filter(|&role| catalog.connectors(role).next().is_some());
    asks_for_more(connect.subcommands(roles.map(role_command)))
}

fn connector_command(spec: &ConnectorSpec) -> Command {
    Command::new(kebab(spec.tag))
        .about(spec.doc.clone())
        .args(names("The pipeline to wire it into"))
        .args(flags(&spec.fields, ""))
}

fn names(about_pipeline: &'static str) -> [Arg; 2] {
    let name =
        |id: &'static str, help| Arg::new(id).long(id).required(true).value_name("NAME").help(help);
    [name("pipeline", about_pipeline).short('p'), name("name", "The entry's name in the config")]
}

fn with_sink_flags(command: Command) -> Command {
    let add = Arg::new("add").long("add").action(ArgAction::SetTrue);
    let table =
        Arg::new("table").long("table").value_name("[NAMESPACE=]TABLE").action(ArgAction::Append);
    command
        .arg(add.help("Keep the pipeline's sink, and give each row to this one too"))
        .arg(table.help("The pipeline's table or folder in its sinks, or that of one namespace"))
}

fn removal() -> Command {
    Command::new(REMOVE)
        .about("Take a sink out of a pipeline. Its entry and its rows stay")
        .args(names("The pipeline to take it out of"))
}

/// A nested field's flag joins the names, as in `--object-store-region`.
pub fn flags(fields: &[FieldSpec], prefix: &str) -> Vec<Arg> {
    let flags_of = |field: &FieldSpec| {
        let id = format!("{prefix}{}", kebab(&field.name));
        let required = if field.required { " (required in a new entry)" } else { "" };
        let flag = Arg::new(&id).long(&id).help(format!("{}{required}", field.doc));
        vec![match &field.kind {
            ValueKind::Object(fields) => return flags(fields, &format!("{id}-")),
            ValueKind::Text | ValueKind::Literal | ValueKind::AnyJson => flag.value_name("TEXT"),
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
            ValueKind::Map(each) if !each.fields().is_empty() => {
                flag.value_name("NAME.KEY=VALUE").action(ArgAction::Append)
            }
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
                let mut map = Value::Null;
                given.iter().for_each(|pair| set_nested(&mut map, &field.kind, pair));
                map
            }
            ValueKind::LiteralOrMap if given.iter().any(|value| value.contains('=')) => {
                given.iter().map(|pair| pair.split_once('=').unwrap_or(("*", pair))).collect()
            }
            _ => given.join(",").into(),
        })
    };
    fields.iter().filter_map(|field| Some((field.name.clone(), value(field)?))).collect()
}

/// Puts in a `KEY=VALUE`, where dots in the key lead into the blocks that `kind` has.
fn set_nested(map: &mut Value, kind: &ValueKind, pair: &str) {
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    match kind.member(first) {
        Some(block @ (ValueKind::Object(_) | ValueKind::Map(_))) if !rest.is_empty() => {
            set_nested(&mut map[first], block, &pair[first.len() + 1..]);
        }
        Some(ValueKind::Object(_) | ValueKind::Map(_)) if value.is_empty() => {
            map[key] = Map::new().into();
        }
        _ => map[key] = value.into(),
    }
}

struct Connection {
    role: Role,
    tag: String,
    name: String,
    pipeline: String,
    fields: Map<String, Value>,
    /// A data sink is to join the pipeline's others.
    is_added: bool,
    /// As `--table` has them.
    tables: Vec<String>,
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
        is_added: role == Role::DataSink && matches.get_flag("add"),
        tables: match role {
            Role::DataSink => matches.get_many("table").into_iter().flatten().cloned().collect(),
            _ => Vec::new(),
        },
    })
}

fn set_table(pipeline: &str, flag: &str) -> Edit {
    let (keys, table) = match flag.rsplit_once('=') {
        Some((namespace, table)) => {
            (vec!["pipelines", pipeline, "namespaces", namespace, "table"], table)
        }
        None => (vec!["pipelines", pipeline, "table"], flag),
    };
    Edit::Set(keys.into_iter().map(Into::into).collect(), table.into())
}

fn remove_sink(global: &Global, matches: &ArgMatches) -> Result<()> {
    let (catalog, path) = (catalog(), global.config_path());
    let [pipeline, name] =
        ["pipeline", "name"].map(|id| matches.get_one::<String>(id).cloned().unwrap_or_default());
    let edit = Edit::RemoveSink { pipeline: pipeline.clone(), name: name.clone() };
    Config::load(&path, catalog).and_then(|_| skippr_config::save(&path, catalog, &[edit]))?;
    terminal::text(format!("Took {name} out of pipeline \"{pipeline}\" in {}", path.display()))?;
    tell_sinks(&pipeline, &Config::load(&path, catalog)?.entries_of(&pipeline, Role::DataSink))
}

fn tell_sinks(pipeline: &str, sinks: &[String]) -> Result<()> {
    terminal::text(match sinks {
        [] => format!("Pipeline \"{pipeline}\" now has no sink"),
        _ => format!("Pipeline \"{pipeline}\" now loads {}", sinks.join(", ")),
    })
}

pub fn run(global: &Global, matches: &ArgMatches) -> Result<()> {
    let (catalog, path) = (catalog(), global.config_path());
    let connect = matches.subcommand().map(|(_, connect)| connect);
    if let Some(removal) =
        connect.and_then(|it| it.subcommand()?.1.subcommand().filter(|it| it.0 == REMOVE))
    {
        return remove_sink(global, removal.1);
    }
    let connection = connect.and_then(|connect| connection(catalog, connect));
    let Connection { role, tag, name, pipeline, fields, is_added, tables } =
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
    edits.push(match is_added {
        true => Edit::AddSink { pipeline: pipeline.clone(), name: name.clone() },
        false => Edit::Wire { pipeline: pipeline.clone(), role, name: name.clone() },
    });
    edits.extend(tables.iter().map(|flag| set_table(&pipeline, flag)));
    let changes_entry = !fields.is_empty();
    edits.push(Edit::Entry { role, tag, name: name.clone(), fields });
    let before = Config::parse(&text_at(&path)?, &path, catalog)?.entries_of(&pipeline, role);
    skippr_config::save(&path, catalog, &edits)?;
    let config = Config::load(&path, catalog)?;
    let now = config.entries_of(&pipeline, role);
    for former in before.iter().filter(|former| !now.contains(former)) {
        let way_back = match role {
            Role::DataSink => format!("; to load both, connect {former} again with --add"),
            _ => String::new(),
        };
        terminal::note(format!(
            "warning: {name} has taken the place of {former} in pipeline \"{pipeline}\"{way_back}"
        ));
    }
    let others: Vec<&str> =
        config.pipeline_names().into_iter().filter(|other| *other != pipeline).collect();
    for other in others
        .iter()
        .filter(|other| changes_entry && config.entries_of(other, role).contains(&name))
    {
        terminal::note(format!(
            "warning: pipeline \"{other}\" uses {name} too, and gets these settings; if that is wrong, connect each with a --name of its own"
        ));
    }
    if !others.is_empty() && config.entries_of(&pipeline, Role::DataSource).is_empty() {
        terminal::note(format!(
            "warning: pipeline \"{pipeline}\" has no source yet; the others are {}",
            others.join(", ")
        ));
    }
    terminal::text(done)?;
    if now.len() > 1 { tell_sinks(&pipeline, &now) } else { Ok(()) }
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
