use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{JobOwner, ReadError};

use super::*;
use crate::planner::model::{State, rounded};
use crate::planner::test_pool::{START, TestPool, drone, id, job_run, minutes};

/// One drone that costs 1 a minute.
fn pool() -> TestPool {
    TestPool::of(Drone { price_per_hour: 60.0, ..drone(0, State::Available) })
}

fn run(job: &str, account: &str, start: Time, end: JobEnd) -> JobRun {
    let owner = Arc::new(JobOwner { account: Some(account.into()), ..JobOwner::default() });
    JobRun { job: job.into(), owner, start: Some(start), ..job_run(0, end) }
}

fn spent(pool: &TestPool, account: &str) -> f64 {
    let all = pool.ledger.by_account(&pool.fleet, &pool.policy, pool.now);
    rounded(all.get(account).copied().unwrap_or(0.0))
}

#[test]
fn a_job_that_is_shown_again_and_again_counts_once_and_is_stored_once() {
    let mut pool = pool();
    pool.snapshot.runs = vec![run("1", "bio", START, JobEnd::Ended(START + minutes(1)))];
    assert_eq!(pool.read_for(minutes(2)).ledger.take_changes().runs.len(), 1);
    assert_eq!(pool.read_for(minutes(2)).ledger.take_changes(), BillChanges::default());
    assert_eq!(spent(&pool, "bio"), 4.0);
}

#[test]
fn a_job_that_vanishes_ends_with_the_first_whole_read_that_lacks_it() {
    let mut pool = pool();
    pool.snapshot.runs = vec![run("1", "bio", START, JobEnd::Unlimited)];
    pool.read().snapshot.runs.clear();
    pool.snapshot.partial = Some(ReadError::Unavailable("squeue failed".into()));
    pool.read_for(minutes(20)).snapshot.partial = None;
    let end = pool.read().now;
    assert_eq!(pool.read().ledger.runs[&id(0)][0].end, Some(end));
}

#[test]
fn a_day_is_billed_once_it_is_over_and_a_new_month_begins_at_nothing() {
    let mut pool = pool();
    pool.snapshot.runs = vec![run("1", "bio", START, JobEnd::Unlimited)];
    pool.now = START.month().end + minutes(10);
    let charges = pool.read().ledger.take_changes().charges;
    assert_eq!(charges.len(), 22);
    assert!(charges.iter().all(|it| it.amounts.cost == 1440.0), "{charges:?}");
    assert_eq!(pool.read().ledger.take_changes(), BillChanges::default());
    assert_eq!(spent(pool.read_for(Duration::from_secs(40)), "bio"), 11.0);
}

#[test]
fn a_stream_of_short_jobs_is_billed_as_it_goes_and_none_twice() {
    let (mut pool, second) = (pool(), Duration::from_secs(1));
    let mut charged = Vec::new();
    for cycle in 0..200 {
        for number in cycle * 10..cycle * 10 + 10 {
            let start = START + second * number;
            let job = run(&number.to_string(), "bio", start, JobEnd::Ended(start + second));
            pool.snapshot.runs.push(job);
        }
        charged.extend(pool.read().ledger.take_changes().charges);
        assert!(pool.ledger.runs[&id(0)].len() < 2 * MOST_UNBILLED_RUNS);
    }
    let drone = pool.entry().drone().clone();
    pool.ledger.close(&drone, &pool.policy, pool.now);
    charged.extend(pool.ledger.take_changes().charges);
    assert_eq!(charged.len(), 2000);
    assert_eq!(spent(&pool, "bio"), rounded(2000.0 / 60.0));
    assert!(pool.ledger.runs.is_empty());
}

#[test]
fn an_operator_can_state_what_an_account_has_spent() {
    let mut pool = pool();
    pool.snapshot.runs = vec![run("1", "bio", START, JobEnd::Unlimited)];
    let at = pool.read_for(minutes(3)).now;
    pool.order(&Order::Spent { amount: 50.0, account: Some("bio".into()), at });
    assert_eq!(spent(pool.read_for(minutes(2)), "bio"), 52.0);
}

#[test]
fn a_job_that_starts_in_the_second_of_the_drones_request_keeps_its_length() {
    let created = START + Duration::from_millis(400);
    let mut pool = TestPool::of(Drone { created, ..drone(0, State::Available) });
    pool.snapshot.runs = vec![
        run("1", "bio", START, JobEnd::Ended(START)),
        run("2", "bio", START, JobEnd::Ended(START + Duration::from_secs(3))),
    ];
    pool.read();
    let charges = pool.ledger.unbilled(pool.entry().drone(), &pool.policy, pool.now);
    let lengths = charges.iter().map(|it| it.period.end.since(it.period.start).as_millis());
    assert_eq!(Vec::from_iter(lengths), [1, 3000]);
}
