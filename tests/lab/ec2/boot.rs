//! The boot script keeps jobs from the metadata service, and outlasts slurmctld where it may have one.

use std::net::{TcpListener, TcpStream};

use super::project;
use crate::lab::moto::{self, METADATA_PORT, Moto};
use crate::lab::slurm::Slurm;
use crate::lab::{ROOT, isolated, sh};
use crate::support::{Manager, Project, column, wait_for, wait_until};

const DAY: u64 = 24 * 60 * 60;

/// The script's pauses are short, last while the file `hold` exists, and skip the time in `skipped`.
const CLOCK: &str = r#"
sleep() {
    echo >>/var/log/pauses
    command sleep 0.5
    while [[ -e /run/image/hold ]]; do touch /var/log/held; command sleep 0.2; done
    local now=$(</run/image/skipped)
    SECONDS=$((SECONDS + now - ${skipped:-0})) skipped=$now
}"#;

fn put_in_image(name: &str, text: &str) {
    std::fs::write(format!("{ROOT}/unfinished"), text).unwrap();
    sh(&format!("mkdir -p image; chmod +x unfinished; mv unfinished image/{name}"));
}

/// Waits until each instance has had one whole look at Slurm, or has ended.
fn wait_for_a_look() {
    let pauses = |id: &String| sh(&format!("wc -l <{id}/pauses")).parse::<usize>().unwrap();
    for (id, before) in moto::running().iter().map(|id| (id, pauses(id))).collect::<Vec<_>>() {
        wait_until("it has looked", || {
            let is_off = std::fs::exists(format!("{ROOT}/{id}/powered-off")).unwrap();
            if is_off { !moto::running().contains(id) } else { pauses(id) >= before + 2 }
        });
    }
}

/// Waits until slurmctld has said this to an instance about its node, and the others have asked too.
fn wait_until_told(pattern: &str) {
    wait_until(&format!("an instance is told {pattern}"), || {
        !sh(&format!("grep -ls '{pattern}' i-*/told || true")).is_empty()
    });
    wait_for_a_look();
}

/// Stops slurmctld for so long by the instances' clocks, and tells how many of them are left.
fn outage(seconds: u64) -> usize {
    sh("kill -STOP $(cat /run/slurmctld.pid)");
    sh("rm -f image/hold");
    wait_for_a_look();
    let skipped: u64 = sh("cat image/skipped").parse().unwrap();
    put_in_image("skipped", &(skipped + seconds).to_string());
    wait_for_a_look();
    let left = moto::running().len();
    sh("kill -CONT $(cat /run/slurmctld.pid)");
    left
}

/// Idle drones whose manager has gone.
fn abandoned(drones: usize, machine_keys: &str) -> Slurm {
    let (slurm, moto) = (Slurm::start("MessageTimeout=2"), Moto::start());
    put_in_image("profile", CLOCK);
    put_in_image("skipped", "0");
    let scontrol = sh("command -v scontrol");
    put_in_image("scontrol", &format!("#!/bin/sh\n{scontrol} \"$@\" | tee -a /var/log/told"));
    moto.boot_instances();
    let demand = format!("{{type: queue, min_cores: {0}, max_cores: {0}}}", 2 * drones);
    let project = project(&moto, &demand, machine_keys);
    let manager = project.start();
    wait_until("all are available", || project.count("available") == drones);
    assert!(manager.stop().success());
    wait_for_a_look();
    slurm
}

#[test]
fn the_second_node_of_a_job_stays_while_slurmctld_is_away() {
    isolated(|| {
        let slurm = abandoned(3, "variables: {cut_off_seconds: 900}");
        slurm.submit(1, "-N2");
        slurm.wait_until_all_run();
        assert_eq!(sh("grep -lsa '^slurmstepd: .[0-9]' /proc/[0-9]*/cmdline | wc -l"), "1");
        wait_until_told(" CPUAlloc=[1-9]");
        assert_eq!(outage(2 * DAY), 2, "only the idle one has ended");
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
    });
}

#[test]
fn a_job_that_began_after_the_last_look_survives_and_no_wait_is_for_ever() {
    isolated(|| {
        let slurm = abandoned(3, "");
        put_in_image("hold", "");
        wait_until("all hold still", || sh("find . -name held | wc -l") == "3");
        slurm.submit(1, "-N2");
        slurm.wait_until_all_run();
        assert_eq!(outage(DAY / 2), 3);
        wait_until_told(" CPUAlloc=[1-9]");
        assert_eq!(outage(2 * DAY), 2, "the idle one has ended");
        assert_eq!(outage(8 * DAY), 1, "only a step keeps a machine for good");
    });
}

#[test]
fn a_machine_that_slurm_has_no_record_of_does_not_wait_as_long() {
    isolated(|| {
        let slurm = abandoned(1, "");
        sh(&format!("scontrol delete nodename={}", slurm.drone_records()[0]));
        wait_until_told("not found");
        assert_eq!(outage(1000), 0);
    });
}

fn one_drone(machine_keys: &str) -> (Slurm, Project, Manager) {
    let (slurm, moto) = (Slurm::start(""), Moto::start());
    moto.boot_instances();
    let project = project(&moto, "{type: queue, min_cores: 2, max_cores: 2}", machine_keys);
    let manager = project.start();
    (slurm, project, manager)
}

/// Whether the stand-in for the metadata service gives this user a token.
fn gets_a_token(user: &str, host: &str) -> bool {
    sh(&format!(
        "setpriv --reuid {user} curl -sg --noproxy '*' -X PUT http://{host}:{METADATA_PORT}/0/latest/api/token || true"
    )) == "a-token"
}

/// `rules` prints the firewall. EC2's own addresses are only looked for in that, and never called.
fn bars_users(host: &str, rules: &str) {
    // It says what a job would get at the moment when slurmd starts.
    let slurmd = format!(
        "#!/bin/sh\nsetpriv --reuid nobody curl -sg -X PUT $AWS_EC2_METADATA_SERVICE_ENDPOINT/latest/api/token >/var/log/token\n\
         exec {} \"$@\"",
        sh("command -v slurmd")
    );
    put_in_image("slurmd", &slurmd);
    let keys = "variables: {munge_secret: from-the-store, metadata_users: 'daemon, bin'}";
    let (_slurm, project, _manager) = one_drone(keys);
    wait_until("it is available", || project.count("available") == 1);
    assert_eq!(sh("cat i-*/token"), "");
    let users = ["root", "daemon", "bin", "nobody", "slurm"];
    assert_eq!(users.map(|user| gets_a_token(user, host)), [true, true, true, false, false]);
    let rules = sh(rules);
    for address in ["169.254.169.254", "fd00:ec2::254"] {
        assert_eq!(rules.matches(address).count(), 2, "from users and containers: {rules}");
    }
}

/// Has the instances find the stand-in at `[::1]`.
fn serve_metadata_over_ipv6() {
    put_in_image(
        "profile",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT=${AWS_EC2_METADATA_SERVICE_ENDPOINT/127.0.0.1/[::1]}",
    );
    let listener = TcpListener::bind(("::1", METADATA_PORT)).unwrap();
    std::thread::spawn(move || {
        for near in listener.incoming().map(Result::unwrap) {
            let far = TcpStream::connect(("127.0.0.1", METADATA_PORT)).unwrap();
            let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
            for (mut from, mut to) in [(near, far), back] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
}

const BROKEN: &str = "#!/bin/sh\nexit 127";

#[test]
fn users_are_barred_from_the_metadata_service_before_slurmd_starts() {
    isolated(|| bars_users("127.0.0.1", "nft list table inet dronekeeper"));
}

#[test]
fn users_are_barred_over_ipv6() {
    isolated(|| {
        serve_metadata_over_ipv6();
        bars_users("[::1]", "nft list table inet dronekeeper");
    });
}

#[test]
fn users_are_barred_on_an_image_with_only_iptables() {
    isolated(|| {
        put_in_image("nft", BROKEN);
        bars_users("127.0.0.1", "iptables-save; ip6tables-save");
    });
}

#[test]
fn a_machine_that_cannot_bar_users_powers_off_without_starting_slurmd() {
    isolated(|| {
        ["nft", "ip6tables"].iter().for_each(|program| put_in_image(program, BROKEN));
        let (_slurm, project, _manager) = one_drone("");
        let instance = wait_for("one is launched", || {
            column(&project.json(&["status"])["drones"], "remote_id")
                .pop()
                .filter(|id| id != "null")
        });
        let log = || sh(&format!("cat {instance}/dronekeeper-boot.log 2>/dev/null || true"));
        wait_until("the boot is over", || {
            log().contains("slurmd") || log().contains("powering off")
        });
        assert!(log().contains("could not be barred") && !log().contains("slurmd"), "{}", log());
        wait_until("it has ended", || !moto::running().contains(&instance));
    });
}

#[test]
fn the_metadata_service_can_be_left_open() {
    isolated(|| {
        let (_slurm, project, _manager) = one_drone("variables: {metadata_users: all}");
        wait_until("it is available", || project.count("available") == 1);
        assert!(gets_a_token("nobody", "127.0.0.1"));
    });
}
