//! GPUs in Slurm's lists of generic resources.

use dronekeeper_api::Name;

use super::table::given;

/// The GPUs that a list names.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct GpuCount {
    pub(crate) count: u64,
    /// Their type, if they all have the same.
    pub(crate) kind: Option<Name>,
}

/// Reads a node's `gpu:a100:2(S:0,1),mps:200`, or a job's `gres:gpu:2` or `cpu=2,gres/gpu:a100=1`.
/// `None` if a count of GPUs is not understood.
pub(crate) fn gpus(list: &str) -> Option<GpuCount> {
    let mut total = GpuCount::default();
    for entry in entries(given(list).unwrap_or_default()) {
        let entry = entry.strip_prefix("gres:").or(entry.strip_prefix("gres/")).unwrap_or(entry);
        let mut parts = entry.split([':', '=']).filter(|part| *part != "no_consume");
        if parts.next() != Some("gpu") {
            continue;
        }
        let (kind, count) = match (parts.next(), parts.next()) {
            (None, _) => (None, 1),
            (Some(only), None) => count(only).map_or((Some(only), 1), |count| (None, count)),
            (Some(kind), Some(number)) => (given(kind), count(number)?),
        };
        let kind = kind.map(Name::new);
        total.kind = if total.count == 0 || total.kind == kind { kind } else { None };
        total.count = total.count.checked_add(count)?;
    }
    Some(total)
}

/// The entries without their notes in brackets, which may hold commas and colons.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_u32;
    let ends_entry = move |c| {
        match c {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    };
    // Only the last brackets are a note: in `gpu:(null):1(IDX:0)` the first stand for the type.
    list.split(ends_entry).map(|entry| match entry.rsplit_once('(') {
        Some((before, _)) if entry.ends_with(')') => before,
        _ => entry,
    })
}

/// A number that may end in a binary multiplier.
fn count(text: &str) -> Option<u64> {
    let (digits, factor) = match text.char_indices().last()? {
        (end, 'K' | 'k') => (&text[..end], 1 << 10),
        (end, 'M' | 'm') => (&text[..end], 1 << 20),
        _ => (text, 1),
    };
    digits.parse::<u64>().ok()?.checked_mul(factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling() {
        let cases = [
            ("(null)", 0, None),
            ("gpu:0", 0, None),
            ("gpu:a100:2(IDX:0,3)", 2, Some("a100")),
            ("gpu:(null):1(IDX:0)", 1, None),
            ("gpu:a100:2(S:0),gpu:v100:1(S:1),mps:300", 3, None),
            ("shard:8,gpu:1g.5gb:7,gpumem:80G", 7, Some("1g.5gb")),
            ("gres:gpu", 1, None),
            ("gres/gpu:2080ti", 1, Some("2080ti")),
            ("cpu=2,gres/gpu:a100=4", 4, Some("a100")),
        ];
        for (list, count, kind) in cases {
            assert_eq!(gpus(list), Some(GpuCount { count, kind: kind.map(Name::new) }), "{list}");
        }
        assert_eq!(gpus("gpu:a100:many"), None);
    }
}
