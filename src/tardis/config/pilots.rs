//! TARDIS's sites whose drones are jobs.

use std::convert::identity;

use serde_json::{Value as Json, json};

use super::executor;
use super::machine::{Machine, Units};
use super::section::{Result, Section, seconds};

/// TARDIS never gives up on a pilot that waits in the queue, so the limit is a generous one.
const START_WITHIN: &str = "30d";
const IN_BULK: &str = "each read and each change covers all drones at once";

pub(super) fn htcondor_site(site: &Section<'_>) -> Result<Json> {
    site.needless(&["max_age", "bulk_delay"], IN_BULK);
    Ok(
        json!({"type": "htcondor", "executor": executor::translate(site)?, "bulk_size": site.at("bulk_size").optional_text()?}),
    )
}

pub(super) fn htcondor_machine(machine: &Machine<'_>, _: &Section<'_>) -> Result<Json> {
    let mut substitutions: Json =
        machine.amounts(Units::HTCONDOR).map(|(name, amount)| (name, amount.to_string())).collect();
    let join = |each: fn((&str, String)) -> String, between| {
        machine.announced(identity).map(each).collect::<Vec<_>>().join(between)
    };
    substitutions["Environment"] =
        join(|(name, value)| format!("TardisDrone{name}={value}"), ";").into();
    substitutions["Arguments"] =
        join(|(name, value)| format!("--{}={value}", name.to_lowercase()), " ").into();
    let options = detached(&machine.keys.at("SubmitOptions"))?;
    Ok(
        json!({"jdl": machine.keys.at("jdl").file()?, "substitutions": substitutions, "submit_options": options, "start_within": START_WITHIN}),
    )
}

pub(super) fn site(kind: &str, site: &Section<'_>) -> Result<Json> {
    site.needless(&["bulk_size", "bulk_delay"], IN_BULK);
    Ok(json!({"type": kind, "executor": executor::translate(site)?}))
}

pub(super) fn slurm_machine(machine: &Machine<'_>, site: &Section<'_>) -> Result<Json> {
    let (keys, walltime) = (&machine.keys, machine.keys.at("Walltime"));
    let mut variables = machine.variables(f64::trunc);
    variables["SLURM_Walltime"] = walltime.text()?.into();
    let mut native = json!({
        "submit_to": [keys.at("Partition").text()?],
        "walltime": seconds(slurm_time(&walltime.text()?).ok_or_else(|| walltime.error("must be minutes, or a time such as 1-12:00:00"))?),
        "script": startup_command(keys, site)?,
        "variables": variables,
        "start_within": START_WITHIN,
        // A pilot that was written for TARDIS handles its own end, so it is not drained ahead of
        // time.
        "drain_ahead": "0s",
        "joins_drained": joins_drained(keys)?,
    });
    for (theirs, ours) in [
        ("SubmitOptions", "sbatch_options"),
        ("StatusOptions", "squeue_options"),
        ("TerminateOptions", "scancel_options"),
    ] {
        let mut kept = Vec::new();
        for option in attached_options(&keys.at(theirs))? {
            match ["--cluster=", "--clusters=", "-M"]
                .iter()
                .find_map(|start| option.strip_prefix(start))
            {
                Some(cluster) if native["cluster"].is_null() || native["cluster"] == cluster => {
                    native["cluster"] = cluster.into()
                }
                Some(_) => return Err(keys.error("its options name different clusters")),
                None => kept.push(option),
            }
        }
        native[ours] = (!kept.is_empty()).then_some(kept).into();
    }
    Ok(native)
}

pub(super) fn moab_machine(machine: &Machine<'_>, site: &Section<'_>) -> Result<Json> {
    let (keys, walltime) = (&machine.keys, machine.keys.at("Walltime"));
    let given = keys.at("SubmitOptions");
    let options = [detached(&given.at("short"))?, attached(&given.at("long"), "--", "=")?].concat();
    Ok(json!({
        "walltime": seconds(moab_time(&walltime.text()?).ok_or_else(|| walltime.error("must be seconds, or a time such as 02:00:00:00"))?),
        "node_request": keys.at("NodeType").text()?,
        "script": startup_command(keys, site)?,
        "variables": machine.variables(f64::trunc),
        "msub_options": options,
        "start_within": START_WITHIN,
        "drain_ahead": "0s",
        "joins_drained": joins_drained(keys)?,
    }))
}

/// Whether the pilot's node joins drained. With a script that was written for TARDIS it does not,
/// unless the site says so with `JoinsDrained`, a key that only dronekeeper reads.
fn joins_drained(keys: &Section<'_>) -> Result<bool> {
    keys.at("JoinsDrained").flag()
}

/// The seconds in `[[[DD:]HH:]MM:]SS`.
fn moab_time(text: &str) -> Option<f64> {
    let mut units = [1.0, 60.0, 3600.0, 86_400.0].into_iter();
    text.rsplit(':').map(|part| Some(f64::from(part.parse::<u32>().ok()?) * units.next()?)).sum()
}

fn startup_command(keys: &Section<'_>, site: &Section<'_>) -> Result<Vec<String>> {
    let of = |section: &Section<'_>| {
        section
            .at_or("StartupCommand", "StartUpCommand")
            .given()
            .map(|command| words(&command))
            .transpose()
    };
    let of_site = of(site)?;
    of(keys)?.or(of_site).ok_or_else(|| keys.at("StartupCommand").error("is required"))
}

/// Splits a command into words. TARDIS hands its commands to a shell and dronekeeper does not, so a
/// command that needs a shell is refused.
fn words(value: &Section<'_>) -> Result<Vec<String>> {
    let text = value.text()?;
    let needs_a_shell = text.contains(['$', '`'])
        || text.split_whitespace().any(|word| word.starts_with(['~', '|', ';', '<', '>', '&']));
    let words = shlex::split(&text).filter(|_| !needs_a_shell);
    words.ok_or_else(|| value.error("needs a shell, and gets none; write out its paths and variables, or move it into the script"))
}

/// `{short: {p: a}, long: {qos: b}}` as `-pa` and `--qos=b`.
pub(super) fn attached_options(options: &Section<'_>) -> Result<Vec<String>> {
    Ok([attached(&options.at("short"), "-", "")?, attached(&options.at("long"), "--", "=")?]
        .concat())
}

fn attached(group: &Section<'_>, dashes: &str, between: &str) -> Result<Vec<String>> {
    let word = |option: Section<'_>| {
        let name = format!("{dashes}{}", option.key());
        let value = option.given().map(|value| words(&value)).transpose()?;
        Ok(value.map_or(name.clone(), |value| format!("{name}{between}{}", value.join(" "))))
    };
    group.entries()?.into_iter().map(word).collect()
}

/// `{pool: a, spool: null}` as `-pool`, `a` and `-spool`.
fn detached(group: &Section<'_>) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for option in group.entries()? {
        all.push(format!("-{}", option.key()));
        all.extend(option.given().map(|value| words(&value)).transpose()?.unwrap_or_default());
    }
    Ok(all)
}

/// The seconds in what `sbatch --time` takes.
fn slurm_time(text: &str) -> Option<f64> {
    let (days, clock) =
        text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts: Vec<u32> = clock.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let units: &[f64] = match (days, parts.len()) {
        (_, 4..) => return None,
        (None, ..=2) => &[60.0, 1.0],
        _ => &[3600.0, 60.0, 1.0],
    };
    let days = f64::from(days.map_or(Some(0), |days| days.parse::<u32>().ok())?);
    Some(
        days * 86_400.0
            + parts
                .into_iter()
                .zip(units)
                .map(|(count, unit)| f64::from(count) * unit)
                .sum::<f64>(),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_walltime_means_what_it_does_to_sbatch() {
        let minutes = ["90", "90:30", "1:30:00", "1-2", "1-2:30", "1-0:0:30", "1:2:3:4", "soon"]
            .map(|text| super::slurm_time(text).map_or(0.0, |seconds| seconds / 60.0));
        assert_eq!(minutes, [90.0, 90.5, 90.0, 1560.0, 1590.0, 1440.5, 0.0, 0.0]);
    }
}
