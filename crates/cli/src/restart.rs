//! Keeps Snowflake's driver from asking the machine's metadata services which cloud it is on.
//!
//! Only a variable turns that off, and the driver, being written in Go, sees no variable that was
//! set after the process began. So the command replaces itself with one that begins with it.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use skippr_config::Config;
use skippr_project::SNOWFLAKE_PROBES_OFF;

/// Must come before anything is read or written. Returns if there is no need, or no way.
/// A verb that `follows_edits` of the config may come to need the driver at any time.
pub fn without_snowflakes_probes(config: &Path, follows_edits: bool) {
    // A config in a pipe can be read only once.
    let needs_driver = || {
        config.is_file()
            && (follows_edits
                || Config::load(config, skippr_project::catalog())
                    .is_ok_and(|config| config.has_sink_of_kind("Snowflake")))
    };
    if env::var_os(SNOWFLAKE_PROBES_OFF).is_some() || !needs_driver() {
        return;
    }
    let mut words = env::args_os();
    if let (Ok(program), Some(name)) = (env::current_exe(), words.next()) {
        let error =
            Command::new(program).arg0(name).args(words).env(SNOWFLAKE_PROBES_OFF, "true").exec();
        log::debug!("cannot start again: {error}");
    }
}
