//! The planner's view of things, for operators.

use dronekeeper_api::{MachineState, Name, Time, printable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::headroom::Limit;
use super::health::SiteHealth;
use super::source::Source;
use super::tracked::{Sighting, Tracked};
use super::tunables::LISTINGS_TO_BELIEVE_ABSENCE;
use super::{Freeze, Pause, Planner, State, facts};

/// An alarm names this many drones at most.
const EXAMPLES: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// What an operator should look into.
    pub(crate) alarms: Vec<Alarm>,
    pub(crate) sites: Vec<SiteHealth>,
    pub(crate) pauses: Vec<Pause>,
    /// A forced wind-down has yet to remove the placeholders.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_removing_placeholders: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Alarm {
    /// With `subject`, it stays the same for as long as the cause does.
    pub(crate) kind: Name,
    pub(crate) subject: Name,
    pub(crate) message: String,
}

impl Alarm {
    /// Whatever its words are there.
    pub(crate) fn is_among(&self, alarms: &[Self]) -> bool {
        alarms.iter().any(|other| (&other.kind, &other.subject) == (&self.kind, &self.subject))
    }
}

/// Jobs of one shape that wait for the same reason.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub(crate) struct WaitingJobs {
    pub(crate) count: u64,
    pub(crate) first_job: Name,
    pub(crate) request: String,
    pub(crate) code: &'static str,
    pub(crate) reason: String,
}

fn alarm(kind: &str, subject: &str, message: &str) -> Alarm {
    Alarm { kind: kind.into(), subject: subject.into(), message: printable(message) }
}

impl Planner {
    pub(crate) fn waiting(&self) -> Vec<WaitingJobs> {
        let waiting = self.outlook.waiting.iter().map(|waiting| WaitingJobs {
            count: waiting.count,
            first_job: waiting.first_id.clone(),
            request: waiting.shape.to_string(),
            code: waiting.verdict.code(),
            reason: waiting.verdict.to_string(),
        });
        waiting.collect()
    }

    pub(crate) fn report(&self, now: Time) -> Report {
        let mut alarms = Vec::new();
        alarms.extend(self.staleness("the batch system", &self.batch, now));
        let warnings = self.snapshot.warnings.iter();
        alarms.extend(warnings.map(|words| alarm("batch_system", words, words)));
        for (policy, site) in self.policy.sites.iter().zip(&self.sites) {
            let name = format!("site {}", policy.name);
            alarms.extend(self.staleness(&name, &site.source, now));
            alarms.extend(
                site.warnings.iter().map(|words| alarm("site", words, &format!("{name}: {words}"))),
            );
            if !site.strangers.is_empty() {
                let message = format!(
                    "{name} lists {}: no drone ids of its own, so left alone",
                    examples(&site.strangers)
                );
                alarms.push(alarm("stranger", &name, &message));
            }
        }
        for (name, breaker) in &self.memory.breakers {
            let state = match breaker.is_open() {
                true => "keeps failing, so only probes are launched",
                // One or two failures are soon old news.
                false if now > breaker.retry_at + self.policy.stale_after() => continue,
                false => "failed",
            };
            let next =
                (breaker.retry_at > now).then(|| format!("; next try from {}", breaker.retry_at));
            let message = format!("{name} {state}: {}{}", breaker.cause, next.unwrap_or_default());
            alarms.push(alarm("failing", name, &message));
        }
        for (shape, entry) in self.memory.backed_off.iter().filter(|(_, entry)| entry.until > now) {
            let message = format!(
                "job {} did not start on idle drones; jobs like it ({shape}) are backed off until {}",
                entry.job, entry.until
            );
            alarms.push(alarm("backed_off", shape, &message));
        }
        alarms.extend(
            self.joining_troubles().map(|(kind, words)| alarm("joined_open", &kind, &words)),
        );
        if let Some(problem) = &self.offering.problem {
            alarms.push(alarm(
                "placeholders",
                "",
                &format!("cannot keep placeholder nodes: {problem}"),
            ));
        }
        if let Some(problem) = &self.tidying.problem {
            let message = format!("cannot keep reservations and records in order: {problem}");
            alarms.push(alarm("upkeep", "", &message));
        }
        if self.is_registry_full {
            let message = "the registry's disk is full, so nothing is launched; idle drones still \
                           end. Make room there";
            alarms.push(alarm("registry_full", "", message));
        }
        if self.policy.budget.per_month.is_some_and(|budget| self.spent_this_month(now) >= budget) {
            alarms.push(alarm(
                "budget",
                "",
                "the monthly budget is spent; launches that cost money have stopped",
            ));
        }
        // A failing type has an alarm of its own, which does not come and go with each try.
        let shortfall = self.outlook.shortfall.as_ref();
        let shortfall = shortfall.filter(|limit| {
            !matches!(limit, Limit::Failing { .. } | Limit::Probing(_) | Limit::Paused(_))
        });
        if let Some(limit) = shortfall.filter(|_| self.is_below_min_cores()) {
            alarms.push(alarm("min_cores", "", &format!("the pool is below min_cores: {limit}")));
        }

        let mut troubled = self.slot_troubles();
        for tracked in self.tracked() {
            if let Some(trouble) = self.trouble(tracked, now) {
                troubled.entry(trouble).or_default().push(tracked.drone.id.as_name().clone());
            }
        }
        for (drone, cause) in self.orphans.with_causes() {
            let what = format!("{cause}; or end them yourself, and then `drain --force` them");
            troubled.entry(("orphaned", what)).or_default().push(drone.id.as_name().clone());
        }
        for ((kind, what), drones) in troubled {
            alarms.push(alarm(kind, &what, &format!("{}: {what}", examples(&drones))));
        }
        let sites = (0..self.sites.len()).map(|site| self.health(site, now)).collect();
        Report {
            alarms,
            sites,
            pauses: self.memory.pauses.in_force().cloned().collect(),
            is_removing_placeholders: self.is_wound_down_by_force()
                && self.has_placeholders_to_remove(),
        }
    }

    /// Whether more systems are stale than `last` knows of.
    pub(crate) fn has_gone_stale(&self, last: &Report, now: Time) -> bool {
        let sources = self.sites.iter().map(|site| &site.source).chain([&self.batch]);
        let stale = sources.filter_map(|source| self.staleness("", source, now));
        stale.count() > last.alarms.iter().filter(|alarm| alarm.kind == "stale").count()
    }

    fn is_below_min_cores(&self) -> bool {
        let kept =
            self.tracked().map(|it| &it.drone).filter(|drone| drone.state <= State::Available);
        kept.map(|drone| u64::from(drone.hardware.cores)).sum::<u64>() < self.policy.pool.min_cores
    }

    fn staleness(&self, name: &str, source: &Source, now: Time) -> Option<Alarm> {
        let last = source.began.unwrap_or(self.started);
        let cause = match &source.failure {
            Some(error) => error.to_string(),
            None if now.since(last) > self.policy.stale_after() => "no answer".to_owned(),
            None => return None,
        };
        Some(alarm("stale", name, &format!("the view of {name} is stale since {last}: {cause}")))
    }

    fn trouble(&self, tracked: &Tracked, now: Time) -> Option<(&'static str, String)> {
        let (drone, timeouts) = (&tracked.drone, self.policy.timeouts);
        let (in_state, is_ending) = (now.since(drone.since), drone.state == State::Terminating);
        let is_alive = tracked.node(&self.snapshot).is_some_and(facts::is_alive);
        // A drone that has moved on has got over it.
        let recent =
            tracked.attempt.as_ref().filter(|last| last.finished.is_none_or(|at| at > drone.since));
        let recent = recent.filter(|last| !last.is_deferred || in_state > timeouts.lost);
        let failure = recent.and_then(|last| Some((last.step, last.problem.as_ref()?)));
        let (kind, what) = match failure {
            _ if drone.freeze == Some(Freeze::Frozen) => (
                "frozen",
                "vanished from the batch system while still running, so their removal is frozen \
                 for timeouts.held; if they really are lost, confirm with `dronekeeper unpause`",
            ),
            _ if drone.state == State::Draining
                && tracked.node(&self.snapshot).is_some_and(|node| node.drain_would_evict) =>
            {
                (
                    "undrainable",
                    "takes jobs until it has none that a drain would evict; raise MAXJOBRETIREMENTTIME",
                )
            }
            Some((step, problem)) => {
                return Some(("action", format!("could not {}: {problem}", step.verb())));
            }
            _ if tracked.sighting == Sighting::Ambiguous && !is_ending => (
                "ambiguous",
                "matches several nodes, or shares its node; it ends once none has had a job for timeouts.held",
            ),
            _ if drone.may_be_anothers()
                && !is_ending
                && tracked.machine != Some(MachineState::Queued) =>
            {
                (
                    "unproven",
                    "taken over from TARDIS but never seen as a node, so only `drain --force DRONE` ends it",
                )
            }
            _ if tracked.is_stuck_completing(&self.policy) && !is_ending => (
                "completing",
                "does not finish completing a job, so it is no supply; it ends after timeouts.held",
            ),
            _ if drone.is_unproven()
                && !is_ending
                && tracked.machine != Some(MachineState::Queued) =>
            {
                (
                    "unproven",
                    "marked as ours but never seen as a node; it ends after timeouts.join and timeouts.held",
                )
            }
            _ if !tracked.twins.is_empty() || tracked.shares_slot && !is_ending => {
                ("twins", "has several machines, which will end together")
            }
            _ if drone.is_unreached
                && tracked.missed > 0
                && is_alive
                && in_state > timeouts.lost =>
            {
                (
                    "unlisted",
                    "is a living node that its site neither lists nor ends; if the site's keys have \
                 changed, put them back; or end it yourself, and `drain --force` it",
                )
            }
            _ if tracked.missed >= LISTINGS_TO_BELIEVE_ABSENCE && !is_ending => {
                ("unlisted", "not listed by the site")
            }
            _ if drone.state == State::Booting
                && in_state.min(now.since(tracked.last_queued)) > timeouts.join =>
            {
                ("slow", "still booting after timeouts.join")
            }
            _ if is_ending && in_state > timeouts.lost => {
                ("slow", "still not gone after timeouts.lost")
            }
            _ => return None,
        };
        Some((kind, what.to_owned()))
    }
}

/// `a, b, c and 7 more`.
pub(crate) fn examples(names: &[Name]) -> String {
    let shown = names[..names.len().min(EXAMPLES)].join(", ");
    match names.len().saturating_sub(EXAMPLES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
