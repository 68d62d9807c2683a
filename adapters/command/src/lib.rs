//! The `command` site: the operator's own three programs start, list and end machines.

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

/// `EX_TEMPFAIL` of sysexits.h.
const NO_CAPACITY: i32 = 75;

struct CommandSite {
    name: Name,
    executor: Arc<dyn Executor>,
    launch: Program,
    list: Program,
    terminate: Program,
}

impl CommandSite {
    fn marked(&self, command: Command, mark: &Mark) -> Command {
        command
            .env("DRONE_MANAGER", &mark.manager)
            .env("DRONE_CLUSTER", &mark.cluster)
            .env("DRONE_SITE", &self.name)
    }

    async fn run_for(&self, program: &Program, mark: &Mark, machine: &MachineRef) -> Outcome {
        let hardware = &machine.hardware;
        let command = self
            .marked(program.command(Command::change), mark)
            .env("DRONE_ID", &machine.drone)
            .env("DRONE_NODE_NAME", &machine.node)
            .env("DRONE_MACHINE_TYPE", machine.machine_type.as_deref().unwrap_or_default())
            .env("DRONE_CORES", hardware.cores)
            .env("DRONE_MEMORY_MB", hardware.memory.mib())
            .env("DRONE_GPUS", hardware.gpus)
            .env("DRONE_FEATURES", hardware.features.join(","))
            .env("DRONE_SLURMD_CONF", hardware.slurm_keys().join(" "));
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
        let command = self.marked(self.list.command(Command::read), mark);
        let output = self.executor.run(&command).await?.successful(&command.program)?;
        listing::parse(&String::from_utf8_lossy(&output.stdout), output.began)
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let mut outcomes = Vec::new();
        for drone in launch.drones() {
            let machine = MachineRef {
                node: drone.as_name().clone(),
                drone,
                remote_id: None,
                machine_type: Some(launch.machine_type.clone()),
                hardware: launch.hardware.clone(),
            };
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
