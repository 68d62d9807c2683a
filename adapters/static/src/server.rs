//! One spare server, and the scripts that read, make and remove its claim.
//!
//! The claim is a symbolic link whose target is the claim's text. A link is made together with its
//! text in one step, which fails if the link exists. So two managers cannot both claim a server.

use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Command, ExecError, Executor, MachineRef, Name, Outcome, RefusalKind, Time};
use parking_lot::Mutex;

/// A listing waits no longer than this for one server.
const PATIENCE: Duration = Duration::from_secs(10);

/// Names the scripts' arguments. The claim is named after the server, as servers often share their
/// home folders.
const PRELUDE: &str = r#"claim=$HOME/.dronekeeper/$1 text=$2 start=$3 stop=$4"#;
/// Prints the claim, or nothing if the server is free. Fails if the home folder cannot be read: in
/// a folder that is not mounted, every claim would seem gone.
const READ: &str = r#"ls "$HOME/." >/dev/null && { [ ! -L "$claim" ] || readlink "$claim"; }"#;
/// Claims the server and runs `start`. If that fails, runs `stop`, and gives the claim up only if
/// `stop` succeeds. Their output goes to a file, so that a daemon which `start` leaves behind holds
/// no SSH session open.
const START: &str = r#"
    mkdir -p "${claim%/*}" || exit 70
    ln -s "$text" "$claim" 2>/dev/null || { echo "it is lent already" >&2; exit 70; }
    sh -c "$start" >"$claim.log" 2>&1 && exit
    tail -n 3 "$claim.log" >&2
    sh -c "$stop" >>"$claim.log" 2>&1 && rm "$claim" && exit 70
    exit 1"#;
/// What [`START`] exits with if the server is certainly not lent.
const NOT_LENT: i32 = 70;
const STOP: &str = r#"ls "${claim%/*}/." >/dev/null || exit; held=$(readlink "$claim"); [ "${held%@*}" != "$text" ] || { sh -c "$stop" >&2 && rm "$claim"; }"#;

pub(crate) struct Server {
    pub(crate) name: Name,
    pub(crate) machine_type: Name,
    pub(crate) executor: Arc<dyn Executor>,
    pub(crate) start: String,
    pub(crate) stop: String,
    /// How long the server is passed over after it has failed.
    pub(crate) rest: Duration,
    /// When it last failed, and how.
    pub(crate) failure: Mutex<Option<(Time, String)>>,
    pub(crate) turn: tokio::sync::Mutex<()>,
}

pub(crate) enum Answer {
    /// The text of the server's claim, which is empty if the server is free.
    Claim(String),
    Silence,
}

pub(crate) enum Lent {
    Yes,
    No(String),
    Perhaps(String),
}

type Variables = [(&'static str, String); 3];

impl Server {
    fn fail(&self, cause: &str) -> String {
        let cause = format!("{}: {cause}", self.name);
        *self.failure.lock() = Some((Time::now(), cause.clone()));
        cause
    }

    /// The server's last failure, if that was less than `rest` ago.
    pub(crate) fn trouble(&self) -> Option<String> {
        self.failure
            .lock()
            .clone()
            .filter(|(at, _)| Time::now().since(*at) < self.rest)
            .map(|(_, cause)| cause)
    }

    pub(crate) fn is_passed_over(&self) -> bool {
        self.trouble().is_some()
    }

    pub(crate) fn try_use(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        self.turn.try_lock().ok()
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.try_use().is_none()
    }

    fn command(&self, kind: fn(String) -> Command, script: &str, claim: &str) -> Command {
        // Join the script into one line, as an SSH wrapper may read no more than that.
        let one_line = format!("{PRELUDE}; {}", script.trim().replace('\n', ";"));
        kind("sh".to_owned()).args([
            "-c",
            &one_line,
            "sh",
            &self.name,
            claim,
            &self.start,
            &self.stop,
        ])
    }

    /// Asks the server for its claim. A server that has failed lately is not asked, and counts as
    /// silent, unless it `holds_a_drone`.
    pub(crate) async fn read_claim(&self, holds_a_drone: bool) -> Answer {
        if self.is_passed_over() && !holds_a_drone {
            return Answer::Silence;
        }
        let read = async {
            self.executor.run(&self.command(Command::read, READ, "")).await?.successful("readlink")
        };
        let cause = match tokio::time::timeout(PATIENCE, read).await {
            Ok(Ok(output)) => {
                return Answer::Claim(String::from_utf8_lossy(&output.stdout).trim().to_owned());
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".to_owned(),
        };
        if !self.is_passed_over() {
            tracing::warn!("passing over the server {}", self.fail(&cause));
        }
        Answer::Silence
    }

    pub(crate) async fn start(
        &self,
        owner: &str,
        variables: Variables,
        machine: &MachineRef,
    ) -> Lent {
        let command = self.command(Command::change, START, &format!("{owner}{}", machine.label()));
        match self.executor.run(&command.envs(variables).envs(machine.variables())).await {
            Ok(output) if output.code == 0 => Lent::Yes,
            Ok(output) if output.stderr.contains("it is lent already") => {
                Lent::No(format!("{} is taken", self.name))
            }
            Ok(output) if output.code == NOT_LENT => {
                Lent::No(self.fail(&output.complaint("start")))
            }
            Ok(output) => Lent::Perhaps(self.fail(&output.complaint("start"))),
            Err(error @ ExecError::NotStarted { .. }) => Lent::No(self.fail(&error.to_string())),
            Err(error) => Lent::Perhaps(self.fail(&error.to_string())),
        }
    }

    pub(crate) async fn stop(
        &self,
        owner: &str,
        variables: Variables,
        machine: &MachineRef,
    ) -> Outcome {
        let command = self.command(Command::change, STOP, &format!("{owner}{}", machine.drone));
        match self.executor.run(&command.envs(variables).envs(machine.variables())).await {
            Ok(output) if output.code == 0 => Outcome::Done(()),
            Ok(output) => Outcome::refused(RefusalKind::Invalid, &output.complaint("stop")),
            Err(error) => error.into(),
        }
    }
}
