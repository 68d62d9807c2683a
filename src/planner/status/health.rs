//! How each site is doing.

use dronekeeper_api::{Name, Time, printable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;
use crate::planner::model::{BreakerKey, SiteId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SiteHealth {
    pub(crate) name: Name,
    /// `ok`, `degraded` (some of what it offers is passed over for now), `failing` (all is),
    /// `paused` (by an operator) or `unreadable`.
    #[schemars(with = "String")]
    pub(crate) health: Health,
    /// In the provider's words.
    pub(crate) last_refusal: Option<String>,
    pub(crate) refused_at: Option<Time>,
    /// When the first of the pauses ends.
    pub(crate) next_try: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Health {
    Ok,
    Degraded,
    Failing,
    Paused,
    Unreadable,
    /// A word that a later release has stored. It must not keep this one from reading the registry.
    #[serde(other)]
    Other,
}

impl Status<'_> {
    pub(super) fn health(&self, site: SiteId, now: Time) -> SiteHealth {
        let (policy, limits, name) = (self.policy, self.limits, &self.policy[site].name);
        // One entry for each machine type in each of its places.
        let next_try = |key: BreakerKey| {
            let retry_at = limits.breakers().get(&key).map(|breaker| breaker.retry_at());
            Some(retry_at.unwrap_or_default().max(limits.throttles().until(site)))
                .filter(|&at| at > now)
        };
        let keys = policy.machine_types_at(site).flat_map(|it| policy.breaker_keys(it));
        let next_tries: Vec<Option<Time>> = keys.map(next_try).collect();
        let health = match next_tries.iter().flatten().count() {
            _ if !self.reads.site(site).is_fresh(now, policy) => Health::Unreadable,
            _ if limits.pauses().of(name).is_some() => Health::Paused,
            0 => Health::Ok,
            waiting if waiting == next_tries.len() => Health::Failing,
            _ => Health::Degraded,
        };
        let refusal = limits.throttles().last_refusal(name);
        let (refused_at, last_refusal) = refusal.map(|(at, words)| (*at, printable(words))).unzip();
        let next_try = next_tries.into_iter().flatten().min();
        SiteHealth { name: name.clone(), health, last_refusal, refused_at, next_try }
    }
}
