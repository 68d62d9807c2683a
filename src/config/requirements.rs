//! What a configuration asks of the batch system's own.

use dronekeeper_api::{NodeKind, Requirements};

use super::Config;
use crate::planner::{DemandPolicy, MachineType, Quota, SiteId};

impl Config {
    pub(crate) fn requirements(&self) -> Requirements {
        let policy = &self.policy;
        let pool = Quota { cores: policy.pool.max_cores, ..Quota::default() };
        let most_of = |machine_type: &MachineType| {
            let quotas = [machine_type.quota, policy.sites[machine_type.site].quota, pool];
            quotas.into_iter().filter_map(|quota| most_within(quota, [machine_type])).min()
        };
        let most_at = |site: SiteId| {
            let types = || {
                policy.machine_types.iter().filter(move |machine_type| machine_type.site == site)
            };
            least(sum(types().map(most_of)), most_within(policy.sites[site].quota, types()))
        };
        let kinds = policy.machine_types.iter_enumerated().map(|(index, machine_type)| NodeKind {
            name: policy.full_name(index).into(),
            hardware: machine_type.hardware.clone(),
            nodes: machine_type.nodes.clone(),
            partitions: machine_type.partitions.clone(),
            time_to_join: machine_type.boot_time,
            most_drones: most_of(machine_type),
            longest_job: policy.longest_job(machine_type),
        });
        let placeholders =
            policy.machine_types.iter().map(|machine_type| u64::from(machine_type.placeholders));
        Requirements {
            power_save: policy.is_power_saving(),
            interval: policy.interval,
            most_drones: least(
                sum(policy.sites.keys().map(most_at)),
                most_within(pool, &policy.machine_types),
            ),
            placeholders: if matches!(policy.demand, DemandPolicy::Queue(_)) {
                placeholders.sum()
            } else {
                0
            },
            kinds: kinds.collect(),
        }
    }
}

/// How many of the smallest of `types` a quota admits. Here and below, `None` is any number.
fn most_within<'a>(quota: Quota, types: impl IntoIterator<Item = &'a MachineType>) -> Option<u64> {
    let (cores, gpus): (Vec<u32>, Vec<u32>) = types
        .into_iter()
        .map(|machine_type| (machine_type.hardware.cores, machine_type.hardware.gpus))
        .unzip();
    let times =
        |limit: Option<u64>, sizes: Vec<u32>| limit?.checked_div(sizes.into_iter().min()?.into());
    least(quota.drones, least(times(quota.cores, cores), times(quota.gpus, gpus)))
}

fn least(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

fn sum(mut counts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    counts.try_fold(0, |sum: u64, count| Some(sum.saturating_add(count?)))
}
