//! Core-hours and cost, by period, site and machine type. Periods are those of UTC.

use std::collections::BTreeMap;

use dronekeeper_api::{Name, Time, duration, excerpt};
use jiff::ToSpan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::OperationError;
use super::drones::Filter;
use crate::planner::{Drone, Notice, Policy, Reason, Report, rounded};
use crate::registry::Registry;

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Period {
    Day,
    Week,
    #[default]
    Month,
    All,
}

#[derive(Debug, Clone, clap::Args)]
pub(crate) struct UsageQuery {
    /// From this date, time or duration ago, such as 2026-03-01 or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(crate) since: Option<Time>,
    /// Up to this date, time or duration ago; a date means its start
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(crate) until: Option<Time>,
    /// The period to add up by
    #[arg(long, value_enum, default_value_t)]
    pub(crate) by: Period,
    #[command(flatten)]
    pub(crate) filter: Filter,
}

/// What one machine type was used for in one period.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Usage {
    /// `2026-03-09`, `2026-W11`, `2026-03` or `all`.
    pub(crate) period: String,
    pub(crate) site: Name,
    pub(crate) machine_type: Option<Name>,
    #[serde(flatten)]
    pub(crate) sum: Sum,
}

#[derive(Debug, Clone, Copy, Default, Serialize, JsonSchema)]
pub(crate) struct Sum {
    /// Those that lived in the period.
    pub(crate) drones: u64,
    pub(crate) core_hours: f64,
    pub(crate) gpu_hours: f64,
    pub(crate) cost: f64,
    /// Those of `core_hours` whose price is not known, and which `cost` therefore lacks.
    pub(crate) unpriced_core_hours: f64,
    /// The drones that their site has given notice for.
    pub(crate) interruptions: u64,
    /// What the jobs had used that did not finish before such a drone was taken.
    pub(crate) lost_core_hours: f64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Account")]
pub(crate) struct UsageReport {
    pub(crate) usage: Vec<Usage>,
    pub(crate) total: Sum,
}

pub(crate) fn parse_time(text: &str) -> Result<Time, String> {
    // The date parser also takes a date with a time, and drops the time. The check of the length
    // refuses that, so that a time without a zone is an error rather than midnight.
    let date =
        || text.parse().ok().filter(|_| text.len() == "2026-03-01".len()).and_then(Time::midnight);
    let time =
        Time::parse(text).or_else(date).or_else(|| Some(Time::now() - duration::parse(text).ok()?));
    time.ok_or_else(|| {
        format!("`{}` is none of 2026-03-01, 2026-03-01T08:00:00Z and 7d", excerpt(text))
    })
}

impl Period {
    /// The name of the period that holds `time`, and its end if it has one.
    pub(crate) fn around(self, time: Time) -> (String, Option<Time>) {
        let day = time.date();
        let (form, days_left) = match self {
            Self::Day => ("%F", 1),
            Self::Week => ("%G-W%V", 7 - day.weekday().to_monday_zero_offset()),
            Self::Month => ("%Y-%m", day.days_in_month() - day.day() + 1),
            Self::All => return ("all".to_owned(), None),
        };
        (
            day.strftime(form).to_string(),
            day.checked_add(days_left.days()).ok().and_then(Time::midnight),
        )
    }
}

impl Sum {
    fn add(&mut self, drone: &Drone, from: Time, to: Time) {
        let hours = drone.hours(from, to);
        self.drones += 1;
        self.core_hours += hours * f64::from(drone.hardware.cores);
        self.gpu_hours += hours * f64::from(drone.hardware.gpus);
        self.cost += drone.cost(from, to);
        self.unpriced_core_hours +=
            drone.unpriced_hours(from, to) * f64::from(drone.hardware.cores);
        // The time of a notice is that of the listing before it, which the drone may not have lived to see.
        let is_within = |notice: &&Notice| (from..to).contains(&notice.given.max(drone.created));
        if let Some(notice) = drone.notice.as_deref().filter(is_within) {
            self.interruptions += 1;
            self.lost_core_hours += notice.lost_core_hours.unwrap_or(0.0);
        }
    }

    fn rounded(self) -> Self {
        let [core_hours, gpu_hours, cost, unpriced_core_hours, lost_core_hours] = [
            self.core_hours,
            self.gpu_hours,
            self.cost,
            self.unpriced_core_hours,
            self.lost_core_hours,
        ]
        .map(rounded);
        Self { core_hours, gpu_hours, cost, unpriced_core_hours, lost_core_hours, ..self }
    }
}

#[derive(Default)]
struct Totals {
    sums: BTreeMap<(String, Name, Option<Name>), Sum>,
    total: Sum,
}

impl Totals {
    fn add(&mut self, drone: &Drone, ended: Time, query: &UsageQuery) {
        let mut from = drone.created.max(query.since.unwrap_or_default());
        let end = drone.paid_until(query.until.map_or(ended, |until| until.min(ended)));
        if from >= end || !query.filter.admits(drone) || matches!(drone.reason, Reason::Refused(_))
        {
            return;
        }
        self.total.add(drone, from, end);
        while from < end {
            let (period, its_end) = query.by.around(from);
            let to = its_end.map_or(end, |its_end| its_end.min(end));
            let key = (period, drone.site.clone(), drone.machine_type.clone());
            self.sums.entry(key).or_default().add(drone, from, to);
            from = to;
        }
    }
}

impl UsageQuery {
    pub(super) fn check_order(&self) -> Result<(), OperationError> {
        match self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            true => Err(OperationError::Invalid("`since` must be before `until`".to_owned())),
            false => Ok(()),
        }
    }

    pub(crate) async fn answer(
        &self,
        registry: Option<&mut Registry>,
        policy: &Policy,
    ) -> Result<UsageReport, OperationError> {
        self.check_order()?;
        let (mut totals, now) = (Totals::default(), Time::now());
        if let Some(registry) = registry {
            let living = registry.load().await?.drones.into_iter();
            let mut living: BTreeMap<_, _> =
                living.map(|drone| ((drone.id.clone(), drone.created), drone)).collect();
            let add = |drone: Drone, ended| {
                // A drone that has ended between the two reads is in both, and must count once.
                living.remove(&(drone.id.clone(), drone.created));
                totals.add(&drone, ended, self);
            };
            registry.for_each_ended(self.since.unwrap_or_default()..Time::NEVER, add).await?;
            living.values().for_each(|drone| totals.add(drone, now, self));
        }
        if totals.sums.is_empty() {
            self.filter.check(policy, &Report::default(), std::iter::empty())?;
        }
        let usage = totals.sums.into_iter().map(|((period, site, machine_type), sum)| Usage {
            period,
            site,
            machine_type,
            sum: sum.rounded(),
        });
        Ok(UsageReport { usage: usage.collect(), total: totals.total.rounded() })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use dronekeeper_api::DroneId;

    use super::*;

    #[test]
    fn a_life_is_split_at_the_ends_of_periods() {
        let at = |text| parse_time(text).unwrap();
        let mut drone = Drone::requested(
            DroneId::new("a", 1),
            "a".into(),
            0,
            Reason::Idle,
            at("2026-12-31T18:00:00Z"),
        );
        (Arc::make_mut(&mut drone.hardware).cores, drone.price_per_hour) = (2, 0.5);
        let split = |by, since: Option<&'static str>| {
            let mut totals = Totals::default();
            let query =
                UsageQuery { since: since.map(at), until: None, by, filter: Filter::default() };
            totals.add(&drone, at("2027-01-04T03:00:00+01:00"), &query);
            assert_eq!(totals.total.drones, 1);
            let sums = totals
                .sums
                .iter()
                .map(|((period, ..), sum)| format!("{period} {} {}", sum.core_hours, sum.cost));
            sums.collect::<Vec<_>>()
        };
        assert_eq!(split(Period::Month, None), ["2026-12 12 3", "2027-01 148 37"]);
        assert_eq!(split(Period::Week, None), ["2026-W53 156 39", "2027-W01 4 1"]);
        assert_eq!(split(Period::Day, Some("2027-01-03")), ["2027-01-03 48 12", "2027-01-04 4 1"]);
        assert_eq!(split(Period::All, None), ["all 160 40"]);
        assert!(parse_time("2027-01-03T10:00").is_err());
    }
}
