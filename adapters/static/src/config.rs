//! The keys of `type: static`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dronekeeper_api::{Context, Invalid, Name, Site, SiteConfig, SiteLimits};
use dronekeeper_executor::{ExecutorConfig, SshConfig};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Static;
use crate::server::Server;

/// How the servers are reached.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StaticConfig {
    #[serde(default)]
    ssh: SshConfig,
}

/// The servers of one size, and how to lend one.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServerType {
    servers: Vec<Name>,
    start: String,
    stop: String,
}

impl StaticConfig {
    /// A server is `host` or `host:port`.
    fn executor(&self, server: &str, context: &Context<'_>) -> Result<ExecutorConfig, Invalid> {
        let with_port =
            server.split_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
        let (host, port) = with_port.unwrap_or((server, None));
        let mut executor = ExecutorConfig::Ssh(Box::new(self.ssh.to(host, port)));
        executor.resolve(context).map(|()| executor)
    }
}

impl SiteConfig for StaticConfig {
    type Machine = ServerType;

    const ORDERING_KEYS: &[&str] = &["servers", "stop"];

    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, ServerType>,
        context: &Context<'_>,
    ) -> Result<(), Invalid> {
        let relocate =
            |error: Invalid| Invalid { path: error.path[1..].to_vec(), ..error }.within(&["ssh"]);
        self.executor("localhost", context).map_err(relocate)?;
        let mut seen = BTreeSet::new();
        for (name, machine) in machines.iter() {
            let problem =
                |message: String| Invalid::new("servers", message).within(&["machine_types", name]);
            if machine.servers.is_empty() {
                return Err(problem("needs at least one server".to_owned()));
            }
            for server in &machine.servers {
                self.executor(server, context)
                    .map_err(|_| problem(format!("`{server}` is not a host, or host:port")))?;
                if !seen.insert(server) {
                    return Err(problem(format!("`{server}` is listed twice")));
                }
            }
        }
        Ok(())
    }

    fn limits(&self) -> SiteLimits {
        SiteLimits { launch_batch: 1, terminate_batch: 1, concurrency: 16 }
    }

    fn build(
        &self,
        machines: &BTreeMap<Name, ServerType>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid> {
        let mut servers = Vec::new();
        for (machine_type, kind) in machines {
            for name in &kind.servers {
                servers.push(Server {
                    name: name.clone(),
                    machine_type: machine_type.clone(),
                    executor: self.executor(name, context)?.build(context)?,
                    start: kind.start.clone(),
                    stop: kind.stop.clone(),
                    rest: context.interval * 12,
                    failure: Default::default(),
                    turn: Default::default(),
                });
            }
        }
        Ok(Arc::new(Static { name: context.name.clone(), servers, claims: Default::default() }))
    }
}
