//! Commands on another host, as sessions of one SSH connection.
//!
//! `Ssh` owns that connection, reconnects when it breaks, and limits how many sessions are open. It
//! takes a `Command`, and returns its `Output`. A read that is cut off is run once more. A change
//! is not, as it may have taken effect. `master` makes the connection, and `totp` answers its
//! prompts.

mod master;
mod totp;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{Command, Effect, ExecError, Executor, Output, Time, excerpt};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::master::Master;
pub(crate) use self::totp::{Answers, TotpConfig};
use crate::SshConfig;
use crate::process::{Exit, Process};
use crate::script;

/// After a failure to connect, all commands fail with the same error for this long. Otherwise a
/// queue of commands would become a burst of logins, which could get the manager's address banned.
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// The pauses after the first denied one-time code, and after later ones.
///
/// The first code may only have been used up by `check`, so the next code is tried soon. After
/// that, codes are tried far less often, as some centres lock an account after a few wrong ones.
const TOTP_PAUSES: [Duration; 2] = [Duration::from_secs(30), Duration::from_mins(10)];
const SSH_FAILED: i32 = 255;
const SESSION_REFUSED: &str = "Session open refused";
/// The pause before another try to open a session. The server frees a session only a moment after
/// the client has seen it end.
const SESSION_PAUSE: Duration = Duration::from_millis(20);
/// How often a session may fail to open for any reason but the server's limit.
const OPEN_ATTEMPTS: u32 = 3;

pub(crate) struct Ssh {
    config: SshConfig,
    answers: Answers,
    timeout: Duration,
    link: Mutex<Link>,
    sessions: Semaphore,
    /// The total number of permits in `sessions`. It falls to what the server turns out to allow.
    session_limit: AtomicU16,
}

enum Link {
    Closed,
    Open(Box<Master>),
    Failed { until: Instant, cause: String },
}

impl Ssh {
    pub(crate) fn new(config: SshConfig, answers: Answers, timeout: Duration) -> Self {
        Self {
            answers,
            timeout,
            link: Mutex::new(Link::Closed),
            sessions: Semaphore::new(config.max_sessions.into()),
            session_limit: AtomicU16::new(config.max_sessions),
            config,
        }
    }

    /// Returns the control master's socket, connecting first if need be. The lock lets only one
    /// caller reconnect.
    async fn socket(&self) -> Result<PathBuf, String> {
        let mut link = self.link.lock().await;
        match &mut *link {
            Link::Open(master) => {
                if master.is_alive() {
                    return Ok(master.socket());
                }
                tracing::warn!("the SSH connection to {} broke; reconnecting", self.config.host);
            }
            Link::Failed { until, cause } if Instant::now() < *until => {
                return Err(cause.clone());
            }
            Link::Failed { .. } | Link::Closed => {}
        }
        let failed_before =
            matches!(std::mem::replace(&mut *link, Link::Closed), Link::Failed { .. });
        let connected = Master::connect(&self.config, &self.answers).await;
        let socket = connected.as_ref().map(Master::socket).map_err(String::clone);
        *link = match connected {
            Ok(master) => Link::Open(Box::new(master)),
            Err(cause) => Link::Failed {
                until: Instant::now() + self.pause_after(&cause, failed_before),
                cause,
            },
        };
        socket
    }

    fn pause_after(&self, cause: &str, failed_before: bool) -> Duration {
        let was_a_wrong_code = !self.answers.is_empty() && cause.contains("Permission denied");
        if was_a_wrong_code { TOTP_PAUSES[usize::from(failed_before)] } else { RECONNECT_PAUSE }
    }

    /// Gives up one permit for good, as the server has refused a session. The last permit is kept.
    fn lower_limit(&self, permit: SemaphorePermit<'_>) {
        let lower = |limit: u16| (limit > 1).then(|| limit - 1);
        if self.session_limit.fetch_update(Ordering::SeqCst, Ordering::SeqCst, lower).is_ok() {
            permit.forget();
        }
    }

    /// Waits for a session on the host. No command has been sent yet, so trying again is safe.
    async fn open_session(&self) -> Result<(Process, SemaphorePermit<'_>), String> {
        let mut failures = 0;
        loop {
            let permit = self.sessions.acquire().await.map_err(|error| error.to_string())?;
            let socket = self.socket().await?;
            let opened = match &self.config.wrapper {
                // Do not greet a wrapper. It may read all its input before it answers, so we would
                // wait in vain.
                Some(wrapper) => session(&socket, wrapper),
                None => greet(session(&socket, "sh")?).await,
            };
            match opened {
                Ok(session) => return Ok((session, permit)),
                Err(cause) if cause.contains(SESSION_REFUSED) => self.lower_limit(permit),
                Err(cause) if failures + 1 == OPEN_ATTEMPTS => return Err(cause),
                Err(_) => failures += 1,
            }
            sleep(SESSION_PAUSE).await;
        }
    }

    async fn run_once(&self, command: &Command) -> Result<Output, ExecError> {
        let (host, program) = (&self.config.host, || command.program.clone());
        let not_started = |cause| ExecError::NotStarted {
            program: program(),
            cause: format!("ssh to {host}: {cause}"),
        };
        let cut_off = |cause| ExecError::CutOff { program: program(), cause };
        let script = match self.config.wrapper {
            Some(_) => script::for_wrapper(command, &self.config.env),
            None => script::for_command(command, &self.config.env, self.timeout),
        };
        let script = script.map_err(|error| not_started(error.to_string()))?;

        let queued_until = Instant::now() + self.timeout;
        let (began, mut exit) = loop {
            let opened = timeout_at(queued_until, self.open_session())
                .await
                .ok()
                .filter(|_| Instant::now() < queued_until);
            let opened = opened.unwrap_or_else(|| Err("no session within the time-out".to_owned()));
            let (mut session, permit) = opened.map_err(not_started)?;
            let began = Time::now();
            let conversation = async {
                // Ignore a failed write. If the session is gone, its exit will say why.
                let _unheard = session.send(&script).await;
                session.finish().await
            };
            let exit = timeout(self.timeout, conversation).await;
            let exit =
                exit.map_err(|_| ExecError::TimedOut { program: program(), after: self.timeout })?;
            let exit = exit.map_err(|error| cut_off(error.to_string()))?;
            if !was_refused(&exit) {
                break (began, exit);
            }
            self.lower_limit(permit);
            sleep(SESSION_PAUSE).await;
        };
        let code = match self.config.wrapper {
            Some(_) => exit.code.ok().filter(|&code| code != SSH_FAILED),
            None => script::take_exit_code(&mut exit.stdout),
        };
        match code {
            None => Err(cut_off(format!("the SSH connection to {host} broke"))),
            Some(code) => script::output(command, began, code, exit.stdout, exit.stderr),
        }
    }
}

/// Whether the server refused to open the session, in which case the command did not run.
fn was_refused(exit: &Exit) -> bool {
    let first_line = exit.stderr.lines().next().unwrap_or_default();
    exit.code == Ok(SSH_FAILED)
        && first_line.starts_with("mux_client")
        && first_line.contains(SESSION_REFUSED)
}

/// Starts `program` through the master.
fn session(socket: &Path, program: &str) -> Result<Process, String> {
    let mut ssh = tokio::process::Command::new("ssh");
    // When the server refuses a session, ssh quietly opens a connection of its own instead.
    // `ProxyCommand=false` makes that attempt fail.
    ssh.args(["-F", "/dev/null", "-o", "ProxyCommand=false", "-T", "-S"]).arg(socket);
    Process::spawn(ssh.args(["--", "master", program])).map_err(|error| error.to_string())
}

/// Waits for the remote `sh` to answer.
async fn greet(mut session: Process) -> Result<Process, String> {
    if session.send(&script::greeting()).await.is_ok() && session.skip_to(script::READY).await {
        return Ok(session);
    }
    Err(session.finish().await.map_or_else(|error| error.to_string(), |exit| excerpt(&exit.stderr)))
}

#[async_trait]
impl Executor for Ssh {
    async fn run(&self, command: &Command) -> Result<Output, ExecError> {
        match self.run_once(command).await {
            Err(ExecError::CutOff { .. }) if command.effect == Effect::Read => {
                self.run_once(command).await
            }
            result => result,
        }
    }
}
