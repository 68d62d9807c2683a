//! Slurm's own rules on real servers: what the adapter reads of them, and what the manager then launches.

mod launches;
mod limits;
mod moments;
mod partitions;
mod reservations;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{BatchSystem, Context, JobGroup, Scope, Snapshot};
use dronekeeper_slurm::SlurmConfig;
use serde_json::{Value, json};

use super::accounting::sbatch;
use super::slurmrestd::{slurmrestd, versions_served};
use super::{ROOT, sh};
use crate::support::wait_for;

/// The adapter of a manager called `test`.
struct Reader {
    adapter: Arc<dyn BatchSystem>,
    runtime: tokio::runtime::Runtime,
}

impl Reader {
    /// It reuses nothing from one read to the next, unless `keys` has a `max_age`.
    fn new(keys: Value) -> Self {
        let interval =
            Duration::from_millis(if keys.get("max_age").is_some() { 3_600_000 } else { 0 });
        let timeout = Duration::from_secs(60);
        let context = Context { name: &"test".into(), folder: Path::new(ROOT), interval, timeout };
        let mut config: SlurmConfig = serde_json::from_value(keys).unwrap();
        config.resolve(&context).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        Self { adapter: config.build(&context, None).unwrap(), runtime }
    }

    fn by_commands() -> Self {
        Self::new(json!({}))
    }

    /// Starts slurmrestd, and returns a reader for each version that it serves. Their commands give only
    /// the settings, and the hidden records that v0.0.38 lacks.
    fn by_rest() -> Vec<(u32, Self)> {
        slurmrestd();
        sh(r#"mkdir few; for program in sinfo squeue scontrol sacctmgr; do
                printf '#!/bin/bash\n[[ $* =~ config|version|future ]] && exec /usr/bin/%s "$@"\n' $program >few/$program
              done; chmod +x few/*"#);
        let reader = |version: &u32| {
            let keys = json!({
                "executor": {"local": {"env": {"PATH": "/run/lab/few:/usr/bin"}}},
                "rest": {
                    "url": "http://127.0.0.1:6820",
                    "version": format!("v0.0.{version}"),
                    "token_command": ["/usr/bin/scontrol", "token"],
                },
            });
            (*version, Self::new(keys))
        };
        versions_served().iter().map(reader).collect()
    }

    #[track_caller]
    fn read_in(&self, scope: Scope) -> Snapshot {
        let snapshot = self.runtime.block_on(self.adapter.read(scope)).unwrap();
        assert_eq!(snapshot.partial, None);
        snapshot
    }

    #[track_caller]
    fn read(&self) -> Snapshot {
        self.read_in(Scope::Configured)
    }
}

#[track_caller]
fn job<'a>(snapshot: &'a Snapshot, id: &str) -> &'a JobGroup {
    let found = snapshot.jobs.iter().find(|group| group.members().any(|(own, _)| own == id));
    found.unwrap_or_else(|| panic!("job {id} does not wait: {:?}", snapshot.jobs))
}

/// Slurm keeps changing its reasons and forecasts, so this waits until `look` gives what is expected.
/// A failure shows the last pair.
fn assert_soon<T: PartialEq + std::fmt::Debug>(what: &str, mut look: impl FnMut() -> (T, T)) {
    struct Last(String);
    impl Drop for Last {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("{}", self.0);
            }
        }
    }
    let mut last = Last(String::new());
    wait_for(what, || {
        let (seen, expected) = look();
        last.0 = format!("seen:     {seen:?}\nexpected: {expected:?}");
        (seen == expected).then_some(())
    });
}
