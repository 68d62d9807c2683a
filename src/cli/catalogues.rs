//! Completes a configuration whose machine types leave their sizes or prices to their sites.

use dronekeeper_api::Mark;
use futures_util::future::join_all;

use super::output::complain;
use super::{Failure, stored};
use crate::config::Config;
use crate::planner::{MachineTypeId, Policy};

/// Takes what the registry has, and asks the sites for the sizes that it lacks, and with `wants_prices`
/// for the prices too. Fails if a size stays unknown, or a price that a budget or a rule goes by.
pub(super) async fn complete(config: &mut Config, wants_prices: bool) -> Result<(), Failure> {
    let lacks = |policy: &Policy, id: MachineTypeId| {
        !policy[id].is_sized() || wants_prices && policy[id].is_unpriced()
    };
    let lacking = |policy: &Policy| {
        policy.machine_types.keys().filter(|&id| lacks(policy, id)).collect::<Vec<_>>()
    };
    let has_gaps =
        config.policy.machine_types.keys().any(|id| config.policy.left_unknown(id).is_some());
    if has_gaps && let Ok((stored, _)) = stored(config).await {
        stored.saved_state.complete(&mut config.policy);
    }
    let mut sites: Vec<_> =
        lacking(&config.policy).into_iter().map(|id| config.policy[id].site).collect();
    sites.dedup();
    if sites.is_empty() {
        return Ok(());
    }
    let adapters = config.build_sites()?;
    let mark = Mark { manager: config.name.clone(), cluster: "unknown".into() };
    let listings = join_all(sites.iter().map(|&site| adapters[site].list(&mark))).await;
    for (site, listing) in sites.into_iter().zip(listings) {
        let warnings = listing.map(|listing| {
            config.policy.take_catalogue(site, &listing.catalogue);
            listing.warnings
        });
        for warning in warnings.unwrap_or_else(|error| vec![error.to_string()]) {
            complain(&format!("warning: site {}: {warning}", config.policy[site].name));
        }
    }
    for id in lacking(&config.policy) {
        let (name, is_sized) = (config.policy.full_name(id), config.policy[id].is_sized());
        if config.policy.lacks_what_a_launch_needs(id) {
            return Err(Failure::Untold(
                name,
                if is_sized { "price_per_hour" } else { "cores and memory" },
            ));
        }
        if let Some((_, unknown)) = config.policy.left_unknown(id) {
            complain(&format!("warning: {unknown}"));
        }
    }
    Ok(())
}
