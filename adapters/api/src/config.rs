//! How a site adapter takes part in the configuration file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{LeftOut, Name, Site, SiteLimits};

/// A site type's own keys. The loader rejects unknown keys and finds the line of each error.
pub trait SiteConfig: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// A machine type's own keys. Given on the site, they are defaults for all its types.
    type Machine: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static;

    /// The keys of a machine type that say how a machine is obtained, rather than what it is.
    /// Changing these leaves existing drones alone. Changing any other key replaces the type's
    /// drones.
    const ORDERING_KEYS: &[&str] = &[];

    /// Whether each machine is named after its drone, and has a remote id that is never reused for
    /// another machine. Job ids, for example, can be reused.
    ///
    /// Only with unique ids is a drone taken over from TARDIS known to be ours before its node has
    /// been seen.
    const HAS_UNIQUE_IDS: bool = false;

    /// Whether such a site usually charges for its machines. Under a budget, each of its machine types
    /// must then have a price.
    const CHARGES: bool = false;

    /// Whether the site's listings bring a [`Catalogue`](crate::Catalogue). Its machine types may then
    /// leave out their sizes and prices.
    const HAS_CATALOGUE: bool = false;

    /// Tells a site with a catalogue what it must look up for a machine type. This comes before
    /// [`Self::resolve`].
    fn look_up(_machine: &mut Self::Machine, _left_out: LeftOut) {}

    /// Checks the values and fills in defaults, touching neither files nor the network.
    fn resolve(
        &mut self,
        machines: &mut BTreeMap<Name, Self::Machine>,
        context: &Context<'_>,
    ) -> Result<(), Invalid>;

    /// The settings that decide which machines the site can see, such as a region. The value must
    /// not change while the site has drones, or they would drop out of its listing. A `*` at the
    /// end stands for a setting that is not given yet, and may be filled in later.
    fn whereabouts(&self) -> String {
        String::new()
    }

    /// How large the site's batches may be, and how many may be under way at once.
    fn limits(&self) -> SiteLimits;

    /// What the planner must know of a machine type besides its size and price.
    fn terms(_machine: &Self::Machine) -> Terms {
        Terms::default()
    }

    /// Makes the adapter. It may read local files, and connects only when first used.
    fn build(
        &self,
        machines: &BTreeMap<Name, Self::Machine>,
        context: &Context<'_>,
    ) -> Result<Arc<dyn Site>, Invalid>;
}

/// For a site that reads only the keys that every machine type has.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NoKeys {}

/// Reads a UTF-8 file of at most `limit` bytes, and [normalises](normalise_text) its text. An error
/// says what is wrong with the file.
pub fn read_text(file: &Path, limit: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot be read: {cause}"))?;
    if bytes.len() as u64 > limit {
        let (amount, unit) =
            if limit >= 1 << 20 { (limit >> 20, "MiB") } else { (limit >> 10, "KiB") };
        return Err(format!("is larger than the limit of {amount} {unit}"));
    }
    // UTF-16 without a byte order mark can be valid UTF-8, but is full of NULs.
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    Ok(normalise_text(text.ok_or("is not UTF-8 text; save it as UTF-8")?).into_owned())
}

/// Undoes what editors on Windows add: drops a leading byte order mark, and turns CRLF into LF.
pub fn normalise_text(text: &str) -> Cow<'_, str> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains("\r\n") { text.replace("\r\n", "\n").into() } else { text.into() }
}

/// The terms on which a site lends one machine type.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Terms {
    /// The places to ask: the cheapest first, and among equals in this order. A place that has no
    /// capacity is passed over for a while.
    pub places: Vec<Place>,
    /// The most machines that one launch can give all or none, if the site can launch like that. The
    /// nodes of one job are then asked for together.
    pub largest_launch: Option<usize>,
    /// All its drones must be in one zone at any time, and not only those of one job.
    pub keeps_to_one_zone: bool,
    /// The site chooses its nodes' names, and so cannot fill a declared node.
    pub names_its_nodes: bool,
    /// How long a machine may wait in the site's queue.
    pub start_within: Option<Duration>,
    /// How long the site lets a machine run.
    pub walltime: Option<Duration>,
    /// How long before [`Machine::expires`](crate::Machine::expires) a machine is drained.
    pub drain_ahead: Duration,
}

/// One way to get a machine type: a partition, say, or an instance type in a zone and a market.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Place {
    /// What the site calls it.
    pub name: Name,
    /// Its price, if that is not the machine type's.
    pub price_per_hour: Option<f64>,
    /// Set if no price is written, and the site's [`Catalogue`](crate::Catalogue) gives it under this key.
    pub price_key: Option<Name>,
    /// It is asked only when the places without this mark cannot be, whatever they cost.
    pub is_fallback: bool,
    /// Machines of one zone are close enough to each other to share a job.
    pub zone: Option<Name>,
    /// What the provider calls the machines, if not by the machine type's name.
    pub instance_type: Option<Name>,
}

impl Place {
    /// Its price is the site's to tell, and the site has not told it.
    pub fn is_unpriced(&self) -> bool {
        self.price_key.is_some() && self.price_per_hour.is_none()
    }
}

/// What an adapter needs to know of the rest of the configuration.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    /// The name of the site being made, or of the manager for a batch system.
    pub name: &'a Name,
    /// The configuration file's folder, which relative paths start from.
    pub folder: &'a Path,
    /// How often each system is read.
    pub interval: Duration,
    /// How long one command or request may take.
    pub timeout: Duration,
}

impl Context<'_> {
    /// Checks how long a batch system's reads may be reused, or fills in the default.
    pub fn settle_max_age(&self, max_age: &mut Option<Duration>) -> Result<(), Invalid> {
        let is_short = *max_age.get_or_insert(self.interval / 2) <= self.interval * 2;
        Invalid::unless(
            is_short,
            "max_age",
            "must be at most twice `interval`, or every read would count as stale",
        )
    }
}

/// A value that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", path.join("."))]
pub struct Invalid {
    /// The keys that lead to the value, from the section being checked.
    pub path: Vec<Name>,
    /// What is wrong, and what would be right.
    pub message: String,
}

impl Invalid {
    /// The value of `key` is wrong.
    pub fn new(key: &str, message: impl Into<String>) -> Self {
        Self { path: vec![key.into()], message: message.into() }
    }

    /// Fails with `message` about `key` unless `holds`.
    pub fn unless(holds: bool, key: &str, message: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(key, message)) }
    }

    /// The same error, with the `keys` of the enclosing sections put in front of its path.
    #[must_use]
    pub fn within(mut self, keys: &[&str]) -> Self {
        self.path.splice(..0, keys.iter().map(Name::new));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_byte_order_mark_and_crlf_are_normalised() {
        assert_eq!(normalise_text("\u{feff}a\r\n\r\nb\n"), "a\n\nb\n");
        assert_eq!(normalise_text("a\u{feff}\rb"), "a\u{feff}\rb");
    }
}
