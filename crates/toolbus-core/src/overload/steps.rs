//! A budget for the work of checking one message.
//!
//! Work is counted in steps, and not in time, so that a call passes or fails alike on a busy and on an idle
//! machine. A step is about the work of reading one byte. Code whose work depends on its input calls [`spend`],
//! and stops soon after that has returned false.
//!
//! ```
//! # use toolbus_core::{Context, overload::steps};
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let context = Context::default();
//! let count = |most| (0..most).take_while(|_| steps::spend(1_000_000)).count();
//! assert_eq!(steps::metered(None, context.check_steps(0), || count(10)).await, Some(10));
//! assert_eq!(steps::metered(None, context.check_steps(0), || count(usize::MAX)).await, None);
//! # }
//! ```

use std::cell::Cell;

use toolbus_protocol::Json;

use super::aside;
use crate::Principal;

/// What work may take on a thread that serves others too. It is about as much as a whole call takes.
const TRIAL: usize = 100_000;
/// What each byte of a message adds to `max_check_steps`.
pub(crate) const PER_BYTE: usize = 32;

thread_local! {
    /// It is 0 once the budget is spent.
    static LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
    static IS_TRIAL: Cell<bool> = const { Cell::new(false) };
}

/// Takes steps from the budget of the work that this thread is doing, and says whether it had them.
#[inline]
pub fn spend(steps: usize) -> bool {
    LEFT.with(|left| match left.get() {
        usize::MAX => true,
        before => {
            left.set(before.saturating_sub(steps));
            before > steps
        }
    })
}

/// Whether the budget is spent. What the work has found since then means nothing.
#[inline]
pub fn is_spent() -> bool {
    LEFT.get() == 0
}

/// [`spend`] for work that is bounded anyway, such as one pass over the message. It only keeps that work off the
/// serving threads, and never leads to a refusal.
pub fn may_stay(steps: usize) -> bool {
    if IS_TRIAL.get() { spend(steps) } else { !is_spent() }
}

/// [`may_stay`] for one pass over this JSON.
pub fn may_read(json: &Json) -> bool {
    may_stay(if IS_TRIAL.get() && aside::is_heavy_value(json) { TRIAL } else { 0 })
}

/// Runs `work` with a budget of `steps`, and returns `None` if it runs out.
///
/// Work that turns out to be heavy is stopped and run again [`aside`], so it must have no effect but its result.
pub async fn metered<T>(caller: Option<&Principal>, steps: usize, mut work: impl FnMut() -> T) -> Option<T> {
    if aside::is_serving() {
        if let Some(value) = within(TRIAL, true, &mut work) {
            return Some(value);
        }
        aside::step_aside(caller).await;
    }
    within(steps.min(usize::MAX - 1), false, work)
}

pub(crate) fn within<T>(steps: usize, is_trial: bool, work: impl FnOnce() -> T) -> Option<T> {
    /// It also runs if the work panics.
    struct Restore(usize, bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            LEFT.set(self.0);
            IS_TRIAL.set(self.1);
        }
    }

    let _restore = Restore(LEFT.replace(steps), IS_TRIAL.replace(is_trial));
    Some(work()).filter(|_| !is_spent())
}
