//! Pools with nodes of their own: slots, START expressions and concurrency limits decide which jobs
//! get drones.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{BatchSystem, Context, JobGroup, JobOwner, NodePart, Scope, Snapshot};
use dronekeeper_htcondor::PoolConfig;
use serde_json::json;
use tokio::runtime::Runtime;

use super::{
    HOME, PATIENT, count_reads, finish, lines, master, project, start, start_with, submit,
    wait_for_reads,
};
use crate::lab::{ROOT, isolated, sh};
use crate::support::{wait_for, wait_until};

const LAUNCHING: &str = "waits for the drones to be launched now";

const STATIC_SLOTS: [&str; 3] =
    ["SLOT_TYPE_1=cpus=1", "NUM_SLOTS_TYPE_1=4", "SLOT_TYPE_1_PARTITIONABLE=false"];

/// Starts the node `NAME@localhost` in the pool, with four cores.
pub(super) fn start_own_node(name: &str, settings: &[&str]) {
    let names = [format!("MASTER_NAME={name}"), format!("STARTD_NAME={name}")];
    let alone = ["USE_SHARED_PORT=false", "SEC_USE_FAMILY_SESSION=false"];
    let node = ["DAEMON_LIST=MASTER STARTD", "NUM_CPUS=4", "MEMORY=4096", &names[0], &names[1]];
    master(name, &[&alone[..], &node].concat(), settings);
}

pub(super) fn wait_for_slots(count: usize) {
    wait_until("the slots are known", || sh("condor_status -af Name").lines().count() == count);
}

/// Until then the adapter takes the schedd to be empty, and does not ask it.
pub(super) fn wait_until_the_collector_knows_of_jobs() {
    wait_until("the schedd's ad shows jobs", || {
        !sh("condor_status -schedd -constraint 'TotalJobAds > 0' -af Name").is_empty()
    });
}

/// The adapter alone, which caches no command's output. Programs in `bin` come first in its `PATH`.
pub(super) struct Adapter(Arc<dyn BatchSystem>, Runtime);

impl Adapter {
    pub(super) fn new(timeout: Duration) -> Self {
        Self::reusing_reads("0s", timeout)
    }

    pub(super) fn reusing_reads(max_age: &str, timeout: Duration) -> Self {
        let context =
            Context { name: &"test".into(), folder: Path::new(ROOT), interval: timeout, timeout };
        let env = json!({"PATH": format!("{ROOT}/bin:/usr/local/bin:/usr/bin:/bin")});
        let keys = json!({"max_age": max_age, "executor": {"local": {"env": env}}});
        let mut config: PoolConfig = serde_json::from_value(keys).unwrap();
        config.resolve(&context).unwrap();
        Self(config.build(&context, None).unwrap(), Runtime::new().unwrap())
    }

    pub(super) fn read(&self) -> Snapshot {
        self.1.block_on(self.0.read(Scope::Configured)).unwrap()
    }
}

impl Default for Adapter {
    fn default() -> Self {
        Self::new(Duration::from_mins(2))
    }
}

#[track_caller]
pub(super) fn job<'a>(snapshot: &'a Snapshot, id: &str) -> &'a JobGroup {
    snapshot.jobs.iter().find(|group| group.members().any(|(it, _)| it == id)).unwrap()
}

/// The startds that run jobs.
fn hosts_of_jobs() -> String {
    sh("condor_q -allusers -constraint 'JobStatus == 2' -af 'splitSlotName(RemoteHost)[1]'")
}

#[test]
fn each_slot_is_a_part_of_its_node_and_one_that_takes_no_jobs_has_no_room() {
    isolated(|| {
        start();
        start_own_node("whole", &["START=false"]);
        start_own_node(
            "single",
            &["START=false", "SLOT_TYPE_1=100%", "SLOT_TYPE_1_PARTITIONABLE=false"],
        );
        start_own_node(
            "mixed",
            &[
                "NUM_CPUS=8",
                "SLOT_TYPE_1=cpus=2,memory=1024",
                "NUM_SLOTS_TYPE_1=2",
                "SLOT_TYPE_2=cpus=2,memory=1024",
                "NUM_SLOTS_TYPE_2=2",
                "SLOT_TYPE_2_PARTITIONABLE=false",
                "IS_OWNER=SlotID == 4",
                "START=SlotID == TARGET.Slot",
            ],
        );
        wait_for_slots(6);
        submit(1, "+Slot=1");
        submit(1, "+Slot=3");
        let adapter = Adapter::default();
        let free_cores = |name: &str| -> Vec<(u64, bool)> {
            let node = adapter.read().nodes.into_iter().find(|node| node.name == name).unwrap();
            let describe = |part: &NodePart| (part.cores.free(), part.is_static);
            node.extras().parts.iter().map(describe).collect()
        };
        assert_eq!(free_cores("whole@localhost"), []);
        assert_eq!(free_cores("single@localhost"), [(4, true)]);
        wait_until("both jobs and the owner hold their slots", || {
            free_cores("mixed@localhost") == [(1, false), (2, false), (0, true), (0, true)]
        });

        // The planner must know what an undrain would give back.
        sh("condor_drain slot1@single@localhost");
        wait_until("it is drained", || sh("condor_status -af State").contains("Drained"));
        assert_eq!(free_cores("single@localhost"), [(4, true)]);
    });
}

#[test]
fn a_job_too_wide_for_any_static_slot_gets_a_drone_and_narrow_ones_do_not() {
    isolated(|| {
        start();
        start_own_node("own", &STATIC_SLOTS);
        wait_for_slots(4);
        sh(&format!("echo NUM_CPUS=4 >{HOME}/settings"));
        let project = project("", "");
        project.edit("cores: 2", "cores: 4");
        // `explain` tells of a plan only where there is a registry.
        project.start_leading().stop();
        submit(1, "request_cpus=4");
        wait_until_the_collector_knows_of_jobs();
        let plan = project.stdout(&["explain", "1.0"]);
        assert!(plan.contains(LAUNCHING), "{plan}");
        let manager = project.start();
        wait_until("the job runs", || lines("jobs/started") == 1);
        submit(4, "");
        wait_until("the narrow ones run", || lines("jobs/started") == 5);
        assert_eq!((hosts_of_jobs().matches("own@").count(), lines("pilots")), (4, 1));
        finish(&project, manager, 5);
    });
}

#[test]
fn a_job_that_an_own_node_refuses_gets_a_drone_and_one_that_it_takes_does_not() {
    isolated(|| {
        start();
        start_own_node("own", &[r#"START=TARGET.Project == "ours""#]);
        wait_for_slots(1);
        let project = project("", "");
        let manager = project.start();
        submit(1, r#"+Project="ours""#);
        wait_until("the node runs that job", || lines("jobs/started") == 1);
        assert_eq!(project.drones(), []);
        manager.stop();

        // A dry run has not seen the job wait, so only the match can tell it.
        submit(1, r#"+Project="theirs""#);
        wait_until("the plan has a drone", || {
            let plan = project.stdout(&["explain", "2.0"]);
            plan.contains(LAUNCHING) && plan.contains("no match found")
        });
        let manager = project.start();
        wait_until("the other job runs", || lines("jobs/started") == 2);
        assert_eq!((hosts_of_jobs().matches("own@").count(), lines("pilots")), (1, 1));
        finish(&project, manager, 2);
    });
}

#[test]
fn a_job_that_no_drone_matches_holds_back_no_other_job_of_its_owner() {
    isolated(|| {
        start();
        let project = project("", "");
        project.edit(PATIENT, "idle_timeout: 3s");
        submit(1, "requirements=TARGET.HasNothing");
        let _manager = project.start();
        wait_until("its drone has come and gone", || {
            project.has_alarm("backed_off") && project.drones().is_empty()
        });
        assert_eq!(lines("pilots"), 1);
        submit(1, "");
        wait_until("the other job runs", || lines("jobs/started") == 1);
        assert!(project.has_alarm("backed_off"));
        assert_eq!(lines("pilots"), 2);
    });
}

#[test]
fn eight_jobs_that_need_the_one_licence_get_one_drone() {
    isolated(|| {
        start_with(&["MATLAB_LIMIT=1"], &[]);
        let project = project("", "");
        let reads = count_reads(&project);
        wait_until("the negotiator is known", || !sh("condor_status -negotiator").is_empty());
        submit(8, "request_cpus=2\\nconcurrency_limits=MATLAB");
        let _manager = project.start();
        wait_until("one job runs", || lines("jobs/started") == 1);
        wait_for_reads(reads, 6);
        assert_eq!((project.drones().len(), lines("pilots")), (1, 1));
    });
}

#[test]
fn jobs_come_with_their_owners_their_reasons_and_what_is_left_of_their_limits() {
    isolated(|| {
        start_with(&["MATLAB_LIMIT=5", "CONCURRENCY_LIMIT_DEFAULT_disk=7", "SUM_LIMIT=2 - 1"], &[]);
        start_own_node("own", &[]);
        wait_for_slots(1);
        submit(5, "concurrency_limits=Matlab:2,disk.home");
        submit(1, "accounting_group=physics\\naccounting_group_user=ada\\nrequest_cpus=64");
        submit(1, "request_cpus=64");
        submit(2, "concurrency_limits=sum");
        sh("condor_hold -reason $'no\\tproxy' 3.0");
        let adapter = Adapter::default();
        let snapshot =
            wait_for("three jobs run, and the negotiator has refused the others", || {
                let has_all = |it: &Snapshot| {
                    it.jobs.iter().map(|group| group.count).sum::<u64>() == 6
                        // The negotiator also names the limits that stopped the jobs before this one.
                    && job(it, "4.1").forecast.reason == "concurrency limit matlab, sum reached"
                        && job(it, "1.4").forecast.reason == "concurrency limit matlab reached"
                        && job(it, "2.0").forecast.reason == "no match found"
                };
                Some(adapter.read()).filter(has_all)
            });
        let [limited, grouped, held] = ["1.4", "2.0", "3.0"].map(|id| job(&snapshot, id));
        assert_eq!(limited.count, 3);
        assert!(held.forecast.reason.starts_with("no proxy"), "{:?}", held.forecast);

        let user = sh("condor_q -allusers 2.0 -af Owner");
        let owner = JobOwner { user: user.into(), ..JobOwner::default() };
        assert_eq!(*grouped.owner, JobOwner { account: Some("physics".into()), ..owner.clone() });
        assert!(*held.owner == owner && Arc::ptr_eq(&held.owner, &limited.owner));

        assert_eq!(limited.shape.licences, [("disk.home".into(), 1), ("matlab".into(), 2)]);
        let left =
            BTreeMap::from([("disk.home".into(), 5), ("matlab".into(), 1), ("sum".into(), 0)]);
        assert_eq!(snapshot.rules.allowances.licences, left);
        // The lab's interval, and what a cycle took.
        assert!((2..30).contains(&snapshot.rules.scheduler_pass.unwrap().as_secs()));
    });
}
