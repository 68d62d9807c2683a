//! Looks up the sizes, zones and prices that the configuration leaves to EC2, and keeps them fresh.
//!
//! Each look-up runs by itself in the background. A service that is slow or out of reach must hold up
//! neither the others nor a listing, which may carry a spot instance's notice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{Catalogue, Context, Name};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::clients::Clients;
use crate::config::{MachineConfig, Market};
use crate::errors::Failure;
use crate::places::Choice;
use crate::prices::Product;
use crate::{MOST_FILTER_VALUES, filter, instance_types, prices, sources};

/// How long the first listing waits, so that the first plan and `check` know what can be known.
const FIRST_WAIT: Duration = Duration::from_secs(10);
/// AWS changes on-demand prices a few times a year, and sizes never.
const SLOW_REFRESH: Duration = Duration::from_hours(24);
/// Spot prices change a few times a day. This many intervals are five minutes by default.
const INTERVALS_BETWEEN_SPOT_PRICES: u32 = 30;
const INTERVALS_AFTER_AN_OUTAGE: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Sizes,
    /// With the zones of the subnets, which they go by.
    SpotPrices,
    OnDemandPrices,
}

/// A place, with the key of its price.
type Keyed<'a> = (Name, Choice<'a>);

pub(crate) struct Lookups {
    machine_types: BTreeMap<Name, MachineConfig>,
    interval: Duration,
    first_wait: Duration,
    sources: sources::Reader,
    found: Mutex<Found>,
}

#[derive(Default)]
struct Found {
    catalogue: Catalogue,
    /// When each is next due, or `None` while it is under way.
    due: BTreeMap<Subject, Option<Instant>>,
    warnings: BTreeMap<Subject, Vec<String>>,
}

impl Lookups {
    pub(crate) fn new(machine_types: BTreeMap<Name, MachineConfig>, context: &Context<'_>) -> Self {
        let first_wait = FIRST_WAIT.min(context.timeout / 2);
        Self {
            machine_types,
            interval: context.interval,
            first_wait,
            sources: Default::default(),
            found: Mutex::default(),
        }
    }

    /// Begins whatever is due. Returns all that has been found, and warnings about the rest.
    pub(crate) async fn read(self: &Arc<Self>, clients: &Clients) -> (Catalogue, Vec<String>) {
        let is_first = self.found.lock().due.is_empty();
        let due = [Subject::Sizes, Subject::SpotPrices, Subject::OnDemandPrices]
            .into_iter()
            .filter(|&it| self.begin(it));
        let tasks: Vec<_> = due
            .map(|subject| tokio::spawn(self.clone().refresh(subject, clients.clone())))
            .collect();
        let is_late = is_first && timeout(self.first_wait, join_all(tasks)).await.is_err();
        let found = self.found.lock();
        let late = is_late.then(|| {
            "AWS is slow to tell prices or sizes, or its price list is out of reach".to_owned()
        });
        (found.catalogue.clone(), found.warnings.values().flatten().cloned().chain(late).collect())
    }

    fn begin(&self, subject: Subject) -> bool {
        let (mut found, now) = (self.found.lock(), Instant::now());
        found.due.entry(subject).or_insert(Some(now)).take_if(|due| *due <= now).is_some()
    }

    async fn refresh(self: Arc<Self>, subject: Subject, clients: Clients) {
        let result = match subject {
            Subject::Sizes => self.read_sizes(&clients).await,
            Subject::SpotPrices => self.read_prices(&clients, Market::Spot).await,
            Subject::OnDemandPrices => self.read_prices(&clients, Market::OnDemand).await,
        };
        let pause = match &result {
            Ok(_) if subject != Subject::SpotPrices => SLOW_REFRESH,
            Err(failure) if !failure.is_lasting() => self.interval * INTERVALS_AFTER_AN_OUTAGE,
            _ => self.interval * INTERVALS_BETWEEN_SPOT_PRICES,
        };
        let mut found = self.found.lock();
        found.due.insert(subject, Some(Instant::now() + pause));
        found.warnings.insert(subject, result.unwrap_or_else(|failure| vec![failure.message]));
    }

    async fn read_sizes(&self, clients: &Clients) -> Result<Vec<String>, Failure> {
        let open = || self.machine_types.iter().filter(|(_, machine)| machine.left_out.size);
        let names =
            distinct(open().flat_map(|(_, machine)| &machine.instance_type).map(String::as_str));
        let mut sizes = BTreeMap::new();
        for names in names.chunks(MOST_FILTER_VALUES) {
            sizes.extend(instance_types::sizes(clients, names).await?);
        }
        let unknown = names.iter().filter(|&&name| !sizes.contains_key(name));
        let mut warnings: Vec<_> =
            unknown.map(|name| format!("{} has no instance type {name}", clients.region)).collect();
        for (name, machine) in open() {
            let own = machine.instance_type.iter().filter_map(|it| sizes.get(it.as_str()));
            if distinct(own.map(|size| (size.cores, size.gpus))).len() > 1 {
                warnings.push(format!(
                    "the instance types of {name} differ in size, and each offers only the least"
                ));
            }
        }
        self.found.lock().catalogue.sizes.extend(sizes);
        Ok(warnings)
    }

    /// One machine type's failure does not keep the others from their prices.
    async fn read_prices(&self, clients: &Clients, market: Market) -> Result<Vec<String>, Failure> {
        if market == Market::Spot && self.subnets().len() > 1 {
            // Wide jobs can use two subnets of one zone together. Not to know that does no harm.
            self.read_zones(clients).await.ok();
        }
        let (mut warnings, mut failure) = (Vec::new(), None);
        for machine in self.machine_types.values() {
            match self.read_prices_of(machine, clients, market).await {
                Ok(own) => warnings.extend(own),
                Err(own) => failure = Some(own),
            }
        }
        failure.map_or(Ok(distinct(warnings.into_iter())), Err)
    }

    async fn read_prices_of(
        &self,
        machine: &MachineConfig,
        clients: &Clients,
        market: Market,
    ) -> Result<Vec<String>, Failure> {
        let mut open: Vec<_> =
            machine.places().filter_map(|(place, it)| Some((place.price_key?, it))).collect();
        if open.is_empty() {
            return Ok(Vec::new());
        }
        let sources = self.sources.read_with(&clients.ec2, machine, true).await?;
        // A template that asks for spot gets it, whatever the machine type says.
        open.retain(|(_, it)| market == sources.spot_options().map_or(it.market, |_| Market::Spot));
        let product = Product::of(&sources);
        match market {
            _ if open.is_empty() => Ok(Vec::new()),
            Market::OnDemand => self.read_on_demand_prices(clients, product, &open).await,
            Market::Spot => self.read_spot_prices(clients, product, &open).await,
        }
    }

    async fn read_on_demand_prices(
        &self,
        clients: &Clients,
        product: Product<'_>,
        places: &[Keyed<'_>],
    ) -> Result<Vec<String>, Failure> {
        let mut warnings = Vec::new();
        for name in distinct(places.iter().map(|(_, it)| it.instance_type)) {
            let price = prices::on_demand(clients, product, Some(name)).await?.remove(name);
            let own = places.iter().filter(|(_, it)| it.instance_type == name);
            self.found
                .lock()
                .catalogue
                .prices
                .extend(own.filter_map(|(key, _)| Some((key.clone(), price?))));
            warnings.extend(price.is_none().then(|| {
                format!(
                    "the price list has no {name} with {} in {}",
                    product.platform, clients.region
                )
            }));
        }
        Ok(warnings)
    }

    async fn read_spot_prices(
        &self,
        clients: &Clients,
        product: Product<'_>,
        places: &[Keyed<'_>],
    ) -> Result<Vec<String>, Failure> {
        let warning = match self.read_zones(clients).await {
            Err(it) if it.is_lasting() => Some(format!(
                "each subnet is taken to have the dearest zone's spot price: {}",
                it.message
            )),
            result => result.map(|()| None)?,
        };
        let prices = prices::spot(
            clients,
            product,
            &distinct(places.iter().map(|(_, it)| it.instance_type)),
        )
        .await?;
        let catalogue = &mut self.found.lock().catalogue;
        for (key, choice) in places {
            let Some(by_zone) = prices.get(choice.instance_type) else { continue };
            let price = match choice.subnet.and_then(|subnet| catalogue.zones.get(subnet)) {
                Some(zone) => by_zone.get(zone.as_str()).copied(),
                None => by_zone.values().copied().reduce(f64::max),
            };
            catalogue.prices.extend(price.map(|price| (key.clone(), price)));
        }
        Ok(warning.into_iter().collect())
    }

    fn subnets(&self) -> Vec<&str> {
        distinct(self.machine_types.values().flat_map(|it| &it.subnets).map(String::as_str))
    }

    /// Reads those that are not known yet.
    async fn read_zones(&self, clients: &Clients) -> Result<(), Failure> {
        let mut subnets = self.subnets();
        subnets.retain(|&subnet| !self.found.lock().catalogue.zones.contains_key(subnet));
        for subnets in subnets.chunks(MOST_FILTER_VALUES) {
            // With a filter, one subnet that does not exist does not fail the call for all.
            let request = clients.ec2.describe_subnets().filters(filter("subnet-id", subnets));
            let found = request.into_paginator().items().send().try_collect().await;
            let found = found.map_err(Failure::of("ec2:DescribeSubnets"))?;
            let zones = found
                .iter()
                .filter_map(|it| Some((it.subnet_id()?.into(), it.availability_zone()?.into())));
            self.found.lock().catalogue.zones.extend(zones);
        }
        Ok(())
    }
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().collect()
}
