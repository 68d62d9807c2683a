//! Sorts the waiting jobs into classes that match alike, and keeps one job's ad for each class.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use dronekeeper_api::{Executor, Name, ReadError};
use futures_util::future::join_all;

use super::ad::Ad;
use crate::pool::collectors::Collector;
use crate::pool::gate::ADMITTED;
use crate::pool::queue::{Autocluster, JobId, Waiting};

/// How many schedds one read asks for ads, and for how many ads each. The rest wait for the next.
const SCHEDDS_AT_ONCE: usize = 4;
const ADS_AT_ONCE: usize = 500;

/// The most ads that are kept of one schedd, which bounds the memory that they take.
const MOST_ADS: usize = 2000;

/// Jobs of one schedd that match alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Autocluster(Autocluster),
    /// The jobs of one submission that have no autocluster yet. They are only likely to be alike.
    Cluster(u32),
}

impl Class {
    /// `None` for a job that no machine would start now.
    pub(super) fn of(job: &Waiting) -> Option<Self> {
        let class = job.autocluster.map_or(Self::Cluster(job.id.cluster), Self::Autocluster);
        job.group.blocked.is_none().then_some(class)
    }
}

/// The ads of each schedd.
#[derive(Default)]
pub(super) struct JobAds(BTreeMap<Name, Schedd>);

#[derive(Default)]
struct Schedd {
    /// An ad speaks for its class for as long as its job is in it. That is sound although a schedd
    /// sometimes numbers its autoclusters afresh, and although jobs can be edited: an edit that
    /// could change a match moves the job to another autocluster.
    ads: BTreeMap<Class, (JobId, Ad)>,
    asked_at: Option<Instant>,
}

impl JobAds {
    pub(super) fn get(&self, schedd: &Name, class: Class) -> Option<&Ad> {
        self.0.get(schedd)?.ads.get(&class).map(|(_, ad)| ad)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Ad> {
        self.0.values().flat_map(|schedd| schedd.ads.values()).map(|(_, ad)| ad)
    }

    /// Drops the ads that speak for no class any more, and fetches some of those that are missing.
    pub(super) async fn update(
        &mut self,
        executor: &dyn Executor,
        collector: &Collector,
        waiting: &BTreeMap<Name, Vec<Waiting>>,
        gate: Option<&Name>,
    ) -> Result<(), ReadError> {
        self.0.retain(|name, _| waiting.contains_key(name));
        for name in waiting.keys() {
            self.0.entry(name.clone()).or_default();
        }
        let mut lacking = Vec::new();
        for ((name, schedd), jobs) in self.0.iter_mut().zip(waiting.values()) {
            let missing = schedd.review(jobs);
            if !missing.is_empty() {
                lacking.push((name, missing, schedd));
            }
        }
        lacking.sort_by_key(|(_, _, schedd)| schedd.asked_at);
        let mut fetches = Vec::new();
        for (name, missing, schedd) in lacking.into_iter().take(SCHEDDS_AT_ONCE) {
            fetches.push(schedd.fetch(executor, collector, name, missing, gate));
        }
        join_all(fetches).await.into_iter().collect()
    }
}

impl Schedd {
    /// Drops the outdated ads, and picks a job for each of the oldest classes that lack one.
    fn review(&mut self, jobs: &[Waiting]) -> BTreeMap<JobId, Class> {
        let (mut witnessed, mut spans) = (BTreeSet::new(), BTreeMap::new());
        for (class, id) in jobs.iter().filter_map(|job| Some((Class::of(job)?, job.id))) {
            if self.ads.get(&class).is_some_and(|(witness, _)| *witness == id) {
                witnessed.insert(class);
            }
            let (first, last) = spans.entry(class).or_insert((id, id));
            (*first, *last) = (id.min(*first), id.max(*last));
        }
        self.ads.retain(|class, _| witnessed.contains(class));
        let mut missing = Vec::from_iter(spans.into_iter().filter(|it| !witnessed.contains(&it.0)));
        missing.sort_by_key(|(_, (first, _))| *first);
        missing.truncate(ADS_AT_ONCE.min(MOST_ADS.saturating_sub(self.ads.len())));
        // A class's last job waits longest, so its ad lasts longest.
        missing.into_iter().map(|(class, (_, last))| (last, class)).collect()
    }

    async fn fetch(
        &mut self,
        executor: &dyn Executor,
        collector: &Collector,
        name: &Name,
        missing: BTreeMap<JobId, Class>,
        gate: Option<&Name>,
    ) -> Result<(), ReadError> {
        self.asked_at = Some(Instant::now());
        let constraint = JobId::is_among(missing.keys().copied());
        let query = collector.queue(name).args(["-constraint", &constraint, "-long:new"]);
        let output = executor.run(&query).await?.successful(&query.program)?;
        // Each ad has a line of its own. The lines between them hold only the list's punctuation.
        for mut ad in String::from_utf8_lossy(&output.stdout).lines().filter_map(Ad::parse) {
            if let (Some(cluster), Some(process)) = (ad.number("clusterid"), ad.number("procid"))
                && let id = (JobId { cluster, process })
                && let Some(class) = missing.get(&id)
            {
                // Otherwise a job would not count on the drones that are there until it is admitted,
                // and would get a further one.
                gate.iter().for_each(|gate| ad.set(ADMITTED, &format!("\"{gate}\"")));
                self.ads.insert(*class, (id, ad));
            }
        }
        Ok(())
    }
}
