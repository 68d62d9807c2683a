//! How each site is doing, for operators.

use dronekeeper_api::{Name, Time, printable};
use serde::{Deserialize, Serialize};

use super::Planner;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SiteHealth {
    pub(crate) name: Name,
    /// `ok`, `degraded` (some of what it offers is paused), `paused` (all is) or `unreadable`.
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
        let origins = kinds.flat_map(|(index, kind)| {
            let places = kind.terms.places.iter().map(|place| Some(&place.name));
            places
                .chain(kind.terms.places.is_empty().then_some(None))
                .map(move |place| policy.origin(index, place))
        });
        let paused_until = |origin: Name| {
            let retry_at = self.memory.breakers.get(&origin).map(|breaker| breaker.retry_at);
            Some(retry_at.unwrap_or_default().max(state.throttled_until))
                .filter(|&until| until > now)
        };
        let pauses: Vec<Option<Time>> = origins.map(paused_until).collect();
        let health = match pauses.iter().flatten().count() {
            _ if !state.source.is_fresh(now, policy) => "unreadable",
            0 => "ok",
            paused if paused == pauses.len() => "paused",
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
