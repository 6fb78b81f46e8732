//! `skipprd`: parses the command line, calls the engine and renders what it reports.

mod args;
mod colour;
mod compact;
mod connect;
mod dead_letters;
mod df;
mod doctor;
mod global;
mod grid;
mod http;
mod load;
mod logging;
mod metrics;
mod query;
mod reload;
mod rename;
mod restart;
mod rows;
mod run;
mod runs;
mod screen;
mod signals;
#[cfg(feature = "skiff")]
mod skiff;
mod state;
mod status;
mod table;
mod terminal;
mod ui;
mod usage;
mod verify;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches};
use skippr_error::Result;

use args::{Args, Verb};
pub use global::overrides;
pub use load::preview_as_json;
pub use runs::runs_report;
#[cfg(feature = "skiff")]
pub use skiff::skiff;
pub use status::Status;
pub use ui::{Page, PageConfig};

/// Runs the command with these words, of which the first is its name. Returns the exit code.
pub fn skipprd(words: Vec<OsString>) -> u8 {
    // Huge pages that are partly used would add about 40 MB, and each is zeroed whole.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let command = Args::command()
        .mut_subcommand("connect", connect::with_connectors)
        .mut_subcommand("load", load::with_options);
    let words = args::with_log_level(words.into_iter());
    let matches = match command.clone().try_get_matches_from(&words) {
        Ok(matches) => matches,
        Err(error) => return usage::report(&error, &command, &words),
    };
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging::start(args.global.log);
    args.global.set_memory_budget();
    restart::without_snowflakes_probes(
        &args.global.config_path(),
        matches!(args.verb, Verb::Ui(_)),
    );
    // The decoders follow records as deep as they nest. If this fails, a pool is there already.
    let _ =
        rayon::ThreadPoolBuilder::new().stack_size(skippr_connector::STACK_BYTES).build_global();
    match dispatch(args, &matches, command) {
        Ok(true) => 0,
        Ok(false) => 1,
        Err(error) => {
            terminal::report(&error);
            1
        }
    }
}

/// `Ok(false)` is a failure that has been reported already.
fn dispatch(args: Args, matches: &clap::ArgMatches, mut command: clap::Command) -> Result<bool> {
    let global = &args.global;
    match args.verb {
        Verb::Discover(args) => return run::discover(global, &args),
        Verb::Sync(args) => return run::sync(global, &args),
        Verb::Doctor(args) => return doctor::run(global, &args),
        Verb::Reset(args) => return state::reset(global, &args),
        Verb::Reload(args) => return reload::run(global, &args),
        Verb::Compact(args) => return compact::run(global, &args),
        Verb::Verify(args) => return verify::run(global, &args),
        Verb::Deadletters(verb) => return dead_letters::run(global, &verb),
        Verb::Load(args) => load::run(global, args, matches),
        Verb::Rename(args) => rename::run(global, &args),
        Verb::Query(args) => query::run(global, &args),
        Verb::Connect => connect::run(global, matches),
        Verb::Df(args) => df::run(global, &args),
        Verb::Metadata(args::Metadata::Show(choice)) => state::show(global, &choice),
        Verb::Metadata(args::Metadata::Apply(args)) => state::apply(global, &args),
        Verb::Schema(choice) => state::schema(global, &choice),
        Verb::Status(args) => status::run(global, &args),
        Verb::Runs(args) => runs::run(global, &args),
        Verb::Ui(args) => ui::run(global, &args),
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "skipprd", &mut script);
            terminal::write(&script).map(drop)
        }
        Verb::ConfigSchema => {
            terminal::line(format!("{:#}", skippr_project::catalog().json_schema()))
        }
    }
    .map(|()| true)
}
