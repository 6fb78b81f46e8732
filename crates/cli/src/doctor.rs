//! `doctor`.

use serde_json::json;
use skippr_engine::{Check, Severity};
use skippr_error::Result;

use crate::args::{self, ReportStyle};
use crate::global::Global;
use crate::terminal;

pub fn run(global: &Global, args: &args::Doctor) -> Result<bool> {
    let checks = checks(global, args).unwrap_or_else(|error| vec![Check::of("config", Err(error))]);
    let ok = checks.iter().all(|check| check.severity != Severity::Error);
    if args.output == ReportStyle::Json {
        terminal::line(json!({"ok": ok, "checks": checks}).to_string())?;
        return Ok(ok);
    }
    for check in checks {
        let mark = match check.severity {
            Severity::Info => "ok  ",
            Severity::Warning => "warn",
            Severity::Error => "FAIL",
        };
        terminal::text(format!("{mark}  {}", check.message))?;
        check.fix.iter().try_for_each(|fix| terminal::text(format!("      fix: {fix}")))?;
    }
    Ok(ok)
}

fn checks(global: &Global, args: &args::Doctor) -> Result<Vec<Check>> {
    let project = global.project()?;
    Ok(args
        .choice
        .all(&project)?
        .iter()
        .flat_map(|name| project.doctor(name, args.offline))
        .collect())
}
