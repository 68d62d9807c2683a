//! Commands on another host, as sessions of one SSH connection.

mod master;
mod script;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{Command, Effect, ExecError, Executor, Output, Time, excerpt};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

use self::master::Master;
use crate::SshConfig;
use crate::process::Process;

/// How long a failure to connect answers for everyone, so that a queue of commands does not
/// become a burst of logins that gets the manager's address banned.
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// The server frees a session a moment after the client has seen it end.
const SESSION_PAUSE: Duration = Duration::from_millis(20);
/// How often a session may fail to open for any reason but the server's limit.
const OPEN_ATTEMPTS: u32 = 3;

pub(crate) struct Ssh {
    config: SshConfig,
    timeout: Duration,
    link: Mutex<Link>,
    sessions: Semaphore,
    /// The permits that `sessions` has in all. Falls to what the server turns out to allow.
    session_limit: AtomicU16,
}

enum Link {
    Closed,
    Open(Box<Master>),
    Failed { at: Instant, cause: String },
}

impl Ssh {
    pub(crate) fn new(config: SshConfig, timeout: Duration) -> Self {
        Self {
            timeout,
            link: Mutex::new(Link::Closed),
            sessions: Semaphore::new(config.max_sessions.into()),
            session_limit: AtomicU16::new(config.max_sessions),
            config,
        }
    }

    /// The master's socket. The lock lets only one caller reconnect.
    async fn socket(&self) -> Result<PathBuf, String> {
        let mut link = self.link.lock().await;
        match &mut *link {
            Link::Open(master) => {
                if master.is_alive() {
                    return Ok(master.socket());
                }
                tracing::warn!("the SSH connection to {} broke; reconnecting", self.config.host);
            }
            Link::Failed { at, cause } if at.elapsed() < RECONNECT_PAUSE => {
                return Err(cause.clone());
            }
            Link::Failed { .. } | Link::Closed => {}
        }
        *link = Link::Closed;
        let connected = Master::connect(&self.config).await;
        let socket = connected.as_ref().map(Master::socket).map_err(String::clone);
        *link = match connected {
            Ok(master) => Link::Open(Box::new(master)),
            Err(cause) => Link::Failed { at: Instant::now(), cause },
        };
        socket
    }

    /// Waits for a shell on the host. No command has been sent yet, so trying again is safe.
    async fn open_session(&self) -> Result<(Process, SemaphorePermit<'_>), String> {
        let mut failures = 0;
        loop {
            let permit = self.sessions.acquire().await.map_err(|error| error.to_string())?;
            let cause = match greet(&self.socket().await?).await {
                Ok(session) => return Ok((session, permit)),
                Err(cause) => cause,
            };
            if cause.contains("Session open refused") {
                let lower = |limit: u16| (limit > 1).then(|| limit - 1);
                if self
                    .session_limit
                    .fetch_update(Ordering::SeqCst, Ordering::SeqCst, lower)
                    .is_ok()
                {
                    permit.forget();
                }
            } else {
                failures += 1;
                if failures == OPEN_ATTEMPTS {
                    return Err(cause);
                }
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

        let script = script::for_command(command, &self.config.env, self.timeout)
            .map_err(|error| not_started(error.to_string()))?;
        let (mut session, _permit) = timeout(self.timeout, self.open_session())
            .await
            .unwrap_or_else(|_| Err("no session within the time-out".to_owned()))
            .map_err(not_started)?;

        let began = Time::now();
        let conversation = async {
            session.send(&script).await?;
            session.finish().await
        };
        let mut exit = timeout(self.timeout, conversation)
            .await
            .map_err(|_| ExecError::TimedOut { program: program(), after: self.timeout })?
            .map_err(|error| cut_off(error.to_string()))?;
        match script::take_exit_code(&mut exit.stdout) {
            None => Err(cut_off(format!("the SSH connection to {host} broke"))),
            // How a shell reports a signal. Slurm's own failures use 255.
            Some(code @ 129..=192) => Err(cut_off(format!("signal {}", code - 128))),
            Some(code) => {
                Ok(Output { began, code, stdout: Arc::new(exit.stdout), stderr: exit.stderr })
            }
        }
    }
}

/// Starts `sh` through the master and waits for it to answer.
async fn greet(socket: &Path) -> Result<Process, String> {
    let mut ssh = tokio::process::Command::new("ssh");
    // Without the failing proxy, ssh would quietly open a connection of its own when refused.
    ssh.args(["-F", "/dev/null", "-o", "ProxyCommand=false", "-T", "-S"]).arg(socket);
    let mut session =
        Process::spawn(ssh.args(["master", "sh"])).map_err(|error| error.to_string())?;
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
