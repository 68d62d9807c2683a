//! The `static` site: a fixed list of spare servers, each lent as one drone at a time.
//!
//! This crate takes the site's keys as `StaticConfig`, and builds a `Site`. A launch claims a free
//! server over SSH and runs `start` there. A termination runs `stop`, and removes the claim.
//!
//! The claim, which names the manager and the drone, is kept on the server itself. So a listing of
//! the servers that answer needs neither the registry nor the manager's memory.

mod config;
mod server;

use std::collections::BTreeMap;

use async_trait::async_trait;
use dronekeeper_api::{
    DroneId, Launch, Listing, Machine, MachineRef, MachineState, Mark, Name, Outcome, ReadError,
    RefusalKind, Site, Time,
};
use futures_util::future::join_all;
use parking_lot::Mutex;

pub use crate::config::StaticConfig;
use crate::server::{Answer, Lent, Server};

struct Static {
    name: Name,
    /// The servers, in the order in which they are lent.
    servers: Vec<Server>,
    /// The drone that each server holds or may hold. A listing uses this for a server that does not
    /// answer.
    claims: Mutex<BTreeMap<Name, DroneId>>,
}

impl Static {
    /// What a server's claim begins with, if it is ours. The drone's label follows.
    fn owner(&self, mark: &Mark) -> String {
        format!("{}:{}:{}:", mark.manager, mark.cluster, self.name)
    }

    fn machine(&self, server: &Name, drone: DroneId) -> Machine {
        let known = self.servers.iter().find(|known| known.name == *server);
        Machine {
            remote_id: Some(server.clone()),
            machine_type: known.map(|known| known.machine_type.clone()),
            ..Machine::new(drone, MachineState::Running)
        }
    }

    fn trouble_with(&self, machine_type: &Name) -> Option<String> {
        self.servers
            .iter()
            .filter(|server| server.machine_type == *machine_type)
            .find_map(Server::trouble)
    }

    async fn look_at(&self, server: &Server, mark: &Mark) -> Option<Machine> {
        let remembered = self.claims.lock().get(&server.name).cloned();
        let found = match server.read_claim(remembered.is_some()).await {
            Answer::Claim(claim) => (claim.strip_prefix(&self.owner(mark)))
                .and_then(|label| Machine::labelled(label, MachineState::Running)),
            // A server that does not answer may still run its drone, so go on listing that drone.
            // Its node in the batch system will show whether it is lost.
            Answer::Silence => return remembered.map(|drone| self.machine(&server.name, drone)),
        };
        // Update the remembered claim only if it is unchanged, and no launch is using the server. A
        // launch may have claimed the server while it was being asked, and this older answer would
        // erase that claim.
        let mut claims = self.claims.lock();
        if claims.get(&server.name) == remembered.as_ref() && !server.is_in_use() {
            claims.remove(&server.name);
            claims.extend(found.iter().map(|found| (server.name.clone(), found.drone.clone())));
        }
        found.map(|found| Machine { node: found.node, ..self.machine(&server.name, found.drone) })
    }

    async fn lend(&self, mark: &Mark, machine: &MachineRef) -> Outcome<Machine> {
        let mut last_refusal = "all servers are taken, or do not answer".to_owned();
        let is_suitable =
            |server: &&Server| Some(&server.machine_type) == machine.machine_type.as_ref();
        for server in
            self.servers.iter().filter(is_suitable).filter(|server| !server.is_passed_over())
        {
            let Some(_turn) = server.try_use() else { continue };
            if *self
                .claims
                .lock()
                .entry(server.name.clone())
                .or_insert_with(|| machine.drone.clone())
                != machine.drone
            {
                continue;
            }
            match server.start(&self.owner(mark), mark.variables(&self.name), machine).await {
                Lent::Yes => {
                    return Outcome::Done(self.machine(&server.name, machine.drone.clone()));
                }
                Lent::Perhaps(cause) => return Outcome::Unknown(cause),
                Lent::No(cause) => last_refusal = cause,
            }
            self.claims.lock().remove(&server.name);
        }
        Outcome::refused(RefusalKind::NoCapacity, &last_refusal)
    }

    async fn take_back(&self, mark: &Mark, machine: &MachineRef) -> Outcome {
        let claimed = self
            .claims
            .lock()
            .iter()
            .find(|(_, drone)| **drone == machine.drone)
            .map(|(server, _)| server.clone());
        let name = machine.remote_id.as_ref().or(claimed.as_ref());
        let Some(server) = self.servers.iter().find(|server| Some(&server.name) == name) else {
            let gone = claimed.map(|name| {
                format!("{name} is no longer in `servers`; put it back until its drone has ended")
            });
            return gone
                .map_or(Outcome::Done(()), |words| Outcome::refused(RefusalKind::Invalid, &words));
        };
        let outcome = server.stop(&self.owner(mark), mark.variables(&self.name), machine).await;
        if outcome == Outcome::Done(()) {
            self.claims
                .lock()
                .retain(|name, drone| (name, &*drone) != (&server.name, &machine.drone));
        }
        outcome
    }
}

#[async_trait]
impl Site for Static {
    async fn list(&self, mark: &Mark) -> Result<Listing, ReadError> {
        let began = Time::now();
        let looks = join_all(self.servers.iter().map(|server| self.look_at(server, mark))).await;
        let mut machines: Vec<Machine> = looks.into_iter().flatten().collect();
        let claims = self.claims.lock().clone().into_iter();
        let unconfigured =
            claims.filter(|(name, _)| self.servers.iter().all(|server| server.name != *name));
        machines.extend(unconfigured.map(|(name, drone)| self.machine(&name, drone)));
        Ok(Listing { began, machines, ..Listing::default() })
    }

    async fn launch(&self, mark: &Mark, launch: &Launch) -> Vec<Outcome<Machine>> {
        let found = match launch.is_repeat {
            true => self.list(mark).await.unwrap_or_default().machines,
            false => Vec::new(),
        };
        let mut outcomes = Vec::new();
        for machine in launch.machines() {
            outcomes.push(match found.iter().find(|lent| lent.drone == machine.drone) {
                Some(lent) => Outcome::Done(lent.clone()),
                // The earlier try may have claimed the very server that is silent now. Lending
                // another could give the drone two servers, so the outcome stays unknown.
                None if launch.is_repeat
                    && let Some(trouble) = self.trouble_with(&launch.machine_type) =>
                {
                    Outcome::Unknown(trouble)
                }
                None => self.lend(mark, &machine).await,
            });
        }
        outcomes
    }

    async fn terminate(&self, mark: &Mark, machines: &[MachineRef]) -> Vec<Outcome> {
        join_all(machines.iter().map(|machine| self.take_back(mark, machine))).await
    }

    async fn check(&self, _: &Mark) -> Result<(), ReadError> {
        let silent: Vec<String> = self.servers.iter().filter_map(Server::trouble).collect();
        if silent.is_empty() { Ok(()) } else { Err(ReadError::Unavailable(silent.join("; "))) }
    }

    fn recall(&self, _: &Mark, machines: &[MachineRef]) {
        let claims = machines
            .iter()
            .filter_map(|machine| Some((machine.remote_id.clone()?, machine.drone.clone())));
        self.claims.lock().extend(claims);
    }
}
