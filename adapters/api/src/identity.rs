//! Names, drone ids, and the mark that tells our machines from everyone else's.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A short string that is cheap to clone.
pub type Name = smol_str::SmolStr;

/// A list of names, shared between the many nodes or jobs that have the same one.
pub type Names = Arc<[Name]>;

/// Whether `text` can stand unquoted in a host list, a tag filter or a shell word, and cannot be
/// mistaken for an option.
pub fn is_plain_name(text: &str) -> bool {
    is_word(text, b"._-")
}

/// Whether `text` could be one host name or IP address.
pub fn is_address(text: &str) -> bool {
    is_word(text.trim_start_matches(':'), b"._-:")
}

fn is_word(text: &str, punctuation: &[u8]) -> bool {
    text.len() <= 253
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

/// What a manager writes on every machine it creates.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The manager's `name`.
    pub manager: Name,
    /// The batch system's own name. With it, a copy of a configuration that runs against a staging
    /// cluster does not take the original's machines for its own.
    pub cluster: Name,
}

impl Mark {
    /// The mark and the site's name as one word, for sites that keep only one string for a machine.
    pub fn prefix(&self, site: &str) -> String {
        format!("dronekeeper/{}/{}/{site}/", self.manager, self.cluster)
    }

    /// The `DRONE_*` variables that tell a program the manager, the cluster and the site.
    pub fn variables(&self, site: &str) -> [(&'static str, String); 3] {
        let values = [
            ("DRONE_MANAGER", &*self.manager),
            ("DRONE_CLUSTER", &*self.cluster),
            ("DRONE_SITE", site),
        ];
        values.map(|(name, value)| (name, value.to_owned()))
    }
}

/// `<site in lower case>-<10 hex digits>`. The drones of one launch have consecutive numbers.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct DroneId(Name);

impl DroneId {
    const DIGITS: usize = 10;
    const NUMBERS: u64 = 1 << (4 * Self::DIGITS);

    /// The id with this number at `site`. Bits beyond the 40th are dropped.
    pub fn new(site: &str, number: u64) -> Self {
        Self(smol_str::format_smolstr!("{}-{:010x}", site.to_lowercase(), number % Self::NUMBERS))
    }

    /// The id that `text` spells, if it has the form of one.
    pub fn parse(text: &str) -> Option<Self> {
        let (_, digits) = text.rsplit_once('-')?;
        let is_hex = digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        (is_plain_name(text) && is_hex && digits.len() == Self::DIGITS).then(|| Self(text.into()))
    }

    /// The id of the drone `places` later in the same launch.
    pub fn offset(&self, places: u32) -> Self {
        Self::new(self.parts().0, self.number().wrapping_add(places.into()))
    }

    /// The number that the id was made from.
    pub fn number(&self) -> u64 {
        u64::from_str_radix(self.parts().1, 16).unwrap_or(0)
    }

    /// Whether the id was made for `site`.
    pub fn is_of(&self, site: &str) -> bool {
        self.parts().0.eq_ignore_ascii_case(site)
    }

    /// The id as a node's name or feature.
    pub fn as_name(&self) -> &Name {
        &self.0
    }

    fn parts(&self) -> (&str, &str) {
        self.0.rsplit_once('-').unwrap_or((&self.0, ""))
    }
}

impl Borrow<str> for DroneId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for DroneId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_counts_on_in_hex() {
        let first = DroneId::new("My-Site", 0xff);
        assert_eq!(first.to_string(), "my-site-00000000ff");
        assert_eq!(first.offset(2), DroneId::parse("my-site-0000000101").unwrap());
        assert!(first.is_of("My-Site") && !first.is_of("my"));
    }

    #[test]
    fn other_words_are_no_ids() {
        for text in ["", "node01", "a-123", "a-00000000FF", "-0123456789", "a,b-0123456789"] {
            assert_eq!(DroneId::parse(text), None, "{text}");
        }
    }

    #[test]
    fn lists_and_options_are_neither_names_nor_addresses() {
        for text in ["", "a,b", "n[1-9]", "-oProxyCommand=x", "a b", "a\nb", "$(x)", "a=b"] {
            assert!(!is_plain_name(text) && !is_address(text), "{text}");
        }
        assert!(is_address("::1") && is_address("fd00::2") && is_address("n1.example.org"));
    }

    proptest::proptest! {
        #[test]
        fn every_id_reads_back_and_counts_on(site in "[A-Za-z][A-Za-z0-9_-]{0,20}", number: u64, places: u32) {
            let id = DroneId::new(&site, number).offset(places);
            assert_eq!(DroneId::parse(id.as_name()), Some(DroneId::new(&site, number.wrapping_add(places.into()))));
            assert!(id.is_of(&site));
        }
    }
}
