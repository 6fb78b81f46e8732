//! Runs the real engine between sources, storage and sinks that fail, on a virtual clock.

// The parts.
mod clock;
mod faults;
mod records;
mod sinks;
mod sources;
mod store;
mod world;

// The tests.
mod changes;
mod delivery;
mod exactly_once;
mod inputs;
mod replacing;
