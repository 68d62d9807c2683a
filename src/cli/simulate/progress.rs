//! Reports now and then on replays that take a while.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::cli::output::complain;

pub(super) struct Progress {
    jobs: u64,
    is_terminal: bool,
    /// When a line was last shown, or else the start; and which of the two that is.
    last: Mutex<(Instant, bool)>,
}

impl Progress {
    pub(super) fn new(jobs: usize) -> Self {
        let last = Mutex::new((Instant::now(), false));
        Self { jobs: jobs as u64, is_terminal: std::io::stderr().is_terminal(), last }
    }

    /// A terminal's line is written over, and a log's is not.
    pub(super) fn note(&self, name: &str, completed: u64) {
        let (mut last, jobs) = (self.last.lock(), self.jobs);
        if last.0.elapsed() >= Duration::from_secs(if self.is_terminal { 1 } else { 5 }) {
            let rewind = if self.is_terminal && last.1 { "\x1b[A\x1b[K" } else { "" };
            let percent = completed * 100 / jobs;
            complain(&format!("{rewind}{name}: {completed} of {jobs} jobs ({percent}%)"));
            *last = (Instant::now(), true);
        }
    }
}
