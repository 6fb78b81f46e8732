//! `rename`.

use serde_json::json;
use skippr_error::Result;
use skippr_project::RenameRequest;

use crate::args::{self, ReportStyle};
use crate::global::Global;
use crate::terminal::{self, printable};

pub fn run(global: &Global, args: &args::Rename) -> Result<()> {
    let renamed = global.project()?.rename(&RenameRequest {
        old_name: args.pipeline.clone(),
        new_name: args.new_name.clone(),
        from_workspace: args.from_workspace.clone(),
        saves_config: true,
    })?;
    if args.output == ReportStyle::Json {
        return terminal::line(json!(renamed).to_string());
    }
    for warning in &renamed.warnings {
        terminal::note(format!("warning: {}", printable(warning)));
    }
    let from = args.from_workspace.as_ref().map(|name| format!(" of the workspace {name}"));
    let (old, new) = (&renamed.former_name, &renamed.pipeline);
    terminal::text(format!("Renamed \"{old}\"{} to \"{new}\".", from.unwrap_or_default()))?;
    renamed.kept_namespace.iter().try_for_each(|namespace| {
        terminal::text(format!(
            "Its namespace, and so its table or folder, is still \"{namespace}\"."
        ))
    })
}
