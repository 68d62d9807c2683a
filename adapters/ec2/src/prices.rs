//! Reads what an hour costs: on demand from the price list, and as spot from EC2.

use std::collections::BTreeMap;
use std::time::SystemTime;

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::Tenancy;
use aws_sdk_pricing::types::{Filter, FilterType};
use serde::Deserialize;

use crate::clients::Clients;
use crate::errors::Failure;
use crate::sources::Sources;
use crate::{PAGE, filter};

/// The most that GetProducts gives at once.
const PRODUCTS_IN_A_PAGE: i32 = 100;

/// What a launch pays for besides its instance type. The default is Linux without a licence.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    /// The AMI's billing code, such as `RunInstances:0010` for RHEL.
    operation: &'a str,
    /// The same in words, which spot prices go by.
    pub(crate) platform: &'a str,
    tenancy: &'static str,
}

impl Default for Product<'_> {
    fn default() -> Self {
        Self { operation: "RunInstances", platform: "Linux/UNIX", tenancy: "Shared" }
    }
}

impl<'a> Product<'a> {
    pub(crate) fn of(sources: &'a Sources) -> Self {
        let (plain, image) = (Self::default(), sources.image.as_ref());
        let placement = sources.template.as_ref().and_then(|data| data.placement());
        Self {
            operation: image.and_then(|it| it.usage_operation()).unwrap_or(plain.operation),
            platform: image.and_then(|it| it.platform_details()).unwrap_or(plain.platform),
            tenancy: match placement.and_then(|it| it.tenancy()) {
                Some(Tenancy::Dedicated) => "Dedicated",
                Some(Tenancy::Host) => "Host",
                _ => plain.tenancy,
            },
        }
    }
}

/// By instance type: that of `only`, or else of all in the region.
pub(crate) async fn on_demand(
    clients: &Clients,
    product: Product<'_>,
    only: Option<&str>,
) -> Result<BTreeMap<String, f64>, Failure> {
    let terms = [
        ("regionCode", clients.region.as_str()),
        ("operation", product.operation),
        ("tenancy", product.tenancy),
        // The list also has unused reservations and capacity blocks.
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
    ];
    let terms = terms.into_iter().chain(only.map(|name| ("instanceType", name)));
    let filters = terms.flat_map(|(field, value)| {
        Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build()
    });
    let request = clients
        .pricing()
        .get_products()
        .service_code("AmazonEC2")
        .set_filters(Some(filters.collect()));
    let mut pages = request.max_results(PRODUCTS_IN_A_PAGE).into_paginator().send();
    let mut prices = BTreeMap::new();
    while let Some(page) = pages.try_next().await.map_err(Failure::of("pricing:GetProducts"))? {
        prices.extend(page.price_list().iter().filter_map(|item| price_of_product(item)));
    }
    Ok(prices)
}

/// Each item of the price list is JSON in a string.
fn price_of_product(item: &str) -> Option<(String, f64)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Term {
        price_dimensions: BTreeMap<String, Dimension>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Dimension {
        /// By currency. There is one: dollars, or in China yuan.
        price_per_unit: BTreeMap<String, String>,
    }
    let item: serde_json::Value = serde_json::from_str(item).ok()?;
    let name = item.pointer("/product/attributes/instanceType")?.as_str()?;
    let terms = BTreeMap::<String, Term>::deserialize(item.pointer("/terms/OnDemand")?).ok()?;
    let dimensions = terms.values().flat_map(|term| term.price_dimensions.values());
    let prices =
        dimensions.flat_map(|it| it.price_per_unit.values()).filter_map(|text| number(text));
    Some((name.to_owned(), prices.reduce(f64::max)?))
}

/// AWS gives nothing away, so a price of 0 only means that there is none.
fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|price: &f64| price.is_normal() && *price > 0.0)
}

/// The present price, by instance type and then by zone.
pub(crate) async fn spot(
    clients: &Clients,
    product: Product<'_>,
    instance_types: &[&str],
) -> Result<BTreeMap<String, BTreeMap<String, f64>>, Failure> {
    // The history begins with the last change before its start, so one that starts now is short.
    let request =
        clients.ec2.describe_spot_price_history().start_time(DateTime::from(SystemTime::now()));
    let request = request
        .product_descriptions(product.platform)
        .product_descriptions(format!("{} (Amazon VPC)", product.platform));
    let request = request.filters(filter("instance-type", instance_types)).max_results(PAGE);
    let changes = request.into_paginator().items().send().try_collect().await;
    let mut changes = changes.map_err(Failure::of("ec2:DescribeSpotPriceHistory"))?;
    changes.sort_by_key(|change| change.timestamp);
    let mut prices: BTreeMap<String, BTreeMap<String, f64>> = BTreeMap::new();
    for change in changes {
        let price = change.spot_price().and_then(number);
        if let (Some(name), Some(zone), Some(price)) =
            (change.instance_type, change.availability_zone, price)
        {
            prices.entry(name.as_str().to_owned()).or_default().insert(zone, price);
        }
    }
    Ok(prices)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_has_a_price_only_if_it_is_a_number_above_zero() {
        let price = |amount: &str| {
            let terms = serde_json::json!({"a.b": {"priceDimensions": {"a.b.c": {"pricePerUnit": {"USD": amount}}}}});
            let item = serde_json::json!({"product": {"attributes": {"instanceType": "m"}}, "terms": {"OnDemand": terms}});
            price_of_product(&item.to_string()).map(|(_, price)| price)
        };
        assert_eq!(price("0.7760000000"), Some(0.776));
        assert_eq!(["0.0000000000", "", "-1", "NaN", "inf"].map(price), [None; 5]);
        assert_eq!(price_of_product("{\"product\": {}}"), None);
    }
}
