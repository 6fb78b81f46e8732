//! The libraries for Parquet, Arrow and workbooks panic on some damaged files. Here that is an error like any other.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::damaged;

thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });

/// Whatever `read` has touched must be dropped after an error.
pub fn guard<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    guard_as("its parts contradict each other, or a type is not one of Arrow's", read)
}

/// As [`guard`], with the `cause` to give for a panic.
pub fn guard_as<T>(cause: &str, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                usual(info);
            }
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(was_guarded);
    result.unwrap_or_else(|_| Err(damaged(cause)))
}
