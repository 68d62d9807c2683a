//! How the jobs of each class have fared so far, in one round of packing.
//!
//! A large queue has thousands of classes, but few different terms and verdicts. If each class had
//! its own copy of those, packing would spend most of its time fetching them from memory to compare
//! them. So classes are looked up by a number that stands for their terms, and share their verdicts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use dronekeeper_api::JobShape;
use foldhash::fast::RandomState;

use super::choice::Fits;
use super::class::JobClass;
use super::tally::ShapeId;
use super::{Terms, Verdict};

const FIRST_TERMS: usize = 8;

#[derive(Default)]
pub(super) struct ClassStates {
    /// In the order in which they first appear.
    states: Vec<ClassState>,
    /// Each with a number that stands for it in `indices`.
    terms: BTreeMap<Terms, usize>,
    /// Those with the lowest numbers again. Most jobs have one of them, and comparing takes less than ordering.
    first_terms: Vec<Terms>,
    /// A class's place in `states`, by its shape and the number of its terms.
    indices: HashMap<(ShapeId, usize), usize, RandomState>,
    /// One copy of each verdict so far. The classes that are stuck with it share its obstacles.
    verdicts: BTreeSet<Verdict>,
}

pub(super) struct ClassState {
    pub(super) class: JobClass,
    pub(super) fits: Option<Fits>,
    /// Hosts only fill up, so those before this index will never suit the class again.
    pub(super) cursor: usize,
    /// How many of the jobs are expected to need new hosts.
    pub(super) unplaced: u64,
    /// Whether one of the jobs may still be packed by its loosened shape. It is worked out when the
    /// first finds no place.
    pub(super) may_be_loosened: Option<bool>,
    /// Why the last job found no place, and how many hosts there were then.
    stuck: Option<(Verdict, usize)>,
}

impl ClassState {
    fn new(class: JobClass) -> Self {
        Self { class, fits: None, cursor: 0, unplaced: 0, may_be_loosened: None, stuck: None }
    }

    /// The verdict on the last job, if it found no place among as many `hosts`. Until there are more,
    /// the next job would find none either.
    pub(super) fn stuck_among(&self, hosts: usize) -> Option<&Verdict> {
        self.stuck.as_ref().filter(|(_, then)| *then == hosts).map(|(verdict, _)| verdict)
    }
}

impl ClassStates {
    /// Adds the class if it is new. `id` stands for `shape`.
    pub(super) fn index_of(&mut self, id: ShapeId, shape: &Arc<JobShape>, terms: Terms) -> usize {
        let common = self.first_terms.iter().position(|it| *it == terms);
        let number = common.or_else(|| self.terms.get(&terms).copied()).unwrap_or_else(|| {
            let number = self.terms.len();
            self.first_terms.extend((number < FIRST_TERMS).then(|| terms.clone()));
            self.terms.insert(terms.clone(), number);
            number
        });
        self.indices.get(&(id, number)).copied().unwrap_or_else(|| {
            let index = self.add(JobClass { shape: shape.clone(), terms });
            self.indices.insert((id, number), index);
            index
        })
    }

    /// Adds a class and returns its index. [`Self::index_of`] finds only the classes that it has added
    /// itself, so no other job is put in one that is added from outside.
    pub(super) fn add(&mut self, class: JobClass) -> usize {
        self.states.push(ClassState::new(class));
        self.states.len() - 1
    }

    /// A job of the class has found no place among so many `hosts`.
    pub(super) fn note_stuck(&mut self, index: usize, verdict: &Verdict, hosts: usize) {
        let shared = self.verdicts.get(verdict).unwrap_or(verdict).clone();
        self.verdicts.insert(shared.clone());
        self.states[index].stuck = Some((shared, hosts));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &ClassState> {
        self.states.iter()
    }
}

impl Index<usize> for ClassStates {
    type Output = ClassState;

    fn index(&self, index: usize) -> &ClassState {
        &self.states[index]
    }
}

impl IndexMut<usize> for ClassStates {
    fn index_mut(&mut self, index: usize) -> &mut ClassState {
        &mut self.states[index]
    }
}
