//! `doctor`.

use serde_json::json;
use skippr_engine::{Check, Severity};
use skippr_error::Result;

use crate::args::{self, Global, ReportStyle};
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
    let mut checks = Vec::new();
    for name in args.choice.all(&project)? {
        let pipeline = project.pipeline(name);
        let found = format!("valid in {}", project.config.path().display());
        let outcome = pipeline.as_ref().map(|_| found).map_err(Clone::clone);
        checks.push(Check::of(&format!("{name} config"), outcome));
        checks.extend(pipeline.iter().flat_map(|ready| skippr_engine::doctor(ready, args.offline)));
    }
    Ok(checks)
}
