//! The Slurm adapter's changes, against a real slurmctld.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    BatchSystem, Context, DroneId, Hardware, Memory, Name, NodeSpec, Outcome, Removal,
};
use dronekeeper_slurm::SlurmConfig;

use super::slurm::Slurm;
use super::{ROOT, isolated, sh};
use crate::support::{Project, text};

fn adapter() -> Arc<dyn BatchSystem> {
    let timeout = Duration::from_secs(60);
    let context =
        Context { name: &"test".into(), folder: Path::new(ROOT), interval: timeout, timeout };
    let mut config: SlurmConfig = serde_json::from_str("{}").unwrap();
    config.resolve(&context).unwrap();
    config.build(&context, None).unwrap()
}

fn spec(name: &str, address: &str) -> NodeSpec {
    let hardware =
        Hardware { cores: 2, memory: Memory::from_mib(1000), weight: 7, ..Hardware::default() };
    NodeSpec {
        name: name.into(),
        address: address.into(),
        hardware: hardware.into(),
        declared: None,
    }
}

#[test]
fn records_are_made_in_batches_and_only_dynamic_ones_are_deleted() {
    isolated(|| {
        let slurm = Slurm::start("NodeName=static1 NodeAddr=127.0.9.1 CPUs=1");
        let (adapter, runtime) = (adapter(), tokio::runtime::Runtime::new().unwrap());
        // Ids of digits only, and ids that cross into letters, are what a host list could garble.
        let first = DroneId::new("aws", 0x00_9999_9990);
        let nodes: Vec<NodeSpec> = (0..120)
            .map(|place| spec(first.offset(place).as_name(), &format!("127.0.2.{}", 200 - place)))
            .collect();

        let outcomes = runtime.block_on(adapter.integrate(&nodes));
        let refused: Vec<String> = outcomes.iter().filter_map(Outcome::problem).collect();
        assert_eq!(refused.len(), 21, "99 fit beside the static node");
        assert!(refused[0].contains("MaxNodeCount"), "{}", refused[0]);
        assert_eq!(
            sh("sdiag | sed -n 's/.*REQUEST_CREATE_NODE .*count:\\([0-9]*\\).*/\\1/p'"),
            "1"
        );

        let moved = [
            spec(&nodes[0].name, "127.0.3.1"),
            spec("ALL", "127.0.3.2"),
            spec("a,static1", "127.0.3.3"),
        ];
        let outcomes = runtime.block_on(adapter.integrate(&moved));
        assert_eq!(
            outcomes.iter().map(|outcome| outcome.problem().is_none()).collect::<Vec<_>>(),
            [true, false, false]
        );
        assert!(
            sh(&format!("scontrol --future show node {}", nodes[0].name))
                .contains("NodeAddr=127.0.3.1 ")
        );

        let names: Vec<Name> = nodes.iter().map(|node| node.name.clone()).collect();
        let outcomes = runtime.block_on(adapter.drain(&names, "for a test"));
        assert!(outcomes.iter().all(|outcome| *outcome == Outcome::Done(())));
        assert_eq!(
            sh("scontrol --future -o show node | grep -c 'Reason=dronekeeper test: for a test'"),
            "99"
        );

        let all = names.into_iter().chain(["static1".into()]);
        let removals: Vec<Removal> = all.map(Removal::of).collect();
        let outcomes = runtime.block_on(adapter.remove(&removals));
        assert!(outcomes.iter().all(|outcome| *outcome == Outcome::Done(())));
        assert_eq!(slurm.records(), ["static1"]);
    });
}

#[test]
fn check_finds_out_whether_we_may_change_nodes() {
    isolated(|| {
        let _slurm = Slurm::start("");
        let project =
            Project::new("name: test\nbatch_system: {type: slurm}\ndemand: {type: queue}");
        assert_eq!(project.json(&["check", "--connect"])["checks"][2]["ok"], true);

        project.script(
            "bin/scontrol",
            "exec setpriv --reuid 65534 --regid 65534 --clear-groups /usr/bin/scontrol \"$@\"",
        );
        let output = project.run(&["check", "--connect"]);
        assert_eq!(output.status.code(), Some(1));
        assert!(text(&output.stdout).contains("may not change nodes"), "{}", text(&output.stdout));
    });
}
