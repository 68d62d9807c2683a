//! Pins the JSON in which the registry keeps the planner's types.
//!
//! Every field below has a value other than its default. So a field that is renamed in the code
//! without `#[serde(rename)]` is lost on the way through, and the test fails.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::SavedState;
use crate::planner::billing::Run;
use crate::planner::model::{Drone, Order, Reason, State};
use crate::planner::status::Report;

const THEN: &str = "2026-01-10T12:00:00Z";

#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(stored: Value) {
    let read: T = serde_json::from_str(&stored.to_string()).unwrap();
    assert_eq!(serde_json::to_value(read).unwrap(), stored);
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace()
}

#[test]
fn a_drone_keeps_every_field() {
    assert_round_trip::<Drone>(json!({
        "id": "aws-0000000002", "site": "aws", "machine_type": "large", "serial": 7,
        "state": "draining", "reason": {"drained_by_other": "bad disk"},
        "since": THEN, "created": THEN, "joined": THEN, "idle_since": THEN, "expires": THEN,
        "hardware": {
            "cores": 8, "memory": "32GiB", "gpus": 1, "gpu_type": "a100", "features": ["fast"],
            "weight": 10,
        },
        "price_per_hour": 0.5,
        "batch": {
            "first": "aws-0000000001", "count": 2, "accept_fewer": true, "place": "spot",
            "joins_drained": true, "is_for_one_job": true,
        },
        "listed_price": {"key": "c5.large spot", "is_known": true, "earlier": [[THEN, null], [THEN, 0.25]]},
        "notice": {
            "given": THEN, "ends": THEN, "replacement": "aws-0000000003", "was_signalled": true,
            "was_requeued": true, "lost_core_hours": 1.5,
        },
        "withdrawn_notice": {"given": THEN, "ends": THEN, "was_signalled": true, "was_requeued": true},
        "awaits_jobs_until": THEN,
        "remote_id": "i-1", "address": "10.0.0.2", "node": "cloud2", "daemons": ["slot1@cloud2"],
        "is_slot": true, "is_inherited": true, "has_unique_id": true,
        "dismissed": "suspended", "ordered": {"by": "root", "is_forced": true},
        "make": "0123456789abcdef",
        "listed": true, "is_unreached": true, "has_run": true, "seen_as_node": true,
        "timers": {
            "silent": "1m", "held": "2m", "is_held_by_other": true, "completing": "3m",
            "unlisted": "4m",
        },
        "freeze": "confirmed", "late_change_until": THEN,
        "machine_ended": THEN, "billed_until": THEN,
    }));
}

#[test]
fn a_run_keeps_every_field() {
    assert_round_trip::<Run>(json!({
        "job": {"id": "17_2", "user": "ada", "account": "bio"},
        "cores": 2.0, "gpus": 0.5, "start": THEN, "end": THEN, "killed_by": 15,
    }));
}

#[test]
fn the_saved_state_keeps_every_field() {
    let pause =
        |site: Value| json!({"site": site, "by": "root", "since": THEN, "winding_down": true});
    assert_round_trip::<SavedState>(json!({
        "demand": 12.5,
        "catalogues": {"aws": {
            "prices": {"c5.large on-demand": 0.1}, "zones": {"subnet-1": "eu-west-1a"},
            "sizes": {"c5.large": {"cores": 2, "threads_per_core": 2, "memory": "3635MiB", "gpus": 0}},
        }},
        "spent": {"month": THEN, "on_ended_drones": 3.25, "day": [THEN, 1.5], "unknown_before": THEN},
        "cut_off": THEN,
        "accounts": {"month": THEN, "charged": {"bio": 2.5}},
        "breakers": {"aws/large in spot": {
            "failures": 3, "rounds": 2, "has_duds": true, "failed_at": THEN, "retry_at": THEN,
            "cause": "no capacity", "make": "0123456789abcdef",
        }},
        "last_refusals": {"aws": [THEN, "no capacity"]},
        "refused": {"aws-0000000003": THEN},
        "backed_off": {"4 cores, 8GiB": {"strikes": 2, "until": THEN, "job": "17"}},
        "lessons": {"0123456789abcdef/ada/bio/normal": {
            "user": "ada", "job": "18", "request": "2 cores", "avoids_own_nodes": true,
            "avoids_busy_drones": true, "started_on": ["aws/small"],
            "back_offs": {"aws/large": {"tries": 1, "since": THEN, "until": THEN, "spec_hash": "0123456789abcdef"}},
        }},
        "node_sizes": {"aws/large": {
            "cores": 4, "memory_mib": 3700, "gpus": 0, "spec_hash": "0123456789abcdef", "until": THEN,
            "only_drone": "aws-0000000003", "is_in_doubt": true,
        }},
        "joined_open": {"hpc/pilot": true},
        "lacks_limits": true,
        "slots": {
            "wakes": {"cloud1": {
                "since": THEN, "jobs": ["17"], "is_confirmed": true, "was_tried": true,
            }},
            "taken_out": {"cloud2": "Epilog error"},
            "benches": {"cloud3": {
                "why": "no capacity", "until": THEN, "is_unannounced": true,
                "is_unfit_for_its_job": true, "has_lost_its_machine": true, "lost_after": THEN,
                "late_change_until": THEN,
            }},
        },
        "pauses": {"all": pause(Value::Null), "sites": {"aws": pause("aws".into())}, "is_forced": true},
        "whereabouts": {"aws": "ec2 eu-west-1"},
    }));
}

#[test]
fn states_reasons_and_orders_keep_their_words() {
    let states = "requested booting integrating available draining drained terminating";
    words(states).for_each(|state| assert_round_trip::<State>(json!(state)));

    let plain = "jobs_wait high_allocation min_cores woken probe adopted inherited launched found
        found_after_refusal running joined needed_again resumed still_drained idle low_utilisation
        above_limit lifetime outdated suspended resume_timed_out job_incomplete no_slot never_listed
        never_started never_joined never_booted never_seen end_not_reserved ambiguous
        stuck_completing lost twins unused dearer over_budget unpriced warm replacement other_zone notice closed";
    words(plain).for_each(|reason| assert_round_trip::<Reason>(json!(reason)));
    let with_text =
        "ordered forced drained_by_other unusable abandoned machine_failed machine_gone refused";
    words(with_text).for_each(|reason| assert_round_trip::<Reason>(json!({reason: "text"})));

    assert_round_trip::<Vec<Order>>(json!([
        {"confirm_lost": ["aws-0000000001"]}, {"drain": []}, {"force": []},
        {"pause": "aws"}, {"unpause": null}, "wind_down", "forced_wind_down",
        {"spent": {"amount": 2.5, "account": "bio", "at": THEN}},
    ]));
}

#[test]
fn a_report_keeps_its_kinds_of_alarm_and_health() {
    let kinds = "action ambiguous backed_off batch_system benched budget completing failing frozen
        joined_open min_cores orphaned placeholders registry_full registry_loss reload sink site slow
        stale stranger taken_out twins undersized undrainable unlisted unproven unserved upkeep
        account_budget budget_forecast budget_overrun budget_warning gate spending_unknown";
    let alarm = |kind| json!({"kind": kind, "subject": "aws", "message": "text"});
    let site = |health| {
        json!({
            "name": "aws", "health": health, "last_refusal": "no capacity", "refused_at": THEN,
            "next_try": THEN,
        })
    };
    assert_round_trip::<Report>(json!({
        "alarms": words(kinds).map(alarm).collect::<Vec<_>>(),
        "sites": words("ok degraded failing paused unreadable").map(site).collect::<Vec<_>>(),
        "pauses": [{"site": null, "by": "root", "since": THEN, "winding_down": false}],
        "is_removing_placeholders": true, "is_taking_jobs_back": true,
    }));
}

#[test]
fn a_report_with_words_of_a_later_release_can_be_read() {
    let report: Report = serde_json::from_value(json!({
        "alarms": [{"kind": "new", "subject": "", "message": "text"}],
        "sites": [{"name": "aws", "health": "new"}],
    }))
    .unwrap();
    assert_eq!((&*report.alarms[0].message, &*report.sites[0].name), ("text", "aws"));
}
