//! Ends instances in bulk.
//!
//! A single instance that is unknown, protected or forbidden makes the call fail, though EC2 may have
//! ended some of the others. Ending them again does no harm, so a failed batch is halved again and
//! again, until the instance at fault is alone and the others have been ended.

use std::collections::BTreeMap;

use aws_sdk_ec2::Client;
use dronekeeper_api::{Name, Outcome};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::errors::Failure;
use crate::pace::{LONGEST_TERMINATION_DELAY, Pace};

#[derive(Default)]
pub(crate) struct Terminator {
    /// For each instance whose termination was throttled, the size of the batch that it was in. The
    /// next try resumes with batches of that size. If each try began with the whole batch again, a
    /// search that takes longer than one try would never finish.
    put_off: Mutex<BTreeMap<Name, usize>>,
}

impl Terminator {
    pub(crate) async fn terminate<'a>(
        &self,
        client: &Client,
        pace: &Pace,
        ids: &[&'a Name],
    ) -> BTreeMap<&'a Name, Outcome> {
        let deadline = Instant::now() + LONGEST_TERMINATION_DELAY;
        let mut by_size: BTreeMap<usize, Vec<&Name>> = BTreeMap::new();
        for &id in ids {
            by_size
                .entry(self.put_off.lock().remove(id).unwrap_or(usize::MAX))
                .or_default()
                .push(id);
        }
        let mut batches: Vec<_> =
            by_size.iter().flat_map(|(&size, ids)| ids.chunks(size)).collect();

        let mut outcomes = BTreeMap::new();
        while let Some(batch) = batches.pop() {
            let call = async {
                pace.terminate(batch.len(), deadline).await?;
                let ids = batch.iter().map(|id| id.to_string()).collect();
                Ok::<_, Failure>(
                    client.terminate_instances().set_instance_ids(Some(ids)).send().await?,
                )
            };
            let outcome = match call.await {
                Ok(_) => Outcome::Done(()),
                Err(failure) if failure.may_blame_one_instance() && batch.len() > 1 => {
                    pace.not_terminated(batch.len());
                    batches.extend(<[_; 2]>::from(batch.split_at(batch.len() / 2)));
                    continue;
                }
                Err(failure) if failure.is_not_found() => Outcome::Done(()),
                Err(failure) if failure.is_throttled() => {
                    self.put_off.lock().extend(batch.iter().map(|&id| (id.clone(), batch.len())));
                    failure.outcome()
                }
                Err(failure) => failure.outcome(),
            };
            outcomes.extend(batch.iter().map(|&id| (id, outcome.clone())));
        }
        outcomes
    }
}
