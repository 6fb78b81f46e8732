//! The services that take an operation's name and a JSON document.

use std::time::Duration;

use serde_json::Value;
use skippr_error::{Error, ErrorKind, Result};

use crate::failure::Outcome;
use crate::session::{Request, Service, Session, Settings};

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
            what: format!("{action} failed for {}", self.subject),
            resource: self.subject.clone(),
            action,
        };
        match &self.session.send(&request)?.into_body()[..] {
            [] => Ok(Value::Null),
            reply => serde_json::from_slice(reply).map_err(|_| {
                let error =
                    Error::new(ErrorKind::Retry, request.what).cause("the answer is not JSON");
                error.fix(format!("check the endpoint at {}", self.place())).into()
            }),
        }
    }
}
