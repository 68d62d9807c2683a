//! Runs Slurm's commands, all against the same cluster.

use dronekeeper_api::{Command, ExecError, Executor, Output, ReadError};
use dronekeeper_executor::Cached;

pub(crate) struct Client {
    pub(crate) executor: Cached,
    /// `--clusters=NAME`, if the operator gave it.
    pub(crate) cluster_option: Option<String>,
}

impl Client {
    pub(crate) fn forget_reads(&self) {
        self.executor.forget_reads();
    }

    pub(crate) async fn run(&self, mut command: Command) -> Result<Output, ExecError> {
        command.args.splice(..0, self.cluster_option.clone());
        self.executor.run(&command).await
    }

    pub(crate) async fn read(&self, command: Command) -> Result<Output, ReadError> {
        let program = command.program.clone();
        self.run(command).await?.successful(&program)
    }
}
