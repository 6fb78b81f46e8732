//! The sinks that a pipeline lists.

use std::path::PathBuf;
use std::sync::Arc;

use skippr_config::Connector;
use skippr_connector::paths::resolve;
use skippr_connector::{ConnectorContext, Sink};
use skippr_error::{Error, Result};

use crate::registry;

/// Each sink with the name of its entry. `place` is that of the list.
pub(crate) fn open_all(
    entries: &[Connector],
    context: &ConnectorContext,
    place: &str,
) -> Result<Vec<(String, Arc<dyn Sink>)>> {
    let (mut sinks, mut taken) = (Vec::new(), Vec::<(&str, String, Option<PathBuf>)>::new());
    for entry in entries {
        let sink = registry::sink(entry, context)?;
        let (name, destination) = (&entry.name, sink.destination());
        let folder = sink.lake().and_then(|_| folder_of(entry, context));
        let shared = taken.iter().find(|(_, other, other_folder)| {
            *other == destination || (folder.is_some() && folder == *other_folder)
        });
        if let Some((other, ..)) = shared {
            return Err(match other == name {
                true => Error::config(format!("{place}: data_sink lists \"{name}\" twice"))
                    .fix("take one of the two out"),
                false => Error::config(format!(
                    "{place}: the sinks \"{other}\" and \"{name}\" have the same destination"
                ))
                .cause(format!("each row would go twice to {destination}"))
                .fix("take one of them out, or give it a folder or a schema of its own"),
            });
        }
        taken.push((name, destination, folder));
        sinks.push((name.clone(), sink));
    }
    Ok(sinks)
}

/// Two lakes of different formats have different destinations, but cannot share a folder. A bucket's
/// address is left out, since it may be the same on two servers.
fn folder_of(lake: &Connector, context: &ConnectorContext) -> Option<PathBuf> {
    let output = registry::outputs(lake).pop().filter(|output| !output.starts_with("s3://"))?;
    let path = resolve(&context.folder, &output);
    Some(path.canonicalize().unwrap_or(path))
}
