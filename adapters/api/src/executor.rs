//! Running programs, here or on another host.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::{ReadError, Time, duration, excerpt};

/// Runs a [`Command`] to its end, or to a time-out.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Runs the command. An exit code other than 0 is still an [`Output`], not an error. A command
    /// that changes something is run at most once.
    async fn run(&self, command: &Command) -> Result<Output, ExecError>;

    /// Like `run`, for output that may be too large to keep. `reader` gets the output in pieces,
    /// even if the command then fails, and [`Output::stdout`] may be empty.
    async fn stream(
        &self,
        command: &Command,
        reader: &mut Reader<'_>,
    ) -> Result<Output, ExecError> {
        self.run(command).await.inspect(|output| reader(&output.stdout))
    }
}

/// Takes a command's output piece by piece.
pub type Reader<'a> = dyn FnMut(&[u8]) + Send + 'a;

/// Whether a command can be repeated and its output shared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Effect {
    /// It only reads.
    Read,
    /// It changes something.
    Change,
}

/// A program and its arguments. No shell ever interprets them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Command {
    /// A path, or a name to look up in `PATH`.
    pub program: String,
    /// The arguments, each passed as it is.
    pub args: Vec<String>,
    /// Variables to set, or with `None` to remove.
    pub env: Vec<(String, Option<String>)>,
    /// Its standard input.
    pub input: String,
    /// Whether it changes anything.
    pub effect: Effect,
    /// Whether the command may copy its environment into a job, where others can read it.
    pub submits_a_job: bool,
}

impl Command {
    /// A command that only reads.
    pub fn read(program: impl Into<String>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            input: String::new(),
            effect: Effect::Read,
            submits_a_job: false,
        }
    }

    /// A command that changes something.
    pub fn change(program: impl Into<String>) -> Self {
        Self { effect: Effect::Change, ..Self::read(program) }
    }

    /// A command that submits a job. It inherits none of the manager's own credentials.
    pub fn submit(program: impl Into<String>) -> Self {
        Self { submits_a_job: true, ..Self::change(program) }
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets the command's standard input.
    #[must_use]
    pub fn input(self, input: String) -> Self {
        Self { input, ..self }
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.to_owned(), Some(value.to_string())));
        self
    }

    /// Sets several variables.
    #[must_use]
    pub fn envs(self, variables: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> Self {
        variables.into_iter().fold(self, |command, (name, value)| command.env(name.as_ref(), value))
    }

    /// Removes variables that the command would inherit.
    #[must_use]
    pub fn without_env(mut self, names: &[&str]) -> Self {
        self.env.extend(names.iter().map(|&name| (name.to_owned(), None)));
        self
    }
}

/// What a command printed, and how it exited.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// When the command began. A cached output keeps the time of the read that made it.
    pub began: Time,
    /// The exit code.
    pub code: i32,
    /// All of standard output.
    pub stdout: Arc<Vec<u8>>,
    /// The start of standard error.
    pub stderr: String,
}

impl Output {
    /// Why `program` failed, in its own words.
    pub fn complaint(&self, program: &str) -> String {
        match excerpt(&self.stderr) {
            words if words.is_empty() => format!("{program} exited with {}", self.code),
            words => format!("{program} exited with {}: {words}", self.code),
        }
    }

    /// Returns this output if `program` exited with 0, and otherwise a failed read.
    pub fn successful(self, program: &str) -> Result<Self, ReadError> {
        if self.code == 0 { Ok(self) } else { Err(ReadError::Unavailable(self.complaint(program))) }
    }
}

/// Why a command gave no exit code. Only `NotStarted` proves that the command did nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExecError {
    /// It never ran.
    #[error("cannot start {program}: {cause}")]
    NotStarted {
        /// The program.
        program: String,
        /// What stood in the way.
        cause: String,
    },
    /// It ran too long and was killed.
    #[error("{program} was killed after {}", duration::display(*after))]
    TimedOut {
        /// The program.
        program: String,
        /// The time it had.
        after: Duration,
    },
    /// A signal ended it, it printed too much, or the connection to it broke.
    #[error("{program} was cut off: {cause}")]
    CutOff {
        /// The program.
        program: String,
        /// What happened.
        cause: String,
    },
}
