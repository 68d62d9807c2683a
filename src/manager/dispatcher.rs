//! Carries out the planner's actions, sends their outcomes back to the leader, and decides nothing.
//!
//! A *lane* is a semaphore that bounds how many calls run at once. Each system has lanes of its
//! own, so that a slow system delays no other.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use dronekeeper_api::{DroneId, MachineRef, Mark, Name, Outcome, Site};
use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use super::{Message, RunError, Systems};
use crate::planner::{Action, Event, PerSite, Policy, SiteId};
use crate::registry::Fence;
use crate::telemetry::ActionMetrics;

pub(super) struct Dispatcher {
    systems: Systems,
    site_names: PerSite<Name>,
    metrics: ActionMetrics,
    fence: Fence,
    /// One task for each action. Dropping the set aborts them.
    tasks: JoinSet<()>,
    /// Carries outcomes to the leader. [`Dispatcher::close`] drops it, so that the leader's inbox
    /// closes when the last action has finished.
    sender: Option<mpsc::Sender<Message>>,
    /// Admits one call at a time, so that changes reach the batch system in order.
    batch_lane: Arc<Semaphore>,
    /// By site. Terminations have separate lanes, so that they never queue behind launches.
    launch_lanes: PerSite<Arc<Semaphore>>,
    terminate_lanes: PerSite<Arc<Semaphore>>,
    /// The indices of the sites that an operator has paused.
    paused: watch::Sender<Vec<SiteId>>,
    /// The drones whose terminations must go no further.
    cut_off: watch::Sender<Vec<DroneId>>,
}

impl Dispatcher {
    pub(super) fn new(
        systems: Systems,
        policy: &Policy,
        metrics: ActionMetrics,
        fence: Fence,
        sender: mpsc::Sender<Message>,
    ) -> Self {
        let lanes = || {
            policy
                .sites
                .iter()
                .map(|site| Arc::new(Semaphore::new(site.limits.concurrency)))
                .collect()
        };
        let batch_lane = Arc::new(Semaphore::new(1));
        Self {
            systems,
            site_names: policy.sites.iter().map(|site| site.name.clone()).collect(),
            metrics,
            fence,
            tasks: JoinSet::new(),
            sender: Some(sender),
            batch_lane,
            launch_lanes: lanes(),
            terminate_lanes: lanes(),
            paused: watch::Sender::default(),
            cut_off: watch::Sender::default(),
        }
    }

    /// Starts a task for `action`. `mark` is `None` only while the registry has no drones and the
    /// batch system has not been read, and the planner has no actions then.
    pub(super) fn send(&mut self, action: Action, mark: Option<&Mark>) {
        let (Some(sender), Some(mark)) = (self.sender.clone(), mark.cloned()) else { return };
        let lane = match action {
            Action::Launch(site, _) => &self.launch_lanes[site],
            Action::Withdraw(site, _) | Action::Terminate(site, _) => &self.terminate_lanes[site],
            _ => &self.batch_lane,
        };
        let (lane, systems, fence) = (lane.clone(), self.systems.clone(), self.fence.clone());
        let (site, verb, metrics) = (action.site(), action.verb(), self.metrics.clone());
        let site = site.map(|site| self.site_names[site].clone()).unwrap_or_default();
        let (paused, cut_off) = (self.paused.subscribe(), self.cut_off.subscribe());
        self.reap();
        self.tasks.spawn(async move {
            let Ok(turn) = lane.acquire().await else { return };
            tracing::debug!("{action:?}");
            let began = Instant::now();
            let event = match action {
                Action::Launch(site, launch) if paused.borrow().contains(&site) => {
                    Some(Event::HeldBack(launch.drones().collect()))
                }
                action => fence.guard(carry_out(action, &systems, &mark, cut_off)).await,
            };
            drop(turn);
            event.iter().for_each(|event| metrics.record(&site, verb, event, began.elapsed()));
            // The send fails only when the leader has stopped. The next leader then finds the
            // action's effect in its reads.
            let _ =
                sender.send(event.map_or(Message::Halt(RunError::Fenced), Message::Event)).await;
        });
    }

    /// Sets the paused sites. A launch at such a site that still waits for its lane is not made,
    /// and goes back to the planner as `Event::HeldBack`.
    pub(super) fn hold_back(&self, sites: Vec<SiteId>) {
        self.paused.send_replace(sites);
    }

    /// Abandons the calls under way that would end any of these drones.
    pub(super) fn cut_off(&self, drones: Vec<DroneId>) {
        self.cut_off.send_replace(drones);
    }

    pub(super) fn is_idle(&mut self) -> bool {
        self.reap();
        self.tasks.is_empty()
    }

    fn reap(&mut self) {
        while self.tasks.try_join_next().is_some() {}
    }

    /// Drops the actions that have not begun.
    pub(super) fn close(&mut self) {
        self.sender = None;
        let lanes = self.launch_lanes.iter().chain(&self.terminate_lanes);
        lanes.chain([&self.batch_lane]).for_each(|lane| lane.close());
    }

    /// Ends the actions under way.
    pub(super) async fn abandon(&mut self) {
        self.tasks.shutdown().await;
    }
}

async fn carry_out(
    action: Action,
    systems: &Systems,
    mark: &Mark,
    cut_off: watch::Receiver<Vec<DroneId>>,
) -> Event {
    let Systems { batch, sites } = systems;
    match action {
        Action::Launch(site, launch) => Event::Launched(
            answers(launch.drones().collect(), sites[site].launch(mark, &launch)).await,
        ),
        Action::Withdraw(site, machines) => {
            let drones = machines.iter().map(|machine| machine.drone.clone()).collect();
            Event::Finished(answers(drones, sites[site].withdraw(mark, &machines)).await)
        }
        Action::Terminate(site, machines) => {
            let drones = machines.iter().map(|machine| machine.drone.clone()).collect();
            Event::Finished(
                answers(drones, terminate(&*sites[site], mark, &machines, cut_off)).await,
            )
        }
        Action::Integrate(nodes) => {
            let (drones, nodes): (_, Vec<_>) = nodes.into_iter().unzip();
            Event::Finished(answers(drones, batch.integrate(&nodes)).await)
        }
        Action::Reserve(ends) => {
            let (drones, ends): (_, Vec<_>) = ends.into_iter().unzip();
            Event::Finished(answers(drones, batch.reserve(&ends)).await)
        }
        Action::Drain(nodes, why) => {
            let (drones, nodes): (_, Vec<_>) = nodes.into_iter().unzip();
            Event::Finished(answers(drones, batch.drain(&nodes, &why)).await)
        }
        Action::Undrain(nodes) => {
            let (drones, nodes): (_, Vec<_>) = nodes.into_iter().unzip();
            Event::Finished(answers(drones, batch.undrain(&nodes)).await)
        }
        Action::Signal(ends, signal) => {
            let (drones, ends): (_, Vec<_>) = ends.into_iter().unzip();
            Event::Finished(answers(drones, batch.signal(&ends, signal)).await)
        }
        Action::Requeue(ends) => {
            let (drones, ends): (_, Vec<_>) = ends.into_iter().unzip();
            Event::Finished(answers(drones, batch.requeue(&ends)).await)
        }
        Action::RequeueKilled(nodes) => {
            let (drones, nodes): (_, Vec<_>) = nodes.into_iter().unzip();
            Event::Finished(answers(drones, batch.requeue_killed(&nodes)).await)
        }
        Action::Remove(nodes) => {
            let (drones, nodes): (_, Vec<_>) = nodes.into_iter().unzip();
            Event::Finished(answers(drones, batch.remove(&nodes)).await)
        }
        Action::SetDown(nodes, why) => {
            let names = nodes.iter().map(|node| node.name.clone()).collect();
            Event::SlotsChanged(answers(names, batch.bench(&nodes, &why)).await)
        }
        Action::Restore(nodes) => {
            Event::SlotsChanged(answers(nodes.clone(), batch.restore(&nodes)).await)
        }
        Action::EditGate(edits) => {
            let jobs = edits.iter().map(|edit| edit.job.clone()).collect();
            Event::GateEdited(answers(jobs, batch.edit_gate(&edits)).await)
        }
        Action::Offer(offers) => Event::Offered(answer(batch.offer(&offers)).await),
        Action::Tidy(upkeep) => Event::Tidied(answer(batch.tidy(&upkeep)).await),
    }
}

/// Terminates `machines`, unless the planner cuts the call off first.
///
/// A call can take long to leave, as when it waits for an SSH login. If a node is resumed
/// meanwhile, it may get a job, which the termination would kill. So the call is dropped, where the
/// site allows that. Its outcome is unknown, as it may have taken effect already.
async fn terminate(
    site: &dyn Site,
    mark: &Mark,
    machines: &[MachineRef],
    mut cut_off: watch::Receiver<Vec<DroneId>>,
) -> Vec<Outcome> {
    let names_one = |drones: &Vec<DroneId>| machines.iter().any(|it| drones.contains(&it.drone));
    tokio::select! {
        biased;
        true = async { cut_off.wait_for(names_one).await.is_ok() }, if site.may_be_cut_off() => {
            let why = "it was cut off, as a node had been resumed meanwhile";
            vec![Outcome::Unknown(why.to_owned()); machines.len()]
        }
        outcomes = site.terminate(mark, machines) => outcomes,
    }
}

async fn answer(call: impl Future<Output = Outcome>) -> Outcome {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| no_answer())
}

/// Pairs each drone or node in `asked` with its outcome. If the adapter panics or returns too few
/// outcomes, the missing ones are unknown. Otherwise the planner would wait for them for ever.
async fn answers<Who, T>(
    asked: Vec<Who>,
    call: impl Future<Output = Vec<Outcome<T>>>,
) -> Vec<(Who, Outcome<T>)> {
    let mut outcomes = AssertUnwindSafe(call).catch_unwind().await.unwrap_or_default().into_iter();
    asked.into_iter().map(|who| (who, outcomes.next().unwrap_or_else(no_answer))).collect()
}

fn no_answer<T>() -> Outcome<T> {
    Outcome::Unknown("the adapter gave no answer".to_owned())
}
