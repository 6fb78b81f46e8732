//! The one place where a config becomes a pipeline: the registry of connectors, the stores for state,
//! and what spans a project's pipelines, such as queries and renames.

mod load;
mod project;
mod query;
mod registry;
mod rename;
mod sinks;
mod state_names;
mod stores;

pub use load::{Load, LoadMode, LoadReport, LoadRequest, load_options, without_passwords};
pub use project::{Overrides, Project, WalStorage};
pub use query::{Answer, Queries};
pub use registry::catalog;
pub use rename::{RenameRequest, Renamed};
pub use skippr_drivers::SNOWFLAKE_PROBES_OFF;
