//! What every site adapter must do, against its own lab server.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Context, DroneId, Hardware, Launch, Machine, MachineRef, MachineState, Mark, Memory, Outcome,
    RefusalKind, Site, SiteConfig, Time,
};
use serde_json::{Value, json};

use super::clouds::{cloudstack, openstack};
use super::host::Host;
use super::slurm::Slurm;
use super::sshd::Sshd;
use super::{ROOT, isolated};
use crate::support::{repository, wait_for, wait_until};

/// The adapter with these keys, and one machine type `m1.large` with those.
pub(super) fn site<C: SiteConfig>(keys: Value, machine_keys: Value) -> Arc<dyn Site> {
    let timeout = Duration::from_secs(60);
    let context =
        Context { name: &"Lab".into(), folder: Path::new(ROOT), interval: timeout, timeout };
    let mut config: C = serde_json::from_value(keys).unwrap();
    let mut machines =
        BTreeMap::from([("m1.large".into(), serde_json::from_value(machine_keys).unwrap())]);
    config.resolve(&mut machines, &context).unwrap();
    config.build(&machines, &context).unwrap()
}

fn launch(first: u64, count: u32) -> Launch {
    Launch {
        first: DroneId::new("Lab", first),
        count,
        slots: Vec::new(),
        accept_fewer: false,
        machine_type: "m1.large".into(),
        hardware: Hardware { cores: 1, memory: Memory::from_mib(100), ..Hardware::default() },
        boot_time: Duration::ZERO,
        place: None,
        is_repeat: false,
        joins_drained: false,
        burst_partition: None,
    }
}

pub(super) fn conform(site: &dyn Site) {
    conform_beside(site, [site, site]);
}

/// `others` are where the two strangers have their machines.
fn conform_beside(site: &dyn Site, others: [&dyn Site; 2]) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mark =
        |manager: &str, cluster: &str| Mark { manager: manager.into(), cluster: cluster.into() };
    let (ours, strangers) = (mark("test", "lab"), [mark("other", "lab"), mark("test", "staging")]);
    let site_of = |mark: &Mark| {
        strangers.iter().position(|is| is == mark).map_or(site, |index| others[index])
    };
    let living = |mark: &Mark, count: usize| {
        wait_for(&format!("{count} machines are listed"), || {
            let mut machines = runtime.block_on(site_of(mark).list(mark)).unwrap().machines;
            machines.retain(|machine| machine.state != MachineState::Ended);
            machines.sort_by(|a, b| a.drone.cmp(&b.drone));
            (machines.len() == count
                && machines.iter().all(|machine| {
                    machine.remote_id.is_some() || machine.state != MachineState::Queued
                }))
            .then_some(machines)
        })
    };
    let start = |mark: &Mark, launch: &Launch| {
        let outcomes = runtime.block_on(site_of(mark).launch(mark, launch)).into_iter();
        let drones: Vec<_> = outcomes.map(|outcome| outcome.map(|machine| machine.drone)).collect();
        assert_eq!(drones, launch.drones().map(Outcome::Done).collect::<Vec<_>>());
    };
    let end = |machines: &[Machine]| {
        let known = |machine: &Machine| MachineRef {
            drone: machine.drone.clone(),
            remote_id: machine.remote_id.clone(),
            node: machine.node.clone().unwrap_or_else(|| machine.drone.as_name().clone()),
            is_slot: machine.node.is_some(),
            is_inherited: false,
            unproven_since: None,
            notice: None,
            joins_drained: false,
            burst_partition: None,
            machine_type: machine.machine_type.clone(),
            hardware: Hardware::default(),
        };
        let known: Vec<_> = machines.iter().map(known).collect();
        let is_deferred = |outcome: &Outcome| matches!(outcome, Outcome::Refused(no) if no.kind == RefusalKind::Throttled);
        let outcomes = wait_for("the removal is deferred no more", || {
            Some(runtime.block_on(site.terminate(&ours, &known)))
                .filter(|all| !all.iter().any(is_deferred))
        });
        assert_eq!(outcomes, vec![Outcome::Done(()); machines.len()]);
    };

    runtime.block_on(site.check(&ours)).unwrap();
    (1..).zip(&strangers).for_each(|(number, stranger)| start(stranger, &launch(number, 1)));
    living(&ours, 0);

    // The ids carry from 0x0f to 0x10.
    let three = launch(0x0e, 3);
    start(&ours, &three);
    let machines = living(&ours, 3);
    assert!(machines.iter().map(|machine| machine.drone.clone()).eq(three.drones()));
    assert!(machines.iter().all(|machine| machine.machine_type.as_deref() == Some("m1.large")));
    start(&ours, &Launch { is_repeat: true, ..three.clone() });
    let remote_ids = |machines: &[Machine]| {
        machines.iter().map(|machine| machine.remote_id.clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        remote_ids(&living(&ours, 3)),
        remote_ids(&machines),
        "a repeated launch starts nothing"
    );

    end(&machines[..1]);
    assert_eq!(remote_ids(&living(&ours, 2)), remote_ids(&machines[1..]));
    // One is gone already and one never was, and neither may stop the rest.
    let unknown = Machine {
        remote_id: Some("i-0123456789abcdef0".into()),
        ..Machine::new(DroneId::new("Lab", 99), MachineState::Running)
    };
    end(&[&[unknown], &machines[..]].concat());
    end(&machines);
    living(&ours, 0);

    strangers.iter().for_each(|stranger| drop(living(stranger, 1)));
    // Such a site names its nodes itself.
    if !std::ptr::addr_eq(site, others[0]) {
        return;
    }

    // A machine says which slot it was started for, or a lost registry could not tell.
    let slots = vec!["cloud10".into(), "cloud-b9".into()];
    start(&ours, &Launch { slots: slots.clone(), ..launch(0x20, 2) });
    let machines = living(&ours, 2);
    assert!(machines.iter().map(|machine| machine.node.clone()).eq(slots.into_iter().map(Some)));
    end(&machines);
    living(&ours, 0);
}

/// Another program has queued two pilots. By its registry it asked for one just now, and for the
/// other so long ago that the id must have meant an earlier job.
fn withdraws_an_inherited_pilot_only_if_its_age_fits(site: &dyn Site) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let [ours, theirs] =
        ["test", "other"].map(|name| Mark { manager: name.into(), cluster: "lab".into() });
    let queued = || {
        let mut machines = runtime.block_on(site.list(&theirs)).unwrap().machines;
        machines.retain(|machine| machine.state == MachineState::Queued);
        machines
    };
    let five = launch(1, 5);
    runtime.block_on(site.launch(&theirs, &five));
    let before = queued();
    let inherited = |(known, (pilot, asked)): (MachineRef, (&Machine, Time))| MachineRef {
        remote_id: pilot.remote_id.clone(),
        is_inherited: true,
        unproven_since: Some(asked),
        ..known
    };
    let pilots = before.iter().zip([Time::now(), Time::default()]);
    let known: Vec<_> = launch(0x10, 2).machines().zip(pilots).map(inherited).collect();
    site.recall(&ours, &known);

    let outcomes = runtime.block_on(site.withdraw(&ours, &known));
    assert_eq!(outcomes[0], Outcome::Done(()));
    assert!(outcomes[1].problem().unwrap().contains("may be another's"), "{outcomes:?}");
    wait_until("only the first has gone", || {
        queued().iter().map(|pilot| &pilot.drone).eq(before[1..].iter().map(|pilot| &pilot.drone))
    });
}

#[test]
fn the_simulated_site() {
    conform(&*site::<dronekeeper_simulated::SimulatedSite>(json!({}), json!({})));
}

#[test]
fn the_command_site() {
    isolated(|| {
        let verb = |verb| json!([repository("tests/lab/site"), verb]);
        let keys =
            json!({"launch": verb("launch"), "list": verb("list"), "terminate": verb("terminate")});
        conform(&*site::<dronekeeper_command::CommandConfig>(keys, json!({})));
    });
}

#[cfg(feature = "ec2")]
#[test]
fn the_ec2_site() {
    isolated(|| {
        let (moto, proxy) = (super::moto::Moto::start(), super::proxy::Proxy::start());
        let keys = json!({"region": "eu-central-1", "endpoint": super::proxy::ENDPOINT});
        conform(&*site::<dronekeeper_ec2::Ec2Config>(
            keys,
            json!({"ami": moto.ami, "subnets": [moto.subnet]}),
        ));
        let policy = std::fs::read_to_string(repository("site-configs/ec2-policy.json")).unwrap();
        for call in &proxy.state().calls {
            assert!(policy.contains(&format!("\"ec2:{call}\"")), "the shipped policy lacks {call}");
        }
    });
}

#[cfg(feature = "kubernetes")]
#[test]
fn the_kubernetes_site() {
    isolated(|| {
        super::kubernetes::start();
        let keys = json!({"kubeconfig": super::kubernetes::KUBECONFIG});
        conform(&*site::<dronekeeper_kubernetes::PodsConfig>(
            keys,
            json!({"image": "any", "args": ["sleep", "999"]}),
        ));
    });
}

/// A NodeSet has one owner, so the strangers have their own.
#[cfg(feature = "kubernetes")]
#[test]
fn the_slinky_site_on_kubernetes() {
    isolated(|| {
        super::kubernetes::start();
        // A pod that finds no room would rightly keep the others from being removed.
        super::kubernetes::must(
            "PATCH",
            "/api/v1/nodes/k1/status",
            json!({"status": {"capacity": {"cpu": "16"}, "allocatable": {"cpu": "16"}}}),
        );
        let operator = super::kubernetes::Operator::start("v1beta1");
        let [ours, one, other] =
            [("hpc", super::kubernetes::KUBECONFIG), ("a", "admin.conf"), ("b", "admin.conf")].map(
                |(name, file)| {
                    operator.add(name, 0, "exec sleep 999");
                    site::<dronekeeper_kubernetes::SlinkyConfig>(
                        json!({"kubeconfig": file}),
                        json!({"nodeset": format!("slurm-worker-{name}")}),
                    )
                },
            );
        conform_beside(&*ours, [&*one, &*other]);
    });
}

/// The keys of `ssh` as JSON.
fn ssh_keys(host: &Host) -> Value {
    serde_saphyr::from_str(&format!("{{{}}}", host.ssh_keys())).unwrap()
}

#[test]
fn the_slurm_site_behind_sshd() {
    isolated(|| {
        let (_slurm, host) = (Slurm::start(""), Host::start());
        let mut ssh = ssh_keys(&host);
        ssh["host"] = json!("127.0.0.1");
        // The host has room for two of them, so others stay in its queue.
        let pilot = json!({"submit_to": ["first"], "walltime": "1m", "start_command": "sleep 999"});
        conform(&*site::<dronekeeper_slurm::PilotConfig>(json!({"executor": {"ssh": ssh}}), pilot));
    });
}

#[test]
fn the_static_site_behind_sshd() {
    isolated(|| {
        let (_slurm, host) = (Slurm::start(""), Host::start());
        let servers: Vec<String> = (2223..2228).map(|port| format!("127.0.0.1:{port}")).collect();
        let _servers: Vec<Sshd> = (2223..2228).map(|port| Sshd::start(port, "")).collect();
        let kind = json!({"servers": servers, "start": "true", "stop": "true"});
        conform(&*site::<dronekeeper_static::StaticConfig>(json!({"ssh": ssh_keys(&host)}), kind));
    });
}

/// Its pilots have these further lines in their submit description.
fn htcondor_site(lines: &str) -> Arc<dyn Site> {
    super::htcondor::start();
    let jdl = "executable = /bin/sleep\narguments = 999\ninitialdir = /\nrequest_disk = 10";
    std::fs::write(format!("{ROOT}/sleep.jdl"), format!("{jdl}\n{lines}")).unwrap();
    let env: Value = serde_saphyr::from_str(super::htcondor::HOST_ENV).unwrap();
    site::<dronekeeper_htcondor::PilotConfig>(
        json!({"executor": {"local": {"env": env}}}),
        json!({"jdl": "sleep.jdl"}),
    )
}

#[test]
fn the_htcondor_site() {
    isolated(|| conform(&*htcondor_site("")));
}

#[test]
fn the_htcondor_site_withdraws_an_inherited_pilot_only_if_its_age_fits() {
    isolated(|| {
        withdraws_an_inherited_pilot_only_if_its_age_fits(&*htcondor_site("requirements = false"));
    });
}

#[cfg(feature = "kubernetes")]
#[test]
fn the_deployment_site_on_kubernetes() {
    isolated(|| {
        super::kubernetes::start();
        conform(&*site::<dronekeeper_kubernetes::DeploymentsConfig>(
            json!({"kubeconfig": "admin.conf"}),
            json!({"image": "any"}),
        ));
    });
}

#[test]
fn the_openstack_site() {
    isolated(|| {
        let _cloud = openstack::start();
        let keys = serde_saphyr::from_str(&format!("auth: {{{}}}", openstack::AUTH)).unwrap();
        conform(&*site::<dronekeeper_openstack::OpenStackConfig>(
            keys,
            json!({"options": {"flavorRef": "one"}}),
        ));
    });
}

#[test]
fn the_cloudstack_site() {
    isolated(|| {
        let _cloud = cloudstack::start();
        let keys = serde_saphyr::from_str(&format!("{{{}}}", cloudstack::KEYS)).unwrap();
        conform(&*site::<dronekeeper_cloudstack::CloudStackConfig>(
            keys,
            json!({"options": {"serviceofferingid": "one", "zoneid": "z"}}),
        ));
    });
}

fn moab_site() -> Arc<dyn Site> {
    super::moab_site::start();
    let pilot = json!({"walltime": "2h", "start_command": "sleep 999"});
    site::<dronekeeper_moab::MoabConfig>(json!({}), pilot)
}

#[test]
fn the_moab_site() {
    isolated(|| conform(&*moab_site()));
}

#[test]
fn the_moab_site_withdraws_an_inherited_pilot_only_if_its_age_fits() {
    isolated(|| withdraws_an_inherited_pilot_only_if_its_age_fits(&*moab_site()));
}
