//! Brings the calls of Slurm's power-save programs from the spool to the planner.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{BatchSystem, Time, printable};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::Message;
use crate::hooks::{CallFile, Spool, SpoolError};
use crate::planner::Hook;

/// A pause after which the clock shows a later time. The planner takes a read of the batch system
/// to reflect a call only if the read began after the planner heard of the call.
const CLOCK_TICK: Duration = Duration::from_millis(5);
/// How long to wait for Slurm to name its user, and before asking again.
const USER_LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct HookReader {
    pub(super) spool: Spool,
    pub(super) interval: Duration,
    pub(super) batch: Arc<dyn BatchSystem>,
    /// Makes the observer read the batch system at once.
    pub(super) read_now: Arc<Notify>,
    pub(super) sender: mpsc::Sender<Message>,
}

impl HookReader {
    /// Runs until the leader stops. A fault of the spool is only logged: the calls make the planner
    /// react sooner, but it also learns from the nodes' states what Slurm wants.
    pub(super) async fn run(self) {
        let (mut wake_pipe, mut last_trouble) = (None, None);
        // The files that were handled and could not be deleted. They must not be read again.
        let mut stuck = BTreeSet::new();
        loop {
            let slurm_user = timeout(USER_LOOKUP_TIMEOUT, self.batch.hook_user())
                .await
                .ok()
                .and_then(Result::ok);
            if self.deliver(&mut stuck).await.is_none() {
                return;
            }
            let trouble =
                self.prepare(slurm_user.flatten(), &mut wake_pipe).err().map(|it| it.to_string());
            if let Some(cause) = trouble.as_ref().filter(|_| trouble != last_trouble) {
                tracing::error!(
                    "the spool {} is not as it should be: {cause}",
                    self.spool.0.display()
                );
            }
            last_trouble = trouble;
            // Slurm's programs may be shut out of the spool until its user is known, so ask again
            // soon.
            let pause = if slurm_user.is_some() {
                self.interval
            } else {
                self.interval.min(USER_LOOKUP_TIMEOUT)
            };
            match &mut wake_pipe {
                // On a shared file system, a write to the pipe from another host does not arrive.
                // So the folder is also read after each pause.
                Some(wake_pipe) => drop(timeout(pause, wake_pipe.read(&mut [0; 4096])).await),
                None => sleep(pause).await,
            }
            sleep(CLOCK_TICK).await;
        }
    }

    /// Sets the folder's access, and makes the wake pipe if it is missing. This is done in each
    /// round, as the folder may have been removed, or made anew by Slurm's programs.
    fn prepare(
        &self,
        slurm_user: Option<u32>,
        wake_pipe: &mut Option<pipe::Receiver>,
    ) -> Result<(), SpoolError> {
        let secured = self.spool.secure(slurm_user);
        if wake_pipe.is_none() || !self.spool.has_wake_pipe() {
            match self.spool.listen() {
                Ok(made) => *wake_pipe = Some(made),
                Err(error) => return secured.and(Err(error.into())),
            }
        }
        secured
    }

    /// Hands the waiting calls to the leader, and deletes their files only after its commit, so
    /// that a crash loses no call. Returns `None` once the leader has stopped.
    async fn deliver(&self, stuck: &mut BTreeSet<PathBuf>) -> Option<()> {
        let ahead = Time::now().as_millis() - jiff::Timestamp::now().as_millisecond();
        let (mut hooks, mut taken) = (Vec::new(), Vec::new());
        for path in self.spool.paths().unwrap_or_default() {
            if stuck.contains(&path) {
                continue;
            }
            match self.take(&path, ahead).await {
                Ok(Some(hook)) => hooks.push(hook),
                // This call must wait for the next round, and later calls must not overtake it.
                Ok(None) => break,
                Err(cause) => {
                    tracing::warn!("{}", printable(&format!("dropped {}: {cause}", path.display())))
                }
            }
            taken.push(path);
        }
        if !hooks.is_empty() {
            let (committed, receipt) = oneshot::channel();
            self.sender.send(Message::Hooks(hooks, committed)).await.ok()?;
            receipt.await.ok()?;
            sleep(CLOCK_TICK).await;
            self.batch.expect_news();
            self.read_now.notify_one();
        }
        stuck.extend(taken);
        stuck.retain(|path| std::fs::remove_file(path).is_err() && path.symlink_metadata().is_ok());
        Some(())
    }

    /// Reads one call, if its file belongs to root, SlurmUser or the manager's user. Returns `None`
    /// while Slurm cannot be asked who SlurmUser is.
    async fn take(&self, path: &Path, ahead: i64) -> Result<Option<Hook>, String> {
        let file = CallFile::open(path).map_err(|error| error.to_string())?;
        let owner = file.owner;
        if owner != 0 && owner != rustix::process::geteuid().as_raw() {
            let Ok(slurm_user) = self.batch.hook_user().await else { return Ok(None) };
            if slurm_user != Some(owner) {
                return Err(format!(
                    "user {owner} is neither root, SlurmUser nor the manager's own"
                ));
            }
        }
        let call = file.read().map_err(|error| error.to_string())?;
        call.into_hook(ahead).map(Some).map_err(|error| error.to_string())
    }
}
