//! Reads the slots from `condor_status`, and makes nodes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dronekeeper_api::{
    Completing, Drainer, DroneId, Extras, Name, Need, Node, NodePart, NodeStatus, Usage, long_list,
};

use crate::table::{Cell, free_text};

/// How long a drain would still let the slot's job run.
pub(super) const GRACE_LEFT: &str = "RetirementTimeRemaining - MachineMaxVacateTime";

/// Holds when the collector is about to drop the ad. By default a startd sends its ad every five
/// minutes, and the collector keeps it for fifteen.
const IS_FADING: &str = "time() - LastHeardFrom > 0.85 * (ClassAdLifetime ?: 900)";

/// Which drone a slot says it belongs to.
pub(super) const DRONE_ID: &str = "(DroneId ?: TardisDroneUuid)";

pub(super) struct Slot {
    /// The slot's name, by which commands also address its startd.
    pub(super) name: Name,
    machine: Name,
    drone: Option<Name>,
    features: Option<Name>,
    state: Name,
    activity: Name,
    /// When that activity began, by the startd's clock.
    entered: i64,
    is_dynamic: bool,
    is_partitionable: bool,
    /// How many dynamic slots have been split off it.
    children: usize,
    /// Cores, memory and GPUs.
    usage: [Option<Usage>; 3],
    pub(super) drain: Option<Drain>,
    /// The collector has not heard from the slot for so long that it is about to drop its ad.
    is_fading: bool,
    grace_left: Option<i64>,
    ratios: Vec<Option<f64>>,
}

pub(super) struct Drain {
    pub(super) request: Option<Name>,
    pub(super) reason: Name,
}

pub(super) fn columns<'a>(ratios: impl Iterator<Item = &'a String>) -> Vec<String> {
    let texts = [
        "Name",
        "Machine",
        DRONE_ID,
        "DroneFeatures",
        "State",
        "Activity",
        "DrainingRequestId",
        "DrainReason",
    ];
    let facts = [
        "EnteredCurrentActivity",
        "DynamicSlot =?= true",
        "PartitionableSlot =?= true",
        "NumDynamicSlots",
        "Draining =?= true",
        IS_FADING,
    ]
    .map(str::to_owned);
    let amounts = ["Cpus", "Memory", "GPUs"].into_iter().flat_map(|resource| {
        let free = format!(
            "ifThenElse(PartitionableSlot =?= true || State =!= \"Claimed\", {resource} ?: 0, 0)"
        );
        [format!("int(TotalSlot{resource} ?: {resource} ?: 0)"), format!("int({free})")]
    });
    // Subtract the ad's age from the time that is left, as an ad can be minutes old.
    let grace = format!("int({GRACE_LEFT} - max({{0, time() - LastHeardFrom}}))");
    let ratios = ratios.map(|ratio| format!("real({ratio})"));
    texts
        .map(free_text)
        .into_iter()
        .chain(facts)
        .chain(amounts)
        .chain([grace])
        .chain(ratios)
        .collect()
}

impl Slot {
    pub(super) fn parse(cells: &[Cell<'_>]) -> Option<Self> {
        let (&[name, machine, drone, features, state, activity, request, reason], cells) =
            cells.split_first_chunk()?;
        let (&[entered, is_dynamic, is_partitionable, children, is_draining, is_fading], cells) =
            cells.split_first_chunk()?;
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
            entered: entered.number().unwrap_or(0),
            is_dynamic: is_dynamic.is_true(),
            is_partitionable: is_partitionable.is_true(),
            children: children.number().unwrap_or(0),
            usage: [usage(cores, free_cores), usage(memory, free_memory), usage(gpus, free_gpus)],
            drain: is_draining.is_true().then(|| Drain {
                request: request.text(),
                reason: reason.text().unwrap_or_default(),
            }),
            is_fading: is_fading.is_true(),
            grace_left: grace.number(),
            ratios: ratios
                .iter()
                .map(|ratio| ratio.number().filter(|value: &f64| value.is_finite()))
                .collect(),
        })
    }

    pub(super) fn startd(&self) -> &str {
        startd_of(&self.name)
    }

    /// The name of the node that this slot belongs to. All startds of one drone form one node,
    /// which is named after the drone. Any other startd is a node of its own.
    pub(super) fn node_name(&self) -> &str {
        let host = self.machine.split('.').next().filter(|host| DroneId::parse(host).is_some());
        self.drone.as_deref().or(host).unwrap_or_else(|| self.startd())
    }

    /// Whether a drain would evict the slot's job within `margin`. A slot whose ad is about to be
    /// dropped counts too: without the ad, we could no longer reach its startd to take a drain
    /// back.
    pub(super) fn drain_would_evict(&self, margin: Duration) -> bool {
        let has_job = self.state == "Claimed" && !self.is_between_jobs();
        let is_short = self.grace_left.is_none_or(|left| left <= margin.as_secs().cast_signed());
        self.is_fading || has_job && is_short
    }

    /// The slot as a part of its node. A slot that takes no jobs counts as full. But if the whole
    /// node is draining, its slots have the room that they would have if it were undrained.
    fn part(&self, node_drains: bool) -> NodePart {
        let drains = self.drain.is_some() || self.state == "Drained";
        let is_closed = matches!(&*self.state, "Owner" | "Preempting") || drains && !node_drains;
        let [cores, memory_mib, gpus] = self.usage.map(|usage| match usage.unwrap_or_default() {
            Usage { total, .. } if is_closed => Usage { allocated: total, total },
            usage => usage,
        });
        NodePart { cores, memory_mib, gpus, is_static: !self.is_partitionable }
    }

    /// What the slot has free, if the negotiator could give it a job now.
    pub(super) fn room(&self) -> Option<Need> {
        let NodePart { cores, memory_mib, gpus, .. } = self.part(false);
        let room = Need::new(cores.free(), memory_mib.free(), gpus.free());
        (!self.is_dynamic && room.cores > 0).then_some(room)
    }

    /// Only the states that are known to be idle count, as any other may hide a job.
    fn is_idle(&self) -> bool {
        matches!(&*self.state, "Unclaimed" | "Owner" | "Drained")
            && matches!(&*self.activity, "Idle" | "Benchmarking")
    }

    /// Whether the slot is taken, yet runs no job. That usually lasts only moments, but can last
    /// for good: a schedd may keep a claim that it does not use, and a process may refuse to die.
    fn is_between_jobs(&self) -> bool {
        matches!(
            (&*self.state, &*self.activity),
            ("Matched", _) | ("Claimed", "Idle" | "Cleaning") | ("Preempting", "Killing")
        )
    }
}

/// The startd that a slot with this name belongs to.
pub(super) fn startd_of(slot: &str) -> &str {
    let parts = slot.split_once('@').filter(|(slot, _)| slot.starts_with("slot"));
    parts.map_or(slot, |(_, startd)| startd)
}

/// The slot that has been between jobs for longest.
fn completing(slots: &[&Slot]) -> Option<Completing> {
    let between = slots.iter().filter(|slot| slot.is_between_jobs());
    let Slot { name, state, activity, entered, .. } =
        between.min_by_key(|slot| (slot.entered, &slot.name))?;
    // If the collector lists fewer dynamic slots than have been split off, a missing one may have a
    // job.
    let children = slots.iter().fold(0, |sum, slot| slot.children.saturating_add(sum));
    let are_all_listed = children <= slots.iter().filter(|slot| slot.is_dynamic).count();
    Some(Completing {
        job: format!("{name} ({state}/{activity} since {entered})").into(),
        is_all_it_has: are_all_listed
            && slots.iter().all(|slot| slot.is_idle() || slot.is_between_jobs()),
    })
}

/// Groups the slots into nodes. A drain is ours if its reason begins with `signature`. A node whose
/// job has no more than `margin` left under a drain gets `drain_would_evict`.
pub(super) fn nodes(slots: &[Slot], signature: &str, margin: Duration) -> Vec<Node> {
    let mut by_name: BTreeMap<&str, Vec<&Slot>> = BTreeMap::new();
    slots.iter().for_each(|slot| by_name.entry(slot.node_name()).or_default().push(slot));
    let mut nodes = long_list(by_name.len());
    nodes.extend(by_name.into_iter().map(|(name, slots)| node(name, &slots, signature, margin)));
    nodes
}

fn node(name: &str, slots: &[&Slot], signature: &str, margin: Duration) -> Node {
    // Leave out the dynamic slots, as their resources are counted in their parent slot.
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
    let busy = slots.iter().any(|slot| slot.children > 0 || !slot.is_idle());
    let startds: BTreeSet<&str> = slots.iter().map(|slot| slot.startd()).collect();
    let drains: Option<Vec<&Drain>> = whole().map(|slot| slot.drain.as_ref()).collect();
    let drains = drains.unwrap_or_default();
    let others = drains.iter().find(|drain| !drain.reason.starts_with(signature));
    let first = whole().next().or(slots.first());
    let mut parts: Vec<NodePart> = whole().map(|slot| slot.part(!drains.is_empty())).collect();
    if matches!(*parts, [only] if !only.is_static) {
        parts.clear();
    }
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
        drain_would_evict: slots.iter().any(|slot| slot.drain_would_evict(margin)),
        daemons: startds.into_iter().map(Name::new).collect(),
        completing: completing(slots).map(Box::new),
        features: first
            .iter()
            .flat_map(|slot| &slot.features)
            .flat_map(|list| list.split(','))
            .map(Name::new)
            .collect(),
        cores,
        memory_mib,
        gpus,
        extras: Extras { parts, ..Extras::default() }.if_any(),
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
