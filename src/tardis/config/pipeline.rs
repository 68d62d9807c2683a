//! COBalD's `pipeline`, as `demand`.

use std::path::PathBuf;

use serde_json::{Value as Json, json};

use super::section::{Result, Section, seconds};

const ALTERNATIVES: &str = "the pipeline may hold a LinearController or RelativeSupplyController, Standardiser, Limiter, \
    Buffer and Logger. For a rule of your own, call `dronekeeper pause` and `drain`, or migrate to queue demand";

/// Returns the `demand` section, and TARDIS's own file if the pool factory names one.
pub(super) fn translate(pipeline: &Section<'_>) -> Result<(Json, Option<PathBuf>)> {
    let steps = pipeline.items()?;
    let (mut demand, mut factory) = (json!({"type": "utilisation", "spread": true}), None);
    for (place, step) in steps.iter().enumerate() {
        match step.class()?.as_str() {
            "LinearController" if place == 0 => control(step, &mut demand, "linear", &["rate"])?,
            "RelativeSupplyController" if place == 0 => {
                control(step, &mut demand, "relative_supply", &["low_scale", "high_scale"])?
            }
            "LinearController" | "RelativeSupplyController" => {
                return Err(step.error("the controller must come first"));
            }
            "Standardiser" | "Limiter" | "Coarser" => limit(step, &mut demand)?,
            "Buffer" => {
                demand["window"] =
                    seconds(step.at("window").optional_number()?.unwrap_or(10.0)).into()
            }
            "Logger" => step.dismiss("every launch and drain is logged, with its reason"),
            "PoolFactory" | "create_composite_pool" if place + 1 == steps.len() => {
                factory =
                    Some(step.at("configuration").given().map(|path| path.file()).transpose()?);
            }
            "PoolFactory" | "create_composite_pool" => {
                return Err(step.error("the pool factory must come last"));
            }
            other => return Err(step.unsupported(other, ALTERNATIVES)),
        }
    }
    if demand["controller"].is_null() {
        return Err(
            pipeline.error("must begin with a LinearController or a RelativeSupplyController")
        );
    }
    Ok((demand, factory.ok_or_else(|| pipeline.error("must end with TARDIS's pool factory"))?))
}

fn control(
    step: &Section<'_>,
    demand: &mut Json,
    controller: &str,
    own_keys: &[&str],
) -> Result<()> {
    demand["controller"] = controller.into();
    for (key, misspelling) in [("low_utilisation", "low_utilization"), ("high_allocation", "")]
        .into_iter()
        .chain(own_keys.iter().map(|key| (*key, "")))
    {
        demand[key] = json!(step.at_or(key, misspelling).optional_number()?);
    }
    step.needless(&["interval"], "the controller acts on each read, for the time that has passed");
    Ok(())
}

/// Of several limits the tightest holds.
fn limit(step: &Section<'_>, demand: &mut Json) -> Result<()> {
    let keys = [
        ("minimum", "min_cores"),
        ("granularity", "granularity"),
        ("maximum", "max_cores"),
        ("surplus", "surplus"),
        ("backlog", "backlog"),
    ];
    for (theirs, ours) in keys {
        let Some(given) = step.at(theirs).optional_number()?.filter(|number| number.is_finite())
        else {
            continue;
        };
        let (before, is_lower_limit) =
            (demand[ours].as_u64(), matches!(theirs, "minimum" | "granularity"));
        demand[ours] = match is_lower_limit {
            true => before.max(Some(given.ceil() as u64)).into(),
            false => before.unwrap_or(u64::MAX).min(given as u64).into(),
        };
    }
    Ok(())
}
