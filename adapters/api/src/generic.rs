//! Generic resources: whatever a node counts besides CPUs and memory, such as FPGAs or scratch space.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Name, is_plain_name};

/// The suffixes of a count, each 1024 times the one before.
const MULTIPLIERS: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

/// Names a generic resource.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    /// Such as `fpga`.
    pub name: Name,
    /// Its type. A job that names none takes any.
    pub kind: Option<Name>,
}

impl Resource {
    /// Whether these are GPUs.
    pub fn is_gpu(&self) -> bool {
        self.name == "gpu"
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)?;
        self.kind.iter().try_for_each(|kind| write!(out, ":{kind}"))
    }
}

/// How much of a generic resource a machine has. Its text is an entry of Slurm's `Gres`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String", description = "name[:type][:no_consume]:count, such as fpga:u50:2.")]
pub struct Generic {
    /// Which resource.
    pub resource: Resource,
    /// How much of it.
    pub count: u64,
    /// Jobs need it, and do not use it up.
    pub is_lasting: bool,
}

impl Generic {
    /// Reads a number that may end in a binary multiplier, such as `100G`.
    pub fn parse_count(text: &str) -> Option<u64> {
        let last = text.chars().last()?.to_ascii_uppercase();
        let (digits, factor) = match MULTIPLIERS.iter().position(|&suffix| suffix == last) {
            Some(power) => (&text[..text.len() - 1], 1024 << (10 * power)),
            None => (text, 1),
        };
        digits.parse::<u64>().ok()?.checked_mul(factor)
    }
}

impl FromStr for Generic {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts: Vec<&str> = text.split(':').collect();
        let count = parts.pop().and_then(Self::parse_count).filter(|&count| count > 0);
        let is_lasting = parts.pop_if(|last| *last == "no_consume").is_some();
        match (&parts[..], count) {
            ([name, kind @ ..], Some(count))
                if kind.len() <= 1 && parts.iter().all(|part| is_plain_name(part)) =>
            {
                let resource =
                    Resource { name: Name::new(name), kind: kind.first().map(Name::new) };
                Ok(Self { resource, count, is_lasting })
            }
            _ => Err(format!("`{text}` is not name[:type]:count, such as nic:2 or fpga:u50:1")),
        }
    }
}

impl fmt::Display for Generic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = if self.is_lasting { ":no_consume" } else { "" };
        write!(out, "{}{flag}:{}", self.resource, Count(self.count))
    }
}

impl Serialize for Generic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Generic {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

/// Shows a count with the largest multiplier that divides it.
pub(crate) struct Count(pub(crate) u64);

impl fmt::Display for Count {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.trailing_zeros() as usize / 10).min(MULTIPLIERS.len()) {
            power @ 1.. if self.0 > 0 => {
                write!(out, "{}{}", self.0 >> (10 * power), MULTIPLIERS[power - 1])
            }
            _ => write!(out, "{}", self.0),
        }
    }
}

/// What a job asks of one generic resource.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GenericNeed {
    /// Which resource.
    pub resource: Resource,
    /// The least that it takes from each of its nodes.
    pub per_node: u64,
    /// What each task takes.
    pub per_task: u64,
    /// How many of the job-wide GPUs must be of this type. Only GPUs can be asked for that way.
    pub per_job: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_reads_back() {
        for text in
            ["nic:2", "fpga:u50:1", "scratch:100G", "bandwidth:lustre:no_consume:4T", "a:1025"]
        {
            assert_eq!(text.parse::<Generic>().unwrap().to_string(), text);
        }
        assert_eq!("scratch:3k".parse::<Generic>().unwrap().count, 3072);
        for bad in ["", "2", "nic", "nic:0", "nic:é", "a:b:c:1", "a b:1", "a:1,b:1", "a:99999P"] {
            assert!(bad.parse::<Generic>().is_err(), "{bad}");
        }
    }
}
