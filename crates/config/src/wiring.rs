//! The keys by which a pipeline refers to its entries, as `connect` changes them.

use skippr_error::{Error, Result, suggest};

use crate::catalog::Role;
use crate::file::{Config, entry_name};
use crate::yaml::Node;

/// The one connector that takes a schema sink.
const CATALOGUED_SINK: &str = "Athena";

/// A key's path and its new value.
type Setting = (Vec<String>, Node);

pub(crate) fn reference(role: Role, name: &str) -> Node {
    Node::Scalar(format!("{}.{name}", role.section()))
}

pub(crate) fn has_list(config: &Config, pipeline: &str) -> bool {
    config.entries_of(pipeline, Role::DataSink).len() > 1
        || config.references(pipeline, Role::DataSink).len() > 1
}

/// The key that refers to the entry. A schema sink hangs on the pipeline's data sink.
pub(crate) fn wiring<'a>(
    config: &'a Config,
    pipeline: &'a str,
    role: Role,
    name: &str,
) -> Result<Vec<&'a str>> {
    if role != Role::SchemaSink {
        return Ok(vec!["pipelines", pipeline, role.key()]);
    }
    let all = config.references(pipeline, Role::DataSink);
    let mut sinks: Vec<&str> = all.iter().map(|sink| entry_name(Role::DataSink, sink)).collect();
    if all.len() > 1 {
        sinks.retain(|sink| config.root.find(&["data_sinks", sink, CATALOGUED_SINK]).is_some());
    }
    match sinks[..] {
        [sink] => Ok(vec!["data_sinks", sink, role.key()]),
        _ if all.is_empty() => {
            Err(Error::config(format!("pipeline \"{pipeline}\" has no data sink"))
                .fix("run `skipprd connect data-sink` first"))
        }
        _ => Err(Error::config(format!(
            "cannot tell which sink of \"{pipeline}\" the schema sink is for"
        ))
        .cause(format!("it has {} {CATALOGUED_SINK} sinks", sinks.len()))
        .fix(format!("write `schema_sink: schema_sinks.{name}` in that sink's entry"))),
    }
}

pub(crate) fn with_sink(config: &Config, pipeline: &str, name: &str) -> Vec<Setting> {
    if config.entries_of(pipeline, Role::DataSink).iter().any(|known| known == name) {
        return Vec::new();
    }
    let mut sinks = listed(config, pipeline, |_| true);
    sinks.push(reference(Role::DataSink, name));
    let value = if sinks.len() == 1 { sinks.remove(0) } else { Node::List(sinks) };
    vec![(key_of_sinks(pipeline), value)]
}

pub(crate) fn without_sink(config: &Config, pipeline: &str, name: &str) -> Result<Setting> {
    if !config.pipeline_names().contains(&pipeline) {
        let file = config.path().display();
        return Err(Error::config(format!("{file} has no pipeline \"{pipeline}\""))
            .fix(suggest(pipeline, config.pipeline_names())));
    }
    let name = entry_name(Role::DataSink, name);
    let all = config.references(pipeline, Role::DataSink);
    let others = listed(config, pipeline, |other| other != name);
    if others.len() == all.len() {
        let known = all.into_iter().map(|sink| entry_name(Role::DataSink, sink));
        return Err(Error::config(format!("pipeline \"{pipeline}\" lists no sink \"{name}\""))
            .fix(suggest(name, known)));
    }
    Ok((key_of_sinks(pipeline), if others.is_empty() { Node::Null } else { Node::List(others) }))
}

/// The pipeline's references to the sinks whose names `stays` accepts, as they are written.
fn listed(config: &Config, pipeline: &str, stays: impl Fn(&str) -> bool) -> Vec<Node> {
    let all = config.references(pipeline, Role::DataSink).into_iter();
    let kept = all.filter(|sink| stays(entry_name(Role::DataSink, sink)));
    kept.map(|sink| Node::Scalar(sink.into())).collect()
}

fn key_of_sinks(pipeline: &str) -> Vec<String> {
    ["pipelines", pipeline, Role::DataSink.key()].map(Into::into).into()
}
