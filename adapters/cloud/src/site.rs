//! A site that never makes a drone twice, and leaves nothing of a machine that found no room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dronekeeper_api::{
    Context, DroneId, Inheritance, Invalid, Launch, Listing, Machine, MachineRef, MachineState,
    Mark, Name, Outcome, ReadError, RefusalKind, Site, SiteLimits, Time, is_address, is_plain_name,
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::config::UserData;
use crate::{MachineConfig, Order, Placement, Provider, Receipt, Vm};

/// How long a launch waits for the cloud to find a host. A scheduler decides within seconds, and a
/// later failure shows in the listing.
const LONGEST_PLACEMENT: Duration = Duration::from_secs(15);
const FIRST_LOOK: Duration = Duration::from_millis(200);

/// A site of virtual machines.
pub struct Cloud<P> {
    name: Name,
    provider: P,
    types: BTreeMap<Name, (MachineConfig, UserData)>,
    timeout: Duration,
    inheritance: Inheritance,
    /// The recent launches by drone, each with the time at which it ended, or `None` while it is
    /// under way. `list` uses this to hide their machines.
    launches: Mutex<BTreeMap<DroneId, Option<Time>>>,
}

/// Records the end of a launch when dropped, so also if the launch is cut off.
struct UnderWay<'a, P>(&'a Cloud<P>, &'a DroneId);

impl<P> Drop for UnderWay<'_, P> {
    fn drop(&mut self) {
        self.0.launches.lock().insert(self.1.clone(), Some(Time::now()));
    }
}

impl<P> Cloud<P> {
    /// The batches are small, because each machine needs calls of its own.
    pub const LIMITS: SiteLimits =
        SiteLimits { launch_batch: 1, terminate_batch: 4, concurrency: 16 };
}

impl<P: Provider + 'static> Cloud<P> {
    /// Reads the machine types' user data, and makes the site called `context.name`.
    pub fn site(
        provider: P,
        machines: &BTreeMap<Name, MachineConfig>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let load = |(name, kind): (&Name, &MachineConfig)| {
            let user_data = kind
                .load(P::MAX_USER_DATA, P::METADATA_SERVER)
                .map_err(|error| error.within(&["machine_types", name]))?;
            Ok((name.clone(), (kind.clone(), user_data)))
        };
        Ok(Arc::new(Self {
            name: context.name.clone(),
            provider,
            types: machines.iter().map(load).collect::<Result<_, Invalid>>()?,
            timeout: context.timeout,
            inheritance: Inheritance::default(),
            launches: Mutex::default(),
        }))
    }

    async fn read(&self, mark: &Mark) -> Result<Vec<Machine>, ReadError> {
        let (prefix, all) =
            (mark.prefix(&self.name), timeout(self.timeout, self.provider.machines()).await);
        let all =
            all.map_err(|_| ReadError::Unavailable("the listing took too long".to_owned()))??;
        Ok(all.into_iter().filter_map(|vm| self.recognise(vm, &prefix)).collect())
    }

    fn recognise(&self, vm: Vm, prefix: &str) -> Option<Machine> {
        let machine = match vm.owner.strip_prefix(prefix) {
            Some(kind) => Machine {
                machine_type: Some(kind.into()),
                ..Machine::labelled(&vm.label, vm.state)?
            },
            None => {
                let by_name = || self.inheritance.named(&vm.label, vm.state);
                self.inheritance.machine(&vm.id, vm.state).or_else(by_name)?
            }
        };
        let kind = machine.machine_type.as_ref().and_then(|name| self.types.get(name));
        let network = kind.and_then(|(keys, _)| keys.address_from.as_ref());
        let address = vm
            .addresses
            .into_iter()
            .find(|(name, address)| Some(name) == network && is_address(address));
        Some(Machine {
            remote_id: Some(vm.id),
            address: address.map(|(_, address)| address),
            note: Some(vm.note),
            ..machine
        })
    }

    async fn find(&self, mark: &Mark, drone: &DroneId) -> Result<Vec<Machine>, ReadError> {
        let mut machines = self.read(mark).await?;
        machines.retain(|machine| machine.drone == *drone);
        Ok(machines)
    }

    async fn start(&self, mark: &Mark, launch: &Launch, machine: MachineRef) -> Outcome<Machine> {
        // These clouds have no client tokens with which to recognise a repeated request. So look
        // for the machine of the earlier try first, or the drone could get two.
        if launch.is_repeat {
            match self.find(mark, &machine.drone).await.map(|mut found| found.pop()) {
                Ok(Some(earlier)) => return Outcome::Done(earlier),
                Ok(None) => {}
                Err(error) => return Outcome::Unknown(error.to_string()),
            }
        }
        let Some((keys, user_data)) = self.types.get(&launch.machine_type) else {
            return Outcome::refused(RefusalKind::Invalid, "there is no such machine type");
        };
        let order = Order {
            name: machine.drone.as_name(),
            owner: format!("{}{}", mark.prefix(&self.name), launch.machine_type),
            label: machine.label(),
            options: &keys.options,
            user_data: match user_data.of(mark, &self.name, launch, &machine) {
                Ok(user_data) => user_data,
                Err(error) => return Outcome::refused(RefusalKind::Invalid, &error.to_string()),
            },
        };
        self.launches.lock().insert(machine.drone.clone(), None);
        let _under_way = UnderWay(self, &machine.drone);
        let receipt = match self.provider.create(&order).await {
            Outcome::Done(receipt) => receipt,
            Outcome::Refused(refusal) => return Outcome::Refused(refusal),
            Outcome::Unknown(why) => return Outcome::Unknown(why),
        };
        let settled = timeout(LONGEST_PLACEMENT.min(self.timeout), self.settle(&receipt)).await;
        settled.unwrap_or(Outcome::Done(())).map(|()| Machine {
            remote_id: Some(receipt.id),
            ..Machine::new(machine.drone.clone(), MachineState::Booting)
        })
    }

    /// Waits until the cloud has placed the machine, or has failed to.
    ///
    /// A failure is returned as a refusal only once the machine's remains are deleted, because a
    /// refusal promises that nothing exists. If the deletion fails, or the placement cannot be
    /// read, the launch counts as done, and the listing shows what became of the machine.
    async fn settle(&self, receipt: &Receipt) -> Outcome {
        let mut pause = FIRST_LOOK;
        loop {
            sleep(pause).await;
            match self.provider.placement(receipt).await {
                Ok(Placement::Pending) => pause += pause / 2,
                Ok(Placement::Failed(why))
                    if self.delete(&receipt.id).await.problem().is_none() =>
                {
                    return why;
                }
                _ => return Outcome::Done(()),
            }
        }
    }

    async fn delete(&self, id: &str) -> Outcome {
        match is_plain_name(id) {
            true => self.provider.delete(id).await,
            false => Outcome::refused(RefusalKind::Invalid, "its remote id is no machine's"),
        }
    }

    async fn end(&self, mark: &Mark, machine: &MachineRef) -> Outcome {
        let ids = match &machine.remote_id {
            Some(id) => vec![id.clone()],
            None => match self.find(mark, &machine.drone).await {
                Ok(found) => found.into_iter().filter_map(|machine| machine.remote_id).collect(),
                Err(error) => return Outcome::Unknown(error.to_string()),
            },
        };
        let outcomes = join_all(ids.iter().map(|id| self.delete(id))).await;
        outcomes
            .into_iter()
            .find(|outcome| outcome.problem().is_some())
            .unwrap_or(Outcome::Done(()))
    }
}

#[async_trait]
impl<P: Provider + 'static> Site for Cloud<P> {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let began = Time::now();
        let mut machines = self.read(mark).await?;
        // Hide the machines whose launch overlaps this read. Such a launch may still find no room,
        // delete its machine and be refused. A refused launch must leave no trace, so no listing
        // may show that machine.
        let mut launches = self.launches.lock();
        launches.retain(|_, ended| ended.is_none_or(|ended| ended >= began));
        machines.retain(|machine| !launches.contains_key(&machine.drone));
        Ok(Listing { began, machines, ..Listing::default() })
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        join_all(launch.machines().map(|machine| self.start(mark, launch, machine))).await
    }

    async fn terminate(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        join_all(machines.iter().map(|machine| self.end(mark, machine))).await
    }

    async fn check(&self, _: &Mark) -> Result<(), ReadError> {
        for (keys, _) in self.types.values() {
            self.provider.check(&keys.options).await?;
        }
        Ok(())
    }

    fn boot_digest(&self, machine_type: &str) -> Option<u64> {
        self.types.get(machine_type)?.1.digest()
    }

    fn recall(&self, _: &Mark, machines: &[MachineRef]) {
        self.inheritance.recall(machines);
    }
}
