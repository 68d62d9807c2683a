//! What the cluster's administrator does to its rules.

use dronekeeper_api::{Machine, Name};
use dronekeeper_simulated::{Period, Reservation};

use super::Harness;
use crate::tests::faults::script::{Reserved, RuleChange};

impl Harness {
    pub(super) fn change_rules(&mut self, change: &RuleChange) {
        match change.clone() {
            RuleChange::Admit(partition, users) => self.systems.world.change_rules(|rules| {
                match users {
                    Some(users) => rules.partition_users.insert(partition, users),
                    None => rules.partition_users.remove(&partition),
                };
            }),
            RuleChange::UserLimits(limits) => {
                self.systems.world.change_rules(|rules| rules.user_limits = limits);
            }
            RuleChange::Reserve { nodes, after, length } => {
                let period = Period { start: self.now + after, end: self.now + after + length };
                let nodes = match nodes {
                    Reserved::All => None,
                    Reserved::Named(nodes) => Some(nodes),
                    Reserved::Drones(count, site) => {
                        Some(self.some_nodes_at(&site, count).collect())
                    }
                };
                self.scheduled += 1;
                let (name, reservation) =
                    (format!("r{}", self.scheduled), Reservation { period, nodes });
                self.systems
                    .world
                    .change_rules(|it| drop(it.reservations.insert(name.into(), reservation)));
            }
            RuleChange::Unreserve => self.systems.world.change_rules(|it| it.reservations.clear()),
            RuleChange::Hide(rule) => {
                self.systems.world.change_rules(|it| it.hidden.extend([rule]))
            }
            RuleChange::Partitions(site, partitions) => {
                let policy = &self.systems.policy;
                for machine_type in policy.machine_types_at(policy.site_named(&site).unwrap()) {
                    let name = policy[machine_type].name.clone();
                    self.systems.world.restrict(site.clone(), name, partitions.clone());
                }
            }
        }
        self.demand_rules.note_new_rules(&self.systems);
    }

    fn some_nodes_at(&mut self, site: &Name, count: usize) -> impl Iterator<Item = Name> + use<> {
        let node = |Machine { drone, node, .. }| node.unwrap_or_else(|| drone.as_name().clone());
        let world = &self.systems.world;
        let nodes = world.listing(site).machines.into_iter().map(node);
        // Slurm reserves only nodes that it knows.
        let mut nodes: Vec<Name> = nodes.filter(|node| world.node_use(node).is_some()).collect();
        self.systems.random.shuffle(&mut nodes);
        nodes.into_iter().take(count)
    }
}
