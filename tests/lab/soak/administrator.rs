//! An administrator who does one thing at a time, and undoes it before the next.

use std::process::Command;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::lab::{serve, sh};
use crate::support::{Manager, Project, wait_until};

const RESERVE: &str = "scontrol create reservation ReservationName=admin Users=root Duration=30";

pub(super) struct Administrator {
    random: Rng,
    next: Duration,
    to_undo: Option<String>,
    pub(super) acts: usize,
}

impl Administrator {
    pub(super) fn new(random: Rng) -> Self {
        Self { random, next: Duration::from_secs(10), to_undo: None, acts: 0 }
    }

    pub(super) fn act(&mut self, now: Duration, manager: &mut Manager, project: &Project) {
        if now < self.next {
            return;
        }
        self.undo();
        self.next = now + Duration::from_secs(self.random.u64(5..45));
        self.acts += 1;
        let drones = sh("sinfo -h -N -p cloud -o %N");
        let own = format!("own{}", self.random.u8(1..=4));
        let node =
            self.random.choice(drones.lines().collect::<Vec<_>>()).filter(|_| self.random.bool());
        let node = node.unwrap_or(&own);
        let start = self.random.choice(["now", "now+20", "now+5minutes"]).unwrap();
        let what = match self.random.u8(..10) {
            0 => self.reserve("ALL Flags=MAINT,IGNORE_JOBS", start),
            1 | 2 => self.reserve(&format!("{node} Flags=IGNORE_JOBS"), start),
            // The drone may have gone in the meantime.
            3 | 4 => self.run(
                format!("scontrol update NodeName={node} State=DRAIN Reason=checks || true"),
                format!("! sinfo -h -n {node} -o %E | grep checks || scontrol update NodeName={node} State=RESUME || true"),
            ),
            5 => self.run(
                "scontrol update PartitionName=batch State=DOWN".into(),
                "scontrol update PartitionName=batch State=UP".into(),
            ),
            6 => { reconfigure(); "reconfigures".into() }
            7 => {
                restart_controller();
                "restarts slurmctld".into()
            }
            8 => {
                manager.kill_and_start(project);
                "kills and starts the manager".into()
            }
            _ => {
                manager.reload();
                "reloads the manager".into()
            }
        };
        sh(&format!("echo \"$(date -u +%T)\" '{what}' >>administrator.log"));
    }

    pub(super) fn undo(&mut self) {
        self.to_undo.take().map(|command| sh(&command));
    }

    fn reserve(&mut self, nodes: &str, start: &str) -> String {
        let undo = "scontrol delete ReservationName=admin || true";
        self.run(format!("{RESERVE} StartTime={start} Nodes={nodes} || true"), undo.into())
    }

    fn run(&mut self, command: String, undo: String) -> String {
        sh(&command);
        self.to_undo = Some(undo);
        command
    }
}

/// Before 22.05.9 a reconfiguration renumbers the nodes under the backfill scheduler, whose next pass
/// can then crash the controller. No manager could prevent that, so the administrator watches for it.
fn reconfigure() {
    sh("scontrol reconfigure");
    if sh("sinfo --version").contains("22.05") {
        let began = Instant::now();
        wait_until("a few passes are over", || {
            began.elapsed() > Duration::from_secs(8) || has_stopped()
        });
        if has_stopped() {
            start_controller();
        }
    }
}

fn restart_controller() {
    sh("scontrol shutdown slurmctld");
    wait_until("it has stopped", has_stopped);
    start_controller();
}

fn has_stopped() -> bool {
    sh("ps -C slurmctld -o stat= | grep -v Z || true").is_empty()
}

fn start_controller() {
    serve("slurmctld", Command::new("slurmctld").arg("-D"));
    wait_until("it answers", || sh("scontrol ping || true").contains("UP"));
}
