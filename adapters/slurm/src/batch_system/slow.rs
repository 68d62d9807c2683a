//! Keeps what changes seldom, and is read from a system that may be slow or away.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{ReadError, Time};
use parking_lot::Mutex;

/// How long a cycle waits for a read that it has begun. The read then goes on in the background, and a
/// later cycle gets its answer, so that a slurmdbd that hangs does not make the view of the pool stale.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Slow<T> {
    max_age: Duration,
    state: Arc<Mutex<State<T>>>,
}

struct State<T> {
    last: Option<Arc<T>>,
    failure: Option<ReadError>,
    due: Time,
    is_reading: bool,
}

impl<T: Send + Sync + 'static> Slow<T> {
    pub(super) fn new(max_age: Duration) -> Self {
        let state = State { last: None, failure: None, due: Time::default(), is_reading: false };
        Self { max_age, state: Arc::new(Mutex::new(state)) }
    }

    /// The last good answer, however old.
    pub(super) fn last(&self) -> Option<Arc<T>> {
        self.state.lock().last.clone()
    }

    /// Why the last read failed, if it did.
    pub(super) fn failure(&self) -> Option<ReadError> {
        self.state.lock().failure.clone()
    }

    pub(super) fn expire(&self) {
        self.state.lock().due = Time::default();
    }

    /// The last good answer, after running `read` if that is due.
    pub(super) async fn get(
        &self,
        read: impl Future<Output = Result<T, ReadError>> + Send + 'static,
    ) -> Option<Arc<T>> {
        if self.begin() {
            let (state, is_first) =
                (self.state.clone(), self.last().is_none() && self.failure().is_none());
            let task = tokio::spawn(async move {
                let answer = read.await;
                let mut state = state.lock();
                state.is_reading = false;
                state.failure = answer.map(|value| state.last = Some(Arc::new(value))).err();
            });
            // There is nothing to go by before the first answer, so that gets the commands' own time-out.
            let _ =
                tokio::time::timeout(if is_first { Duration::MAX } else { PATIENCE }, task).await;
        }
        self.last()
    }

    fn begin(&self) -> bool {
        let (now, mut state) = (Time::now(), self.state.lock());
        // The second test is for a clock that has been set back.
        let is_due = !state.is_reading && (now >= state.due || now + self.max_age < state.due);
        if is_due {
            (state.is_reading, state.due) = (true, now + self.max_age);
        }
        is_due
    }
}
