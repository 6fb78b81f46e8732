//! The listening socket and its connections, on a thread of their own.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use skippr_error::{Context, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::address;
use crate::endpoint::{Endpoint, LONGEST_REQUEST};
use crate::refusal::Refusal;

/// Half of the usual limit of open files, so that the log can still open its own. Further senders
/// wait in the system's queue.
const CONNECTIONS: u32 = 512;
const QUEUED_CONNECTIONS: u32 = 1024;
const HEAD_BYTES: usize = 64 << 10;
/// For a request's head, counted from the last answer. So it also ends idle connections.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// Ends a connection whose sender takes no answers, which no other bound would.
const CONNECTION_TIME: Duration = Duration::from_secs(300);
/// For the last answers to leave.
const CLOSING_TIME: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Listens until it is dropped.
pub struct Server {
    endpoint: Arc<Endpoint>,
    running: Option<(watch::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    pub fn start(address: SocketAddr, endpoint: Arc<Endpoint>) -> Result<Self> {
        let failure = || "cannot start the HTTP server";
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().context(failure)?;
        let listener = runtime
            .block_on(async { address::bind(address)?.listen(QUEUED_CONNECTIONS) })
            .map_err(|error| address::cannot_listen(address, &error))?;
        let (stop, stopped) = watch::channel(());
        let serving = serve(listener, endpoint.clone(), stopped);
        let thread = std::thread::Builder::new().name("webhooks".into());
        let thread = thread.spawn(move || runtime.block_on(serving)).context(failure)?;
        Ok(Self { endpoint, running: Some((stop, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.endpoint.inbox.close();
        while let Some(webhook) = self.endpoint.inbox.take() {
            let _ = webhook.answer.send(Err(Refusal::Stopping));
        }
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Ends once the sender of `stopped` is dropped.
async fn serve(listener: TcpListener, endpoint: Arc<Endpoint>, stopped: watch::Receiver<()>) {
    let (places, mut own_stop) = (Arc::new(Semaphore::new(CONNECTIONS as usize)), stopped.clone());
    let accept = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let conversation = converse(stream, endpoint.clone(), stopped.clone());
                    tokio::spawn(async move {
                        conversation.await;
                        drop(place);
                    });
                }
                // A process that is out of file descriptors would otherwise spin here.
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    };
    select(pin!(accept), pin!(own_stop.changed())).await;
    drop(listener);
    let _ = timeout(CLOSING_TIME, places.acquire_many(CONNECTIONS)).await;
}

async fn converse(stream: TcpStream, endpoint: Arc<Endpoint>, mut stopped: watch::Receiver<()>) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| {
        let endpoint = endpoint.clone();
        async move { Ok::<_, Infallible>(endpoint.answer(request).await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(HEAD_BYTES);
    // A sender that hangs up after its last byte has still sent a whole request.
    http.half_close(true);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    let is_over = pin!(timeout(CONNECTION_TIME, stopped.changed()));
    if matches!(select(connection.as_mut(), is_over).await, Either::Right(_)) {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(HEAD_TIME + LONGEST_REQUEST, connection).await;
    }
}
