//! Storage in memory whose every step can be made to fail.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::{Arc, Mutex};

use skippr_wal::Store;
use tempfile::NamedTempFile;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The step does nothing and says so.
    DiskFull,
    /// The step takes effect but reports a timeout.
    LostReply,
    /// The process dies: neither this step nor any later one of the run takes effect.
    CrashBefore,
    CrashAfter,
}

impl Fault {
    pub const ALL: [Fault; 4] =
        [Fault::DiskFull, Fault::LostReply, Fault::CrashBefore, Fault::CrashAfter];
}

#[derive(Default)]
pub struct Faults(Mutex<Schedule>);

#[derive(Default)]
struct Schedule {
    steps: usize,
    planned: BTreeMap<usize, Fault>,
    has_crashed: bool,
    is_paused: bool,
}

impl Faults {
    pub fn plan(&self, step: usize, fault: Fault) {
        self.0.lock().unwrap().planned.insert(step, fault);
    }

    pub fn steps(&self) -> usize {
        self.0.lock().unwrap().steps
    }

    /// Returns whether the last run had crashed.
    pub fn restart(&self) -> bool {
        std::mem::take(&mut self.0.lock().unwrap().has_crashed)
    }

    /// Lets the test itself look at storage.
    pub fn without<T>(&self, look: impl FnOnce() -> T) -> T {
        self.0.lock().unwrap().is_paused = true;
        let seen = look();
        self.0.lock().unwrap().is_paused = false;
        seen
    }

    pub fn step<T>(&self, effect: impl FnOnce() -> T) -> io::Result<T> {
        let mut schedule = self.0.lock().unwrap();
        if schedule.is_paused {
            return Ok(effect());
        }
        let step = schedule.steps;
        schedule.steps += 1;
        let fault = match schedule.planned.remove(&step) {
            _ if schedule.has_crashed => Fault::CrashBefore,
            Some(fault) => fault,
            None => return Ok(effect()),
        };
        if matches!(fault, Fault::LostReply | Fault::CrashAfter) {
            effect();
        }
        schedule.has_crashed = matches!(fault, Fault::CrashBefore | Fault::CrashAfter);
        Err(match fault {
            Fault::DiskFull => io::ErrorKind::StorageFull.into(),
            Fault::LostReply => io::ErrorKind::TimedOut.into(),
            Fault::CrashBefore | Fault::CrashAfter => io::Error::other("crashed"),
        })
    }
}

pub struct FaultyStore {
    pub faults: Arc<Faults>,
    pub objects: Mutex<BTreeMap<String, Vec<u8>>>,
}

impl Store for FaultyStore {
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
        self.faults.step(|| {
            let mut objects = self.objects.lock().unwrap();
            !objects.contains_key(key) && objects.insert(key.into(), bytes.into()).is_none()
        })
    }

    fn put_file_if_absent(&self, key: &str, file: NamedTempFile) -> io::Result<bool> {
        self.put_if_absent(key, &std::fs::read(file.path())?)
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.faults.step(|| self.objects.lock().unwrap().get(key).cloned())
    }

    fn open(&self, key: &str) -> io::Result<File> {
        let mut file = tempfile::tempfile()?;
        file.write_all(&self.get(key)?.ok_or(io::ErrorKind::NotFound)?)?;
        file.rewind().map(|()| file)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let name = |key: &String| Some(key.strip_prefix(folder)?[1..].to_owned());
        self.faults.step(|| self.objects.lock().unwrap().keys().filter_map(name).collect())
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        self.faults.step(|| drop(self.objects.lock().unwrap().remove(key)))
    }

    fn locate(&self, key: &str) -> String {
        key.into()
    }
}
