//! Reaches one cluster: through slurmrestd if there is one, and through Slurm's commands.

use dronekeeper_api::{Command, ExecError, Executor, Output, ReadError, Reader, Time};
use dronekeeper_executor::Cached;

use crate::rest::Rest;

pub(crate) struct Client {
    pub(crate) executor: Cached,
    /// `--clusters=NAME`, if the operator gave it.
    pub(crate) cluster_option: Option<String>,
    pub(crate) rest: Option<Rest>,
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

    /// The same, for a large output. Returns when the read began.
    pub(crate) async fn stream(
        &self,
        mut command: Command,
        reader: &mut Reader<'_>,
    ) -> Result<Time, ReadError> {
        command.args.splice(..0, self.cluster_option.clone());
        Ok(self.executor.stream(&command, reader).await?.successful(&command.program)?.began)
    }

    /// Reads `by_rest`, or else `by_command`: if slurmrestd fails, or has `None` for an answer.
    pub(crate) async fn either<T>(
        &self,
        by_rest: Option<impl Future<Output = Result<Option<T>, ReadError>>>,
        by_command: impl Future<Output = Result<T, ReadError>>,
    ) -> Result<T, ReadError> {
        let Some((rest, by_rest)) = self.rest.as_ref().zip(by_rest) else {
            return by_command.await;
        };
        if !rest.is_resting() {
            let answer = by_rest.await;
            rest.note(answer.as_ref().err());
            if let Ok(Some(found)) = answer {
                return Ok(found);
            }
        }
        by_command.await.map_err(|error| match rest.end_rest() {
            Some(failure) => ReadError::Unavailable(format!("{failure}; and {error}")),
            None => error,
        })
    }
}
