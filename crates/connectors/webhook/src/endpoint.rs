//! One request, from its head to its answer.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{EXPECT, HeaderName};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use crate::access::Access;
use crate::bodies::BodyKind;
use crate::header_fields::HeaderFields;
use crate::inbox::{Inbox, Stored, Webhook};
use crate::refusal::{Refusal, plain_text, response};
use crate::slack;

/// GitHub sends up to 25 MB.
const BODY_BYTES: usize = 32 << 20;
/// Of all bodies that are being received or wait for the reader.
const BACKLOG_BYTES: usize = 128 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
/// A request that the reader has not taken by then is refused. Senders give up after 5 or 10 seconds.
const BACKLOG_TIME: Duration = Duration::from_secs(4);
const COMMIT_TIME: Duration = Duration::from_secs(60);
const DISCARD_TIME: Duration = Duration::from_secs(2);
/// The most that one request takes, after its head.
pub const LONGEST_REQUEST: Duration =
    BODY_TIME.saturating_add(BACKLOG_TIME).saturating_add(COMMIT_TIME);

pub struct Endpoint {
    pub path: String,
    pub id_header: Option<HeaderName>,
    pub inbox: Inbox,
    access: Access,
    header_fields: HeaderFields,
    /// A permit for each byte.
    backlog: Arc<Semaphore>,
}

impl Endpoint {
    pub fn new(
        path: String,
        access: Access,
        id_header: Option<HeaderName>,
        header_fields: HeaderFields,
    ) -> Self {
        let backlog = Arc::new(Semaphore::new(BACKLOG_BYTES));
        Self { path, id_header, inbox: Inbox::default(), access, header_fields, backlog }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response<String> {
        let (head, mut body) = request.into_parts();
        match self.accept(&head, &mut body).await {
            Ok(response) => response,
            Err(refusal) => {
                self.inbox.warn(refusal.warning());
                // A sender that is still writing would get a reset in place of the answer. One that
                // has asked whether to send its body must not be invited to.
                if !head.headers.contains_key(EXPECT) {
                    let discard = async { while let Some(Ok(_)) = body.frame().await {} };
                    let _ = timeout(DISCARD_TIME, discard).await;
                }
                refusal.response()
            }
        }
    }

    async fn accept(&self, head: &Parts, body: &mut Incoming) -> Result<Response<String>, Refusal> {
        if head.method != Method::POST {
            return Err(Refusal::WrongMethod);
        }
        if head.uri.path().trim_end_matches('/') != self.path.trim_end_matches('/') {
            return Err(Refusal::WrongPath);
        }
        self.access.check_head(head)?;
        let (body, room) =
            timeout(BODY_TIME, self.receive(body)).await.unwrap_or(Err(Refusal::TooSlow))?;
        self.access.check_body(head, &body)?;
        if !self.access.is_open()
            && let Some(challenge) = slack::challenge_in(&body)
        {
            return Ok(plain_text(StatusCode::OK, challenge));
        }
        Ok(match self.store(head, body, room).await? {
            Stored::Now => response(StatusCode::OK, "stored"),
            Stored::Before => response(StatusCode::OK, "already stored"),
        })
    }

    async fn store(
        &self,
        head: &Parts,
        body: Vec<u8>,
        room: Option<OwnedSemaphorePermit>,
    ) -> Result<Stored, Refusal> {
        let (answer, mut answered) = oneshot::channel();
        let (id, kind) = (self.id_of(head), BodyKind::of(&head.headers));
        let fields = self.header_fields.of(&head.headers);
        let ticket = self.inbox.put(Webhook { id, kind, body, fields, answer, _room: room })?;
        let outcome = match timeout(BACKLOG_TIME, &mut answered).await {
            Err(_) if self.inbox.withdraw(ticket) => return Err(Refusal::Backlog),
            Err(_) => timeout(COMMIT_TIME, answered).await,
            in_time => in_time,
        };
        outcome.ok().and_then(Result::ok).unwrap_or(Err(Refusal::InDoubt))
    }

    /// Room is taken as bytes come, so that a sender cannot fill the backlog by announcing them.
    async fn receive(
        &self,
        body: &mut Incoming,
    ) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Refusal> {
        if body.size_hint().lower() > BODY_BYTES as u64 {
            return Err(Refusal::TooLarge);
        }
        let (mut bytes, mut room) = (Vec::new(), None::<OwnedSemaphorePermit>);
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|_| Refusal::CutOff)?.into_data() else { continue };
            if bytes.len() + data.len() > BODY_BYTES {
                return Err(Refusal::TooLarge);
            }
            let more = self.backlog.clone().try_acquire_many_owned(data.len() as u32);
            match (&mut room, more.map_err(|_| Refusal::Backlog)?) {
                (Some(room), more) => room.merge(more),
                (None, more) => room = Some(more),
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, room))
    }

    /// A request with no id lands all the same, since its sender may never try again.
    fn id_of(&self, head: &Parts) -> Option<String> {
        let name = self.id_header.as_ref()?;
        let value = head.headers.get(name).filter(|value| !value.is_empty());
        if value.is_none() {
            self.inbox.warn(Some(format!(
                "a request has no {name} header, so it would land twice if it were sent again"
            )));
        }
        value.map(|value| value.as_bytes().escape_ascii().to_string())
    }
}
