//! A site of `type: fake`: its machines are entries in a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use dronekeeper_api::{
    Context, DroneId, Invalid, Launch, Listing, Machine, MachineRef, MachineState, Mark, Name,
    NoKeys, Outcome, ReadError, Site, SiteConfig, SiteLimits, Time, long_list,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::signal::{Signal, Source};

/// How slow it is, in seconds.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FakeSiteConfig {
    response_seconds: Signal,
    boot_seconds: Signal,
}

impl SiteConfig for FakeSiteConfig {
    type Machine = NoKeys;

    fn resolve(&mut self, _: &mut BTreeMap<Name, NoKeys>, _: &Context<'_>) -> Result<(), Invalid> {
        Ok(())
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1000, terminate_batch: 1000, concurrency: 4 }
    }

    fn build(&self, _: &BTreeMap<Name, NoKeys>, _: &Context<'_>) -> Result<Arc<dyn Site>, Invalid> {
        let (delay, boot) = (self.response_seconds.start(), self.boot_seconds.start());
        Ok(Arc::new(FakeSite { delay, boot, machines: Mutex::default() }))
    }
}

struct FakeSite {
    delay: Source,
    boot: Source,
    /// The machines, each with the time at which it has finished booting.
    machines: Mutex<BTreeMap<DroneId, Time>>,
}

#[async_trait]
impl Site for FakeSite {
    async fn list(&self, _: &Mark) -> Result<Listing, ReadError> {
        let began = Time::now();
        sleep(self.delay.seconds()).await;
        let machine = |(drone, up): (&DroneId, &Time)| {
            Machine::new(
                drone.clone(),
                if *up <= began { MachineState::Running } else { MachineState::Booting },
            )
        };
        let known = self.machines.lock();
        let mut machines = long_list(known.len());
        machines.extend(known.iter().map(machine));
        Ok(Listing { began, machines, ..Listing::default() })
    }

    async fn launch(&self, _: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        sleep(self.delay.seconds()).await;
        let (mut machines, now) = (self.machines.lock(), Time::now());
        let start = |drone: DroneId| {
            machines.entry(drone.clone()).or_insert_with(|| now + self.boot.seconds());
            let remote_id = Some(drone.as_name().clone());
            Outcome::Done(Machine { remote_id, ..Machine::new(drone, MachineState::Booting) })
        };
        launch.drones().map(start).collect()
    }

    async fn terminate(&self, _: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        sleep(self.delay.seconds()).await;
        let mut known = self.machines.lock();
        machines
            .iter()
            .map(|machine| Outcome::Done(known.remove(&machine.drone)).map(drop))
            .collect()
    }

    /// Recreates the machines that the registry knows. Real machines survive a restart of the
    /// manager, but this table does not.
    fn recall(&self, _: &Mark, machines: &[MachineRef]) {
        self.machines
            .lock()
            .extend(machines.iter().map(|machine| (machine.drone.clone(), Time::default())));
    }
}
