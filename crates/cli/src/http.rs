//! The small HTTP server behind the metrics and the page.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

/// Further clients wait in the system's queue, where they cost this process nothing.
const CLIENTS_AT_ONCE: usize = 16;
const REQUEST_BYTES: usize = 16 << 10;

/// It gets a request's head, and may block. No body is read.
type Routes = dyn Fn(&Parts) -> Response<String> + Send + Sync;

/// Answers on threads of its own until it is dropped.
pub struct Server {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// A client has `patience` to send its request and take the answer.
    pub fn start(
        address: impl ToSocketAddrs,
        patience: Duration,
        routes: impl Fn(&Parts) -> Response<String> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let candidates: Vec<SocketAddr> = address.to_socket_addrs()?.collect();
        let listener = Arc::new(runtime.block_on(TcpListener::bind(&*candidates))?);
        let (address, routes) = (listener.local_addr()?, Arc::new(routes) as Arc<Routes>);
        for _ in 0..CLIENTS_AT_ONCE {
            runtime.spawn(answer_clients(listener.clone(), patience, routes.clone()));
        }
        let (stop, stopped) = oneshot::channel();
        let run = move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_timeout(patience);
        };
        let thread = std::thread::Builder::new().name("http".into()).spawn(run)?;
        Ok(Self { address, running: Some((stop, thread)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Serves one client after another, each for one request.
async fn answer_clients(listener: Arc<TcpListener>, patience: Duration, routes: Arc<Routes>) {
    let mut server = http1::Builder::new();
    server.keep_alive(false).half_close(true).max_buf_size(REQUEST_BYTES);
    server.title_case_headers(true).auto_date_header(false);
    let service = service_fn(|request: Request<_>| {
        let (routes, head) = (routes.clone(), request.into_parts().0);
        tokio::task::spawn_blocking(move || routes(&head))
    });
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                let exchange = server.serve_connection(TokioIo::new(client), &service);
                let _ = timeout(patience, exchange).await;
            }
            // A process that is out of file descriptors would otherwise spin here.
            Err(_) => sleep(patience).await,
        }
    }
}

pub fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
