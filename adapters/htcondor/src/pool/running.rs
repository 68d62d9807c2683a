//! Lets the jobs that the schedds show protect their machines, whatever the collector shows.

use std::collections::BTreeSet;

use dronekeeper_api::{Name, Node, NodeStatus};

use super::collectors::addresses;
use super::schedds::Running;

/// The addresses by which schedds know this pool's collectors.
///
/// They tell our jobs from those that run elsewhere: jobs that have flocked to another pool, and the
/// jobs at home of a schedd that flocks to ours. Such jobs must not keep machines of ours.
#[derive(Default)]
pub(super) struct OurPool(BTreeSet<Name>);

impl OurPool {
    pub(super) fn add_addresses(&mut self, addresses: impl IntoIterator<Item = Name>) {
        self.0.extend(addresses);
    }

    /// Marks the nodes that have a job as busy. Returns the startds of our pool that have a job, but
    /// belong to none of `nodes`.
    pub(super) fn protect(&mut self, nodes: &mut [Node], running: &[Running]) -> BTreeSet<Name> {
        let listed: BTreeSet<Name> =
            nodes.iter().flat_map(|node| node.daemons.iter().cloned()).collect();
        let (here, unlisted): (Vec<_>, Vec<_>) =
            running.iter().partition(|job| listed.contains(&job.startd));

        // A node's ad can be many minutes old, so a schedd's answer outranks it. That does not hold
        // for the last answer of a schedd that has stopped answering, which may be older still.
        let busy: BTreeSet<&Name> =
            here.iter().filter(|job| !job.is_stale).map(|job| &job.startd).collect();
        let has_job = |node: &&mut Node| node.daemons.iter().any(|startd| busy.contains(startd));
        nodes.iter_mut().filter(has_job).for_each(mark_busy);

        // A schedd may know our collector by an alias. Whatever it calls the pool of a job on one of
        // our nodes is therefore a name of our pool.
        let aliases: BTreeSet<&Name> = here.iter().filter_map(|job| job.pool.as_ref()).collect();
        self.add_addresses(aliases.into_iter().flat_map(|list| addresses(list)));
        let is_ours = |list: &Name| addresses(list).any(|address| self.0.contains(&address));
        let ours = unlisted.into_iter().filter(|job| job.pool.as_ref().is_none_or(is_ours));
        ours.map(|job| job.startd.clone()).collect()
    }
}

fn mark_busy(node: &mut Node) {
    // If the ad does not show the job, it does not tell how long a drain would let that job run
    // either. So assume that a new drain would evict it.
    node.drain_would_evict |= !node.busy && node.drainer.is_none();
    node.busy = true;
    if node.status == NodeStatus::Drained {
        node.status = NodeStatus::Draining;
    }
    if let Some(completing) = &mut node.completing {
        completing.is_all_it_has = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_protects_its_startd_only_in_this_pool() {
        let job = |startd: &str, pool: &str, is_stale| Running {
            startd: startd.into(),
            pool: Some(pool.into()),
            is_stale,
            uses: Vec::new(),
        };
        let node = |startd: &str| Node {
            daemons: [startd.into()].into(),
            status: NodeStatus::Drained,
            ..Node::default()
        };
        let (mut pool, mut nodes) = (OurPool::default(), [node("listed"), node("emptied")]);
        pool.add_addresses(addresses("cm.example.org"));
        let running = [
            job("listed", "alias.example.org", false),
            job("emptied", "cm.example.org", true),
            job("by-name", "spare.example.org, CM.example.org:9618", true),
            job("by-alias", "alias.example.org", false),
            job("elsewhere", "cm.example.org:9619", false),
        ];
        let unlisted = pool.protect(&mut nodes, &running);
        assert_eq!(Vec::from_iter(unlisted), ["by-alias", "by-name"]);
        assert_eq!(
            nodes.map(|node| (node.busy, node.status)),
            [(true, NodeStatus::Draining), (false, NodeStatus::Drained)]
        );
    }
}
