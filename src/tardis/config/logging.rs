//! Python's `logging`, as `log_level` and `log_file`.

use serde_json::{Value as Json, json};

use super::section::{Result, Section};

/// The loggers that TARDIS's own messages pass, from the most general.
const OURS: [&str; 5] = ["", "root", "cobald", "cobald.runtime", "cobald.runtime.tardis"];

pub(super) fn translate(logging: &Section<'_>, native: &mut Json) -> Result<()> {
    let (mut loggers, named) = (vec![logging.at("root")], logging.at("loggers"));
    loggers.extend(OURS.map(|name| named.at(name)));
    named.rest().iter().for_each(|other| other.dismiss("there is one log"));
    let mut handlers = Vec::new();
    for logger in loggers {
        if let Some(level) = logger.at("level").given() {
            native["log_level"] = level_of(&level)?.into();
        }
        handlers.extend(logger.at("handlers").texts()?);
        logger.at("propagate");
    }
    for handler in logging.at("handlers").entries()? {
        match handler
            .at("class")
            .optional_text()?
            .unwrap_or_default()
            .rsplit('.')
            .next()
            .unwrap_or_default()
        {
            _ if !handlers.iter().any(|used| used == handler.key()) => {
                handler.dismiss("the one log does not go to it")
            }
            "StreamHandler" => handler.pass_over(),
            class if class.ends_with("FileHandler") && native["log_file"].is_null() => {
                native["log_file"] = log_file(&handler, class)?
            }
            _ => handler.dismiss("the log goes to standard error, and to one file"),
        }
    }
    logging.needless(&["formatters", "filters"], "the log has its own format");
    for key in ["version", "disable_existing_loggers"] {
        logging.at(key);
    }
    Ok(())
}

fn level_of(level: &Section<'_>) -> Result<&'static str> {
    Ok(match level.text()?.to_uppercase().as_str() {
        "NOTSET" | "DEBUG" | "0" | "10" => "debug",
        "INFO" | "20" => "info",
        "WARNING" | "WARN" | "30" => "warn",
        "ERROR" | "CRITICAL" | "FATAL" | "40" | "50" => "error",
        _ => return Err(level.error("must be DEBUG, INFO, WARNING, ERROR or CRITICAL")),
    })
}

fn log_file(handler: &Section<'_>, class: &str) -> Result<Json> {
    let keep = handler.at("backupCount").optional_number()?.unwrap_or(0.0) as u64;
    let mut size =
        handler.at("maxBytes").optional_number()?.filter(|bytes| *bytes > 0.0 && keep > 0);
    if class == "TimedRotatingFileHandler" {
        handler.warn("rotates at 100 MiB, not by time");
        size = Some(f64::from(100 << 20));
    }
    let max_size = size.map(|bytes| format!("{}MiB", (bytes / f64::from(1 << 20)).ceil()));
    let file = json!({"path": handler.at("filename").file()?, "max_size": max_size, "keep": size.map(|_| keep.max(1))});
    handler.needless(&["level"], "the file has all that the log has");
    handler.pass_over();
    Ok(file)
}
