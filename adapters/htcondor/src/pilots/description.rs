//! The submit description for a batch of pilots.

use std::collections::BTreeMap;

use dronekeeper_api::{DroneId, Hardware, MachineRef, Mark};
use dronekeeper_pilot::{tag, walltime_variable};

use super::{Kind, TAG, WALLTIME, template};

/// Macros for what differs between the pilots of one batch.
const ID: &str = "$(DronekeeperId)";
const NODE: &str = "$(DronekeeperNode)";

/// Keeps a pilot that has exited in the queue for 20 minutes. A listing then shows it as ended,
/// which tells it from a pilot that the listing has merely missed.
const DEFAULTS: &str = "leave_in_queue = JobStatus == 4 && time() - EnteredCurrentStatus < 1200\n";

impl Kind {
    pub(super) fn check(&self) -> Result<(), String> {
        let drone = DroneId::new("any", 0);
        let mark = Mark { manager: "any".into(), cluster: "any".into() };
        self.describe(&mark, "any", &[MachineRef::new(drone, None, Hardware::default())]).map(drop)
    }

    /// The submit description for all of `machines`. It has a single `queue` statement, as HTCondor
    /// 24 allows no more.
    pub(super) fn describe(
        &self,
        mark: &Mark,
        site: &str,
        machines: &[MachineRef],
    ) -> Result<String, String> {
        let first = machines.first().ok_or("there is no machine")?;
        let variables = mark.variables(site).into_iter().chain(first.variables());
        let variables =
            variables.chain(self.keys.walltime.map(walltime_variable)).map(|(name, value)| {
                match name {
                    "DRONE_ID" => format!("{name}={ID}"),
                    "DRONE_NODE_NAME" => format!("{name}={NODE}"),
                    _ => format!("{name}={value}"),
                }
            });
        let hardware = &first.hardware;
        let walltime = self.keys.walltime.map(|walltime| walltime.as_secs().to_string());
        let attribute = walltime.as_ref().map(|seconds| format!("+{WALLTIME} = {seconds}\n"));
        let standard = [
            ("Arguments", Some(ID.to_owned())),
            ("Cores", Some(hardware.cores.to_string())),
            ("Disk", self.keys.disk.map(|disk| (disk.mib() * 1024).to_string())),
            ("Environment", Some(variables.collect::<Vec<_>>().join(";"))),
            ("Gpus", Some(hardware.gpus.to_string())),
            ("Memory", Some(hardware.memory.mib().to_string())),
            ("Walltime", walltime),
        ];
        let standard =
            standard.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let values: BTreeMap<_, _> = standard.chain(self.keys.substitutions.of(ID)).collect();
        let row = |machine: &MachineRef| {
            format!("{} {} {}\n", machine.drone, machine.node, tag(mark, site, machine))
        };
        Ok(format!(
            "{DEFAULTS}{}\n{}+{TAG} = \"$(DronekeeperMark)\"\nqueue DronekeeperId, DronekeeperNode, DronekeeperMark from (\n{})\n",
            template::fill(&self.template, &values)?,
            attribute.unwrap_or_default(),
            machines.iter().map(row).collect::<String>()
        ))
    }
}
