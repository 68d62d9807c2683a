//! `plan`: one cycle of the real planner, which is neither committed nor carried out.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Scope, Time, hostlist, printable};
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::output::{or_dash, print, print_json, sites_table, table};
use super::{Failure, Format, Presence, stored};
use crate::config::Config;
use crate::manager::{Systems, check_name, mark_for, resume};
use crate::planner::{
    Action, Changes, Drone, Event, Plan, Planner, Reason, Report, State, rounded,
};
use crate::registry::{Registry, Stored};

#[derive(Serialize)]
struct Launching<'a> {
    site: &'a Name,
    machine_type: &'a Option<Name>,
    count: u64,
    cost_per_hour: f64,
    reason: String,
}

#[derive(Serialize)]
struct Moving<'a> {
    id: &'a Name,
    site: &'a Name,
    machine_type: &'a Option<Name>,
    reason: String,
}

#[derive(Serialize)]
struct SetDown<'a> {
    nodes: Vec<Name>,
    reason: &'a str,
}

#[derive(Serialize)]
struct Edited<'a> {
    job: &'a Name,
    count: u64,
}

pub(super) struct DryRun {
    pub(super) planner: Planner,
    plan: Plan,
    now: Time,
    pub(super) manager: Presence,
}

pub(super) async fn dry_run(config: &Config) -> Result<DryRun, Failure> {
    let systems = Systems::of(config)?;
    // The orders are read before the drones. If a manager takes an order between the two reads,
    // this plan applies it a second time. The other way round, it would miss the order.
    let orders = match Registry::open_existing(&config.settings.registry).await? {
        Some(mut registry) => registry.orders().await?,
        None => Vec::new(),
    };
    let (mut found, manager) = stored(config).await?;
    check_name(config, &found)?;
    let known = found.mark.take().filter(|_| !found.drones.is_empty());
    let mark = mark_for(&config.name, systems.batch.cluster().await?, known.as_ref())?;
    let (mut planner, _) = resume(config, Stored { mark: Some(mark.clone()), ..found }, &systems)?;
    let listings = join_all(systems.sites.iter().map(|site| site.list(&mark))).await;
    let snapshot = systems.batch.read(Scope::Everything).await?;
    snapshot.partial.clone().map_or(Ok(()), Err)?;

    let now = Time::now();
    for (site, listing) in config.policy.sites.keys().zip(listings) {
        planner.observe(Event::Listing(site, listing), now);
    }
    planner.observe(Event::Snapshot(Ok(snapshot)), now);
    for given in orders.into_iter().filter(|given| given.taken.is_none()) {
        planner.observe(Event::Order(given.order, given.giver.into()), now);
    }
    Ok(DryRun { plan: planner.plan(now), planner, now, manager })
}

pub(super) async fn run(config: &Config, format: Format) -> Result<(), Failure> {
    let DryRun { planner, plan: Plan { changes, actions, .. }, now, .. } = dry_run(config).await?;
    let set_down = set_downs(&actions);
    let launch = launches(&changes);
    let (drain, undrain) = (
        moves(&changes, |to, why| to == State::Draining || *why == Reason::Closed),
        moves(&changes, |_, why| *why == Reason::NeededAgain),
    );
    let status = planner.status();
    let (waiting, Report { alarms, sites, pauses, .. }) = (status.waiting(), status.report(now));
    let hourly = |counts: fn(&Drone) -> bool| {
        rounded(planner.drones().filter(|drone| counts(drone)).map(Drone::cost_per_hour).sum())
    };
    let added = rounded(launch.iter().map(|launch| launch.cost_per_hour).sum());
    let (total, after_drains) = (hourly(|_| true), hourly(|drone| drone.state < State::Draining));
    let spent = status.costs(now).this_month;
    let (admit, take_back) = (gate_edits(&actions, true), gate_edits(&actions, false));

    if format.json {
        return print_json(&json!({
            "launch": launch,
            "drain": drain,
            "undrain": undrain,
            "set_down": set_down,
            "admit": admit,
            "take_back": take_back,
            "waiting": waiting,
            "cost_per_hour": {"added": added, "total": total, "after_drains": after_drains},
            "spent_this_month": spent,
            "sites": sites,
            "pauses": pauses,
            "alarms": alarms,
        }));
    }
    let mut parts = Vec::new();
    let mut section = |title: &str, header: &[&str], rows: Vec<Vec<String>>| {
        parts.extend((!rows.is_empty()).then(|| format!("{title}\n{}", table(header, rows))));
    };
    let launch_row = |launch: &Launching<'_>| {
        let (machine_type, cost) =
            (or_dash(launch.machine_type.as_ref()), format!("{:.2}", launch.cost_per_hour));
        vec![
            launch.count.to_string(),
            launch.site.to_string(),
            machine_type,
            cost,
            launch.reason.clone(),
        ]
    };
    section(
        "Would launch:",
        &["COUNT", "SITE", "TYPE", "COST/H", "REASON"],
        launch.iter().map(launch_row).collect(),
    );
    let move_row = |drone: &Moving<'_>| {
        vec![drone.id.to_string(), or_dash(drone.machine_type.as_ref()), drone.reason.clone()]
    };
    section("Would undrain:", &["DRONE", "TYPE", "REASON"], undrain.iter().map(move_row).collect());
    section("Would drain:", &["DRONE", "TYPE", "REASON"], drain.iter().map(move_row).collect());
    let down_row =
        |nodes: &SetDown<'_>| vec![hostlist::compress(&nodes.nodes), nodes.reason.to_owned()];
    section("Would set down:", &["NODES", "REASON"], set_down.iter().map(down_row).collect());
    let job_row = |jobs: &Edited<'_>| vec![jobs.job.to_string(), jobs.count.to_string()];
    section("Would admit to the drones:", &["JOB", "TASKS"], admit.iter().map(job_row).collect());
    section("Would take back:", &["JOB", "TASKS"], take_back.iter().map(job_row).collect());
    let waiting = waiting.into_iter().map(|jobs| {
        let says = or_dash(jobs.scheduler.words().as_ref());
        vec![jobs.count.to_string(), jobs.first_job.into(), jobs.request, jobs.reason, says]
    });
    let header = ["JOBS", "FIRST", "EACH ASKS FOR", "REASON", "THE BATCH SYSTEM SAYS"];
    section("Waiting jobs:", &header, waiting.collect());
    section(
        "Alarms:",
        &["ALARM", "DETAIL"],
        alarms.into_iter().map(|alarm| vec![alarm.kind.to_string(), alarm.message]).collect(),
    );
    parts.extend((!sites.is_empty()).then(|| sites_table(&sites)));
    parts.extend(pauses.iter().map(|pause| printable(&format!("Note: {pause}."))));
    if launch.is_empty() && drain.is_empty() && undrain.is_empty() {
        parts.insert(0, "Nothing would be launched or drained.".to_owned());
    }
    parts.push(format!(
        "Cost per hour: {total:.2}, of which {added:.2} is new; {after_drains:.2} once the draining drones \
         have ended. Spent this month: {spent:.2}."
    ));
    print(&parts.join("\n\n"))
}

fn launches(changes: &Changes) -> Vec<Launching<'_>> {
    let mut groups = BTreeMap::new();
    let requested = changes.transitions.iter().filter(|step| step.to == Some(State::Requested));
    let prices: BTreeMap<_, _> =
        changes.changed.iter().map(|it| (&it.id, it.price_per_hour)).collect();
    for step in requested {
        let Some(price) = prices.get(&step.drone) else { continue };
        let group = groups.entry((&step.site, &step.machine_type)).or_insert_with(|| Launching {
            site: &step.site,
            machine_type: &step.machine_type,
            count: 0,
            cost_per_hour: 0.0,
            reason: step.reason.to_string(),
        });
        group.count += 1;
        group.cost_per_hour = rounded(group.cost_per_hour + price);
    }
    groups.into_values().collect()
}

fn set_downs(actions: &[Action]) -> Vec<SetDown<'_>> {
    let set_downs = actions.iter().filter_map(|action| {
        let Action::SetDown(nodes, reason) = action else { return None };
        let mut nodes: Vec<Name> = nodes.iter().map(|node| node.name.clone()).collect();
        hostlist::sort(&mut nodes);
        Some(SetDown { nodes, reason })
    });
    set_downs.collect()
}

fn gate_edits(actions: &[Action], is_admitted: bool) -> Vec<Edited<'_>> {
    let edits = actions
        .iter()
        .flat_map(|it| if let Action::EditGate(edits) = it { &edits[..] } else { &[] });
    edits
        .filter(|it| it.is_admitted == is_admitted)
        .map(|it| Edited { job: &it.job, count: it.count })
        .collect()
}

fn moves(changes: &Changes, is_wanted: fn(State, &Reason) -> bool) -> Vec<Moving<'_>> {
    let wanted = changes
        .transitions
        .iter()
        .filter(|step| step.to.is_some_and(|to| is_wanted(to, &step.reason)));
    let moving = wanted.map(|step| Moving {
        id: step.drone.as_name(),
        site: &step.site,
        machine_type: &step.machine_type,
        reason: step.reason.to_string(),
    });
    moving.collect()
}
