//! Runs the real engine over storage that fails, and checks that every row lands exactly once.

mod faults;
mod world;

use faults::Fault;
use world::{Flaw, World};

/// The story writes 12 commits and 8 segments: with fewer steps, some could not be made to fail.
const WRITES: usize = 20;

/// A first load, an append with a new field and a broken line, a rename, and one more file.
fn story(world: &World) -> Result<(), String> {
    world.append("a", 6);
    world.append("b", 3);
    world.sync_until_done()?;
    world.append("a", 9);
    world.append_broken_line("a");
    world.rename("b", "c");
    world.append("b", 8);
    world.sync_until_done()?;
    world.verify()
}

/// The story once for each way in which each of its steps can fail. Returns the first violation.
fn fail_each_step(has_sink: bool, flaw: Option<Flaw>) -> Result<usize, String> {
    let calm = World::new(has_sink, flaw);
    story(&calm)?;
    for step in 0..calm.faults.steps() {
        for fault in Fault::ALL {
            let world = World::new(has_sink, flaw);
            world.faults.plan(step, fault);
            story(&world).map_err(|violation| format!("{fault:?} at step {step}: {violation}"))?;
        }
    }
    Ok(calm.faults.steps())
}

#[test]
fn every_row_reaches_the_sink_once_whichever_step_fails() {
    assert!(fail_each_step(true, None).unwrap() >= WRITES);
}

#[test]
fn every_row_stays_in_the_wal_once_whichever_step_fails() {
    assert!(fail_each_step(false, None).unwrap() >= WRITES);
}

#[test]
fn every_row_lands_once_under_seeded_storms_of_faults() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = World::new(seed % 2 == 0, None);
        for _ in 0..40 {
            world.faults.plan(random.usize(..1200), random.choice(Fault::ALL).unwrap());
        }
        for _ in 0..10 {
            world.append(random.choice(["a", "b", "c"]).unwrap(), random.u64(1..12));
            if random.u8(..4) == 0 {
                world.append_broken_line("a");
            }
            world.sync_until_done().unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        }
        world.verify().unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
}

#[test]
fn simulation_notices_a_sink_that_takes_a_load_twice() {
    let violation = fail_each_step(true, Some(Flaw::SinkForgetsLoads)).unwrap_err();
    assert!(violation.contains("twice"), "{violation}");
}

#[test]
fn simulation_notices_segments_that_are_not_durable_before_their_commit() {
    let violation = fail_each_step(false, Some(Flaw::SegmentsNotDurable)).unwrap_err();
    assert!(violation.contains("missing"), "{violation}");
}
