//! Lets a search pass over whole blocks of hosts that have too little left. Without it, each
//! shape would look at each host of a full pool.

use dronekeeper_api::Need;

use super::Host;

const BLOCK: usize = if cfg!(test) { 2 } else { 128 };

/// For each block of hosts: their largest free rooms, which are those that no other room of the
/// block contains. A block's entry is worked out when it is first needed, and dropped on a change.
#[derive(Clone, Default)]
pub(super) struct FreeRoomIndex(Vec<Option<Vec<Need>>>);

impl FreeRoomIndex {
    pub(super) fn note_change(&mut self, host: usize) {
        self.0.get_mut(host / BLOCK).map(Option::take);
    }

    /// The index of the first host from `start` on for which `holds` is true, or else the number of
    /// hosts. Hosts that have less free than `least` are passed over without asking.
    pub(super) fn search(
        &mut self,
        hosts: &[Host<'_>],
        start: usize,
        least: Need,
        holds: impl Fn(&Host<'_>) -> bool,
    ) -> usize {
        self.0.resize(hosts.len() / BLOCK, None);
        let mut at = start;
        while let Some(host) = hosts.get(at) {
            let whole =
                self.0.get_mut(at / BLOCK).filter(|_| at.is_multiple_of(BLOCK) && at > start);
            let best =
                whole.map(|known| known.get_or_insert_with(|| best_of(&hosts[at..at + BLOCK])));
            match best {
                Some(best) if !best.iter().any(|free| least.is_within(*free)) => at += BLOCK,
                _ if least.is_within(host.room.free) && holds(host) => break,
                _ => at += 1,
            }
        }
        at
    }
}

fn best_of(hosts: &[Host<'_>]) -> Vec<Need> {
    let mut best: Vec<Need> = Vec::new();
    for free in hosts.iter().map(|host| host.room.free) {
        if !best.iter().any(|other| free.is_within(*other)) {
            best.retain(|other| !other.is_within(free));
            best.push(free);
        }
    }
    best
}
