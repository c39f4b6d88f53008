//! Having the calls on one thread take each step together.
//!
//! A call's way through toolbus and the kernel is more code than a core's caches hold, and each write may have to wake
//! its reader. So at a few places a call lets the other ready tasks go first. They then run the same code one after the
//! other, and write in bursts. This is known as cohort scheduling.
//!
//! A yield with nobody waiting only wakes another worker. So a thread goes on yielding only while that lets others pass.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll};

/// A larger message is better finished while it is still in the caches.
const SMALL: usize = 8 << 10;
/// A thread without credit yields at one in so many places, to learn whether it has become busy.
const PROBE: u32 = 61;
const MAX_CREDIT: u32 = 256;

#[derive(Default)]
struct Traffic {
    /// How often a call has come to such a place.
    arrivals: Cell<u32>,
    /// Each yield costs one, and earns one for each call that arrives meanwhile.
    credit: Cell<u32>,
}

thread_local! {
    static TRAFFIC: Traffic = const { Traffic { arrivals: Cell::new(0), credit: Cell::new(0) } };
}

/// One place at which a call may yield. While it has yielded, this holds its thread and that thread's arrivals.
#[derive(Default)]
pub(crate) struct Yield(Option<(usize, u32)>);

impl Yield {
    /// Is pending at most once in a row. `bytes` is the size of the message at hand.
    pub fn poll(&mut self, cx: &mut Context<'_>, bytes: usize) -> Poll<()> {
        TRAFFIC.with(|traffic @ Traffic { arrivals, credit }| {
            let here = std::ptr::from_ref(traffic).addr();
            match self.0.take() {
                Some((thread, before)) if thread == here => {
                    credit.set(credit.get().saturating_add(arrivals.get().wrapping_sub(before)).min(MAX_CREDIT));
                }
                // If another worker has taken the call over, that one was idle.
                Some(_) => {}
                None if bytes > SMALL => {}
                None => {
                    arrivals.set(arrivals.get().wrapping_add(1));
                    if credit.get() > 0 || arrivals.get().is_multiple_of(PROBE) {
                        credit.set(credit.get().saturating_sub(1));
                        self.0 = Some((here, arrivals.get()));
                        // Tokio's `yield_now` would also ask the system for new events.
                        cx.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                }
            }
            Poll::Ready(())
        })
    }
}

/// Lets the other ready tasks go first, if the thread is busy.
pub(crate) fn gather(bytes: usize) -> impl Future<Output = ()> {
    let mut place = Yield::default();
    poll_fn(move |cx| place.poll(cx, bytes))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;

    /// How often a call is followed by the same step of another, when so many tasks make 500 calls of 4 steps each.
    async fn steps_together(tasks: usize, bytes: usize) -> usize {
        let (steps, mut all) = (Arc::new(Mutex::new(Vec::new())), tokio::task::JoinSet::new());
        for steps in std::iter::repeat_n(steps.clone(), tasks) {
            all.spawn(async move {
                for step in (0..4).cycle().take(2000) {
                    gather(bytes).await;
                    steps.lock().push(step);
                }
            });
        }
        all.join_all().await;
        steps.lock().windows(2).filter(|pair| pair[0] == pair[1]).count()
    }

    #[tokio::test]
    async fn small_calls_take_their_steps_together_and_large_ones_do_not() {
        assert_eq!(steps_together(8, SMALL + 1).await, 0);
        assert!(steps_together(8, SMALL).await > 2000);
    }

    #[tokio::test]
    async fn a_thread_that_is_no_longer_busy_soon_stops_yielding() {
        steps_together(8, 0).await;
        let (mut cx, mut place) = (Context::from_waker(std::task::Waker::noop()), Yield::default());
        let yields = (0..10_000).filter(|_| place.poll(&mut cx, 0).is_pending()).count() as u32;
        assert!((1..=MAX_CREDIT + 10_000 / PROBE).contains(&yields), "{yields}");
    }
}
