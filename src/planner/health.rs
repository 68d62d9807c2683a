//! How each site is doing, for operators.

use dronekeeper_api::{Name, Time, printable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Planner;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SiteHealth {
    pub(crate) name: Name,
    /// `ok`, `degraded` (some of what it offers is passed over for now), `failing` (all is),
    /// `paused` (by an operator) or `unreadable`.
    pub(crate) health: Name,
    /// In the provider's words.
    pub(crate) last_refusal: Option<String>,
    pub(crate) refused_at: Option<Time>,
    /// When the first of the pauses ends.
    pub(crate) next_try: Option<Time>,
}

impl Planner {
    pub(super) fn health(&self, site: usize, now: Time) -> SiteHealth {
        let (policy, state) = (&self.policy, &self.sites[site]);
        let kinds = policy.machine_types.iter().enumerate().filter(|(_, kind)| kind.site == site);
        let origins = kinds.flat_map(|(index, _)| policy.origins(index));
        let paused_until = |origin: Name| {
            let retry_at = self.memory.breakers.get(&origin).map(|breaker| breaker.retry_at);
            Some(retry_at.unwrap_or_default().max(state.throttled_until))
                .filter(|&until| until > now)
        };
        let pauses: Vec<Option<Time>> = origins.map(paused_until).collect();
        let health = match pauses.iter().flatten().count() {
            _ if !state.source.is_fresh(now, policy) => "unreadable",
            _ if self.memory.pauses.of(&policy.sites[site].name).is_some() => "paused",
            0 => "ok",
            paused if paused == pauses.len() => "failing",
            _ => "degraded",
        };
        let name = policy.sites[site].name.clone();
        let (refused_at, last_refusal) =
            self.memory.last_refusals.get(&name).map(|(at, words)| (*at, printable(words))).unzip();
        SiteHealth {
            name,
            health: health.into(),
            last_refusal,
            refused_at,
            next_try: pauses.into_iter().flatten().min(),
        }
    }
}
