//! Whether a plan holds something that may differ the next time, though the text, the settings, the user and the catalog
//! are the same. Most such things become plain constants, so only the binder can tell.

use std::cell::Cell;

thread_local! {
    static IS_NOTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `bind`, and says whether it has used the clock, chance or the state of a connection.
pub fn with_fleeting<T>(bind: impl FnOnce() -> T) -> (T, bool) {
    IS_NOTED.set(false);
    (bind(), IS_NOTED.get())
}

pub(crate) fn note() {
    IS_NOTED.set(true);
}
