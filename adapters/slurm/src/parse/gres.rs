//! Slurm's lists of generic resources.

use dronekeeper_api::{Generic, Name, Resource};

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
    for (Resource { kind, .. }, count, _) in parse(list).filter(|(it, ..)| it.is_gpu()) {
        total.kind = if total.count == 0 || total.kind == kind { kind } else { None };
        total.count = total.count.checked_add(count?)?;
    }
    Some(total)
}

/// All generic resources in such a list, with one entry for each type. `None` if a count is not
/// understood.
pub(crate) fn all(list: &str) -> Option<Vec<Generic>> {
    let mut all: Vec<Generic> = Vec::new();
    for (resource, count, is_lasting) in parse(list) {
        match all.iter_mut().find(|known| known.resource == resource) {
            Some(known) => known.count = known.count.checked_add(count?)?,
            None => all.push(Generic { resource, count: count?, is_lasting }),
        }
    }
    all.retain(|generic| generic.count > 0);
    Some(all)
}

/// What a node has besides GPUs that are all alike, each with the amount that jobs hold.
pub(crate) fn of_node(installed: &str, in_use: &str) -> Vec<(Generic, u64)> {
    let mut installed = all(installed).unwrap_or_default();
    if installed.iter().filter(|it| it.resource.is_gpu()).count() == 1 {
        installed.retain(|it| !it.resource.is_gpu());
    }
    if installed.is_empty() {
        return Vec::new();
    }
    let in_use = all(in_use).unwrap_or_default();
    let with_use = |generic: Generic| {
        let Resource { name, kind } = &generic.resource;
        // A node that has never registered gives what is in use without the type.
        let is_same = |it: &&Generic| {
            it.resource.name == *name && (it.resource.kind == *kind || it.resource.kind.is_none())
        };
        let used = in_use.iter().filter(is_same).map(|it| it.count).max().unwrap_or(0);
        (generic, used)
    };
    installed.into_iter().map(with_use).collect()
}

/// Each entry's resource, its count if that is understood, and whether it has `no_consume`.
fn parse(list: &str) -> impl Iterator<Item = (Resource, Option<u64>, bool)> {
    entries(given(list).unwrap_or_default()).filter_map(|entry| {
        let entry = match entry.strip_prefix("gres:").or(entry.strip_prefix("gres/")) {
            Some(rest) => rest,
            // In a job's list, `cpu=2` and the like stand among the generic resources.
            None if entry.contains(['=', '/']) || entry.starts_with("cpu:") => return None,
            None => entry,
        };
        let mut parts = entry.split([':', '=']).filter(|part| *part != "no_consume");
        let name = parts.next().and_then(given)?.into();
        let (kind, count) = match (parts.next(), parts.next()) {
            (None, _) => (None, Some(1)),
            (Some(only), None) => match Generic::parse_count(only) {
                None => (Some(only), Some(1)),
                count => (None, count),
            },
            (Some(kind), Some(number)) => (given(kind), Generic::parse_count(number)),
        };
        Some((Resource { name, kind: kind.map(Name::new) }, count, entry.contains(":no_consume")))
    })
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

    #[test]
    fn a_node_lists_its_gpus_only_if_they_differ() {
        let shown = |installed, in_use| -> Vec<String> {
            of_node(installed, in_use).iter().map(|(it, used)| format!("{used} of {it}")).collect()
        };
        assert_eq!(
            shown("gpu:a:2(S:0),gpu:a:2(S:1),nic:2", "gpu:a:1(IDX:0),nic:1"),
            ["1 of nic:2"]
        );
        assert_eq!(
            shown("gpu:a:2,gpu:b:1,net:no_consume:4G", "gpu:a:0(IDX:N/A),gpu:b:1(IDX:2),net:0"),
            ["0 of gpu:a:2", "1 of gpu:b:1", "0 of net:no_consume:4G"]
        );
    }
}
