//! The keys of `demand.type: power_save`, and the machine types' claims on nodes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use dronekeeper_api::{Invalid, Name, Names, excerpt, hostlist, is_plain_name};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::hooks::Spool;
use crate::planner::{DemandPolicy, MachineTypeId, Policy};

/// For all machine types together: more than any cluster has.
const MAX_SLOTS: usize = 1 << 20;
/// For a registry that is no file.
const DEFAULT_SPOOL: &str = "/var/lib/dronekeeper/hooks";

#[derive(Deserialize, JsonSchema)]
pub(super) struct PowerSaveKeys {
    spool: Option<PathBuf>,
}

impl PowerSaveKeys {
    /// The spool's folder. `registry` must be the value in the file, not an override: Slurm's
    /// programs get neither the manager's flags nor its environment, and must find the same folder.
    pub(super) fn spool(self, folder: &Path, registry: &str) -> Spool {
        let default = if registry.contains("://") {
            DEFAULT_SPOOL.into()
        } else {
            format!("{registry}.hooks")
        };
        Spool(folder.join(self.spool.unwrap_or(default.into())).components().collect())
    }
}

/// The names in a machine type's `nodes`, sorted.
pub(super) fn slots(lists: &[String]) -> Result<Names, Invalid> {
    let bad = |message: String| Invalid::new("nodes", message);
    let mut names = hostlist::expand(&lists.join(",")).map_err(|error| bad(error.to_string()))?;
    if let Some(name) =
        names.iter().find(|name| !is_plain_name(name) || name.eq_ignore_ascii_case("all"))
    {
        return Err(bad(format!("`{}` cannot be a node's name", excerpt(name))));
    }
    names.sort();
    names.dedup();
    Ok(names.into())
}

/// Checks the machine types' claims on nodes, as far as that is possible without asking the
/// cluster.
pub(super) fn check_claims(policy: &Policy) -> Result<(), Invalid> {
    let mut claims: HashMap<(&str, &Name), MachineTypeId> = HashMap::new();
    for (index, machine_type) in policy.machine_types.iter_enumerated() {
        let bad = |key, message: &str| {
            let path = [
                "sites",
                &policy.sites[machine_type.site].name,
                "machine_types",
                &machine_type.name,
            ];
            Err(Invalid::new(key, message).within(&path))
        };
        let (key, names) = match (policy.demand, machine_type.nodes.is_empty()) {
            (DemandPolicy::PowerSave, _) if machine_type.terms.names_its_nodes => {
                return bad(
                    "nodes",
                    "cannot be claimed by this type of site, which names its own; use queue demand",
                );
            }
            (DemandPolicy::PowerSave, false) => ("nodes", &machine_type.nodes),
            (DemandPolicy::PowerSave, true) if machine_type.partitions.is_empty() => {
                return bad("nodes", "is required for power_save, or else `partitions`");
            }
            (DemandPolicy::PowerSave, true) => ("partitions", &machine_type.partitions),
            (_, false) => return bad("nodes", "needs `demand.type: power_save`"),
            (_, true) => continue,
        };
        if claims.len() + names.len() > MAX_SLOTS {
            return bad(key, "brings the claimed nodes to more than a million");
        }
        for name in names.iter() {
            if let Some(other) = claims.insert((key, name), index).filter(|&other| other != index) {
                let (one, other) = (policy.full_name(other), policy.full_name(index));
                return bad(
                    key,
                    &format!(
                        "{name} is claimed by both {one} and {other}; only one machine type may"
                    ),
                );
            }
        }
    }
    Ok(())
}
