//! Questions to a server that a person waits for.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use skippr_connector::server_timeout;
use skippr_error::{Error, ErrorKind, Result};

/// The answers of a thread, for as long as they come in time.
pub(crate) struct Answers<T> {
    answers: Receiver<Result<T>>,
    server: String,
    patience: Duration,
    asked: Instant,
}

impl<T: Send + 'static> Answers<T> {
    /// If `ask` is too slow, its thread is left to end by the connector's own, longer bound.
    pub fn of(
        server: String,
        patience: Duration,
        ask: impl FnOnce(Sender<Result<T>>) + Send + 'static,
    ) -> Self {
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || ask(sender));
        Self { answers, server, patience: patience.min(server_timeout()), asked: Instant::now() }
    }

    /// The patience is for all answers together.
    pub fn next(&self) -> Result<T> {
        let Self { answers, server, patience, asked } = self;
        answers.recv_timeout(patience.saturating_sub(asked.elapsed())).unwrap_or_else(|_| {
            let what = format!("{server} has not answered in {} s", patience.as_secs());
            Err(Error::new(ErrorKind::Retry, what)
                .fix("check that it is up; --offline does not ask it"))
        })
    }
}
