//! Signed, retried requests to S3 and to the services that speak JSON. Every call blocks.
//!
//! Credentials and signatures come from Amazon's own crates. Its clients for single services are
//! left out: the four that are needed would double the build time, for some twenty operations.

mod api;
mod chain;
mod failure;
mod http;
mod s3;
mod session;
mod threads;

pub use api::Api;
pub use failure::{Failure, Outcome};
pub use s3::{Bucket, Download, Entry, Overwrite, Page};
pub use session::{ATHENA, DYNAMODB, GLUE, Login, SQS, Session, Settings};
pub use threads::side_by_side;
