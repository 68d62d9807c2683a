//! What `tests/bench` measures. A figure that misses its target fails its benchmark.

mod bill;
mod busy_slurm;
mod calls;
mod churn;
mod logs;
mod real_replay;
mod replays;
mod rival;
mod scale;
mod slurm;

use std::cell::RefCell;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::lab::isolated;
use crate::support::{Manager, Project};

thread_local! {
    static MISSES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Runs `measure` in the lab. A miss fails it only at its end, so that every figure is printed.
fn benchmark(measure: impl FnOnce()) {
    isolated(|| {
        measure();
        let misses = MISSES.take();
        assert!(misses.is_empty(), "these missed their targets: {misses:#?}");
    });
}

fn show(what: &str, figure: f64) {
    eprintln!("| {what} | {} | | |", digits(figure));
}

fn compare(what: &str, figure: f64, at_most: f64) {
    let verdict = if figure <= at_most {
        "met"
    } else {
        MISSES.with_borrow_mut(|misses| misses.push(what.to_owned()));
        "MISSED"
    };
    eprintln!("| {what} | {} | {} | {verdict} |", digits(figure), digits(at_most));
}

fn digits(figure: f64) -> String {
    format!("{figure:.*}", if figure.fract() == 0.0 || figure >= 100.0 { 0 } else { 3 })
}

/// In seconds, of a process's living threads and without its children.
fn cpu(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let spent = threads.filter_map(|thread| {
        let figures = std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        figures.split(' ').next()?.parse::<f64>().ok()
    });
    // This one has the ended threads too, but only in hundredths.
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap());
    (spent.sum::<f64>() / 1e9).max(ticks.sum::<f64>() / 100.0)
}

/// In MiB: `VmRSS` now, or `VmHWM` at its peak.
fn memory(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// A registry on a real disk, as the lab's own files are in memory.
struct OnDisk(TempDir);

impl OnDisk {
    fn new() -> Self {
        Self(tempfile::tempdir_in("/var/tmp").unwrap())
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("drones.db")
    }

    fn start(&self, project: &Project) -> Manager {
        project.start_with(|command| command.env("DRONEKEEPER_REGISTRY", self.file()))
    }

    /// Slowly, to leave the cores to what is measured.
    fn wait_until_available(&self, drones: usize) {
        wait_slowly("all are available", || {
            let db = rusqlite::Connection::open_with_flags(
                self.file(),
                rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY,
            );
            let count = db.and_then(|db| {
                db.query_row("SELECT count(*) FROM drones WHERE state = 'available'", [], |row| {
                    row.get(0)
                })
            });
            count == Ok(drones as i64)
        });
    }
}

fn wait_slowly(what: &str, mut holds: impl FnMut() -> bool) {
    crate::support::wait_until(what, || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        holds()
    });
}

/// Each of the programs notes its calls in the file `calls`.
fn count_calls(project: &Project, programs: &[&str]) {
    for program in programs {
        project.script(
            &format!("bin/{program}"),
            &format!("echo {program} >>calls; exec /usr/bin/{program} \"$@\""),
        );
    }
}

fn calls(project: &Project, program: &str) -> usize {
    project.read("calls").lines().filter(|line| line.starts_with(program)).count()
}

fn wait_for_calls(project: &Project, program: &str, more: usize) {
    let goal = calls(project, program) + more;
    crate::support::wait_until("it has gone on reading", || calls(project, program) >= goal);
}
