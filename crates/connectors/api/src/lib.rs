//! The `HttpClient` source, which reads HTTP APIs and files at URLs.
//!
//! A *resource* is one endpoint, and feeds one namespace. A *listing* is all pages of one of its
//! URLs: a resource has one, or one for each record of its parent. A *pass* is one walk through a
//! listing's pages. A resource that serves a file goes to the adapter for objects instead.

mod auth;
mod client;
mod config;
mod cursor;
mod envelope;
mod fetcher;
mod files;
mod job;
mod json;
mod ledger;
mod listing;
mod oauth;
mod page;
mod paging;
mod parents;
mod pass;
mod progress;
mod reader;
mod reading;
mod refusals;
mod reply;
mod resource;
mod scan;
mod secrets;
mod signs;
mod source;
mod template;
mod throttle;
mod unfollowed;
mod words;

pub use config::SourceConfig;
pub use secrets::has_credential;
