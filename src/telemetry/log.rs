//! The log, on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

pub(crate) struct Log(reload::Handle<Targets, Registry>);

/// Only our own logs: the cloud SDKs' would show credentials.
fn filter(level: LevelFilter) -> Targets {
    Targets::new().with_target("dronekeeper", level)
}

impl Log {
    pub(crate) fn start(level: LevelFilter, as_json: bool) -> Self {
        let (filter, handle) = reload::Layer::new(filter(level));
        let log = tracing_subscriber::fmt::layer()
            .with_target(false)
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        let log = match as_json {
            true => log.json().flatten_event(true).boxed(),
            false => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(log).init();
        Self(handle)
    }

    pub(crate) fn set_level(&self, level: LevelFilter) {
        let _fails_only_without_a_subscriber = self.0.reload(filter(level));
    }
}
