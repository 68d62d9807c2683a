//! Tags each instance of a launch with the name of its own slot. The launch cannot do that, as it
//! gives all its instances the same tags.
//!
//! The manager does not depend on these tags, so nothing waits for them.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::Tag;
use dronekeeper_api::Machine;
use tokio::time::sleep;

use crate::errors::Failure;
use crate::instances::NODE;
use crate::pace::Pace;

/// The tag that the console shows.
pub(crate) const NAME: &str = "Name";

/// The seconds to wait before each try. EC2 may deny for a minute that a new instance exists.
const PAUSES: [u64; 5] = [0, 2, 8, 30, 60];

pub(crate) async fn tag_each(
    client: Client,
    pace: Arc<Pace>,
    mut machines: Vec<Machine>,
    sets_name: bool,
) {
    let mut last_failure = None;
    for pause in PAUSES {
        sleep(Duration::from_secs(pause)).await;
        for machine in std::mem::take(&mut machines) {
            let (Some(id), Some(node)) = (&machine.remote_id, &machine.node) else { continue };
            let keys = [NODE].into_iter().chain(sets_name.then_some(NAME));
            let tags = keys.map(|key| Tag::builder().key(key).value(node.as_str()).build());
            let request =
                client.create_tags().resources(id.as_str()).set_tags(Some(tags.collect()));
            pace.tag().await;
            if let Err(error) = request.send().await {
                last_failure = Some(Failure::from(error).message);
                machines.push(machine);
            }
        }
        if machines.is_empty() {
            return;
        }
    }
    let (count, cause) = (machines.len(), last_failure.unwrap_or_default());
    tracing::warn!("could not tag {count} of the new instances with their node's name: {cause}");
}
