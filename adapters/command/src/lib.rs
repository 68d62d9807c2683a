//! The `command` site: the operator's own three programs start, list and end machines.
//!
//! This crate takes the site's keys as `CommandConfig`, and builds a `Site`. `launch` and
//! `terminate` run once for each drone, with the `DRONE_*` variables, and their exit codes become
//! the outcomes. The lines that `list` prints become the listing. See docs/command-site.md.

mod config;
mod listing;

use std::sync::Arc;

use async_trait::async_trait;
use dronekeeper_api::{
    Command, Executor, Launch, Listing, Machine, MachineRef, MachineState, Mark, Name, Outcome,
    ReadError, RefusalKind, Site,
};

pub use crate::config::CommandConfig;
use crate::config::Program;
#[cfg(fuzzing)]
pub use crate::listing::fuzz;

/// The exit code by which a program says that it has no capacity: `EX_TEMPFAIL` of sysexits.h.
const NO_CAPACITY: i32 = 75;

const LOOK_FOR_PROGRAM: &str = r#"command -v -- "$1" >/dev/null || echo missing"#;

struct CommandSite {
    name: Name,
    executor: Arc<dyn Executor>,
    boot_digest: u64,
    launch: Program,
    list: Program,
    terminate: Program,
}

impl CommandSite {
    async fn run_for(&self, program: &Program, mark: &Mark, machine: &MachineRef) -> Outcome {
        let command = program
            .command(Command::change)
            .envs(mark.variables(&self.name))
            .envs(machine.variables());
        let output = match self.executor.run(&command).await {
            Ok(output) => output,
            Err(error) => return error.into(),
        };
        let kind = match output.code {
            0 => return Outcome::Done(()),
            NO_CAPACITY => RefusalKind::NoCapacity,
            _ => RefusalKind::Invalid,
        };
        Outcome::refused(kind, &output.complaint(&command.program))
    }
}

#[async_trait]
impl Site for CommandSite {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let command = self.list.command(Command::read).envs(mark.variables(&self.name));
        let output = self.executor.run(&command).await?.successful(&command.program)?;
        listing::parse(&String::from_utf8_lossy(&output.stdout), output.began)
    }

    /// A listing has shown that `list` is there. The other two cannot be tried, only looked for. If
    /// even that fails, as where only certain commands may be run, nothing is known against them.
    async fn check(&self, _mark: &Mark) -> Result<(), ReadError> {
        for (key, program) in [("launch", &self.launch), ("terminate", &self.terminate)] {
            let name = program.command(Command::read).program;
            let look = Command::read("sh").args(["-c", LOOK_FOR_PROGRAM, "sh", &name]);
            if self
                .executor
                .run(&look)
                .await
                .is_ok_and(|output| output.stdout.ends_with(b"missing\n"))
            {
                return Err(ReadError::Unavailable(format!(
                    "{key}: {name} is not found; a name without a slash, unlike ./name, is looked for in PATH"
                )));
            }
        }
        Ok(())
    }

    fn boot_digest(&self, _: &str) -> Option<u64> {
        Some(self.boot_digest)
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let mut outcomes = Vec::new();
        for machine in launch.machines() {
            let outcome = self.run_for(&self.launch, mark, &machine).await;
            outcomes.push(outcome.map(|()| Machine::new(machine.drone, MachineState::Booting)));
        }
        outcomes
    }

    async fn terminate(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for machine in machines {
            outcomes.push(self.run_for(&self.terminate, mark, machine).await);
        }
        outcomes
    }
}
