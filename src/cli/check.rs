//! `check`.

use dronekeeper_api::{Mark, ReadError, Scope, Site, printable};
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::output::{complain, print, print_json, table};
use super::{Failure, Format, stored, systems};
use crate::config::Config;
use crate::manager::Systems;

#[derive(Serialize)]
struct Check {
    what: String,
    ok: bool,
    detail: String,
}

impl Check {
    fn new(what: &str, result: Result<String, impl ToString>) -> Self {
        Self {
            what: what.to_owned(),
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|error| error.to_string()),
        }
    }
}

pub(super) async fn run(config: &Config, connect: bool, format: Format) -> Result<(), Failure> {
    let systems = systems(config)?;
    let checks = if connect { try_systems(config, &systems).await } else { Vec::new() };
    let failed = || checks.iter().filter(|check| !check.ok);

    if format.json {
        let mut resolved = config.resolved();
        if connect {
            resolved["checks"] = json!(checks);
        }
        print_json(&resolved)?;
        failed()
            .for_each(|check| complain(&printable(&format!("{}: {}", check.what, check.detail))));
    } else {
        print(&summary(config))?;
        if connect {
            let verdict = |check: &Check| if check.ok { "ok" } else { "FAILED" }.to_owned();
            let rows = checks
                .iter()
                .map(|check| [check.what.clone(), verdict(check), check.detail.clone()]);
            print(&format!("\n{}", table(&["CHECK", "RESULT", "DETAIL"], rows)))?;
        }
    }
    match failed().count() {
        0 => Ok(()),
        count => Err(Failure::Checks(count)),
    }
}

fn summary(config: &Config) -> String {
    let policy = &config.policy;
    let rows = policy.machine_types.iter().map(|kind| {
        let hardware = &kind.hardware;
        [
            policy.sites[kind.site].name.to_string(),
            kind.name.to_string(),
            hardware.cores.to_string(),
            hardware.memory.to_string(),
            hardware.gpus.to_string(),
            kind.price_per_hour.to_string(),
        ]
    });
    let types = table(&["SITE", "TYPE", "CORES", "MEMORY", "GPUS", "PRICE/H"], rows);
    format!("The configuration of manager {} is valid.\n\n{types}", config.name)
}

async fn try_systems(config: &Config, systems: &Systems) -> Vec<Check> {
    let batch = &systems.batch;
    let cluster = batch.cluster().await;
    let drones = stored(config).await.map(|(stored, _)| format!("drones: {}", stored.drones.len()));
    let mut checks = vec![Check::new("registry", drones)];
    match &cluster {
        Err(error) => checks.push(Check::new("read the batch system", Err(error.clone()))),
        Ok(name) => {
            let read = batch.read(Scope::Configured).await.map(|snapshot| {
                let jobs: u64 = snapshot.jobs.iter().map(|group| group.count).sum();
                format!("cluster {name}; nodes: {}, waiting jobs: {jobs}", snapshot.nodes.len())
            });
            checks.push(Check::new("read the batch system", read));
            let rights = batch.check_rights().await.map(|()| "allowed".to_owned());
            checks.push(Check::new("change nodes", rights));
        }
    }
    // Without the cluster's name a site finds none of our machines, but can still be tried.
    let mark = Mark { manager: config.name.clone(), cluster: cluster.unwrap_or("unknown".into()) };
    let results = join_all(systems.sites.iter().map(|site| try_site(site.as_ref(), &mark))).await;
    let names = config.policy.sites.iter().map(|site| format!("site {}", site.name));
    checks.extend(names.zip(results).map(|(name, result)| Check::new(&name, result)));
    checks
}

async fn try_site(site: &dyn Site, mark: &Mark) -> Result<String, ReadError> {
    let listing = site.list(mark).await?;
    site.check(mark).await?;
    Ok(format!("machines with our mark: {}", listing.machines.len()))
}
