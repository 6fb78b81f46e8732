//! The services that take an operation's name and a JSON document.

use std::time::Duration;

use serde_json::Value;
use skippr_error::Result;

use crate::failure::Outcome;
use crate::request::{Proof, Request};
use crate::session::{Service, Session, Settings};

pub struct Api {
    session: Session,
    service: Service,
    subject: String,
}

impl Api {
    /// `subject` names what the calls are about, such as `the queue orders`.
    pub fn new(service: Service, settings: Settings, subject: String) -> Result<Self> {
        Ok(Self { session: Session::new(service, settings)?, service, subject })
    }

    pub fn place(&self) -> &str {
        self.session.place()
    }

    pub fn call(&self, operation: &str, input: &Value) -> Outcome<Value> {
        let (Service { name, target, json_version }, body) = (self.service, input.to_string());
        // IAM has one action for the single and the batch form of a queue's operation.
        let action = format!("{name}:{}", operation.trim_end_matches("Batch"));
        let request = Request {
            method: "POST",
            path: "/".into(),
            bucket: None,
            headers: vec![
                ("content-type", format!("application/x-amz-json-{json_version}")),
                ("x-amz-target", format!("{target}.{operation}")),
            ],
            body: body.as_bytes(),
            wait: Duration::from_secs(input["WaitTimeSeconds"].as_u64().unwrap_or(0)),
            proof: proof_of(operation),
            what: format!("{action} failed for {}", self.subject),
            resource: self.subject.clone(),
            action,
        };
        Ok(serde_json::from_slice(self.session.send(&request)?.body()).unwrap_or_default())
    }
}

/// An empty reply must never read as "there is no such item" or "nothing failed".
fn proof_of(operation: &str) -> Proof {
    Proof::Json(Some(match operation {
        "GetDatabase" => "Database",
        "GetDataCatalog" => "DataCatalog",
        "GetPartitions" => "Partitions",
        "GetTable" => "Table",
        "GetTables" => "TableList",
        "GetWorkGroup" => "WorkGroup",
        "Query" => "Items",
        "DeleteMessage" | "GetQueueAttributes" | "ReceiveMessage" => return Proof::JsonOrNothing,
        _ => return Proof::Json(None),
    }))
}
