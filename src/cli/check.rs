//! `check`.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use dronekeeper_api::{
    BatchSystem, Catalogue, Finding, Listing, Mark, Scope, Severity, Site, printable,
};
use futures_util::future::join_all;
use rustix::fs::{Access, access};
use serde_json::json;

use super::output::{complain, or_dash, print, print_json, table};
use super::{Failure, Format, stored};
use crate::config::Config;
use crate::manager::{Holder, Systems, build_web, check_fit};
use crate::planner::Policy;

fn as_json(finding: &Finding) -> serde_json::Value {
    json!({
        "what": finding.what,
        "ok": finding.severity != Severity::Failure,
        "warning": finding.severity == Severity::Warning,
        "detail": finding.detail,
    })
}

fn as_row(finding: &Finding) -> [String; 3] {
    let verdict = match finding.severity {
        Severity::Ok => "ok",
        Severity::Warning => "warning",
        Severity::Failure => "FAILED",
    };
    [finding.what.clone(), verdict.to_owned(), finding.detail.clone()]
}

pub(super) async fn run(mut config: Config, connect: bool, format: Format) -> Result<(), Failure> {
    let systems = Systems::of(&config)?;
    build_web(&config)?;
    config.build_sinks()?;
    // A registry that cannot be read is for `--connect` to report.
    if config.settings.registry.file().is_some() || connect {
        match stored(&config).await {
            Err(Failure::Registry(_)) => {}
            found => {
                let (stored, _) = found?;
                check_fit(&config, &stored)?;
                stored.saved_state.complete(&mut config.policy);
            }
        }
    }
    let checks = if connect { try_systems(&mut config, &systems).await } else { Vec::new() };
    let failed = || checks.iter().filter(|check| check.severity == Severity::Failure);

    if format.json {
        let mut resolved = config.resolved();
        if connect {
            resolved["checks"] = checks.iter().map(as_json).collect();
        }
        print_json(&resolved)?;
        failed()
            .for_each(|check| complain(&printable(&format!("{}: {}", check.what, check.detail))));
    } else {
        print(&summary(&config))?;
        if connect {
            let rows = checks.iter().map(as_row);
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
    let rows = policy.machine_types.iter().map(|machine_type| {
        let hardware = &machine_type.hardware;
        let if_sized = |text: String| or_dash(machine_type.is_sized().then_some(text));
        [
            policy.sites[machine_type.site].name.to_string(),
            machine_type.name.to_string(),
            if_sized(hardware.cores.to_string()),
            if_sized(hardware.memory.to_string()),
            if_sized(hardware.gpus.to_string()),
            or_dash((!machine_type.is_unpriced()).then_some(machine_type.price_per_hour)),
        ]
    });
    let types = table(&["SITE", "TYPE", "CORES", "MEMORY", "GPUS", "PRICE/H"], rows);
    format!("The configuration of manager {} is valid.\n\n{types}", config.name)
}

async fn try_systems(config: &mut Config, systems: &Systems) -> Vec<Finding> {
    let batch = &systems.batch;
    let cluster = batch.cluster().await;
    let mut checks = try_this_host(config).await;
    match &cluster {
        Err(error) => checks.push(Finding::of("read the batch system", Err(error.clone()))),
        Ok(name) => {
            let read = batch.read(Scope::Configured).await;
            let warnings = read.iter().flat_map(|snapshot| snapshot.warnings.clone());
            let warnings: Vec<_> =
                warnings.map(|it| Finding::failure("batch system", it)).collect();
            let read = read.and_then(|snapshot| {
                let jobs: u64 = snapshot.jobs.iter().map(|group| group.count).sum();
                let nodes = snapshot.nodes.len();
                let whole = format!("cluster {name}; nodes: {nodes}, waiting jobs: {jobs}");
                snapshot.partial.map_or(Ok(whole), Err)
            });
            checks.push(Finding::of("read the batch system", read));
            checks.extend(warnings);
            checks.extend(try_lease(config, &**batch).await);
            let rights = batch.check_rights().await.map(|()| "allowed".to_owned());
            checks.push(Finding::of("change nodes", rights));
        }
    }
    // Without the cluster's name a site finds none of our machines, but can still be tried.
    let is_reachable = cluster.is_ok();
    let mark = Mark { manager: config.name.clone(), cluster: cluster.unwrap_or("unknown".into()) };
    checks.extend(try_sites(&mut config.policy, systems, &mark).await);
    if is_reachable {
        checks.extend(batch.inspect(&config.requirements()).await);
    }
    checks
}

/// What `run` needs of this host, and would exit without.
async fn try_this_host(config: &Config) -> Vec<Finding> {
    let stored = stored(config).await.map_err(|failure| failure.to_string());
    let is_running = stored.as_ref().is_ok_and(|(_, leader)| leader.process().is_some());
    // SQLite keeps further files beside the registry, so it always needs the folder.
    let writable = config
        .settings
        .registry
        .file()
        .map_or(Ok(()), |file| may_write(file).and_then(|()| may_create(file)));
    let drones = writable.and(stored).map(|(stored, _)| format!("drones: {}", stored.drones.len()));
    let mut checks = vec![Finding::of("registry", drones)];

    let log = config.log_file.as_ref().and_then(|log| may_write(&log.path).err());
    checks.extend(log.map(|why| Finding::failure("log_file", why)));
    let addresses = [
        config.api.as_ref().and_then(|api| api.address().ok()),
        config.from_tardis.rest_address().ok().flatten(),
        config.from_tardis.gauges_address().ok().flatten(),
    ];
    for address in addresses.into_iter().flatten() {
        match TcpListener::bind(address) {
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                checks.push(Finding::failure("listen", format!("{address}: {error}")));
            }
            // The port may be that of the program which the manager is about to replace.
            Err(error) if !is_running => {
                checks.push(Finding::warning(
                    "listen",
                    format!("{address}: {error}; `run` would exit"),
                ));
            }
            _ => {}
        }
    }
    checks
}

fn may_write(file: &Path) -> Result<(), String> {
    let name = file.display();
    match access(file, Access::WRITE_OK) {
        Ok(()) if file.is_dir() => Err(format!("{name} is a folder, and must be a file")),
        Ok(()) => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => may_create(file),
        Err(error) => Err(format!("this user cannot write {name}: {error}")),
    }
}

/// Whether files can be made in the folder that `file` is in, or that it leads to if it is a link.
fn may_create(file: &Path) -> Result<(), String> {
    let file = file.canonicalize().or_else(|_| std::path::absolute(file)).unwrap_or(file.into());
    let folder = file.parent().unwrap_or(&file);
    access(folder, Access::WRITE_OK | Access::EXEC_OK).map_err(|error| {
        let folder = folder.display();
        match error.kind() {
            ErrorKind::NotFound => format!(
                "the folder {folder} does not exist; make it for the manager's user, as with `install -d -o slurm {folder}`"
            ),
            _ => format!("this user cannot make files in {folder}: {error}"),
        }
    })
}

async fn try_lease(config: &Config, batch: &dyn BatchSystem) -> Vec<Finding> {
    let leases = match batch.leases().await {
        Ok(Some(leases)) => leases,
        Ok(None) => return Vec::new(),
        Err(error) => return vec![Finding::failure("keep a lease", error.to_string())],
    };
    // To end a lease that nobody has takes the same right as to write one, and changes nothing.
    let refusal = batch.end_lease(&"check".into()).await.problem();
    let me = Holder::this_process(&config.settings.registry);
    let rivals = me.rivals(&leases).map(|other| {
        let detail = format!("has the lease on this name, with another registry: {other}");
        Finding::warning("another manager", detail)
    });
    refusal.map(|why| Finding::failure("keep a lease", why)).into_iter().chain(rivals).collect()
}

/// Gives `policy` the sizes and prices that the sites tell.
async fn try_sites(policy: &mut Policy, systems: &Systems, mark: &Mark) -> Vec<Finding> {
    let sites = systems.sites.iter().zip(&policy.sites);
    let results =
        join_all(sites.map(|(site, keys)| try_site(site.as_ref(), &keys.name, mark))).await;
    let mut checks = Vec::new();
    for (site, (findings, catalogue)) in systems.sites.keys().zip(results) {
        policy.take_catalogue(site, &catalogue);
        checks.extend(findings);
    }
    for id in policy.machine_types.keys() {
        let is_stopped = policy.lacks_what_a_launch_needs(id);
        let finding = if is_stopped { Finding::failure } else { Finding::warning };
        checks.extend(policy.left_unknown(id).map(|(_, detail)| finding("machine type", detail)));
    }
    checks
}

async fn try_site(site: &dyn Site, name: &str, mark: &Mark) -> (Vec<Finding>, Catalogue) {
    let what = format!("site {name}");
    let Listing { machines, warnings, catalogue, .. } = match site.list(mark).await {
        Ok(listing) => listing,
        Err(error) => {
            return (vec![Finding::failure(&what, error.to_string())], Catalogue::default());
        }
    };
    let launch =
        site.check(mark).await.map(|()| format!("machines with our mark: {}", machines.len()));
    let further = site.inspect().await;
    let warnings =
        warnings.into_iter().filter(|warning| further.iter().all(|it| it.detail != *warning));
    let mut findings = vec![Finding::of(&what, launch)];
    findings.extend(warnings.map(|warning| Finding::warning(&what, warning)));
    findings.extend(
        further.into_iter().map(|it| Finding { what: format!("{what}: {}", it.what), ..it }),
    );
    (findings, catalogue)
}
