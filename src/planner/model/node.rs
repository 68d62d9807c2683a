//! What the planner makes of a node's state.

use dronekeeper_api::{Drainer, Node, NodeStatus, Power};

/// The node is empty, and would take jobs but for a reservation that has begun.
pub(crate) fn is_set_aside(node: &Node) -> bool {
    node.reserved
        && node.status == NodeStatus::NotAvailable
        && !node.busy
        && node.downer.is_none()
        && node.power == Power::On
}

/// The node takes jobs, or will as soon as a reservation ends.
pub(crate) fn is_open(node: &Node) -> bool {
    node.status == NodeStatus::Available || is_set_aside(node)
}

/// The node is open, or nothing but our own drain keeps it from that.
pub(crate) fn could_be_open(node: &Node) -> bool {
    let is_sound = !node.dead && node.downer.is_none() && node.power == Power::On;
    is_open(node) || node.drainer == Some(Drainer::Us) && is_sound
}
