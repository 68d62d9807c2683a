//! Takes in the calls of Slurm's power-save programs.

use std::collections::BTreeSet;

use dronekeeper_api::{Name, Time};

use super::PowerSave;
use super::downed::DownedNode;
use super::wakes::Wake;
use crate::planner::model::{Hook, HookCall, Policy, Reason};

impl PowerSave {
    pub(crate) fn take_hook(&mut self, hook: &Hook, policy: &Policy, now: Time) {
        match hook.call {
            HookCall::Resume => self.begin_wakes(hook),
            HookCall::Suspend => self.end_wakes(hook),
            HookCall::ResumeFail => {
                self.end_wakes(hook);
                self.note_timed_out(&hook.nodes, policy, now);
            }
        }
    }

    fn begin_wakes(&mut self, hook: &Hook) {
        for name in &hook.nodes {
            self.wakes.entry(name.clone()).or_insert(Wake::since(hook.given)).jobs.clear();
        }
        for (job, nodes) in &hook.jobs {
            for name in nodes {
                self.wakes.entry(name.clone()).and_modify(|wake| wake.jobs.push(job.clone()));
            }
        }
    }

    /// A call that waited in the spool says nothing of a wake that began after it.
    fn end_wakes(&mut self, hook: &Hook) {
        let nodes: BTreeSet<&Name> = hook.nodes.iter().collect();
        self.wakes.retain(|name, wake| wake.since > hook.given || !nodes.contains(name));
    }

    /// Slurm has set these slots down for missing ResumeTimeout, and would leave them so. It may
    /// hide them from every read, so the hook is the only chance to learn that they need restoring.
    fn note_timed_out(&mut self, nodes: &[Name], policy: &Policy, now: Time) {
        let (why, until) = (Reason::ResumeTimedOut.label(), now + policy.no_capacity_pause());
        for name in nodes.iter().filter(|name| policy.claimant(name, None).is_ok()) {
            self.downed.entry(name.clone()).or_insert_with(|| DownedNode::found_down(why, until));
        }
    }
}
