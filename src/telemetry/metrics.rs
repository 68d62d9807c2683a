//! Prometheus metrics. Labels hold only names from the configuration and words of our own.

use std::sync::atomic::AtomicU64;

use dronekeeper_api::Time;
pub(crate) use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::{ActionMetrics, StatusCache};
use crate::operations::drones::summary;
use crate::planner::{Load, State};

pub(super) type Labels = Vec<(&'static str, String)>;

pub(super) fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|&(name, value)| (name, value.to_owned())).collect()
}

/// The gauges of one scrape. They are made anew each time, so that a site or an alarm that is gone
/// leaves no series behind.
struct Scrape(Registry);

impl Scrape {
    /// Values with equal labels add up.
    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            let gauge = Gauge::<f64, AtomicU64>::default();
            gauge.set(value);
            self.0.register(name, help, gauge);
        }
    }

    fn drones(&mut self, cache: &StatusCache) {
        let which = |site: &str, machine_type: &str, state: State| {
            labels(&[("site", site), ("machine_type", machine_type), ("state", &state.to_string())])
        };
        let zeros = cache.overview.breakers.iter().flat_map(|(site, machine_type, _)| {
            State::VARIANTS.iter().map(move |&state| (which(site, machine_type, state), 0.0))
        });
        let counts = summary(cache.drones.values()).into_iter().map(|group| {
            let machine_type = group.machine_type.unwrap_or_default();
            (which(&group.site, &machine_type, group.state), group.count as f64)
        });
        self.gauges("drones", "Drones", zeros.chain(counts));
    }

    fn demand(&mut self, pool: &Load) {
        self.gauge("demand_cores", "The cores that the pool should have", pool.demand_cores as f64);
        self.gauge("supply_cores", "The cores of drones that take jobs", pool.supply_cores as f64);
        self.gauge("coming_cores", "The cores of drones on their way", pool.coming_cores as f64);
        self.gauge(
            "allocation_ratio",
            "The drones' mean of their most used resource",
            pool.allocation,
        );
        self.gauge(
            "utilisation_ratio",
            "The drones' mean of their least used resource",
            pool.utilisation,
        );
        let waiting =
            pool.waiting.iter().map(|jobs| (labels(&[("reason", jobs.code)]), jobs.count as f64));
        self.gauges("waiting_jobs", "Waiting jobs", waiting);
    }

    fn money(&mut self, cache: &StatusCache) {
        let pool = &cache.overview;
        let zeros = cache.report.sites.iter().map(|site| (site.name.clone(), 0.0));
        let costs = summary(cache.drones.values())
            .into_iter()
            .map(|group| (group.site, group.cost_per_hour));
        let costs = zeros.chain(costs).map(|(site, cost)| (labels(&[("site", &site)]), cost));
        self.gauges("hourly_cost", "What the drones cost per hour", costs);
        self.gauge("hourly_budget", "The most that they may cost per hour", pool.budget.per_hour);
        self.gauge("monthly_cost", "What they have cost in this month", pool.costs.this_month);
        self.gauge("daily_cost", "What they have cost today", pool.costs.today);
        self.gauge(
            "monthly_forecast",
            "What this month will cost at its rate so far",
            pool.costs.forecast,
        );
        let accounts = || {
            pool.accounts
                .iter()
                .map(|(name, cost, cap)| (labels(&[("account", name)]), *cost, *cap))
        };
        self.gauges(
            "account_cost",
            "What an account has cost in this month",
            accounts().map(|it| (it.0, it.1)),
        );
        self.gauges(
            "account_budget",
            "The most that it may cost in a month",
            accounts().map(|it| (it.0, it.2)),
        );
        self.gauge(
            "monthly_budget",
            "The most that they may cost in a month",
            pool.budget.per_month,
        );
    }

    fn health(&mut self, cache: &StatusCache) {
        let (pool, report) = (&cache.overview, &cache.report);
        let ages = pool.last_reads.iter().map(|(site, at)| {
            let source = if site.is_some() { "site" } else { "batch_system" };
            let which =
                labels(&[("source", source), ("site", site.as_deref().unwrap_or_default())]);
            (which, Time::now().since(*at).as_secs_f64())
        });
        self.gauges("source_age_seconds", "The time since the last good read began", ages);
        let breakers = pool.breakers.iter().map(|(site, machine_type, is_open)| {
            (labels(&[("site", site), ("machine_type", machine_type)]), f64::from(*is_open))
        });
        self.gauges("breaker_open", "1 if only probes of a machine type are launched", breakers);
        let paused = report.sites.iter().map(|site| {
            let is_paused = report
                .pauses
                .iter()
                .any(|pause| pause.site.as_ref().is_none_or(|at| *at == site.name));
            (labels(&[("site", &site.name)]), f64::from(is_paused))
        });
        self.gauges("paused", "1 if an operator has paused launches", paused);
        let alarms =
            report.alarms.iter().map(|alarm| (labels(&[("kind", alarm.kind.into())]), 1.0));
        self.gauges("alarms", "Alarms", alarms);
    }
}

pub(crate) fn render(
    cache: &StatusCache,
    actions: &ActionMetrics,
) -> Result<String, std::fmt::Error> {
    let mut scrape = Scrape(Registry::with_prefix("dronekeeper"));
    let version = labels(&[("version", env!("CARGO_PKG_VERSION"))]);
    scrape.gauges("build_info", "The release", [(version, 1.0)]);
    scrape.gauge("leading", "1 if this manager is the one that acts", f64::from(cache.is_leading));
    if cache.is_leading {
        scrape.drones(cache);
        cache.load().into_iter().for_each(|load| scrape.demand(load));
        scrape.money(cache);
        scrape.health(cache);
    }
    actions.register(&mut scrape.0);
    let mut text = String::new();
    encode(&mut text, &scrape.0).map(|()| text)
}
