//! TARDIS's `BatchSystem`.

use serde_json::{Value as Json, json};

use super::executor;
use super::machine::Units;
use super::pilots::attached_options;
use super::section::{Result, Section, seconds};

/// The units in which a drone announces its memory and disk to this batch system.
pub(super) fn units(batch: &Section<'_>) -> Result<Units> {
    let adapter = batch.at("adapter");
    match adapter.text()?.as_str() {
        "HTCondor" => Ok(Units::HTCONDOR),
        "Slurm" => Ok(Units { memory: 1000.0, disk: 1000.0 }),
        "FakeBatchSystem" => Ok(Units { memory: 1.0, disk: 1.0 }),
        other => Err(adapter
            .unsupported(other, "the batch system may be HTCondor, Slurm or FakeBatchSystem")),
    }
}

/// `needs_jobs` says that the pool has no minimum size. It then starts from empty only if the
/// waiting jobs are read.
pub(super) fn translate(batch: &Section<'_>, interval: f64, needs_jobs: bool) -> Result<Json> {
    let mut native = match batch.at("adapter").text()?.as_str() {
        "HTCondor" => htcondor(batch, needs_jobs)?,
        "Slurm" => {
            json!({"type": "slurm", "options": attached_options(&batch.at("options"))?, "ratios": ["cpu", "memory"]})
        }
        _ => return fake(batch),
    };
    native["executor"] = executor::translate(batch)?;
    let max_age = batch.at("max_age");
    let given = max_age.number()? * 60.0;
    if given > interval * 2.0 {
        max_age.warn(&format!(
            "is cut to {}, twice the shortest drone_heartbeat_interval",
            seconds(interval * 2.0)
        ));
    }
    native["max_age"] = seconds(given.min(interval * 2.0)).into();
    Ok(native)
}

fn htcondor(batch: &Section<'_>, needs_jobs: bool) -> Result<Json> {
    let options = batch.at("options");
    let pool = options.at("pool").optional_text()?;
    if let Some(other) = options.rest().first() {
        return Err(other.error(
            "cannot be honoured; only `pool` can. Set the rest in HTCondor's own configuration",
        ));
    }
    let ratios = batch.at("ratios").entries()?;
    let ratios = ratios
        .iter()
        .map(|ratio| Ok((ratio.key().to_owned(), ratio.text()?)))
        .collect::<Result<Json>>()?;
    Ok(
        json!({"type": "htcondor", "pool": pool, "ratios": ratios, "jobs": (!needs_jobs).then_some("false")}),
    )
}

fn fake(batch: &Section<'_>) -> Result<Json> {
    let given = batch.at("machine_status");
    let status = match given.text()?.as_str() {
        "Available" => "available",
        "Draining" => "draining",
        "Drained" => "drained",
        "NotAvailable" => "not_available",
        _ => return Err(given.error("must be Available, Draining, Drained or NotAvailable")),
    };
    let (allocation, utilisation) =
        (batch.at("allocation").required()?, batch.at_or("utilisation", "utilization").required()?);
    Ok(
        json!({"type": "fake", "status": status, "allocation": signal(&allocation)?, "utilisation": signal(&utilisation)?}),
    )
}

/// Translates a fake system's value: a number, or one of TARDIS's simulators.
pub(super) fn signal(value: &Section<'_>) -> Result<Json> {
    if value.is_scalar() {
        return Ok(json!({"mean": value.number()?}));
    }
    match value.class()?.as_str() {
        "RandomGauss" => Ok(
            json!({"mean": value.at("mu").number()?, "sigma": value.at("sigma").number()?, "seed": value.at("seed").optional_text()?}),
        ),
        "PeriodicValue" => {
            let (amplitude, phase) = (
                value.at("amplitude").number()?,
                value.at("phase").optional_number()?.unwrap_or(0.0),
            );
            let phase = if amplitude < 0.0 { phase + std::f64::consts::PI } else { phase };
            Ok(json!({
                "mean": value.at("offset").optional_number()?,
                "amplitude": amplitude.abs(),
                "period": seconds(value.at("period").number()?),
                "phase": phase.rem_euclid(std::f64::consts::TAU),
            }))
        }
        other => Err(value.unsupported(other, "use a number, RandomGauss or PeriodicValue")),
    }
}
