//! Files that grow and are renamed, behind the adapter for objects.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use skippr_connector::adapters::objects::{self, Listing, Object, ObjectSource};
use skippr_connector::{Capabilities, LogView, ReadContext, SourceReader};
use skippr_decode::Text;
use skippr_error::{Context, Result};

use super::{Lines, Observed, Upstream};
use crate::faults::{Environment, Flaw};

pub struct Files {
    environment: Arc<Environment>,
    files: Mutex<BTreeMap<String, File>>,
}

#[derive(Clone, Default)]
struct File {
    identity: String,
    text: String,
    /// For the next reading that gets to its last quarter.
    error: Arc<Mutex<Option<io::Error>>>,
}

impl Files {
    pub fn rename(&self, from: &str, to: &str) {
        let mut files = self.files.lock().unwrap();
        let file = files.remove(from).unwrap();
        files.insert(to.into(), file);
    }

    /// Saves a file anew, with these ids. Its length must change, since that is its version.
    pub fn write(&self, name: &str, ids: impl IntoIterator<Item = i64>) {
        let mut files = self.files.lock().unwrap();
        let file =
            files.entry(name.into()).or_insert(File { identity: name.into(), ..File::default() });
        file.text = ids.into_iter().map(|id| format!("{{\"id\":{id}}}\n")).collect();
    }

    pub fn fail_once_in_mid_read(&self, name: &str, error: io::Error) {
        *self.files.lock().unwrap()[name].error.lock().unwrap() = Some(error);
    }

    /// The name that the file with this line has now.
    pub fn name_of(&self, is_line: impl Fn(&str) -> bool) -> String {
        let files = self.files.lock().unwrap();
        files.iter().find(|(_, file)| file.text.lines().any(&is_line)).unwrap().0.clone()
    }

    fn object(&self, (key, file): (String, File)) -> Object {
        let (identity, bytes) = (file.identity.clone(), file.text.len() as u64);
        let version = match self.environment.has(Flaw::FileChangesUnderOneVersion) {
            true => identity.clone(),
            false => format!("{identity}:{bytes}"),
        };
        let open = move || {
            let (start, end) = file.text.split_at(file.text.len() * 3 / 4);
            let part = |text: &str| Cursor::new(text.to_owned());
            let text = part(start).chain(Tripwire(file.error.clone())).chain(part(end));
            Ok((Box::new(text) as Text).into())
        };
        Object {
            identity: Some(identity),
            writers: Some(Arc::new(|_| false)),
            ..Object::new(key, version, bytes, Arc::new(open))
        }
    }
}

/// No bytes, or the error if there is one.
struct Tripwire(Arc<Mutex<Option<io::Error>>>);

impl Read for Tripwire {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.lock().unwrap().take().map_or(Ok(0), Err)
    }
}

impl ObjectSource for Files {
    fn list(&self) -> Result<Listing> {
        let files = self.environment.faults.read("files", || self.files.lock().unwrap().clone());
        let files = files.context(|| "cannot list the files")?;
        let objects = files.into_iter().map(|file| self.object(file)).collect();
        Ok(Listing { objects, ..Listing::default() })
    }
}

impl Upstream for Files {
    const CAPABILITIES: Capabilities = objects::CAPABILITIES;

    fn new(environment: Arc<Environment>) -> Self {
        Self { environment, files: Mutex::default() }
    }

    fn reader(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        objects::reader(self, context, log)
    }
}

impl Lines for Files {
    fn push(&self, input: &str, line: String) {
        let mut files = self.files.lock().unwrap();
        let new = File { identity: files.len().to_string(), ..File::default() };
        files.entry(input.into()).or_insert(new).text += &line;
    }

    fn acknowledged(&self, observed: &Observed) -> Vec<String> {
        let checkpoints = observed.committed.iter().filter_map(|update| update.to.as_ref());
        let checkpoints: Vec<Value> = checkpoints.map(|saved| saved.read().unwrap()).collect();
        let lines = |file: &File| {
            let of_file = checkpoints.iter().filter(|saved| saved["identity"] == *file.identity);
            let offset = of_file.filter_map(|saved| saved["position"]["offset"].as_u64()).max();
            Vec::from_iter(file.text[..offset.unwrap_or(0) as usize].lines().map(String::from))
        };
        self.files.lock().unwrap().values().flat_map(lines).collect()
    }
}
