//! Change capture: copies each table once, and then follows the server's log.

mod log;

pub use log::*;
