//! OpenStack and CloudStack. Their stand-ins run each machine's user data, which starts a real slurmd.

mod boot;
pub(super) mod cloudstack;
pub(super) mod openstack;
mod real_openstack;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::slurm::Slurm;
use super::tardis::Tardis;
use super::{ROOT, serve, sh};
use crate::stand_in::{Reply, Request, listen};
use crate::support::{Manager, Project, repository, wait_until};

const PAGE: usize = 2;
const DATA_SERVER: &str = "127.0.0.77";

#[derive(Default)]
pub(super) struct Account {
    /// The living machines, by id.
    machines: BTreeMap<String, Vm>,
    made: usize,
    /// The replies to so many of the next creations are lost.
    replies_to_lose: usize,
    later_pages: usize,
    /// Of tokens or of jobs.
    issued: Vec<Value>,
    /// As CloudStack shows them.
    volumes: Vec<Value>,
    quirks: cloudstack::Quirks,
}

struct Vm {
    /// The parameters that it was made with.
    order: Value,
    address: String,
    pid: Option<u32>,
    has_room: bool,
    /// How often it has been asked after. The first time it is still being placed.
    looks: usize,
}

impl Account {
    /// The machine's id.
    fn make(&mut self, order: Value, user_data: Option<&str>, has_room: bool) -> String {
        self.made += 1;
        let (id, address) = (
            format!("00000000-0000-0000-0000-{:012}", self.made),
            format!("127.0.5.{}", self.made),
        );
        let pid = user_data.filter(|_| has_room).map(|data| {
            let script = format!("{ROOT}/user-data-{id}");
            std::fs::write(&script, STANDARD.decode(data).unwrap()).unwrap();
            let boot = [
                &address,
                "unshare",
                "--pid",
                "--mount-proc",
                "--kill-child",
                "sh",
                "-c",
                &format!("sh {script}; sleep infinity"),
            ];
            serve(
                "site",
                Command::new(repository("tests/lab/become")).args(boot).env_remove("SLURM_CONF"),
            )
        });
        self.machines.insert(id.clone(), Vm { order, address, pid, has_room, looks: 0 });
        id
    }

    fn end(&mut self, id: &str) -> bool {
        let machine = self.machines.remove(id);
        machine
            .iter()
            .filter_map(|machine| machine.pid)
            .for_each(|pid| _ = sh(&format!("kill -9 {pid}")));
        machine.is_some()
    }
}

#[derive(Clone, Default)]
pub(super) struct StandIn(Arc<Mutex<Account>>);

impl StandIn {
    fn start(port: u16, answer: fn(&mut Account, &Request) -> (u16, Value)) -> Self {
        // The boot script looks for CloudStack's router under this name.
        sh(&format!("echo {DATA_SERVER} data-server >>hosts"));
        let cloud = Self::default();
        let shared = cloud.clone();
        listen(port, move |request| {
            let mut account = shared.account();
            let before = account.made;
            let (status, reply) = answer(&mut account, &request);
            if account.made > before && account.replies_to_lose > 0 {
                account.replies_to_lose -= 1;
                return Reply::Cut;
            }
            let token = format!("token-{}", account.issued.len());
            Reply::new(
                status,
                &[("Content-Type", "application/json"), ("X-Subject-Token", &token)],
                reply,
            )
        });
        cloud
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap()
    }

    /// Starts a manager that keeps one machine with these options, and waits for that machine.
    fn keep_one(&self, site_keys: &str, options: &str) -> (Project, Manager) {
        let project = Project::new(&format!(
            "name: test
interval: 300ms
batch_system: {{type: simulated}}
demand: {{type: queue, min_cores: 1, max_cores: 1}}
sites: {{Lab: {{{site_keys}, machine_types: {{one: {{cores: 1, memory: 1GiB, options: {{{options}}}}}}}}}}}"
        ));
        let manager = project.start();
        wait_until("it is launched", || project.drones().iter().any(|(_, is)| is != "requested"));
        (project, manager)
    }

    /// The machine type `one` has room, `full` has none, and `over` is beyond the quota. Those two are cheaper.
    fn scales_real_slurm(&self, site_keys: &str, size_key: &str, midway: impl FnOnce()) {
        let slurm = Slurm::start("");
        let kind = |name: &str, price| {
            format!(
                "{name}: {{cores: 1, memory: 1000MiB, price_per_hour: {price}, options: {{{size_key}: {name}}}}}"
            )
        };
        let project = Project::new(&format!(
            "name: test
interval: 300ms
batch_system: {{type: slurm}}
demand: {{type: queue, idle_timeout: 2s}}
sites:
  Lab: {{{site_keys}, user_data: {}, variables: {{controller: controller}}, machine_types: {{{}, {}, {}}}}}",
            repository("site-configs/cloud-boot.sh").display(),
            kind("full", 1),
            kind("over", 2),
            kind("one", 3)
        ));
        project.stdout(&["check", "--connect"]);
        let _manager = project.start();
        wait_until("there are placeholders", || !slurm.records().is_empty());
        slurm.submit(2, "");
        slurm.wait_until_all_run();
        let log = project.read("log");
        assert!(
            log.contains("Lab/full ended: not launched: no capacity")
                && log.contains("Lab/over ended: not launched: over quota"),
            "{log}"
        );

        midway();
        self.account().replies_to_lose = usize::MAX;
        slurm.submit(1, "");
        slurm.wait_until_all_run();
        self.account().replies_to_lose = 0;
        assert!(project.read("log").contains("outcome unknown"));
        assert_eq!(self.account().machines.values().filter(|machine| machine.has_room).count(), 3);

        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        wait_until("no drone is left", || project.drones().is_empty());
        let account = self.account();
        assert_eq!(
            (account.machines.len(), account.later_pages > 0, slurm.drone_records()),
            (0, true, vec![])
        );
        assert!(
            !project.read("log").contains("adopted") && !project.read("log").contains("hunter2")
        );
    }

    /// TARDIS is stopped in the middle of a launch, and the machine never joins.
    fn ends_what_tardis_left(&self, adapter: &str, keys: &str, options: &str, our_site: &str) {
        let project = Project::new(&crate::cli::tardis::one_drone_at(adapter, keys, options));
        let tardis = Tardis::start(&project);
        wait_until("TARDIS has a drone", || Tardis::states(&project) == ["AvailableState"]);
        drop(tardis);
        Tardis::forget_remote_ids(&project);
        assert_eq!(self.account().machines.len(), 1);

        project.write("dronekeeper.yaml", format!(
            "name: test
interval: 300ms
timeouts: {{join: 1s, held: 1s}}
from_tardis: {{registry: theirs.db}}
batch_system: {{type: simulated}}
demand: {{type: queue}}
sites: {{Lab: {{{our_site}, machine_types: {{one: {{cores: 1, memory: 1GiB, options: {{{options}}}}}}}}}}}"
        ));
        let _manager = project.start();
        wait_until("it is ended", || self.account().machines.is_empty());
        assert!(project.read("log").contains("it was no node for"));
    }

    /// The real TARDIS makes a machine. Ours, from the same file, must be asked for in the same words.
    fn follows_tardis(
        &self,
        adapter: &str,
        site_keys: &str,
        machine_keys: &str,
        our_marks: &[&str],
    ) {
        let project =
            Project::new(&crate::cli::tardis::one_drone_at(adapter, site_keys, machine_keys));
        project.write("boot", "#cloud-config\n# {{ hostname }}\n");
        let only_order = || {
            let account = self.account();
            let mut order = account.machines.values().next().unwrap().order.clone();
            let object = order.as_object_mut().unwrap();
            object.retain(|key, _| !our_marks.contains(&key.as_str()));
            (object.remove("name").unwrap().as_str().unwrap().to_owned(), order)
        };
        let tardis = Tardis::start(&project);
        wait_until("TARDIS has a drone", || Tardis::states(&project) == ["AvailableState"]);
        drop(tardis);
        let (their_id, theirs) = only_order();

        let _manager = Tardis::replace_its_drone(&project, &their_id);
        assert_eq!((only_order().1, self.account().machines.len()), (theirs, 1));
        project.stdout(&["wind-down"]);
        assert_eq!(self.account().machines.len(), 0);
    }
}
