//! The calls on one queue.

use std::time::Duration;

use serde_json::{Value, json};
use skippr_aws::{Api, Outcome, Retries, SQS, Settings, region_of_queue_host, side_by_side};
use skippr_error::{Error, Result};

/// SQS's limit, for a receive and for a batch.
const BATCH: usize = 10;
const BATCHES_AT_ONCE: usize = 8;

pub(super) struct Client {
    api: Api,
    pub url: String,
}

pub(super) struct Received {
    pub id: String,
    pub receipt: String,
    pub body: String,
}

/// An entry of a batch that SQS did not carry out.
pub(super) struct Refused {
    pub receipt: String,
    pub code: String,
}

impl Client {
    pub fn new(url: &str, mut settings: Settings) -> Result<Self> {
        let place = &settings.place;
        let parts: Vec<&str> = url.trim_end_matches('/').split('/').collect();
        let ([scheme @ ("http:" | "https:"), "", host, .., name], false) =
            (&parts[..], url.contains('@'))
        else {
            return Err(Error::config(format!("{place}: that is no queue URL")).fix(
                "give all of it, as in https://sqs.us-east-1.amazonaws.com/123456789012/orders",
            ));
        };
        if let Some(region) = region_of_queue_host(host)
            && let Some(given) =
                settings.region.replace(region.into()).filter(|given| given != region)
        {
            return Err(Error::config(format!(
                "{place}: the region is {given}, and the queue is in {region}"
            ))
            .fix(format!("set region to {region}, or leave it out")));
        }
        settings.usual_endpoint = Some(format!("{scheme}//{host}"));
        Ok(Self { api: Api::new(SQS, settings, format!("the queue {name}"))?, url: url.into() })
    }

    fn call(&self, operation: &str, mut input: Value) -> Outcome<Value> {
        input["QueueUrl"] = self.url.clone().into();
        self.api.call(operation, &input)
    }

    /// Both requests are invalid on purpose: SQS checks the right first, and no message is touched.
    pub fn check(&self) -> Result<()> {
        let receive =
            json!({"MaxNumberOfMessages": BATCH + 1, "VisibilityTimeout": 0, "WaitTimeSeconds": 0});
        for (operation, input) in
            [("DeleteMessage", json!({"ReceiptHandle": "none"})), ("ReceiveMessage", receive)]
        {
            match self.call(operation, input) {
                Err(failure)
                    if !matches!(
                        &*failure.code,
                        "ReceiptHandleIsInvalid"
                            | "InvalidParameterValue"
                            | "InvalidParameterValueException"
                    ) =>
                {
                    return Err(failure.into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails if a message may be received only once, so that a look at it would keep it from the sync.
    /// A user who may not read the queue's attributes goes unchecked.
    pub fn require_second_receive(&self) -> Result<()> {
        let reply = self.call("GetQueueAttributes", json!({"AttributeNames": ["RedrivePolicy"]}));
        let reply = reply.unwrap_or_default();
        let policy = reply["Attributes"]["RedrivePolicy"].as_str().unwrap_or_default();
        let policy: Value = serde_json::from_str(policy).unwrap_or_default();
        // SQS takes the count as a number or as text.
        if policy["maxReceiveCount"] != 1 && policy["maxReceiveCount"] != "1" {
            return Ok(());
        }
        Err(Error::config(format!("discover cannot look at the messages of {}", self.url))
            .cause("its redrive policy has a maxReceiveCount of 1, so they would then go to its dead-letter queue, and not to the sync")
            .fix("run `skipprd sync`, which needs no discover; or raise maxReceiveCount"))
    }

    /// Without `hidden_for`, the queue's own visibility timeout holds.
    pub fn receive(&self, wait: Duration, hidden_for: Option<Duration>) -> Outcome<Vec<Received>> {
        let mut input = json!({"MaxNumberOfMessages": BATCH, "WaitTimeSeconds": wait.as_secs_f64().ceil() as u64});
        hidden_for.into_iter().for_each(|time| input["VisibilityTimeout"] = time.as_secs().into());
        // Lets a FIFO queue answer a repeat with the messages whose reply was lost.
        if self.url.ends_with(".fifo") {
            input["ReceiveRequestAttemptId"] = skippr_wal::random_id()?.into();
        }
        let received = |message: &Value| {
            let text = |key: &str| message[key].as_str().map(String::from);
            Some(Received {
                id: text("MessageId")?,
                receipt: text("ReceiptHandle")?,
                body: text("Body")?,
            })
        };
        Ok(self.call("ReceiveMessage", input)?["Messages"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(received)
            .collect())
    }

    pub fn visibility_timeout(&self) -> Option<Duration> {
        let reply = self
            .call("GetQueueAttributes", json!({"AttributeNames": ["VisibilityTimeout"]}))
            .ok()?;
        reply["Attributes"]["VisibilityTimeout"].as_str()?.parse().ok().map(Duration::from_secs)
    }

    pub fn delete(&self, receipts: &[String]) -> Outcome<Vec<Refused>> {
        self.in_batches("DeleteMessageBatch", receipts, json!({}))
    }

    pub fn hide_for(&self, receipts: &[String], time: Duration) -> Outcome<()> {
        self.in_batches(
            "ChangeMessageVisibilityBatch",
            receipts,
            json!({"VisibilityTimeout": time.as_secs()}),
        )
        .map(drop)
    }

    fn in_batches(
        &self,
        operation: &str,
        receipts: &[String],
        entry: Value,
    ) -> Outcome<Vec<Refused>> {
        let batches: Vec<&[String]> = receipts.chunks(BATCH).collect();
        let refused = side_by_side(&batches, BATCHES_AT_ONCE, |batch| {
            self.batch(operation, batch.to_vec(), &entry)
        })?;
        Ok(refused.into_iter().flatten().collect())
    }

    /// SQS answers with success, and lists the entries that failed. Its own faults are tried again.
    fn batch(
        &self,
        operation: &str,
        mut receipts: Vec<String>,
        entry: &Value,
    ) -> Outcome<Vec<Refused>> {
        let (mut refused, mut retries) = (Vec::new(), Retries::default());
        while !receipts.is_empty() {
            let entry = |(at, receipt): (usize, &String)| {
                let mut entry = entry.clone();
                (entry["Id"], entry["ReceiptHandle"]) =
                    (at.to_string().into(), receipt.clone().into());
                entry
            };
            let reply = self.call(
                operation,
                json!({"Entries": receipts.iter().enumerate().map(entry).collect::<Value>()}),
            )?;
            let listed = |list: &str, at: usize| {
                let id = at.to_string();
                reply[list].as_array()?.iter().find(|entry| entry["Id"] == id)
            };
            // An entry that is in neither list counts as a fault of SQS.
            let failed = |(at, receipt): (usize, &String)| {
                let entry = listed("Failed", at).unwrap_or(&Value::Null);
                let code = entry["Code"].as_str().unwrap_or("no answer").into();
                (entry["SenderFault"] == true, Refused { receipt: receipt.clone(), code })
            };
            let open =
                receipts.iter().enumerate().filter(|(at, _)| listed("Successful", *at).is_none());
            let failed: Vec<_> = open.map(failed).collect();
            let goes_on = failed.iter().any(|(is_ours, _)| !is_ours) && retries.pause();
            receipts.clear();
            for (is_ours, refusal) in failed {
                if goes_on && !is_ours {
                    receipts.push(refusal.receipt)
                } else {
                    refused.push(refusal)
                }
            }
        }
        Ok(refused)
    }
}
