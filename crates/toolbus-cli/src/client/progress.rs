//! Showing that something takes a while.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::task::AbortHandle;
use toolbus::types::ProgressUpdate;

use crate::terminal::{BARS, one_line, say};

/// What ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);
const STEPS: f64 = 1000.0;

/// On a terminal, a spinner that becomes a bar once there is a total. It goes when this is dropped.
pub(crate) struct Progress {
    bar: ProgressBar,
    ticker: AbortHandle,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is well formed").progress_chars("━╸─")
}

impl Progress {
    pub fn start(what: &str) -> Self {
        let bar =
            ProgressBar::hidden().with_style(style("{spinner} {elapsed:>3} {wide_msg}")).with_message(one_line(what));
        let shown = bar.clone();
        let ticker = tokio::spawn(async move {
            tokio::time::sleep(DELAY).await;
            BARS.add(shown.clone());
            loop {
                shown.tick();
                tokio::time::sleep(TICK).await;
            }
        });
        Self { bar, ticker: ticker.abort_handle() }
    }

    /// Without a terminal, it writes a line, and at most one a second.
    pub fn receiver(&self) -> impl FnMut(ProgressUpdate) + Send + use<> {
        let (bar, mut written) = (self.bar.clone(), None::<Instant>);
        move |ProgressUpdate { progress, total, message, .. }| {
            let share = total.filter(|total| *total > 0.0).map(|total| (progress / total).clamp(0.0, 1.0));
            let message = message.as_deref().map(one_line);
            if !std::io::stderr().is_terminal() && written.is_none_or(|at| at.elapsed().as_secs() > 0) {
                written = Some(Instant::now());
                let amount = share
                    .map(|share| format!("{:.0}%", share * 100.0))
                    .or(message.is_none().then(|| progress.to_string()));
                say(&format!("progress: {}\n", Vec::from_iter(amount.into_iter().chain(message.clone())).join(" ")));
            }
            if let Some(share) = share {
                bar.set_style(style("{spinner} {elapsed:>3} {bar:24.cyan/dim} {percent:>3}% {wide_msg}"));
                bar.set_length(STEPS as u64);
                bar.set_position((share * STEPS) as u64);
            }
            message
                .or(share.is_none().then(|| format!("{progress} done")))
                .into_iter()
                .for_each(|text| bar.set_message(text));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.ticker.abort();
        self.bar.finish_and_clear();
        BARS.remove(&self.bar);
    }
}
