//! Finds the nodes of one read by name.

use std::cell::OnceCell;
use std::collections::HashMap;

use dronekeeper_api::Node;
use foldhash::fast::RandomState;

/// Drones and nodes mostly come in the order of their names, so the node after the last one found
/// is tried first. That spares a large pool most look-ups in a table that no cache holds.
pub(super) struct NodeIndex<'a> {
    nodes: &'a [Node],
    next: usize,
    by_name: OnceCell<HashMap<&'a str, usize, RandomState>>,
}

impl<'a> NodeIndex<'a> {
    pub(super) fn of(nodes: &'a [Node]) -> Self {
        Self { nodes, next: 0, by_name: OnceCell::new() }
    }

    pub(super) fn position(&mut self, name: &str) -> Option<usize> {
        if self.nodes.get(self.next).is_none_or(|node| node.name != name) {
            let names = self.nodes.iter().map(|node| node.name.as_str());
            self.next = *self.by_name.get_or_init(|| names.zip(0..).collect()).get(name)?;
        }
        self.next += 1;
        Some(self.next - 1)
    }
}
