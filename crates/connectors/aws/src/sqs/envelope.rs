//! Takes off what SNS and EventBridge wrap a payload in. A body with no wrapping is the payload.

use serde::Deserialize;
use serde_json::value::RawValue;
use skippr_connector::adapters::queue::Message;

#[derive(Clone)]
pub(super) enum Envelope {
    None,
    Sns { topic: String },
    Eventbridge,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Notification {
    #[serde(rename = "Type")]
    kind: String,
    message_id: Option<String>,
    topic_arn: String,
    message: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    id: Option<String>,
    #[serde(rename = "detail-type")]
    _kind: String,
    /// As text, so that no number is rounded.
    #[serde(borrow)]
    detail: &'a RawValue,
}

impl Envelope {
    /// `handle` is the id that SQS gave.
    pub fn open(&self, handle: String, body: String, warnings: &mut Vec<String>) -> Message {
        let mut fault = None;
        let inner = match self {
            Envelope::None => None,
            Envelope::Eventbridge => serde_json::from_str::<Event>(&body).ok().map(|event| (event.id, event.detail.get().to_owned())),
            Envelope::Sns { topic } => serde_json::from_str::<Notification>(&body).ok().and_then(|notification| {
                if notification.kind.ends_with("Confirmation") {
                    fault = Some("it is SNS's notice about a subscription");
                }
                let other = Some(notification.topic_arn).filter(|arn| arn != topic);
                warnings.extend(other.map(|other| format!("the queue has messages of {other} too, which land with those of {topic}")));
                (notification.kind == "Notification").then_some((notification.message_id, notification.message))
            }),
        };
        // These services can send one event twice, which SQS then takes for two messages.
        let (id, body) = match inner {
            Some((Some(id), payload)) => (format!("{id}\n{payload}"), payload),
            Some((None, payload)) => (handle.clone(), payload),
            None => (handle.clone(), body),
        };
        Message { id, handle, body: body.into_bytes(), fault }
    }
}
