//! Narrows each waiting job to the partitions that would start it, and blocks it if none would.
//!
//! A large queue has far too many pairs of request and owner to judge each. But nearly all owners have
//! the same terms as many others, so a request is judged once for each distinct set of terms.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use dronekeeper_api::{Blocked, JobOwner, JobShape, Name, intern};
use foldhash::fast::RandomState;

use super::policy::Policy;
use super::terms::{Terms, Unstated};
use crate::parse::queue::Queue;

/// One owner's terms, by partition.
type Standing = BTreeMap<Name, Terms>;

/// `with_drones` are the partitions that drones are known to join.
pub(crate) fn admit(queue: &mut Queue, policy: &Policy<'_>, with_drones: &BTreeSet<&Name>) {
    let standings = standings(queue, policy);
    let mut verdicts: HashMap<_, _, RandomState> = HashMap::default();
    let mut shapes: HashSet<Arc<JobShape>, RandomState> = HashSet::default();
    for &at in &queue.limits_in_doubt {
        if differ_in_qos(&queue.groups[at].shape, policy) {
            queue.groups[at].blocked = None;
        }
    }
    for (group, details) in queue.groups.iter_mut().zip(&queue.details) {
        let (None, Some((number, standing))) =
            (&group.blocked, &standings[details.owner.0 as usize])
        else {
            continue;
        };
        let verdict = verdicts.entry((details.request, *number)).or_insert_with(|| {
            let shape = judge(&group.shape, standing, policy, with_drones).map_err(Arc::new)?;
            Ok::<_, Arc<Blocked>>(intern(&mut shapes, shape))
        });
        match verdict {
            Ok(shape) => group.shape = shape.clone(),
            Err(blocked) => group.blocked = Some(blocked.clone()),
        }
    }
}

/// For each of the queue's owners that has a waiting job: its standing, and a number that equal ones share.
fn standings(queue: &Queue, policy: &Policy<'_>) -> Vec<Option<(u32, Rc<Standing>)>> {
    let asked_for: BTreeSet<&Name> =
        queue.waiting_shapes().flat_map(|shape| shape.partitions.iter()).collect();
    let mut numbers: HashMap<Rc<Standing>, u32, RandomState> = HashMap::default();
    let mut standing = |owner: &JobOwner| {
        let partitions = policy.partitions.iter().filter(|(name, _)| asked_for.contains(name));
        let terms = partitions.map(|(name, it)| (name.clone(), Terms::of(owner, name, it, policy)));
        let next = numbers.len() as u32;
        let entry = numbers.entry(Rc::new(terms.collect()));
        let shared = entry.key().clone();
        (*entry.or_insert(next), shared)
    };
    queue.owners.iter().map(|one| one.is_waiting.then(|| standing(&one.owner))).collect()
}

/// Whether the job's partitions have different limits, and those are known.
fn differ_in_qos(shape: &JobShape, policy: &Policy<'_>) -> bool {
    let partitions = shape.partitions.iter().filter_map(|name| policy.partitions.get(name));
    policy.accounting.is_some()
        && partitions.map(|partition| &partition.own_qos).collect::<BTreeSet<_>>().len() > 1
}

/// A job has one shape, although its partitions may each make another of it. The shape is there to
/// choose drones by, so it is that of a partition with drones, and among those the easiest to place.
fn judge(
    shape: &JobShape,
    standing: &Standing,
    policy: &Policy<'_>,
    with_drones: &BTreeSet<&Name>,
) -> Result<JobShape, Blocked> {
    let unstated = Unstated::of(shape, policy);
    let (mut admitted, mut refusals) = (Vec::new(), Vec::new());
    for name in shape.partitions.iter() {
        let verdict = match standing.get(name).zip(policy.partitions.get(name)) {
            Some((terms, partition)) => terms.apply((shape, unstated), name, partition, policy),
            None => Ok(shape.clone()),
        };
        match verdict {
            Ok(there) => admitted.push((name, there)),
            Err(refusal) => refusals.push(refusal),
        }
    }
    // The gate's partition must be no way round the rules of the job's own.
    if let [(only, _)] = &admitted[..]
        && policy.settings.burst_partition.as_ref() == Some(only)
        && !refusals.is_empty()
    {
        return Err(combine(refusals));
    }
    let partitions = admitted.iter().map(|(name, _)| (*name).clone()).collect();
    let easiest = admitted.into_iter().min_by_key(|(name, there)| {
        let spread = Reverse((there.max_nodes, there.max_tasks_per_node));
        let (total, wholes) = (there.total(), (there.exclusive, there.whole_memory));
        (!with_drones.contains(name), spread, wholes, total)
    });
    match easiest {
        Some((_, there)) => Ok(JobShape { partitions, ..there }),
        None => Err(combine(refusals)),
    }
}

/// One cause that names the rule of each partition that is up.
fn combine(refusals: Vec<Blocked>) -> Blocked {
    let words = |refusal| if let Blocked::Limit(words) = refusal { Some(words) } else { None };
    let mut rules: Vec<Name> = refusals.into_iter().filter_map(words).collect();
    rules.dedup();
    if rules.is_empty() { Blocked::PartitionDown } else { Blocked::Limit(rules.join("; ").into()) }
}
