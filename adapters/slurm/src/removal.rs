//! Deletes what is left in Slurm of drones that have ended: their reservations and their records.

use std::collections::{BTreeSet, HashSet};

use dronekeeper_api::{Command, Name, NodeEnd, Outcome, ReadError, Removal, Upkeep, hostlist};

use crate::changes::{is_one_node, set_state};
use crate::edit::{Edit, LIST_LENGTH, Trouble};
use crate::queue::AMBIENT;
use crate::records::{Record, Records, records};
use crate::{Slurm, casualties};

const GONE: &str = "its machine is gone";

/// The nodes that the jobs in the queue have to do with.
#[derive(Default)]
pub(crate) struct NodesOfJobs {
    occupied: HashSet<Name>,
    /// In a `--nodelist` or an `--exclude`. At the next `scontrol reconfigure`, Slurm fails every
    /// job that names a node which it no longer has, even a running one.
    named: HashSet<Name>,
}

impl NodesOfJobs {
    /// Takes the host lists that one job runs on, requires and excludes.
    pub(crate) fn add(&mut self, [occupied, required, excluded]: [&str; 3]) {
        let expand = |list| hostlist::expand(list).unwrap_or_default();
        self.occupied.extend(expand(occupied));
        self.named.extend(expand(required).into_iter().chain(expand(excluded)));
    }
}

impl Slurm {
    pub(crate) async fn remove_nodes(&self, nodes: &[Removal]) -> Result<Vec<Outcome>, ReadError> {
        let (client, mut trouble) = (&self.client, Trouble::default());
        let stranded = nodes.iter().filter(|node| node.requeue).map(|node| node.name.clone());
        trouble.note_all(self.set_down(&stranded.collect::<Vec<_>>()).await);
        // Only now have the jobs that were still completing there reached their last state.
        let requeued = casualties::requeue(client, nodes).await?;

        let names: Vec<&Name> = nodes.iter().map(|node| &node.name).collect();
        let kept = self.delete_records(&names, &mut trouble).await?;
        let after = records(client).await?;
        let outcome = |node: &Removal| match is_deletable(&node.name, &after) {
            true if !kept.contains(&node.name) => trouble.or("Slurm kept the record"),
            _ if node.lost_after.is_some() => requeued.clone(),
            _ => Outcome::Done(()),
        };
        Ok(nodes.iter().map(outcome).collect())
    }

    pub(crate) async fn keep_in_order(&self, upkeep: &Upkeep) -> Result<Outcome, ReadError> {
        let (reservations, mut trouble) = (self.reservations(), Trouble::default());
        trouble.note(reservations.keep_limits(&upkeep.limits).await?);

        let (records, reserved) =
            (records(&self.client).await?, reservations.reserved_nodes().await?);
        let is_lost =
            |end: &&NodeEnd| records.contains_key(&end.name) && !reserved.contains(&end.name);
        let lost: Vec<NodeEnd> = upkeep.ends.iter().filter(is_lost).cloned().collect();
        if !lost.is_empty() {
            trouble.note_all(reservations.reserve(&lost).await?);
        }

        // A node that works and that no drone is known for may be one whose site has not been
        // listed since the registry was lost. It keeps its reservation.
        let ending: BTreeSet<&Name> = upkeep.ends.iter().map(|end| &end.name).collect();
        let is_needless = |node: &&Name| {
            let has_no_machine = records.get(*node).is_none_or(|it| it.is_down || it.is_asleep);
            !ending.contains(node) && (upkeep.nodes.contains(*node) || has_no_machine)
        };
        trouble.note(reservations.release(reserved.iter().filter(is_needless)).await);

        // Without the registry, only this says whose record it was once its machine has ended.
        let comment = format!("dronekeeper:{}", self.manager);
        let is_bare = |name: &&Name| {
            records.get(*name).is_some_and(|it| it.dynamic && !it.cloud && it.comment.is_empty())
        };
        let bare: Vec<&Name> = upkeep.nodes.iter().filter(is_bare).collect();
        for nodes in bare.chunks(LIST_LENGTH).map(<[_]>::to_vec) {
            trouble.note(Edit::Comment { nodes, comment: &comment }.apply(&self.client).await);
        }

        let is_left_over = |(name, record): &(&Name, &Record)| {
            let is_ours = record.reason.starts_with(&self.signature)
                || record.comment == comment && record.is_silent;
            is_ours && record.is_down && !record.cloud && !upkeep.nodes.contains(*name)
        };
        let left: Vec<&Name> = records.iter().filter(is_left_over).map(|(name, _)| name).collect();
        if !left.is_empty() {
            self.delete_records(&left, &mut trouble).await?;
        }
        Ok(trouble.outcome())
    }

    /// Returns the records that stay for now, set down, because a job names them.
    async fn delete_records(
        &self,
        nodes: &[&Name],
        trouble: &mut Trouble,
    ) -> Result<BTreeSet<Name>, ReadError> {
        // A reservation that has begun keeps its node from being deleted.
        let reserved = self.reservations().reserved_nodes().await?;
        let ours = nodes.iter().copied().filter(|name| reserved.contains(*name));
        trouble.note(self.reservations().release(ours).await);

        let before = records(&self.client).await?;
        let deletable = nodes.iter().copied().filter(|name| is_deletable(name, &before));
        let deletable: Vec<(&Name, &Record)> =
            deletable.map(|name| (name, &before[name])).collect();
        if deletable.is_empty() {
            return Ok(BTreeSet::new());
        }
        let jobs = self.nodes_of_jobs().await?;
        // Before 23.02.3 a node stays `allocated` after a reconfiguration, and Slurm refuses to
        // delete it until it is down. Its drain keeps a new job from coming in between.
        let must_go_down = deletable.iter().filter(|(name, record)| {
            let is_stuck = record.runs_jobs && record.is_drained;
            // Only by our reason does a later clean-up know a record that has stayed.
            let is_marked = record.is_down && record.reason.starts_with(&self.signature);
            let stays = jobs.named.contains(*name) && !is_marked;
            (is_stuck || stays) && !jobs.occupied.contains(*name)
        });
        let must_go_down: Vec<Name> = must_go_down.map(|(name, _)| (*name).clone()).collect();
        trouble.note_all(self.set_down(&must_go_down).await);

        let names = deletable.iter().map(|(name, _)| *name);
        let (kept, doomed): (Vec<&Name>, Vec<&Name>) =
            names.partition(|name| jobs.named.contains(*name) && !jobs.occupied.contains(*name));
        for batch in doomed.chunks(LIST_LENGTH) {
            trouble.note(Edit::Delete(batch.to_vec()).apply(&self.client).await);
        }
        Ok(kept.into_iter().cloned().collect())
    }

    /// With `ReturnToService=2` a node that is only down could come back, so it is drained too.
    async fn set_down(&self, nodes: &[Name]) -> Vec<Outcome> {
        let (mut outcomes, reason) = (Vec::new(), self.reason(GONE));
        for state in ["DRAIN", "DOWN"] {
            outcomes.extend(set_state(&self.client, nodes, state, Some(&reason)).await);
        }
        outcomes
    }

    async fn nodes_of_jobs(&self) -> Result<NodesOfJobs, ReadError> {
        let hidden = self.settings.get(&self.client).await?.hidden;
        let rest = self.client.rest.as_ref().filter(|_| !hidden.from_rest);
        let by_squeue = async {
            hidden.check_commands()?;
            // Before 24.05 only `--format` has the excluded nodes.
            let command = Command::read("squeue")
                .args(["--noheader", "--all", "--local", "--format=%N|%n|%x"])
                .without_env(&AMBIENT);
            self.client.forget_reads();
            let (output, mut found) = (self.client.read(command).await?, NodesOfJobs::default());
            for line in String::from_utf8_lossy(&output.stdout).lines().filter(|it| *it != "||") {
                let mut lists = line.split('|');
                found.add(std::array::from_fn(|_| lists.next().unwrap_or_default()));
            }
            Ok(found)
        };
        self.client.either(rest.map(|rest| rest.nodes_of_jobs()), by_squeue).await
    }
}

/// Before 23.11.2 `delete` would also remove a node that slurm.conf declares.
fn is_deletable(name: &Name, records: &Records) -> bool {
    is_one_node(name) && records.get(name).is_some_and(|record| record.dynamic)
}
