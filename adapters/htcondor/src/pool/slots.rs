//! Reads the slots from `condor_status`, and makes nodes of them.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::{Drainer, DroneId, Name, Node, NodeStatus, Usage};

use crate::table::{Cell, tamed};

/// How long a drain would still let the slot's job run.
pub(super) const GRACE_LEFT: &str = "RetirementTimeRemaining - MachineMaxVacateTime";

pub(super) struct Slot {
    /// As commands address its startd.
    pub(super) name: Name,
    machine: Name,
    drone: Option<Name>,
    features: Option<Name>,
    state: Name,
    activity: Name,
    is_dynamic: bool,
    has_children: bool,
    /// Cores, memory and GPUs.
    usage: [Option<Usage>; 3],
    pub(super) drain: Option<Drain>,
    grace_left: Option<i64>,
    ratios: Vec<Option<f64>>,
}

pub(super) struct Drain {
    pub(super) request: Name,
    pub(super) reason: Name,
}

pub(super) fn columns<'a>(ratios: impl Iterator<Item = &'a String>) -> Vec<String> {
    let texts = [
        "Name",
        "Machine",
        "(DroneId ?: TardisDroneUuid)",
        "DroneFeatures",
        "State",
        "Activity",
        "DrainingRequestId",
        "DrainReason",
    ];
    let facts =
        ["DynamicSlot =?= true", "NumDynamicSlots > 0", "Draining =?= true"].map(str::to_owned);
    let amounts = ["Cpus", "Memory", "GPUs"].into_iter().flat_map(|resource| {
        let free = format!(
            "ifThenElse(PartitionableSlot =?= true || State =!= \"Claimed\", {resource} ?: 0, 0)"
        );
        [format!("int(TotalSlot{resource} ?: {resource} ?: 0)"), format!("int({free})")]
    });
    // An ad can be minutes old.
    let grace = format!("int({GRACE_LEFT} - max({{0, time() - LastHeardFrom}}))");
    let ratios = ratios.map(|ratio| format!("real({ratio})"));
    texts.map(tamed).into_iter().chain(facts).chain(amounts).chain([grace]).chain(ratios).collect()
}

impl Slot {
    pub(super) fn parse(cells: &[Cell<'_>]) -> Option<Self> {
        let (&[name, machine, drone, features, state, activity, request, reason], cells) =
            cells.split_first_chunk()?;
        let (&[is_dynamic, has_children, is_draining], cells) = cells.split_first_chunk()?;
        let (&[cores, free_cores, memory, free_memory, gpus, free_gpus, grace], ratios) =
            cells.split_first_chunk()?;
        let usage = |total: Cell<'_>, free: Cell<'_>| {
            let total: u64 = total.number()?;
            Some(Usage { total, allocated: total.saturating_sub(free.number()?) })
        };
        Some(Self {
            name: name.text()?,
            machine: machine.text().unwrap_or_default(),
            drone: drone.text().filter(|id| DroneId::parse(id).is_some()),
            features: features.text(),
            state: state.text().unwrap_or_default(),
            activity: activity.text().unwrap_or_default(),
            is_dynamic: is_dynamic.is_true(),
            has_children: has_children.is_true(),
            usage: [usage(cores, free_cores), usage(memory, free_memory), usage(gpus, free_gpus)],
            drain: is_draining.is_true().then(|| Drain {
                request: request.text().unwrap_or_default(),
                reason: reason.text().unwrap_or_default(),
            }),
            grace_left: grace.number(),
            ratios: ratios
                .iter()
                .map(|ratio| ratio.number().filter(|value: &f64| value.is_finite()))
                .collect(),
        })
    }

    pub(super) fn startd(&self) -> &str {
        self.name
            .split_once('@')
            .filter(|(slot, _)| slot.starts_with("slot"))
            .map_or(&self.name, |(_, startd)| startd)
    }

    /// All startds of one drone are one node.
    pub(super) fn node_name(&self) -> &str {
        let host = self.machine.split('.').next().filter(|host| DroneId::parse(host).is_some());
        self.drone.as_deref().or(host).unwrap_or_else(|| self.startd())
    }

    /// Any state but the known idle ones may hide a job.
    fn is_busy(&self) -> bool {
        let is_idle = matches!(&*self.state, "Unclaimed" | "Owner" | "Drained")
            && matches!(&*self.activity, "Idle" | "Benchmarking");
        self.has_children || !is_idle
    }
}

/// `signature` begins the reason of our own drains. A drain must leave jobs `margin` to run.
pub(super) fn nodes(slots: &[Slot], signature: &str, margin: Duration) -> Vec<Node> {
    let mut by_name: BTreeMap<&str, Vec<&Slot>> = BTreeMap::new();
    slots.iter().for_each(|slot| by_name.entry(slot.node_name()).or_default().push(slot));
    by_name.into_iter().map(|(name, slots)| node(name, &slots, signature, margin)).collect()
}

fn node(name: &str, slots: &[&Slot], signature: &str, margin: Duration) -> Node {
    // A dynamic slot is counted in its parent.
    let whole = || slots.iter().filter(|slot| !slot.is_dynamic);
    let [cores, memory_mib, gpus] = [0, 1, 2].map(|resource| {
        let add = |sum: Usage, slot: &&Slot| {
            let Usage { allocated, total } = slot.usage[resource]?;
            Some(Usage {
                allocated: sum.allocated.saturating_add(allocated),
                total: sum.total.saturating_add(total),
            })
        };
        whole().try_fold(Usage::default(), add)
    });
    let busy = slots.iter().any(|slot| slot.is_busy());
    let drains: Option<Vec<&Drain>> = whole().map(|slot| slot.drain.as_ref()).collect();
    let drains = drains.unwrap_or_default();
    let others = drains.iter().find(|drain| !drain.reason.starts_with(signature));
    let first = whole().next().or(slots.first());
    let mut node = Node {
        name: name.into(),
        status: match (drains.is_empty(), busy) {
            (false, true) => NodeStatus::Draining,
            (false, false) => NodeStatus::Drained,
            _ if whole()
                .any(|slot| matches!(&*slot.state, "Unclaimed" | "Matched" | "Claimed")) =>
            {
                NodeStatus::Available
            }
            _ => NodeStatus::NotAvailable,
        },
        busy,
        state: first
            .map(|slot| format!("{}/{}", slot.state, slot.activity).into())
            .unwrap_or_default(),
        reason: others.or(drains.first()).map(|drain| drain.reason.clone()),
        drainer: drains
            .first()
            .map(|_| if others.is_some() { Drainer::Other } else { Drainer::Us }),
        drain_would_evict: slots.iter().any(|slot| {
            slot.state == "Claimed"
                && slot.activity != "Idle"
                && slot.grace_left.is_none_or(|left| left <= margin.as_secs().cast_signed())
        }),
        features: first
            .iter()
            .flat_map(|slot| &slot.features)
            .flat_map(|list| list.split(','))
            .map(Name::new)
            .collect(),
        cores,
        memory_mib,
        gpus,
        ..Node::default()
    };
    match first.map_or(0, |slot| slot.ratios.len()) {
        0 => node.set_ratios([cores, memory_mib, gpus].into_iter().flatten()),
        count => {
            let mean = |ratio: usize| {
                Some(
                    whole().map(|slot| slot.ratios[ratio]).sum::<Option<f64>>()?
                        / whole().count().max(1) as f64,
                )
            };
            let ratios = || (0..count).filter_map(mean);
            (node.allocation, node.utilisation) =
                (ratios().reduce(f64::max), ratios().reduce(f64::min));
        }
    }
    node
}
