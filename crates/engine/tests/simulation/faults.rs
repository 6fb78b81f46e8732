//! What can go wrong, and at which step of a story it does.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use crate::clock::VirtualClock;

/// How many seeds each test of storms tries. Raise it for a longer search.
pub const STORMS: u64 = 12;

/// What all parts of one simulation share.
pub struct Environment {
    pub clock: VirtualClock,
    pub faults: Faults,
    pub flaw: Option<Flaw>,
}

impl Environment {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> Arc<Self> {
        Arc::new(Self { clock: VirtualClock::new(seed), faults: Faults::default(), flaw })
    }

    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }
}

/// A part that breaks its side of the protocol, to show that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    SinkForgetsLoads,
    SegmentsNotDurable,
    FileChangesUnderOneVersion,
    QueueDeletesOnReceipt,
    ResumesPastItsPosition,
}

/// A failure that the engine must bear.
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

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Read(String),
    Write(String),
}

impl Step {
    /// A read has no effect to lose, and a crash at it leaves what one after the last write does.
    fn distinct_faults(&self) -> &'static [Fault] {
        match self {
            Self::Read(_) => &[Fault::LostReply],
            Self::Write(_) => &Fault::ALL,
        }
    }
}

#[derive(Default)]
pub struct Faults(Mutex<Schedule>);

#[derive(Default)]
struct Schedule {
    steps: Vec<Step>,
    planned: BTreeMap<usize, Fault>,
    has_crashed: bool,
}

impl Faults {
    /// Makes `count` of the first `steps` fail.
    pub fn plan_storm(&self, random: &mut fastrand::Rng, count: usize, steps: usize) {
        let fault = |_| (random.usize(..steps), random.choice(Fault::ALL).unwrap());
        self.0.lock().unwrap().planned.extend((0..count).map(fault));
    }

    pub fn steps(&self) -> Vec<Step> {
        self.0.lock().unwrap().steps.clone()
    }

    pub fn has_crashed(&self) -> bool {
        self.0.lock().unwrap().has_crashed
    }

    /// Returns whether the last run had crashed.
    pub fn restart(&self) -> bool {
        std::mem::take(&mut self.0.lock().unwrap().has_crashed)
    }

    pub fn read<T>(&self, what: &str, look: impl FnOnce() -> T) -> io::Result<T> {
        self.step(Step::Read(what.into()), look)
    }

    pub fn write<T>(&self, what: &str, effect: impl FnOnce() -> T) -> io::Result<T> {
        self.step(Step::Write(what.into()), effect)
    }

    fn step<T>(&self, step: Step, effect: impl FnOnce() -> T) -> io::Result<T> {
        let mut schedule = self.0.lock().unwrap();
        let number = schedule.steps.len();
        schedule.steps.push(step);
        let fault = match schedule.planned.remove(&number) {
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

/// The story once for each way in which each of its steps can fail. Returns the first violation.
pub fn fail_each_step(
    flaw: Option<Flaw>,
    story: impl Fn(&Arc<Environment>) -> Result<(), String>,
) -> Result<(), String> {
    let calm = Environment::new(0, flaw);
    story(&calm)?;
    let steps = calm.faults.steps();
    let writes = steps.iter().filter(|step| matches!(step, Step::Write(_))).count();
    assert!(writes >= 20, "with only {writes} writes, the story has too little that can fail");
    for (number, step) in steps.iter().enumerate() {
        for &fault in step.distinct_faults() {
            let environment = Environment::new(0, flaw);
            environment.faults.0.lock().unwrap().planned.insert(number, fault);
            story(&environment).map_err(|violation| {
                format!("{fault:?} at step {number}, {step:?}: {violation}")
            })?;
        }
    }
    Ok(())
}
