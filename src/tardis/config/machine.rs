//! One of TARDIS's machine types, and the variables that its drones are given.

use serde_json::{Value as Json, json};

use super::section::{Result, Section};

/// How many of the batch system's units of memory and of disk make one GB.
#[derive(Debug, Clone, Copy)]
pub(super) struct Units {
    pub(super) memory: f64,
    pub(super) disk: f64,
}

impl Units {
    pub(super) const HTCONDOR: Self = Self { memory: 1024.0, disk: 1024.0 * 1024.0 };
}

pub(super) struct Machine<'a> {
    /// The type's section of `MachineTypeConfiguration`.
    pub(super) keys: Section<'a>,
    pub(super) cores: f64,
    /// In GB.
    pub(super) memory: f64,
    disk: Option<f64>,
    /// The units of the batch system that the drones join.
    units: Units,
}

impl<'a> Machine<'a> {
    pub(super) fn read(keys: Section<'a>, size: &Section<'_>, units: Units) -> Result<Self> {
        let amount = |key: &str| {
            let given = size.at(key);
            Some(given.number()?)
                .filter(|it| *it > 0.0 && it.is_finite())
                .ok_or_else(|| given.error("must be above 0"))
        };
        let (cores, memory) = (amount("Cores")?, amount("Memory")?);
        if memory / cores >= 500.0 {
            size.at("Memory").warn("is in GB, and looks like MB");
        }
        let disk = size.at("Disk").optional_number()?;
        size.rest().iter().for_each(|other| other.warn("counts only in AUDITOR's records"));
        Ok(Self { keys, cores, memory, disk, units })
    }

    /// The keys that every machine type has.
    pub(super) fn size(&self) -> Json {
        json!({"cores": self.cores.ceil() as u64, "memory": format!("{}MiB", (self.memory * 1024.0) as u64)})
    }

    pub(super) fn amounts(&self, units: Units) -> impl Iterator<Item = (&'static str, f64)> {
        let disk = self.disk.map(|disk| ("Disk", disk * units.disk));
        [("Cores", self.cores), ("Memory", self.memory * units.memory)].into_iter().chain(disk)
    }

    /// What a drone announces of itself. Each name is a variable's, without the prefix
    /// `TardisDrone`.
    pub(super) fn announced(
        &self,
        round: fn(f64) -> f64,
    ) -> impl Iterator<Item = (&'static str, String)> {
        let amounts =
            self.amounts(self.units).map(move |(name, amount)| (name, round(amount).to_string()));
        amounts.chain([("Uuid", "$DRONE_ID".to_owned())])
    }

    pub(super) fn variables(&self, round: fn(f64) -> f64) -> Json {
        self.announced(round).map(|(name, value)| (format!("TardisDrone{name}"), value)).collect()
    }
}
