//! What a configuration asks of the batch system's own.

use dronekeeper_api::{Hardware, NodeKind, Requirements};

use super::Config;
use crate::planner::DemandPolicy;

impl Config {
    pub(crate) fn requirements(&self) -> Requirements {
        let policy = &self.policy;
        let sized = policy
            .machine_types
            .iter_enumerated()
            .filter(|(_, machine_type)| machine_type.is_sized());
        let kinds = sized.map(|(id, machine_type)| NodeKind {
            name: policy.full_name(id).into(),
            key: machine_type.offer_key.clone(),
            hardware: Hardware::clone(&machine_type.hardware),
            nodes: machine_type.nodes.clone(),
            partitions: machine_type.partitions.clone(),
            time_to_join: machine_type.boot_time,
            most_drones: policy.most_drones_of(&[id]),
            longest_job: policy.longest_job(machine_type),
        });
        let offers = match policy.demand {
            DemandPolicy::Queue(_) => policy.offers(),
            DemandPolicy::Utilisation(_) | DemandPolicy::PowerSave => Vec::new(),
        };
        Requirements {
            manager: self.name.clone(),
            power_save: policy.is_power_saving(),
            burst_partition: policy.gate.as_ref().map(|gate| gate.partition.clone()),
            goes_by_accounts: policy.goes_by_accounts(),
            interval: policy.interval,
            most_drones: policy.most_drones(),
            placeholders: offers.iter().map(|offer| u64::from(offer.placeholders)).sum(),
            most_placeholders: offers.iter().map(|offer| u64::from(offer.most_placeholders)).sum(),
            kinds: kinds.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::{Config, Overrides};

    /// The most drones, and the least and the most placeholders. The sites `a` and `b` have a type
    /// `m` of the same hardware. `keys` go to `demand`, `budget`, site `a`, and the two types.
    fn counts([demand, budget, site, at_a, at_b]: [&str; 5]) -> (Option<u64>, u64, u64) {
        let size = "cores: 4, memory: 8GiB, gpus: 2, price_per_hour: 0.1";
        let text = format!(
            "name: a\nbatch_system: {{type: simulated}}\ndemand: {{type: queue, {demand}}}\nbudget: {{{budget}}}\nsites:
              a: {{type: simulated, machine_types: {{m: {{{size}, {at_a}}}}}, {site}}}
              b: {{type: simulated, machine_types: {{m: {{{size}, {at_b}}}}}}}"
        );
        let config = Config::parse(&text, "a.yaml".as_ref(), &Overrides::default()).unwrap();
        let needs = config.requirements();
        (needs.most_drones, needs.placeholders, needs.most_placeholders)
    }

    #[test]
    fn the_placeholders_follow_from_every_limit() {
        let two = "quota: {drones: 2}";
        for (keys, expected) in [
            (["", "", "", "", ""], (None, 1, 64)),
            (["", "per_month: 1", "", "", ""], (None, 1, 64)),
            (["max_cores: 403", "", "", "", ""], (Some(100), 1, 100)),
            (["max_cores: 400", "per_hour: 0.3", "", "", ""], (Some(3), 1, 3)),
            (["", "", "quota: {cores: 12}", "", two], (Some(5), 1, 5)),
            (["", "", "", "quota: {gpus: 9}", two], (Some(6), 1, 6)),
            (["max_cores: 12", "", "", two, two], (Some(3), 1, 3)),
            (["max_cores: 2", "", "", "", ""], (Some(0), 1, 1)),
            (["max_cores: 4000000", "", "", "", ""], (Some(1_000_000), 1, 65_535)),
            (["max_cores: 40", "", "", "placeholders: 3", "placeholders: 2"], (Some(10), 3, 3)),
            (["", "", "", "placeholders: 0", "placeholders: 0"], (None, 0, 0)),
            (["", "", "", "placeholders: 1", two], (None, 1, 2)),
        ] {
            assert_eq!(counts(keys), expected, "{keys:?}");
        }
    }
}
