//! What the started jobs have left of the licences, and of the accounting's limits.
//!
//! What is in use is counted from the queue itself, and not asked of Slurm. So a job that starts or ends
//! between two reads is either waiting or using its share, and never both or neither.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use dronekeeper_api::{Allowance, Allowances, Measure, Name, hostlist};
use foldhash::fast::RandomState;

use super::limits::{Extent, Holder, Holders, Limit};
use super::policy::Policy;
use crate::parse::licences::{Licences, with_reserved};
use crate::parse::queue::{OwnerId, Queue};

/// What some running jobs use together.
#[derive(Default)]
struct Use<'a> {
    jobs: u64,
    /// CPUs, memory and GPUs.
    amounts: [u64; 3],
    /// Slurm counts a node once, however many of the jobs share it.
    host_lists: Vec<&'a str>,
}

pub(crate) fn allowances(queue: &Queue, policy: &Policy<'_>, licences: Licences) -> Allowances {
    let mut allowances =
        Allowances { licences: free_licences(queue, licences), ..Allowances::default() };
    if !policy.enforces_limits {
        return allowances;
    }
    let partitions: BTreeSet<&Name> =
        queue.waiting_shapes().flat_map(|shape| shape.partitions.iter()).collect();
    let mut indices: HashMap<(Limit<'_>, Option<&Name>), usize, RandomState> = HashMap::default();
    let mut found = Vec::new();
    for owner in queue.waiting_owners() {
        let mut own = Vec::new();
        for (limit, holds_in) in where_each_holds(&partitions, |it| Holders::of(owner, it, policy))
        {
            let is_everywhere = holds_in.len() == partitions.len();
            let places =
                if is_everywhere { vec![None] } else { holds_in.into_iter().map(Some).collect() };
            own.extend(places.into_iter().map(|partition| {
                *indices.entry((limit, partition)).or_insert_with(|| {
                    found.push((limit, partition));
                    found.len() - 1
                })
            }));
        }
        if !own.is_empty() {
            allowances.by_owner.insert(owner.clone(), own);
        }
    }
    if found.is_empty() {
        return allowances;
    }

    let by_owner = use_by_owner(queue);
    let mut sums: HashMap<(Holder<'_>, Extent<'_>), Vec<&Use<'_>>, RandomState> =
        found.iter().map(|(limit, _)| ((limit.holder, limit.extent), Vec::new())).collect();
    for ((owner, partition), used) in &by_owner {
        for sum in Holders::of(&queue.owners[owner.0 as usize].owner, partition, policy).sums() {
            sums.entry(sum).and_modify(|parts| parts.push(used));
        }
    }
    let allowance = |(limit, partition): (Limit<'_>, Option<&Name>)| Allowance {
        name: limit.to_string().into(),
        measure: limit.measure,
        left: limit.most.saturating_sub(total(&sums[&(limit.holder, limit.extent)], limit.measure)),
        partition: partition.cloned(),
    };
    allowances.limits = found.into_iter().map(allowance).collect();
    allowances
}

/// One owner's limits on several jobs together, each with the partitions in which it is in force.
fn where_each_holds<'a>(
    partitions: &BTreeSet<&'a Name>,
    holders: impl Fn(&str) -> Holders<'a>,
) -> Vec<(Limit<'a>, Vec<&'a Name>)> {
    let mut found: Vec<(Limit<'_>, Vec<&Name>)> = Vec::new();
    for partition in partitions {
        for limit in
            holders(partition).limits().into_iter().filter(|it| it.extent != Extent::EachJob)
        {
            match found.iter_mut().find(|(known, _)| *known == limit) {
                Some((_, holds_in)) => holds_in.push(partition),
                None => found.push((limit, vec![partition])),
            }
        }
    }
    found
}

/// By owner and partition.
fn use_by_owner(queue: &Queue) -> HashMap<(OwnerId, &str), Use<'_>, RandomState> {
    let mut found: HashMap<_, Use<'_>, _> = HashMap::default();
    for job in queue.started.jobs.iter().filter(|job| !job.is_completing) {
        let request = &queue.requests[job.request.0 as usize];
        // A started job shows only the partition that it runs in.
        let partition = request.shape.partitions.first().map_or("", Name::as_str);
        let used = found.entry((job.owner, partition)).or_default();
        used.jobs += 1;
        for (sum, amount) in used.amounts.iter_mut().zip(request.allocation.unwrap_or_default()) {
            *sum = sum.saturating_add(amount);
        }
        used.host_lists.push(&job.nodes);
    }
    found
}

fn total(parts: &[&Use<'_>], measure: Measure) -> u64 {
    let sum = |at: usize| parts.iter().map(|part| part.amounts[at]).fold(0, u64::saturating_add);
    match measure {
        Measure::Jobs => parts.iter().map(|part| part.jobs).sum(),
        Measure::Cores => sum(0),
        Measure::MemoryMib => sum(1),
        Measure::Gpus => sum(2),
        Measure::Nodes => {
            let lists = parts.iter().flat_map(|part| &part.host_lists);
            let nodes = lists.flat_map(|list| hostlist::expand(list).unwrap_or_default());
            nodes.collect::<HashSet<Name, RandomState>>().len() as u64
        }
    }
}

fn free_licences(queue: &Queue, mut licences: Licences) -> BTreeMap<Name, u64> {
    for job in &queue.started.jobs {
        for (name, count) in &queue.requests[job.request.0 as usize].shape.licences {
            for name in [name, &with_reserved(name)] {
                licences
                    .get_mut(name)
                    .into_iter()
                    .for_each(|free| *free = free.saturating_sub(*count));
            }
        }
    }
    let wanted: HashSet<&Name, RandomState> =
        queue.waiting_shapes().flat_map(|it| &it.licences).map(|(name, _)| name).collect();
    licences.retain(|name, _| wanted.contains(name));
    licences
}
