//! The source of `Session.write`.

use std::sync::mpsc::Receiver;
use std::sync::{Mutex, PoisonError};

use skippr_engine::{Extract, Feed, Kind, Outlet, Portion, Source, Visit, WriteMode};
use skippr_error::{Error, Result};
use skippr_formats::ReadOptions;

const NAME: &str = "python";

pub struct Handed {
    /// `None` marks the end. Without it, nothing is committed.
    pub portions: Mutex<Option<Receiver<Option<Portion>>>>,
    pub namespace: String,
    pub is_uniform: bool,
    pub options: ReadOptions,
}

impl Source for Handed {
    fn describe(&self) -> String {
        NAME.into()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.options
    }

    fn kind(&self) -> Kind {
        Kind::Stream
    }

    fn check(&self) -> Result<String> {
        Ok(self.describe())
    }

    fn covers(&self, namespace: &str) -> bool {
        namespace == self.namespace
    }

    fn open(&self, _: Visit) -> Result<Feed> {
        let portions = self.portions.lock().unwrap_or_else(PoisonError::into_inner).take();
        let read = move |checkpoint, _: &WriteMode, outlet: &mut Outlet| loop {
            match portions.as_ref().and_then(|portions| portions.recv().ok()) {
                Some(Some(portion)) => outlet(portion)?,
                Some(None) => return Ok(checkpoint),
                None => {
                    return Err(Error::data("the write was given up, and none of it has landed"));
                }
            }
        };
        let (namespace, is_uniform) = (self.namespace.clone(), self.is_uniform);
        Ok(Feed::Extracts(vec![Extract {
            key: NAME.into(),
            namespace,
            is_uniform,
            read: Box::new(read),
        }]))
    }
}
