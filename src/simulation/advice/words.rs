//! A trade-off in a sentence, and as lines to paste.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use serde_saphyr::FlowMap;

use crate::simulation::Figures;

/// Such as "38% cheaper, the mean wait 4 minutes longer".
pub(super) fn sentence(present: &Figures, other: &Figures) -> String {
    let [before, after] = [present, other].map(|it| it.bill(present));
    let cost = match ((after / before - 1.0) * 100.0).round() {
        _ if before == 0.0 => format!("Costs {after:.2} where nothing is rented now"),
        0.0 => "About the same cost".to_owned(),
        -100.0 if after > 0.0 => "Over 99% cheaper".to_owned(),
        percent if percent < 0.0 => format!("{}% cheaper", -percent),
        percent => format!("{percent}% dearer"),
    };
    let wait = match (other.mean_wait_s - present.mean_wait_s).round() {
        0.0 => "the same".to_owned(),
        seconds if seconds < 0.0 => format!("{} shorter", span(-seconds)),
        seconds => format!("{} longer", span(seconds)),
    };
    let (p95, longest) = (span(other.p95_wait_s), span(other.max_wait_s));
    format!(
        "{cost}, the mean wait {wait}; 95% of jobs wait at most {p95}, and the longest wait is {longest}."
    )
}

fn span(seconds: f64) -> String {
    let (count, unit) = match seconds {
        ..120.0 => (seconds.round(), "second"),
        ..7200.0 => ((seconds / 60.0).round(), "minute"),
        ..259_200.0 => ((seconds / 360.0).round() / 10.0, "hour"),
        _ => ((seconds / 8640.0).round() / 10.0, "day"),
    };
    format!("{count} {unit}{}", if count == 1.0 { "" } else { "s" })
}

#[derive(Serialize)]
#[serde(untagged)]
enum Layout<'a> {
    Indented(BTreeMap<&'a str, Layout<'a>>),
    OnOneLine(FlowMap<&'a Value>),
    Plain(&'a Value),
}

/// One line for each key of `demand`, and for each machine type.
pub(super) fn yaml(keys: &Value) -> String {
    fn lay_out(value: &Value, levels: usize) -> Layout<'_> {
        let Value::Object(keys) = value else { return Layout::Plain(value) };
        let Some(below) = levels.checked_sub(1) else { return Layout::OnOneLine(FlowMap(value)) };
        Layout::Indented(keys.iter().map(|(key, it)| (key.as_str(), lay_out(it, below))).collect())
    }
    let sections = [("demand", 1), ("sites", 3)].into_iter();
    let sections =
        sections.filter_map(|(key, levels)| Some((key, lay_out(keys.get(key)?, levels))));
    // JSON is YAML too.
    serde_saphyr::to_string(&Layout::Indented(sections.collect()))
        .unwrap_or_else(|_| keys.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_has_the_bill_and_the_waits_in_fitting_units() {
        let figures = |cost, mean_wait_s, p95_wait_s, max_wait_s| Figures {
            cost,
            mean_wait_s,
            p95_wait_s,
            max_wait_s,
            ..Figures::default()
        };
        let present = figures(1.0, 61.0, 0.0, 0.0);
        assert_eq!(
            sentence(&present, &figures(0.62, 300.0, 9000.0, 864_000.0)),
            "38% cheaper, the mean wait 4 minutes longer; 95% of jobs wait at most 2.5 hours, and the \
             longest wait is 10 days."
        );
        let sooner = sentence(&present, &figures(1.051, 60.0, 0.0, 0.0));
        assert!(sooner.starts_with("5% dearer, the mean wait 1 second shorter;"), "{sooner}");
        let same = sentence(&present, &figures(0.998, 61.0, 0.0, 0.0));
        assert!(same.starts_with("About the same cost, the mean wait the same;"), "{same}");
        assert!(sentence(&present, &figures(0.001, 0.0, 0.0, 0.0)).starts_with("Over 99% cheaper"));
    }
}
