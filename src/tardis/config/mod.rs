//! Translates the files of COBalD and TARDIS into a native configuration. See docs/tardis.md.
//!
//! It takes the text of COBalD's file, reads TARDIS's file if the pipeline names one, and returns
//! the native keys as JSON. Nothing is dropped silently: a key is translated, warned of, or
//! refused.

mod batch_system;
mod clouds;
mod executor;
mod logging;
mod machine;
mod pilots;
mod pipeline;
mod plugins;
mod section;
mod sinks;
mod sites;

use std::path::Path;

use dronekeeper_api::digest;
use serde_json::{Value as Json, json};

use self::section::{Result, Section, Warnings};
use crate::config::{ConfigError, Document, Translation, Value, text_of};

/// Translates `text`, or returns `None` if it is neither COBalD's nor TARDIS's.
pub(crate) fn translate(text: &str, file: &Path) -> Result<Option<Translation>> {
    let whole_file = |message: &str| ConfigError::of_file(file, message);
    if file.extension().is_some_and(|ending| ending == "py") {
        return Err(whole_file(
            "a configuration in Python cannot be honoured; write its pipeline in YAML",
        ));
    }
    let has = |key: &str| {
        text.lines().any(|line| {
            line.trim_start_matches([' ', '{', '"'])
                .strip_prefix(key)
                .is_some_and(|rest| rest.trim_start_matches([' ', '"']).starts_with(':'))
        })
    };
    if !has("pipeline") && !has("BatchSystem") {
        return Ok(None);
    }
    let (document, warnings) = (read(text, file)?, Warnings::default());
    if !document
        .tree
        .entries()
        .iter()
        .any(|entry| ["pipeline", "tardis", "BatchSystem"].contains(&&*entry.key))
    {
        return Ok(None);
    }
    if *document.tree.get("pipeline") == Value::Null {
        return Err(whole_file(
            "has no `pipeline`; give the COBalD file whose pipeline names this one",
        ));
    }
    let mut native = translate_cobald(&Section::root(&document, &warnings), &warnings, file)?;
    drop_nulls(&mut native);
    Ok(Some(Translation { native, warnings: warnings.take() }))
}

fn read(text: &str, file: &Path) -> Result<Document> {
    Document::with_tags(text, file, std::env::current_dir().unwrap_or_default())
}

fn translate_cobald(cobald: &Section<'_>, warnings: &Warnings, file: &Path) -> Result<Json> {
    let (demand, own_file) = pipeline::translate(&cobald.at("pipeline"))?;
    // TARDIS waits for ever for a drone to join, so its sites may rely on a long wait.
    let mut native = json!({"demand": demand, "timeouts": {"join": "1h"}});
    logging::translate(&cobald.at("logging"), &mut native)?;
    match (cobald.at("tardis").given(), own_file) {
        (Some(unified), None) => translate_tardis(&unified, &mut native)?,
        (None, Some(path)) => translate_tardis(
            &Section::root(&read(&text_of(&path)?, &path)?, warnings),
            &mut native,
        )?,
        (Some(unified), Some(_)) => {
            return Err(unified.error("cannot go with a `configuration` in the pipeline; keep one"));
        }
        (None, None) => {
            return Err(cobald
                .at("tardis")
                .error("is required, or a `configuration` in the pipeline"));
        }
    }
    if let Some(unknown) = cobald.rest().first() {
        return Err(unknown.error("unknown section; expected pipeline, logging or tardis"));
    }

    let theirs = native["from_tardis"]["registry"].as_str().map(Path::new);
    let beside = theirs
        .map_or_else(|| cobald.folder().join(file.file_name().unwrap_or_default()), Path::to_owned);
    let registry = beside.with_extension("dronekeeper.db");
    native["name"] = made_up_name(&registry).into();
    native["registry"] = json!(registry.to_string_lossy());
    Ok(native)
}

fn translate_tardis(tardis: &Section<'_>, native: &mut Json) -> Result<()> {
    let batch = tardis.at("BatchSystem").required()?;
    let interval = sites::translate(tardis, batch_system::units(&batch)?, native)?;
    native["interval"] = section::seconds(interval).into();
    let needs_jobs = native["demand"]["min_cores"].as_u64().unwrap_or(0) == 0;
    native["batch_system"] = batch_system::translate(&batch, interval, needs_jobs)?;
    // HTCondor runs an evicted job again, and TARDIS's pilot scripts turn no job away. So launching
    // only for jobs whose time limit fits a pilot would protect no job, and could keep the pool
    // from starting.
    if native["batch_system"]["type"] != "slurm" {
        native["demand"]["restartable_jobs"] = true.into();
    }
    plugins::translate(tardis, native)
}

/// A name for the manager, as TARDIS's files have none. It is used until the registry has stored a
/// name. It depends only on the host and the path, so a manager that has lost its registry gets the
/// same name again, and finds its drones' machines.
fn made_up_name(registry: &Path) -> String {
    let machine = std::fs::read_to_string("/etc/machine-id").unwrap_or_default();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("tardis-{:012x}", digest(&format!("{machine} {host} {}", registry.display())) >> 16)
}

fn drop_nulls(value: &mut Json) {
    match value {
        Json::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        Json::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
