//! The log, on standard error and perhaps in a file.

use std::io::IsTerminal;
use std::sync::Mutex;

use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry, reload};

use super::LogFile;

pub(crate) struct Log(reload::Handle<Targets, Registry>);

/// Only our own logs: the cloud SDKs' would show credentials.
fn filter(level: LevelFilter) -> Targets {
    Targets::new().with_target("dronekeeper", level)
}

fn output<S: Subscriber + for<'a> LookupSpan<'a>>(
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    as_json: bool,
    in_colour: bool,
) -> Box<dyn Layer<S> + Send + Sync> {
    let log = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(writer)
        .log_internal_errors(false);
    if as_json { log.json().flatten_event(true).boxed() } else { log.with_ansi(in_colour).boxed() }
}

impl Log {
    pub(crate) fn start(level: LevelFilter, as_json: bool, file: Option<LogFile>) -> Self {
        let (filter, handle) = reload::Layer::new(filter(level));
        let to_file = file.map(|file| output(Mutex::new(file), as_json, false));
        let to_terminal = output(std::io::stderr, as_json, std::io::stderr().is_terminal());
        tracing_subscriber::registry().with(filter).with(to_terminal).with(to_file).init();
        Self(handle)
    }

    pub(crate) fn set_level(&self, level: LevelFilter) {
        let _fails_only_without_a_subscriber = self.0.reload(filter(level));
    }
}
