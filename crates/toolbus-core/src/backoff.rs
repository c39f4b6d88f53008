//! Growing delays between attempts.

use std::time::Duration;

/// Delays that double from 100 ms to 30 s, each cut by up to a quarter at random so that peers
/// who failed together do not return together.
///
/// ```
/// # use std::time::Duration;
/// # use toolbus_core::Backoff;
/// let mut backoff = Backoff::default();
/// let first = backoff.after(Duration::ZERO);
/// let second = backoff.after(Duration::ZERO);
/// assert!(first < second);
/// assert!(backoff.after(Duration::from_secs(60)) < second); // It had recovered.
/// ```
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Something that worked for this long counts as having recovered.
    const RECOVERED: Duration = Duration::from_secs(10);

    /// The delay after an attempt that failed once it had worked for `lasted`.
    pub fn after(&mut self, lasted: Duration) -> Duration {
        if lasted >= Self::RECOVERED {
            self.failures = 0;
        }
        let delay = Duration::from_millis(100 << self.failures.min(9)).min(Duration::from_secs(30));
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}
