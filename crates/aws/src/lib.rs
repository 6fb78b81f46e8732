//! Signed, retried requests to S3 and to the services that speak JSON. Every call blocks.
//!
//! Credentials and signatures come from Amazon's own crates. Its clients for single services are
//! left out: the four that are needed would double the build time, for some twenty operations.

mod api;
mod chain;
mod endpoint;
mod failure;
pub mod glue;
mod http;
mod msk;
mod request;
mod retries;
mod s3;
mod session;
mod signing;
mod threads;

pub use api::Api;
pub use endpoint::{region_of_queue_host, service_and_region_of_host};
pub use failure::{Failure, Outcome};
pub use msk::MskSigner;
pub use retries::Retries;
pub use s3::{Bucket, Download, Encryption, Entry, Overwrite, Page};
pub use session::{ATHENA, DYNAMODB, Lender, LentKeys, Login, Role, SQS, Session, Settings};
pub use signing::{Signer, Unsigned};
pub use threads::side_by_side;
