//! The keys of `type: command`.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dronekeeper_api::{
    Command, Context, Invalid, Name, NoKeys, Site, SiteConfig, SiteLimits, digest,
};
use dronekeeper_executor::{Environment, ExecutorConfig};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::CommandSite;

/// The three programs, and where they run.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandConfig {
    launch: Program,
    list: Program,
    terminate: Program,
    #[serde(default)]
    executor: ExecutorConfig,
    #[serde(default = "default_concurrency")]
    concurrency: usize,
}

fn default_concurrency() -> usize {
    8
}

/// A program, or a list of a program and its arguments.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct Program(Vec<String>);

impl Program {
    pub(crate) fn command(&self, kind: fn(String) -> Command) -> Command {
        kind(self.0.first().cloned().unwrap_or_default()).args(self.0.iter().skip(1))
    }

    /// The program's folder does not count, so that moving the configuration replaces no drone.
    fn digest_with(&self, env: &Environment) -> u64 {
        let name = self.0.iter().take(1).filter_map(|path| path.rsplit('/').next());
        let words: Vec<&str> = name.chain(self.0.iter().skip(1).map(String::as_str)).collect();
        digest(&words.join("\0")) ^ env.digest()
    }
}

impl Serialize for Program {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_slice() {
            [program] => program.serialize(serializer),
            words => words.serialize(serializer),
        }
    }
}

impl SiteConfig for CommandConfig {
    type Machine = NoKeys;

    fn resolve(
        &mut self,
        _: &mut BTreeMap<Name, NoKeys>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        let programs = [
            ("launch", &mut self.launch),
            ("list", &mut self.list),
            ("terminate", &mut self.terminate),
        ];
        for (key, program) in programs {
            let path = program.0.first_mut().filter(|path| !path.is_empty());
            let path = path.ok_or_else(|| Invalid::new(key, "must name a program"))?;
            if self.executor.is_local() && path.contains('/') {
                let absolute: PathBuf = context.folder.join(&path).components().collect();
                *path = absolute.to_string_lossy().into_owned();
            }
        }
        Invalid::unless(
            (1..=1000).contains(&self.concurrency),
            "concurrency",
            "must be 1 to 1000",
        )?;
        self.executor.resolve(context)
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1, terminate_batch: 1, concurrency: self.concurrency }
    }

    fn build(
        &self,
        _: &BTreeMap<Name, NoKeys>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        // Check all three programs now. A site that could launch but not terminate would leak every
        // machine.
        for (key, program) in
            [("launch", &self.launch), ("list", &self.list), ("terminate", &self.terminate)]
        {
            let path = program.command(Command::read).program;
            if self.executor.is_local() && path.contains('/') && !is_executable(Path::new(&path)) {
                let hint = if path.contains(' ') {
                    "; give arguments as a list: [program, argument]"
                } else {
                    ""
                };
                return Err(Invalid::new(key, format!("{path} is not an executable file{hint}")));
            }
        }
        Ok(Arc::new(CommandSite {
            name: context.name.clone(),
            executor: self.executor.build(context)?,
            boot_digest: self.launch.digest_with(self.executor.env()),
            launch: self.launch.clone(),
            list: self.list.clone(),
            terminate: self.terminate.clone(),
        }))
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
