//! Finds out which spot instances EC2 is about to take back.
//!
//! An instance shows nothing of that beforehand, but its spot request does. One call asks for all the
//! requests that have such a status.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::SpotInstanceRequest;
use dronekeeper_api::{Listing, MachineRef, Name, Time};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::errors::Failure;
use crate::{PAGE, filter};

/// A request may go straight to a status that says "terminated" while its instance still runs.
const STATUSES: [&str; 5] = [
    "marked-for-termination",
    "instance-terminated-by-price",
    "instance-terminated-no-capacity",
    "instance-terminated-capacity-oversubscribed",
    "instance-terminated-by-experiment",
];
/// How long an instance runs on after its notice.
const NOTICE: Duration = Duration::from_mins(2);
/// The listing that waits for this call is worth more than the call.
const LONGEST_CALL: Duration = Duration::from_secs(5);
/// Each refused call is an entry in the account's audit log.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(crate) struct Notices {
    /// When each instance will be taken. EC2 takes no notice back, so these outlast a failed call.
    ends: Mutex<BTreeMap<Name, Time>>,
    refusal: Mutex<Option<(Instant, Failure)>>,
}

impl Notices {
    /// After a start, the first call may fail, and the notices must not then seem withdrawn.
    pub(crate) fn recall(&self, machines: &[MachineRef]) {
        self.ends
            .lock()
            .extend(machines.iter().filter_map(|it| it.remote_id.clone().zip(it.notice)));
    }

    /// Gives the listing's machines their notices. EC2 is asked only if it `has_spot` instances that live.
    pub(crate) async fn add_to(&self, listing: &mut Listing, has_spot: bool, client: &Client) {
        let mut fresh = BTreeMap::new();
        if has_spot {
            match self.read_unless_refused(client).await {
                Ok(read) => fresh = read,
                Err(failure) => listing.warnings.push(unseen(&failure)),
            }
        }
        let mut ends = self.ends.lock();
        // A request's status changes again when the instance ends, and the first time is the true one.
        fresh.append(&mut ends);
        for machine in &mut listing.machines {
            if let Some((id, end)) =
                machine.remote_id.as_ref().and_then(|id| fresh.remove_entry(id))
            {
                machine.notice = Some(end);
                ends.insert(id, end);
            }
        }
    }

    async fn read_unless_refused(&self, client: &Client) -> Result<BTreeMap<Name, Time>, Failure> {
        let refusal =
            self.refusal.lock().clone().filter(|(at, _)| at.elapsed() < PAUSE_AFTER_REFUSAL);
        if let Some((_, failure)) = refusal {
            return Err(failure);
        }
        let result = read(client).await;
        let refusal = result.as_ref().err().filter(|failure| failure.is_forbidden());
        *self.refusal.lock() = refusal.map(|failure| (Instant::now(), failure.clone()));
        result
    }
}

pub(crate) fn unseen(failure: &Failure) -> String {
    format!("spot notices cannot be seen: {}", failure.message)
}

/// All in the account and the region, by instance.
pub(crate) async fn read(client: &Client) -> Result<BTreeMap<Name, Time>, Failure> {
    const CALL: &str = "ec2:DescribeSpotInstanceRequests";
    let request =
        client.describe_spot_instance_requests().filters(filter("status-code", &STATUSES));
    let all = timeout(
        LONGEST_CALL,
        request.max_results(PAGE).into_paginator().items().send().try_collect(),
    )
    .await;
    let all = all.map_err(|_| Failure::unanswered(CALL))?.map_err(Failure::of(CALL))?;
    Ok(all.iter().filter_map(notice).collect())
}

fn notice(request: &SpotInstanceRequest) -> Option<(Name, Time)> {
    let status =
        request.status().filter(|it| it.code().is_some_and(|code| STATUSES.contains(&code)))?;
    let given = status.update_time().and_then(|time| time.to_millis().ok()).map(Time::from_millis);
    Some((request.instance_id()?.into(), given.unwrap_or(Time::NEVER).min(Time::now()) + NOTICE))
}
