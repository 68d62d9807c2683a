//! Runs commands in a pod, through the API server's `exec`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{Command, Context, ExecError, Executor, Invalid, Output, Time};
use dronekeeper_kubernetes::{Connection, PodShell, Session, Target};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::process::{keep_start, read_all};
use crate::{Environment, script};

/// The keys of `type: pod`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PodConfig {
    #[serde(default)]
    connection: Connection,
    pod: Option<String>,
    selector: Option<String>,
    container: Option<String>,
    #[serde(default)]
    pub(crate) env: Environment,
}

struct InPod {
    shell: PodShell,
    env: Environment,
    timeout: Duration,
}

impl PodConfig {
    pub(crate) fn resolve(&mut self, context: &Context<'_>) -> Result<(), Invalid> {
        self.connection.resolve(context).map_err(|error| error.within(&["connection"]))?;
        self.target().and(self.env.check())
    }

    pub(crate) fn build(&self, context: &Context<'_>) -> Result<Arc<dyn Executor>, Invalid> {
        let shell =
            PodShell::new(&self.connection, self.target()?, self.container.clone(), context);
        let shell = shell.map_err(|error| error.within(&["executor", "connection"]))?;
        Ok(Arc::new(InPod { shell, env: self.env.clone(), timeout: context.timeout }))
    }

    fn target(&self) -> Result<Target, Invalid> {
        Target::of(self.pod.as_deref(), self.selector.as_deref())
    }
}

#[async_trait]
impl Executor for InPod {
    async fn run(&self, command: &Command) -> Result<Output, ExecError> {
        let program = || command.program.clone();
        let not_started = |cause| ExecError::NotStarted { program: program(), cause };
        let cut_off = |cause| ExecError::CutOff { program: program(), cause };
        // Send the command on standard input, because the arguments of an exec end up in the API
        // server's audit log.
        let script = script::for_command(command, &self.env, self.timeout);
        let script = script.map_err(|error| not_started(error.to_string()))?;
        let mut session = self.shell.open().await.map_err(not_started)?;

        let (began, mut stdout, mut stderr) = (Time::now(), Vec::new(), Vec::new());
        let Session { stdin: input, stdout: out, stderr: err, .. } = &mut session;
        let conversation = async {
            tokio::try_join!(
                input.write_all(script.as_bytes()),
                async { read_all(out, &mut |piece| stdout.extend_from_slice(piece)).await },
                keep_start(err, &mut stderr)
            )
        };
        let ended = timeout(self.timeout, conversation).await;
        let ended =
            ended.map_err(|_| ExecError::TimedOut { program: program(), after: self.timeout })?;
        ended.map_err(|error| cut_off(error.to_string()))?;
        match script::take_exit_code(&mut stdout) {
            None => Err(cut_off("the connection to the pod broke, or it has no `sh`".to_owned())),
            Some(code) => script::output(
                command,
                began,
                code,
                stdout,
                String::from_utf8_lossy(&stderr).into_owned(),
            ),
        }
    }
}
