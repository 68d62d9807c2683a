//! Reads what decides a match from the ads of the slots that have room.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::{Executor, Name, Need, ReadError};

use super::ad::Ad;
use crate::pool::collectors::Collector;
use crate::table::{self, Cell, free_text};

const HAS_ROOM: &str =
    r#"State == "Unclaimed" && Cpus > 0 && DynamicSlot =!= true && Draining =!= true"#;

/// Parts of the ads of the unclaimed slots.
#[derive(Default)]
pub(super) struct SlotAds {
    /// The attributes that were asked for.
    pub(super) asked: BTreeSet<Name>,
    by_name: BTreeMap<Name, SlotAd>,
}

pub(super) struct SlotAd {
    pub(super) ad: Ad,
    /// Slots with the same digest match the same jobs.
    pub(super) digest: u64,
    cores: Option<u64>,
    memory_mib: Option<u64>,
}

impl SlotAds {
    /// `asked` must hold only plain names, as they become part of an expression.
    pub(super) async fn read(
        executor: &dyn Executor,
        collector: &Collector,
        asked: BTreeSet<Name>,
    ) -> Result<Self, ReadError> {
        // A whole ad has hundreds of attributes. The collector sends only those that some column
        // names, with all that they refer to, and `self` is the ad that has arrived.
        let names = asked.iter().map(Name::as_str).collect::<Vec<_>>().join(",");
        let columns = [
            free_text("Name"),
            "int(Cpus)".to_owned(),
            "int(Memory)".to_owned(),
            "string(self)".to_owned(),
            format!("size({{{names}}})"),
        ];
        let parse = |cells: &[Cell<'_>]| {
            let &[name, cores, memory, ad, _] = cells else { return None };
            let slot = ad.text().and_then(|text| Ad::parse(&text)).map(|ad| SlotAd {
                digest: ad.digest(&asked),
                ad,
                cores: cores.number(),
                memory_mib: memory.number(),
            });
            Some(name.text().zip(slot))
        };
        let query = collector.status().args(["-constraint", HAS_ROOM]);
        let (_, slots) = table::read(executor, query, &columns, parse).await?;
        // A startd's `Requirements` refers to `Start`. An ad without that has not come with all that
        // it refers to, and would seem to refuse every job.
        let slots = slots.into_iter().flatten().filter(|(_, slot)| slot.ad.get("start").is_some());
        Ok(Self { by_name: slots.collect(), asked })
    }

    /// The slot's ad, if it shows the same room as the snapshot. If a job has started there since,
    /// the snapshot may still show that job as waiting. The ad would then refuse it for lack of
    /// room, and it would get a drone that it does not need.
    pub(super) fn get(&self, name: &Name, room: Need) -> Option<&SlotAd> {
        let shown = (Some(room.cores), Some(room.memory_mib));
        self.by_name.get(name).filter(|slot| (slot.cores, slot.memory_mib) == shown)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &SlotAd> {
        self.by_name.values()
    }
}
