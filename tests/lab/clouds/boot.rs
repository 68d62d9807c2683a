//! The boot script keeps jobs from the user data.

use std::net::TcpListener;

use super::{DATA_SERVER, cloudstack};
use crate::lab::slurm::Slurm;
use crate::lab::{isolated, log, sh};
use crate::support::{Manager, Project, repository, wait_until};

/// One drone, on an image on which these programs fail.
fn boot_without(programs: &[&str]) -> (Slurm, Project, Manager) {
    let (slurm, _cloud) = (Slurm::start(""), cloudstack::start());
    let project = Project::new(&format!(
        "name: test
interval: 300ms
batch_system: {{type: slurm}}
demand: {{type: queue, min_cores: 1, max_cores: 1}}
sites:
  Lab: {{type: cloudstack, {}, user_data: boot.sh, variables: {{controller: controller}},
    machine_types: {{one: {{cores: 1, memory: 1000MiB, options: {{serviceofferingid: one, zoneid: z}}}}}}}}",
        cloudstack::KEYS
    ));
    let image: String = programs.iter().map(|name| format!("{name}() {{ false; }}\n")).collect();
    let script = std::fs::read_to_string(repository("site-configs/cloud-boot.sh")).unwrap();
    project.write("boot.sh", format!("{image}trap 'echo the script has ended' EXIT\n{script}"));
    let manager = project.start();
    (slurm, project, manager)
}

/// `rules` prints the firewall. OpenStack's addresses are only looked for in that, and never called.
fn bars_users(missing: &[&str], rules: &str) {
    let ports = [80, 8081, 8080];
    let _router = ports.map(|port| TcpListener::bind((DATA_SERVER, port)).unwrap());
    let (_slurm, project, _manager) = boot_without(missing);
    wait_until("it is available", || project.count("available") == 1);
    let connects = |user: &str, port: u16| {
        sh(&format!(
            "setpriv --reuid {user} bash -c ': </dev/tcp/{DATA_SERVER}/{port}' && echo yes || true"
        )) == "yes"
    };
    assert_eq!(ports.map(|port| connects("nobody", port)), [false, true, false]);
    assert_eq!(ports.map(|port| connects("root", port)), [true; 3]);
    let rules = sh(rules);
    for address in ["169.254.169.254", "fe80::a9fe:a9fe"] {
        assert_eq!(rules.matches(address).count(), 2, "from users and containers: {rules}");
    }
}

#[test]
fn users_are_barred_from_the_metadata_service() {
    isolated(|| bars_users(&[], "nft list table inet dronekeeper"));
}

#[test]
fn users_are_barred_on_an_image_with_only_iptables() {
    isolated(|| bars_users(&["nft"], "iptables-save; ip6tables-save"));
}

#[test]
fn a_machine_that_cannot_bar_users_starts_no_slurmd() {
    isolated(|| starts_no_slurmd(&["nft", "ip6tables"]));
}

#[test]
fn nor_does_one_that_cannot_find_its_router() {
    isolated(|| starts_no_slurmd(&["getent"]));
}

fn starts_no_slurmd(missing: &[&str]) {
    let _lab = boot_without(missing);
    wait_until("the boot is over", || log("site").contains("the script has ended"));
    assert_eq!(sh("grep -lsx slurmd /proc/[0-9]*/comm || true"), "");
}
