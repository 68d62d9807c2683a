//! Which partitions a machine type's drones would join. Its placeholders have the drones' features, so
//! they are in the same ones.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Names};

use crate::parse::partitions::Partitions;

/// The `Offer::key` in a placeholder's name, which may end in a range as it does in a host list.
pub(crate) fn key<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    Some(name.strip_prefix(prefix)?.split('[').next()?.rsplit_once('-')?.0)
}

/// By key: the partitions that hold any of its placeholders.
pub(crate) fn partitions(partitions: &Partitions, prefix: &str) -> BTreeMap<Name, Names> {
    let mut found: BTreeMap<Name, Vec<Name>> = BTreeMap::new();
    for (name, partition) in partitions {
        // The list is not expanded, as it may name every drone. A comma within a range leaves a piece
        // of digits, which lacks the prefix.
        for key in partition.nodes.split(',').filter_map(|piece| key(piece, prefix)) {
            let names = found.entry(key.into()).or_default();
            if names.last() != Some(name) {
                names.push(name.clone());
            }
        }
    }
    found.into_iter().map(|(key, names)| (key, names.into())).collect()
}
