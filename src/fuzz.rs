//! The parsers' entry points for tests/fuzz.

use crate::config::Overrides;
use crate::manager::parse_config;
use crate::simulation::Trace;

/// A configuration resolves, or is refused on one line.
pub fn config(text: &str) {
    let parse = |text: &str| parse_config(text, "fuzz.yaml".as_ref(), &Overrides::default());
    match parse(text) {
        Ok(config) => assert!(config.resolved().is_object()),
        Err(error) => assert!(!error.to_string().contains('\n')),
    }
}

/// A job history is refused, or gives jobs in order.
pub fn trace(bytes: &[u8]) {
    if let Ok(trace) = Trace::read(bytes, "fuzz".as_ref(), &jiff::tz::TimeZone::UTC) {
        assert!(trace.jobs.is_sorted_by_key(|job| job.submitted));
    }
}
