//! Holds launches back from a site that asks for fewer calls, and remembers each site's last refusal.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Time, back_off};

use crate::planner::fleet::LaunchRecord;
use crate::planner::model::tunables::LONGEST_THROTTLE;
use crate::planner::model::{PerSite, Policy, SiteId};

pub(crate) struct Throttles {
    sites: PerSite<Throttle>,
    /// By site: when it last refused a launch for any reason, and in what words.
    last_refusals: BTreeMap<Name, (Time, String)>,
}

#[derive(Default)]
struct Throttle {
    /// Rounds of throttling in a row.
    rounds: u32,
    until: Time,
}

impl Throttles {
    pub(super) fn recover(last_refusals: BTreeMap<Name, (Time, String)>, policy: &Policy) -> Self {
        Self { sites: policy.sites.iter().map(|_| Throttle::default()).collect(), last_refusals }
    }

    pub(super) fn saved(&self) -> BTreeMap<Name, (Time, String)> {
        self.last_refusals.clone()
    }

    pub(super) fn note_accepted(&mut self, site: SiteId) {
        self.sites[site].rounds = 0;
    }

    /// Launches that were sent together are throttled together, and count as one round. Otherwise
    /// one large burst would double the pause many times over.
    pub(super) fn note_throttled(&mut self, launch: &LaunchRecord, policy: &Policy, now: Time) {
        let throttle = &mut self.sites[launch.site];
        if launch.asked >= throttle.until {
            throttle.rounds += 1;
            throttle.until = now + back_off(policy.interval, throttle.rounds, LONGEST_THROTTLE);
        }
    }

    pub(super) fn note_refusal(&mut self, site: &Name, words: &str, now: Time) {
        self.last_refusals.insert(site.clone(), (now, words.to_owned()));
    }

    /// No launch is sent to the site before this time.
    pub(crate) fn until(&self, site: SiteId) -> Time {
        self.sites[site].until
    }

    pub(crate) fn last_refusal(&self, site: &Name) -> Option<&(Time, String)> {
        self.last_refusals.get(site)
    }
}
