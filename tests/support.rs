//! Runs the program, and waits for conditions.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Far beyond what anything takes, so that a busy machine fails no test.
/// `PATIENCE=20` gives up sooner.
pub(crate) static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("PATIENCE").map_or(180, |seconds| seconds.parse().unwrap()))
});

/// Keeps the SDK from finding, or looking for, anyone's real account. The endpoint is the lab's proxy.
pub(crate) const NO_AWS: [(&str, &str); 6] = [
    ("AWS_ENDPOINT_URL", "http://127.0.0.1:5001"),
    ("AWS_ACCESS_KEY_ID", "dummy"),
    ("AWS_SECRET_ACCESS_KEY", "dummy"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AWS_CONFIG_FILE", "/dev/null"),
    ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
];

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < *PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Cargo runs tests from the top of the checkout. A path that was compiled in could be that of
/// another checkout which shares the target folder.
pub(crate) fn repository(path: &str) -> PathBuf {
    std::path::absolute(path).unwrap()
}

/// A folder with a configuration in it.
pub(crate) struct Project {
    folder: TempDir,
}

impl Project {
    pub(crate) fn new(config: &str) -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap() };
        project.write("dronekeeper.yaml", config);
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// All at once, so that no reader sees half of it.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("unfinished"), contents).unwrap();
        fs::rename(self.path("unfinished"), self.path(name)).unwrap();
    }

    /// Replaces text in the configuration.
    #[track_caller]
    pub(crate) fn edit(&self, old: &str, new: &str) {
        let config = self.read("dronekeeper.yaml");
        assert!(config.contains(old), "no `{old}` in {config}");
        self.write("dronekeeper.yaml", config.replace(old, new));
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Programs under `bin/` come first in the manager's `PATH`.
    pub(crate) fn script(&self, name: &str, body: &str) {
        // Copied by another process: a file that this one has had open for writing can be "busy"
        // for as long as some other test is between fork and exec.
        self.write("script-source", format!("#!/bin/bash\n{body}\n"));
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        assert!(
            Command::new("cp")
                .args([self.path("script-source"), self.path(name)])
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dronekeeper"));
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.args(args).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("DRONEKEEPER_CONFIG", "dronekeeper.yaml").env("PATH", path);
        command.env("SLURM_CONF", crate::lab::SLURM_CONF).envs(NO_AWS);
        command
    }

    pub(crate) fn run(&self, args: &[&str]) -> Output {
        let (mut command, (sender, receiver)) = (self.command(args), std::sync::mpsc::channel());
        std::thread::spawn(move || sender.send(command.output().unwrap()));
        receiver.recv_timeout(*PATIENCE).unwrap_or_else(|_| panic!("gave up waiting for {args:?}"))
    }

    /// What a command prints, if it succeeds.
    #[track_caller]
    pub(crate) fn stdout(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert!(
            output.status.success(),
            "{args:?}: {}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        text(&output.stdout)
    }

    /// What a command says when it fails with `code`.
    #[track_caller]
    pub(crate) fn failure(&self, args: &[&str], code: i32) -> String {
        let output = self.run(args);
        assert_eq!(output.status.code(), Some(code), "{args:?}: {}", text(&output.stderr));
        text(&output.stderr)
    }

    #[track_caller]
    pub(crate) fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.stdout(&[args, &["--json"]].concat())).unwrap()
    }

    /// Each drone's id and state.
    pub(crate) fn drones(&self) -> Vec<(String, String)> {
        let status = self.json(&["status"]);
        column(&status["drones"], "id")
            .into_iter()
            .zip(column(&status["drones"], "state"))
            .collect()
    }

    pub(crate) fn count(&self, state: &str) -> usize {
        self.drones().iter().filter(|(_, is)| is == state).count()
    }

    pub(crate) fn has_alarm(&self, kind: &str) -> bool {
        column(&self.json(&["status"])["alarms"], "kind").iter().any(|is| is == kind)
    }

    /// The first column of a query on the registry.
    pub(crate) fn query(&self, sql: &str) -> Vec<String> {
        self.query_in("drones.db", sql)
    }

    pub(crate) fn query_in(&self, file: &str, sql: &str) -> Vec<String> {
        let db = rusqlite::Connection::open(self.path(file)).unwrap();
        let mut select = db.prepare(sql).unwrap();
        select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    pub(crate) fn start(&self) -> Manager {
        self.start_with(|command| command.stdout(Stdio::null()))
    }

    /// A command that waits for the manager fails if none has taken the registry yet.
    pub(crate) fn start_leading(&self) -> Manager {
        let manager = self.start();
        wait_until("it leads", || self.json(&["status"])["manager"]["running"] == true);
        manager
    }

    pub(crate) fn start_with(&self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Manager {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        Manager(adjust(&mut self.command(&["run"])).stderr(log).spawn().unwrap())
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the manager's log ---\n{}", self.read("log"));
        }
    }
}

/// One field of each object in a JSON array.
pub(crate) fn column(array: &Value, field: &str) -> Vec<String> {
    let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    array.as_array().unwrap().iter().map(|object| show(&object[field])).collect()
}

/// The same, for a field that holds numbers.
pub(crate) fn numbers(array: &Value, field: &str) -> Vec<f64> {
    array.as_array().unwrap().iter().map(|object| object[field].as_f64().unwrap()).collect()
}

/// A running `dronekeeper run`. Dropping it is a `kill -9`.
pub(crate) struct Manager(Child);

impl Manager {
    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }

    pub(crate) fn reload(&self) {
        kill_process(Pid::from_child(&self.0), Signal::HUP).unwrap();
    }

    pub(crate) fn kill_and_start(&mut self, project: &Project) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
        *self = project.start();
    }

    pub(crate) fn stop(mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        self.exit()
    }

    pub(crate) fn exit(&mut self) -> ExitStatus {
        wait_for("the manager exits", || self.0.try_wait().unwrap())
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        let _already_gone = self.0.kill().and_then(|()| self.0.wait());
    }
}
