//! What `check --connect` tries, without changing anything.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{DroneId, Finding, Hardware, Launch, Mark, Name, ReadError};

use crate::config::{MachineConfig, Market};
use crate::errors::Failure;
use crate::iam::SPOT_ROLE;
use crate::{Ec2, notices};

impl Ec2 {
    /// Tries each of the type's instance types, subnets and markets at least once.
    pub(crate) async fn try_launches(
        &self,
        mark: &Mark,
        name: &Name,
        machine: &MachineConfig,
    ) -> Result<(), ReadError> {
        let (mut tried, mut has_passed, mut shortage) = (BTreeSet::new(), false, None);
        for (place, choice) in machine.places() {
            let parts =
                [choice.instance_type, choice.subnet.unwrap_or_default(), choice.market.word()];
            if !parts.map(|part| tried.insert(part)).contains(&true) {
                continue;
            }
            let why = |failure: Failure| {
                ReadError::Unavailable(format!(
                    "could not launch {name} ({}): {}",
                    place.name, failure.message
                ))
            };
            match self.dry_run(mark, name, &place.name).await {
                Err(failure) if failure.is_shortage() => shortage = Some(why(failure)),
                Err(failure) if !failure.is_dry_run() => return Err(why(failure)),
                _ => has_passed = true,
            }
        }
        shortage.filter(|_| !has_passed).map_or(Ok(()), Err)
    }

    async fn dry_run(&self, mark: &Mark, machine_type: &Name, place: &Name) -> Result<(), Failure> {
        let launch = Launch {
            first: DroneId::new(&self.name, 0),
            count: 1,
            slots: Vec::new(),
            accept_fewer: false,
            machine_type: machine_type.clone(),
            hardware: Hardware::default(),
            boot_time: Duration::ZERO,
            place: Some(place.clone()),
            is_repeat: false,
            joins_drained: false,
            burst_partition: None,
        };
        self.request(mark, &launch).await?.set_client_token(None).dry_run(true).send().await?;
        Ok(())
    }

    /// A dry run need not show either of the things that only spot instances need.
    pub(crate) async fn inspect_spot(&self) -> Vec<Finding> {
        if self.machine_types.values().all(|(machine, _)| machine.market != Market::Spot) {
            return Vec::new();
        }
        let clients = self.clients().await;
        let role = clients
            .iam()
            .get_role()
            .role_name(SPOT_ROLE)
            .send()
            .await
            .map_err(Failure::of("iam:GetRole"));
        let role = match role {
            Ok(_) => Finding::ok("spot role", format!("{SPOT_ROLE} exists")),
            Err(failure) if failure.is_no_such_entity() => Finding::failure(
                "spot role",
                format!(
                    "the account lacks {SPOT_ROLE}; make it with `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`"
                ),
            ),
            Err(failure) => Finding::warning(
                "spot role",
                format!("cannot tell whether {SPOT_ROLE} exists: {}", failure.message),
            ),
        };
        let notices = match notices::read(&clients.ec2).await {
            Ok(_) => Finding::ok("spot notices", "can be seen".to_owned()),
            Err(failure) => Finding::warning("spot notices", notices::unseen(&failure)),
        };
        vec![role, notices]
    }
}
