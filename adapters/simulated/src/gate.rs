//! The drones' partition, which only the jobs that the manager has admitted are in.

use std::sync::Arc;

use dronekeeper_api::{GateEdit, JobShape, Name, Names};

use crate::{Job, World};

/// The partition of a job that names none, if no own node names one either.
const HOME: Name = Name::new_static("home");

pub(crate) struct Gate {
    pub(crate) partition: Name,
    /// The partitions of a job that names none. Without any it could run on all nodes.
    home: Names,
}

impl Gate {
    pub(crate) fn with_home(&self, mut job: Job) -> Job {
        if job.shape.partitions.is_empty() {
            Arc::make_mut(&mut job.shape).partitions = self.home.clone();
        }
        job
    }

    pub(crate) fn is_admitted(&self, shape: &JobShape) -> bool {
        shape.partitions.contains(&self.partition)
    }

    /// The job with or without the drones' partition.
    pub(crate) fn edited(&self, job: &Job, is_admitted: bool) -> Job {
        let own = job.shape.partitions.iter().filter(|name| **name != self.partition);
        let partitions = own.chain(is_admitted.then_some(&self.partition)).cloned().collect();
        Job { shape: Arc::new(JobShape { partitions, ..(*job.shape).clone() }), ..job.clone() }
    }
}

impl World {
    /// From now on, drones join only this partition. Call it once the own nodes are there.
    pub fn set_gate(&mut self, partition: Name) {
        let named = self.nodes.all().flat_map(|node| node.partitions.iter());
        let mut home: Vec<Name> = named.filter(|name| **name != partition).cloned().collect();
        home.sort();
        home.dedup();
        home.extend(home.is_empty().then_some(HOME));
        let home = Names::from(home);
        self.nodes.change_shown(|node| {
            if node.slot.is_some() {
                node.partitions = [partition.clone()].into();
            } else if node.partitions.is_empty() {
                node.partitions = home.clone();
            }
        });
        self.gate = Some(Gate { partition, home });
    }

    /// Changes those of the jobs that still wait. As in Slurm, a job keeps its last partition.
    pub fn edit_gate(&mut self, edits: &[GateEdit]) {
        let Some(gate) = &self.gate else { return };
        for edit in edits {
            let Ok(id) = edit.job.parse() else { continue };
            self.scheduler.change(id, |job| {
                Some(gate.edited(job, edit.is_admitted))
                    .filter(|it| !it.shape.partitions.is_empty())
            });
        }
        self.schedule();
    }
}
