//! The session's time and style, for conversions.
//!
//! Nearly every rule may convert an operand, and a few conversions depend on the session. So that no rule can forget
//! it, the binder lends it to its thread for as long as it works. Kernels never look here: a plan holds what they need.

use std::cell::Cell;
use std::marker::PhantomData;

use crate::Style;

thread_local! {
    static CURRENT: Cell<Ambient> = const { Cell::new(Ambient { now: 0, style: Style::PLAIN, literals: Style::PLAIN }) };
}

#[derive(Clone, Copy)]
pub(crate) struct Ambient {
    /// When the transaction began, in microseconds.
    pub now: i64,
    pub style: Style,
    /// How quoted literals are read. Those of a stored view or default keep the meaning that they had at first.
    pub literals: Style,
}

/// Puts back what was there before. It cannot leave its thread, and so cannot be held across an `await`.
pub(crate) struct Lent(Ambient, PhantomData<*const ()>);

impl Ambient {
    pub(crate) fn current() -> Self {
        CURRENT.get()
    }

    pub(crate) fn lend(self) -> Lent {
        Lent(CURRENT.replace(self), PhantomData)
    }

    pub(crate) fn reading_literals(literals: Style) -> Lent {
        Self { literals, ..Self::current() }.lend()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}
