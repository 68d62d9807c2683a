//! Commands on the manager's own host.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{Command, Context, ExecError, Executor, Output, Reader, Time};

use crate::Environment;
use crate::process::Process;

/// The variables that may hold the manager's own credentials, for the registry and for a cloud.
///
/// They are removed for a command that submits a job. `sbatch` copies its whole environment into
/// the job, which would put them onto a cluster that is not ours.
const CREDENTIALS: [&str; 6] = [
    "DRONEKEEPER_REGISTRY",
    "PGPASSWORD",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
];

/// Runs each command as a child process, in the configuration file's folder.
pub struct Local {
    env: Environment,
    folder: PathBuf,
    timeout: Duration,
}

impl Local {
    /// An executor that adds `env` to the manager's own environment.
    pub fn new(env: Environment, context: &Context<'_>) -> Self {
        Self { env, folder: context.folder.to_owned(), timeout: context.timeout }
    }
}

#[async_trait]
impl Executor for Local {
    async fn run(&self, command: &Command) -> Result<Output, ExecError> {
        let mut stdout = Vec::new();
        let output = self.stream(command, &mut |piece| stdout.extend_from_slice(piece)).await?;
        Ok(Output { stdout: Arc::new(stdout), ..output })
    }

    async fn stream(
        &self,
        command: &Command,
        reader: &mut Reader<'_>,
    ) -> Result<Output, ExecError> {
        let program = || command.program.clone();
        let mut child = tokio::process::Command::new(&command.program);
        if command.submits_a_job {
            for name in CREDENTIALS {
                child.env_remove(name);
            }
        }
        child.args(&command.args).envs(&self.env.0).current_dir(&self.folder);
        for (name, value) in &command.env {
            match value {
                Some(value) => child.env(name, value),
                None => child.env_remove(name),
            };
        }

        let began = Time::now();
        let mut process = Process::spawn(&mut child).map_err(|error| ExecError::NotStarted {
            program: program(),
            cause: error.to_string(),
        })?;
        let cut_off = |cause| ExecError::CutOff { program: program(), cause };
        let conversation = async {
            // Ignore a failed write. If the process has stopped reading, its exit will say why.
            let _unheard = process.send(&command.input).await;
            process.finish_into(reader).await
        };
        let exit = tokio::time::timeout(self.timeout, conversation)
            .await
            .map_err(|_| ExecError::TimedOut { program: program(), after: self.timeout })?
            .map_err(|error| cut_off(error.to_string()))?;
        let code = exit.code.map_err(|signal| cut_off(format!("signal {signal}")))?;
        Ok(Output { began, code, stdout: Arc::default(), stderr: exit.stderr })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    async fn run(folder: &Path, timeout: Duration, command: Command) -> Result<Output, ExecError> {
        let env = Environment(
            [("SET", "by config"), ("GONE", "x")].map(|(k, v)| (k.into(), v.into())).into(),
        );
        let context = Context { name: &"test".into(), folder, interval: timeout, timeout };
        Local::new(env, &context).run(&command).await
    }

    async fn shell(script: &str) -> Result<Output, ExecError> {
        run(Path::new("/"), Duration::from_secs(60), Command::read("sh").args(["-c", script])).await
    }

    fn is_alive(pid: &str) -> bool {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
        stat.is_ok_and(|stat| !stat.contains(") Z"))
    }

    #[tokio::test]
    async fn arguments_and_variables_arrive_as_they_are() {
        let script = r#"printf '%s|' "$1" "$SET" "$OWN" "${GONE-removed}"; echo oops >&2; exit 3"#;
        let command = Command::read("sh").args(["-c", script, "sh", "a b; $(reboot)"]);
        let command = command.env("OWN", "*").without_env(&["GONE"]);
        let output = run(Path::new("/"), Duration::from_secs(60), command).await.unwrap();
        assert_eq!(*output.stdout, b"a b; $(reboot)|by config|*|removed|");
        assert_eq!(output.complaint("sh"), "sh exited with 3: oops");
    }

    #[tokio::test]
    async fn a_time_out_kills_the_whole_group() {
        let folder = tempfile::tempdir().unwrap();
        let command = Command::read("sh").args(["-c", "sleep 600 & echo $! >pid; wait"]);
        let result = run(folder.path(), Duration::from_secs(2), command).await;
        assert!(matches!(result, Err(ExecError::TimedOut { .. })), "{result:?}");
        let pid = std::fs::read_to_string(folder.path().join("pid")).unwrap();
        let dies = async {
            while is_alive(&pid) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), dies).await.unwrap();
    }

    #[tokio::test]
    async fn a_daemon_left_behind_neither_delays_the_answer_nor_dies() {
        let output = shell("sleep 120 & echo $!").await.unwrap();
        let pid = String::from_utf8_lossy(&output.stdout);
        assert!(is_alive(&pid));
        shell(&format!("kill {pid}")).await.unwrap();
    }

    #[tokio::test]
    async fn output_is_bounded() {
        let endless = shell("cat /dev/zero").await.unwrap_err();
        assert_eq!(endless.to_string(), "sh was cut off: it printed more than 512 MiB");
        let chatty = shell("head -c 1000000 /dev/zero >&2; echo fine").await.unwrap();
        assert_eq!((chatty.stdout.as_slice(), chatty.stderr.len()), (&b"fine\n"[..], 16 << 10));
    }

    #[tokio::test]
    async fn only_a_missing_program_is_known_to_have_done_nothing() {
        let missing = run(Path::new("/"), Duration::from_secs(60), Command::change("./none")).await;
        assert!(matches!(missing, Err(ExecError::NotStarted { .. })));
        assert!(matches!(shell("kill -9 $$").await, Err(ExecError::CutOff { .. })));
    }
}
