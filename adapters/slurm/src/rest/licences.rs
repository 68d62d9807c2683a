//! The reply to `GET licenses`.

use serde::Deserialize;

use super::values::{Number, Text};
use crate::parse::licences::{Licences, entries};

#[derive(Deserialize)]
pub(super) struct LicencesReply {
    #[serde(default)]
    licenses: Vec<RestLicence>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RestLicence {
    license_name: Text,
    used: Number,
    free: Number,
    reserved: Number,
    nodes: Text,
}

impl LicencesReply {
    pub(super) fn into_licences(self) -> Licences {
        let read = |one: RestLicence| {
            let entries = entries(&one.license_name.0, one.used.0?, one.free.0?, one.reserved.0?);
            one.nodes.0.is_empty().then_some(entries)
        };
        self.licenses.into_iter().filter_map(read).flatten().collect()
    }
}
