//! The parsers' entry points for tests/fuzz and the property tests.

use dronekeeper_api::{Hardware, Memory, NodeStatus, Room, Spread, Time};

use crate::parse::nodes::{self, Ratio};
use crate::parse::settings::Settings;
use crate::parse::squeue;

/// Whatever `sinfo` prints, no ratio exceeds 1, and a node that is busy and alive is not drained.
pub fn sinfo(output: &[u8]) {
    for node in nodes::parse(output, "dronekeeper x:", &Ratio::all()).unwrap_or_default() {
        assert!(node.utilisation <= node.allocation && node.allocation <= Some(1.0));
        assert!(!node.busy || node.dead || node.status != NodeStatus::Drained);
        assert!(node.busy || node.cores.is_some_and(|cores| cores.allocated == 0));
    }
}

/// Whatever `squeue` prints, the jobs are in order, and each can be measured against a node.
pub fn squeue(output: &[u8]) {
    let settings = Settings { release: (22, 5), allocates_memory: true, ..Settings::default() };
    let Ok(queue) = squeue::parse(output, Time::default(), &settings) else { return };
    let groups = queue.into_groups();
    assert!(groups.is_sorted_by(|a, b| a.priority >= b.priority));
    let room = Room::empty(&Hardware {
        cores: 8,
        memory: Memory::from_mib(8000),
        gpus: 2,
        ..Hardware::default()
    });
    for group in groups {
        let (jobs, need) = group.shape.jobs_in(&room);
        assert!(group.count > 0 && room.holds(need.times(jobs)), "{}", group.shape);
        let mut spread = Spread::new(&group.shape);
        (0..3).for_each(|node| spread.offer(node, &room));
        assert!(spread.finish().iter().all(|(_, need)| room.holds(*need)), "{}", group.shape);
    }
}
