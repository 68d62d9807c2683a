//! An administrator who does one thing at a time, and undoes it before the next.

use std::process::Command;
use std::time::Duration;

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
            6 => self.run("scontrol reconfigure".into(), "true".into()),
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

fn restart_controller() {
    // The old one is our child, and stays a zombie.
    let pid = sh("cat /run/slurmctld.pid");
    sh(&format!("kill {pid}"));
    wait_until("it has stopped", || sh(&format!("cut -d ' ' -f 3 /proc/{pid}/stat")) == "Z");
    serve("slurmctld", Command::new("slurmctld").arg("-D"));
    wait_until("it answers", || sh("scontrol ping || true").contains("UP"));
}
