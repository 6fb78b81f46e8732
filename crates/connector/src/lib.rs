//! What the engine and a connector owe each other.
//!
//! A connector implements [`Source`] or [`Sink`], and [`Connect`] on its config. Most sources need
//! no [`SourceReader`] of their own, and hand one of the [`adapters`] what is particular to them.
//!
//! All methods block. A connector with an async client runs it on a runtime of its own.

pub mod adapters;
pub mod changes;
mod clock;
mod connect;
pub mod lineage;
mod modes;
pub mod paths;
mod scratch;
mod sink;
mod source;
mod stop;

pub use clock::{Backoff, Clock, SystemClock, Turn};
pub use connect::{Connect, ConnectorContext};
pub use modes::WriteModes;
pub use scratch::ScratchFolder;
pub use sink::*;
pub use skippr_wal::{Deletes, WriteMode};
pub use source::*;
pub use stop::{Stop, TIMEOUT_VARIABLE, server_timeout};
