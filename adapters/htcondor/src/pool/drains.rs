//! Drains startds, and takes drains back. A drain evicts a job once its retirement time is up, so
//! we must know of each drain of ours, even while the collector lags behind.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Command, Executor, Name, Outcome};
use futures_util::StreamExt;
use futures_util::stream::iter;

use super::Pool;
use super::slots::{Drain, GRACE_LEFT, Slot};

/// `condor_drain` takes one startd at a time.
const DRAINS_AT_ONCE: usize = 8;

/// Our last drain or cancellation for each startd, kept until the collector shows it.
pub(super) type Unseen = BTreeMap<Name, Change>;

#[derive(Clone)]
pub(super) enum Change {
    Drained,
    /// We have cancelled the drain. This holds the drain's id, if the collector had shown it.
    TakenBack(Option<Name>),
}

impl Pool {
    /// Corrects the slots by what we have done since their ads were sent.
    pub(super) fn catch_up(&self, slots: &mut [Slot]) {
        let at_risk = slots.iter().filter(|slot| slot.drain_would_evict(self.margin));
        let at_risk: BTreeSet<Name> = at_risk.map(|slot| slot.startd().into()).collect();
        let (mut unseen, mut still_unseen) = (self.unseen.lock(), BTreeSet::new());
        for slot in slots {
            let startd = Name::new(slot.startd());
            match (unseen.get(&startd), &slot.drain) {
                (Some(Change::TakenBack(request)), Some(drain)) if drain.request == *request => {
                    slot.drain = None;
                }
                // An ad from before the drain cannot prove the node empty: a job may have started
                // in between. Shown as drained, the node could be ended under that job. So the
                // drain is shown only when it is about to evict a job, and has to be taken back.
                (Some(Change::Drained), None) => {
                    let drain = || Drain { request: None, reason: self.signature.as_str().into() };
                    slot.drain = at_risk.contains(&startd).then(drain);
                }
                _ => continue,
            }
            still_unseen.insert(startd);
        }
        unseen.retain(|startd, _| still_unseen.contains(startd));
    }

    pub(super) async fn begin_drains(&self, nodes: &[Name], why: &str) -> Vec<Outcome> {
        // The startd accepts the drain only if this holds: each slot has no job, or its job has
        // more than `margin` left before a drain would evict it. The startd itself checks that, so
        // a job that began after our last read is safe too.
        let is_safe = format!(
            r#"State =!= "Claimed" || Activity =?= "Idle" || Activity =?= "Cleaning" || {GRACE_LEFT} > {}"#,
            self.margin.as_secs()
        );
        let reason = format!("{} {why}", self.signature);
        let options = ["-graceful", "-start", "false", "-check", &is_safe, "-reason", &reason]
            .map(str::to_owned);
        let begin = |slot: &Slot| slot.drain.is_none().then(|| (options.to_vec(), Change::Drained));
        self.for_startds(nodes, begin).await
    }

    pub(super) async fn cancel_drains(&self, nodes: &[Name]) -> Vec<Outcome> {
        let cancel = |slot: &Slot| {
            let drain =
                slot.drain.as_ref().filter(|drain| drain.reason.starts_with(&self.signature))?;
            let which = drain.request.iter().flat_map(|request| ["-request-id", request]);
            let options = ["-cancel"].into_iter().chain(which).map(str::to_owned).collect();
            Some((options, Change::TakenBack(drain.request.clone())))
        };
        self.for_startds(nodes, cancel).await
    }

    /// Runs `condor_drain` for each startd of the nodes for which `order` gives options.
    async fn for_startds(
        &self,
        nodes: &[Name],
        order: impl Fn(&Slot) -> Option<(Vec<String>, Change)>,
    ) -> Vec<Outcome> {
        let (collector, (_, slots)) = match self.ask_a_collector(|it| self.slots(it)).await {
            Ok(found) => found,
            Err(error) => return vec![Outcome::Unknown(error.to_string()); nodes.len()],
        };
        let places: BTreeMap<&str, usize> = nodes.iter().map(Name::as_str).zip(0..).collect();
        let (mut seen, mut orders) = (BTreeSet::new(), Vec::new());
        for slot in slots.iter().filter(|slot| !slot.name.starts_with('-')) {
            if let Some(&place) = places.get(slot.node_name())
                && seen.insert(slot.startd())
                && let Some((options, change)) = order(slot)
            {
                let command = collector.command(Command::change("condor_drain")).args(options);
                let command = command.args([slot.name.as_str()]);
                orders.push((place, command, Name::new(slot.startd()), change));
            }
        }
        let runs = iter(orders).map(|(place, command, startd, change)| async move {
            let outcome = match self.executor.run(&command).await {
                Ok(output) if output.code == 0 => {
                    self.unseen.lock().insert(startd, change);
                    Outcome::Done(())
                }
                Ok(output) if output.stderr.contains("already in progress") => Outcome::Done(()),
                Ok(output) => Outcome::Unknown(output.complaint("condor_drain")),
                Err(error) => Outcome::Unknown(error.to_string()),
            };
            (place, outcome)
        });
        let mut outcomes = vec![Outcome::Done(()); nodes.len()];
        for (place, outcome) in runs.buffer_unordered(DRAINS_AT_ONCE).collect::<Vec<_>>().await {
            if outcome.problem().is_some() {
                outcomes[place] = outcome;
            }
        }
        outcomes
    }
}
