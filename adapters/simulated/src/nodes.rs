//! All node records, indexed so that a pass of the scheduler need not look at the full ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Index;

use dronekeeper_api::{Name, Room, Time};
use foldhash::fast::FixedState;
use slab::Slab;

use crate::Period;
use crate::record::Record;

/// Stands for a record, until that is removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(usize);

/// The order in which jobs of one node fill them: the lightest first, and of those the fullest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) weight: u32,
    pub(crate) free_cores: u64,
    pub(crate) serial: u64,
    pub(crate) id: NodeId,
}

impl Rank {
    /// If the node had `room` left.
    pub(crate) fn of(id: NodeId, record: &Record, room: &Room) -> Self {
        let (weight, serial) = (record.hardware.weight, record.serial);
        Self { weight, free_cores: room.free.cores, serial, id }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Nodes {
    records: Slab<Record>,
    /// Those that reads show.
    shown: BTreeMap<Name, NodeId>,
    aside: HashMap<Name, NodeId, FixedState>,
    /// Those that take jobs and have a free core. On a busy cluster they are few.
    with_room: BTreeSet<Rank>,
    free_cores: u64,
    allocated_cores: u64,
    /// Those that the last pass has kept for waiting jobs.
    planned: Vec<NodeId>,
    /// Those that have got their first job, or lost their last, since this was last emptied.
    pub(crate) turned: Option<Vec<NodeId>>,
}

impl Index<NodeId> for Nodes {
    type Output = Record;

    fn index(&self, id: NodeId) -> &Record {
        &self.records[id.0]
    }
}

impl Nodes {
    pub(crate) fn id_of(&self, name: &str) -> Option<NodeId> {
        self.aside.get(name).or_else(|| self.shown.get(name)).copied()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Record> {
        self.id_of(name).map(|id| &self[id])
    }

    pub(crate) fn by_id(&self, id: NodeId) -> Option<&Record> {
        self.records.get(id.0)
    }

    /// In the order of their names.
    pub(crate) fn shown(&self) -> impl ExactSizeIterator<Item = (NodeId, &Record)> + Clone {
        self.shown.values().map(|&id| (id, &self[id]))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().map(|(_, record)| record)
    }

    pub(crate) fn with_room(&self) -> impl Iterator<Item = Rank> + Clone {
        self.with_room.iter().copied()
    }

    /// Of the nodes that take jobs.
    pub(crate) fn free_cores(&self) -> u64 {
        self.free_cores
    }

    pub(crate) fn allocated_cores(&self) -> u64 {
        self.allocated_cores
    }

    /// Does nothing if the name has a record already.
    pub(crate) fn add(&mut self, record: Record) {
        if self.id_of(&record.name).is_none() {
            let name = record.name.clone();
            let id = NodeId(self.records.insert(record));
            self.shown.insert(name, id);
            self.index(id);
        }
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Record> {
        let id = self.shown.remove(name)?;
        self.unindex(id);
        self.records.try_remove(id.0)
    }

    pub(crate) fn change<T>(&mut self, id: NodeId, change: impl FnOnce(&mut Record) -> T) -> T {
        self.unindex(id);
        let record = &mut self.records[id.0];
        let (was_busy, result) = (record.is_busy(), change(record));
        if let Some(turned) = self.turned.as_mut().filter(|_| record.is_busy() != was_busy) {
            turned.push(id);
        }
        self.index(id);
        result
    }

    /// `None` if the name has no record.
    pub(crate) fn change_named<T>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Record) -> T,
    ) -> Option<T> {
        self.id_of(name).map(|id| self.change(id, change))
    }

    pub(crate) fn change_shown(&mut self, mut change: impl FnMut(&mut Record)) {
        for id in Vec::from_iter(self.shown.values().copied()) {
            self.change(id, &mut change);
        }
    }

    /// Of the nodes that reads show.
    pub(crate) fn forget_jobs_ended_before(&mut self, time: Time) {
        self.shown.values().for_each(|id| self.records[id.0].forget_jobs_ended_before(time));
    }

    /// Keeps a node for a waiting job.
    pub(crate) fn plan(&mut self, id: NodeId, period: Period) {
        self.records[id.0].planned.push(period);
        self.planned.push(id);
    }

    pub(crate) fn clear_plans(&mut self) {
        for id in self.planned.drain(..) {
            self.records.get_mut(id.0).into_iter().for_each(|record| record.planned.clear());
        }
    }

    /// Whether reads leave the node out.
    pub(crate) fn set_aside(&mut self, name: &Name, is_aside: bool) {
        let id = if is_aside { self.shown.remove(name) } else { self.aside.remove(name) };
        let Some(id) = id else { return };
        let record = &mut self.records[id.0];
        record.set_aside_busy = is_aside.then(|| record.is_busy());
        match is_aside {
            true => self.aside.insert(name.clone(), id),
            false => self.shown.insert(name.clone(), id),
        };
    }

    fn index(&mut self, id: NodeId) {
        let record = &self.records[id.0];
        let Room { total, free, .. } = &record.room;
        self.allocated_cores += total.cores - free.cores;
        if record.takes_jobs() && free.cores > 0 {
            self.with_room.insert(Rank::of(id, record, &record.room));
            self.free_cores += free.cores;
        }
    }

    fn unindex(&mut self, id: NodeId) {
        let record = &self.records[id.0];
        let Room { total, free, .. } = &record.room;
        self.allocated_cores -= total.cores - free.cores;
        if record.takes_jobs() && free.cores > 0 {
            self.with_room.remove(&Rank::of(id, record, &record.room));
            self.free_cores -= free.cores;
        }
    }
}
