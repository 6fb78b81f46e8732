//! S3, Athena and Glue, SQS with what feeds it, and the stores for state in S3 and DynamoDB.

pub mod athena;
pub mod s3;
pub mod sqs;
mod stores;

pub use stores::StateStores;
