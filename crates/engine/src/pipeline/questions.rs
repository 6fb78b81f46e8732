//! Questions that the reader asks of the sinks, without waiting long for one among several.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use skippr_connector::{STACK_BYTES, Sink};
use skippr_error::Result;

use super::Pipeline;

/// One of several sinks has this long to answer, since the others wait for the rows meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);

/// Some of a pipeline's sinks for rows.
#[derive(Clone)]
pub(crate) struct AskedSinks {
    pub sinks: Vec<Arc<dyn Sink>>,
    /// `None` for a pipeline's only sink, which nobody waits behind.
    pub patience: Option<Duration>,
}

impl Pipeline {
    pub(crate) fn asked_sinks(&self) -> AskedSinks {
        let sinks = self.sink.iter().chain(self.further_sinks.values()).cloned().collect();
        AskedSinks { sinks, patience: self.has_several_sinks().then_some(PATIENCE) }
    }
}

impl AskedSinks {
    /// Each sink's answer, or `None` if it fails or takes too long. A thread that is still waiting
    /// then ends with its sink's own timeout.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl Fn(&dyn Sink) -> Result<T> + Clone + Send + 'static,
    ) -> Vec<Option<T>> {
        let Some(patience) = self.patience else {
            return self.sinks.iter().map(|sink| question(&**sink).ok()).collect();
        };
        let ask = |sink: &Arc<dyn Sink>| {
            let (sink, question, (sender, answer)) =
                (sink.clone(), question.clone(), mpsc::channel());
            let thread = std::thread::Builder::new().name("sink".into()).stack_size(STACK_BYTES);
            // A thread that cannot start drops its sender, which counts as no answer.
            let _ = thread.spawn(move || sender.send(question(&*sink)));
            answer
        };
        let (answers, until) =
            (Vec::from_iter(self.sinks.iter().map(ask)), Instant::now() + patience);
        let left = || until.saturating_duration_since(Instant::now());
        answers.into_iter().map(|answer| answer.recv_timeout(left()).ok()?.ok()).collect()
    }
}
