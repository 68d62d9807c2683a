//! Lets callers who run the same read at about the same time share one run of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{Command, Effect, ExecError, Executor, Output, Reader, Time};
use moka::future::Cache;

/// A larger streamed output is not cached. This much holds some 25,000 jobs.
const LARGEST_STREAM_TO_KEEP: usize = 4 << 20;

/// Reuses successful reads for a while, and forgets them all whenever a command changes something.
pub struct Cached {
    inner: Arc<dyn Executor>,
    /// Part of every key, and raised by each change, so that older entries are never found again.
    ///
    /// Clearing the cache would not be enough. A read that began before the change could still
    /// store its old answer afterwards, and new callers could join that read.
    generation: AtomicU64,
    outputs: Cache<(u64, Command), Output>,
}

impl Cached {
    /// Puts a cache before `inner`, whose entries last for `max_age`.
    pub fn new(inner: Arc<dyn Executor>, max_age: Duration) -> Self {
        let outputs = Cache::builder().time_to_live(max_age).build();
        Self { inner, generation: AtomicU64::new(0), outputs }
    }

    /// Makes the next reads fresh, as something has changed by other means.
    pub fn forget_reads(&self) {
        drop(Invalidation(&self.generation));
    }

    /// Makes the next run of this read fresh, if the stored one began before `time`.
    pub async fn forget_if_before(&self, command: &Command, time: Time) {
        let key = self.key(command).await;
        if self.outputs.get(&key).await.is_some_and(|output| output.began < time) {
            self.outputs.invalidate(&key).await;
        }
    }

    async fn key(&self, command: &Command) -> (u64, Command) {
        // The cache evicts only as it is used, and outputs can be large.
        self.outputs.run_pending_tasks().await;
        (self.generation.load(Ordering::SeqCst), command.clone())
    }

    async fn read(&self, command: &Command) -> Result<Output, ExecError> {
        let key = self.key(command).await;
        // Pass a failure as `Err`. The cache hands that to the callers who wait for this very run,
        // and does not store it.
        let fresh = async {
            match self.inner.run(command).await {
                Ok(output) if output.code == 0 => Ok(output),
                failure => Err(failure),
            }
        };
        self.outputs.try_get_with(key, fresh).await.or_else(Arc::unwrap_or_clone)
    }
}

/// Starts a new generation when dropped, and so when a change ends, even if it fails or is cut off.
struct Invalidation<'a>(&'a AtomicU64);

impl Drop for Invalidation<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

#[async_trait]
impl Executor for Cached {
    async fn run(&self, command: &Command) -> Result<Output, ExecError> {
        match command.effect {
            Effect::Read => self.read(command).await,
            Effect::Change => {
                self.forget_reads();
                let _at_the_end = Invalidation(&self.generation);
                self.inner.run(command).await
            }
        }
    }

    async fn stream(
        &self,
        command: &Command,
        reader: &mut Reader<'_>,
    ) -> Result<Output, ExecError> {
        if command.effect == Effect::Change {
            return self.run(command).await.inspect(|output| reader(&output.stdout));
        }
        let key = self.key(command).await;
        if let Some(output) = self.outputs.get(&key).await {
            reader(&output.stdout);
            return Ok(output);
        }
        let mut copy = Some(Vec::new());
        let mut both = |piece: &[u8]| {
            reader(piece);
            copy.take_if(|copy| copy.len() + piece.len() > LARGEST_STREAM_TO_KEEP);
            copy.iter_mut().for_each(|copy| copy.extend_from_slice(piece));
        };
        let output = self.inner.stream(command, &mut both).await?;
        if let Some(copy) = copy.filter(|_| output.code == 0) {
            self.outputs.insert(key, Output { stdout: Arc::new(copy), ..output.clone() }).await;
        }
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::Context;
    use futures_util::future::join_all;
    use tempfile::TempDir;

    use super::*;
    use crate::{Environment, Local};

    struct Bench {
        folder: TempDir,
        cached: Cached,
    }

    impl Bench {
        fn new(max_age: Duration) -> Self {
            let (folder, timeout) = (tempfile::tempdir().unwrap(), Duration::from_secs(60));
            let context =
                Context { name: &"test".into(), folder: folder.path(), interval: timeout, timeout };
            let local = Arc::new(Local::new(Environment::default(), &context));
            Self { cached: Cached::new(local, max_age), folder }
        }

        async fn read(&self, script: &str) -> Output {
            let script = format!("echo >>calls; {script}");
            self.cached.run(&Command::read("sh").args(["-c", &script])).await.unwrap()
        }

        async fn change(&self, script: &str) {
            self.cached.run(&Command::change("sh").args(["-c", script])).await.unwrap();
        }

        fn calls(&self) -> usize {
            std::fs::read(self.folder.path().join("calls")).unwrap_or_default().len()
        }
    }

    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn readers_share_one_call_and_its_time() {
        let bench = Bench::new(LONG);
        let together = join_all((0..50).map(|_| bench.read("echo hello"))).await;
        let later = bench.read("echo hello").await;
        assert_eq!(bench.calls(), 1);
        assert!(together.iter().all(|output| *output == later));
    }

    #[tokio::test]
    async fn a_change_invalidates_stored_reads_and_those_in_flight() {
        let bench = Bench::new(LONG);
        bench.change("echo old >state").await;
        assert_eq!(*bench.read("cat state").await.stdout, b"old\n");

        let slow = "cat state; touch read; until [ -e go ]; do sleep 0.01; done";
        let meanwhile = async {
            while !bench.folder.path().join("read").exists() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            bench.change("echo new >state; touch go").await;
            bench.read(slow).await
        };
        let (before, after) = tokio::join!(bench.read(slow), meanwhile);
        assert_eq!(*before.stdout, b"old\n");
        assert_eq!(*after.stdout, b"new\n");
        assert_eq!(*bench.read(slow).await.stdout, b"new\n");
        assert_eq!(*bench.read("cat state").await.stdout, b"new\n");
    }

    #[tokio::test]
    async fn a_stream_is_reused_unless_it_is_huge_or_has_failed() {
        for (script, bytes, calls) in
            [("echo a", 2, 1), ("head -c 5000000 /dev/zero", 5_000_000, 2), ("echo a; false", 2, 2)]
        {
            let (bench, mut read) = (Bench::new(LONG), 0);
            let command = Command::read("sh").args(["-c", &format!("echo >>calls; {script}")]);
            for _ in 0..2 {
                bench.cached.stream(&command, &mut |piece| read += piece.len()).await.unwrap();
            }
            assert_eq!((read, bench.calls()), (bytes * 2, calls), "{script}");
        }
    }

    #[tokio::test]
    async fn a_failure_is_not_stored_and_brings_back_no_old_data() {
        let bench = Bench::new(Duration::ZERO);
        std::fs::write(bench.folder.path().join("state"), "x").unwrap();
        assert_eq!(bench.read("cat state").await.code, 0);
        std::fs::remove_file(bench.folder.path().join("state")).unwrap();
        assert_eq!(bench.read("cat state").await.code, 1);

        let bench = Bench::new(LONG);
        assert_eq!(bench.read("cat state").await.code, 1);
        std::fs::write(bench.folder.path().join("state"), "x").unwrap();
        assert_eq!(*bench.read("cat state").await.stdout, b"x");
    }
}
