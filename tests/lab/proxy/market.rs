//! What moto lacks of spot instances and of prices, in the shapes of AWS's own models.

use std::collections::BTreeMap;
use std::time::Duration;

use dronekeeper_api::Time;
use serde_json::{Value, json};

use super::values;

#[derive(Default)]
pub(in crate::lab) struct Market {
    /// By instance type.
    pub(in crate::lab) on_demand: BTreeMap<&'static str, f64>,
    /// By instance type and zone.
    pub(in crate::lab) spot: BTreeMap<(&'static str, &'static str), f64>,
    /// Neither kind of price can be had.
    pub(in crate::lab) is_down: bool,
    pub(in crate::lab) lacks_spot_role: bool,
    /// Every AMI is one of RHEL, which costs twice as much.
    pub(in crate::lab) has_licensed_images: bool,
    /// When each instance got its notice.
    notices: BTreeMap<String, Time>,
}

impl Market {
    /// Gives a notice of which only `left` of the two minutes remain, and returns its end.
    pub(in crate::lab) fn give_notice(&mut self, instance: &str, left: Duration) -> Time {
        let ends = Time::now() + left;
        self.notices.insert(instance.to_owned(), ends - Duration::from_mins(2));
        ends
    }

    /// Each spot instance has its request, and one that has been taken back says so.
    pub(super) fn amend_instances(&self, reply: &str) -> String {
        let amend = |instance: &str| {
            let id = crate::lab::moto::element(instance, "instanceId");
            let lifecycle = "<instanceLifecycle>spot";
            let instance = instance.replace(
                lifecycle,
                &format!("<spotInstanceRequestId>sir-{id}</spotInstanceRequestId>{lifecycle}"),
            );
            match self.notices.contains_key(id) {
                true => instance
                    .replace("Client.UserInitiatedShutdown", "Server.SpotInstanceTermination"),
                false => instance,
            }
        };
        // moto gives an instance's id after the fields that are amended.
        reply.split_inclusive("</instanceId>").map(amend).collect()
    }

    pub(super) fn amend_images(&self, reply: &str) -> String {
        let billing = "<usageOperation>RunInstances:0010</usageOperation><platformDetails>Red Hat Enterprise Linux</platformDetails>";
        reply.replace(
            "<imageId>",
            &format!("{}<imageId>", if self.has_licensed_images { billing } else { "" }),
        )
    }

    /// The status says "terminated" as soon as the notice is given.
    pub(super) fn spot_requests(&self, form: &str) -> String {
        let status = "instance-terminated-no-capacity";
        let is_asked_for = values(form, "Filter.1.Value").contains(&status);
        let item = |(id, given): (&String, &Time)| {
            format!(
                "<item><spotInstanceRequestId>sir-{id}</spotInstanceRequestId><instanceId>{id}</instanceId>\
                 <state>closed</state><status><code>{status}</code><updateTime>{given}</updateTime></status></item>"
            )
        };
        let items: String = self.notices.iter().filter(|_| is_asked_for).map(item).collect();
        format!(
            "<DescribeSpotInstanceRequestsResponse><spotInstanceRequestSet>{items}</spotInstanceRequestSet></DescribeSpotInstanceRequestsResponse>"
        )
    }

    /// The newest change comes first, and an older one may follow it.
    pub(super) fn spot_prices(&self, form: &str) -> String {
        let wanted = values(form, "Filter.1.Value");
        let prices = self.spot.iter().filter(|((name, _), _)| wanted.contains(name));
        let items = prices.flat_map(|(&(name, zone), &price)| {
            [(price, 1), (price * 50.0, 9)].map(|(price, hours)| {
                let time = Time::now() - Duration::from_hours(hours);
                format!(
                    "<item><instanceType>{name}</instanceType><productDescription>Linux/UNIX</productDescription>\
                     <spotPrice>{price:.6}</spotPrice><timestamp>{time}</timestamp><availabilityZone>{zone}</availabilityZone></item>"
                )
            })
        });
        let items: String = items.collect();
        format!(
            "<DescribeSpotPriceHistoryResponse><spotPriceHistorySet>{items}</spotPriceHistorySet><nextToken/></DescribeSpotPriceHistoryResponse>"
        )
    }

    /// Beside each plain product stand dearer ones, which only the right filters keep out. There is one
    /// product to a page.
    pub(super) fn products(&self, request: &str) -> String {
        let request: Value = serde_json::from_str(request).unwrap();
        let variants = [
            ("tenancy", "Shared"),
            ("operation", "RunInstances:0010"),
            ("tenancy", "Dedicated"),
            ("marketoption", "CapacityBlock"),
            ("capacitystatus", "UnusedCapacityReservation"),
            ("regionCode", "sa-east-1"),
        ];
        let products = self.on_demand.iter().flat_map(|(name, price)| {
            (1..).zip(variants).map(move |(times, (key, value))| {
                let mut attributes = json!({
                    "instanceType": name, "regionCode": "eu-central-1", "operatingSystem": "Linux", "tenancy": "Shared",
                    "preInstalledSw": "NA", "capacitystatus": "Used", "marketoption": "OnDemand", "operation": "RunInstances",
                });
                attributes[key] = value.into();
                let dimension = json!({"unit": "Hrs", "pricePerUnit": {"USD": format!("{:.10}", price * f64::from(times))}});
                json!({"product": {"attributes": attributes}, "terms": {"OnDemand": {"a.b": {"priceDimensions": {"a.b.c": dimension}}}}})
            })
        });
        let matches = |product: &Value| {
            let mut filters = request["Filters"].as_array().unwrap().iter();
            filters.all(|it| {
                product["product"]["attributes"][it["Field"].as_str().unwrap()] == it["Value"]
            })
        };
        let found: Vec<String> = products.filter(matches).map(|it| it.to_string()).collect();
        let page: usize = request["NextToken"].as_str().map_or(0, |token| token.parse().unwrap());
        let next = (page + 1 < found.len()).then(|| (page + 1).to_string());
        json!({"FormatVersion": "aws_v1", "PriceList": found.get(page).as_slice(), "NextToken": next}).to_string()
    }

    pub(super) fn spot_role(&self) -> (u16, String) {
        let role = "<Path>/</Path><RoleName>r</RoleName><RoleId>1</RoleId><Arn>a</Arn><CreateDate>2026-01-01T00:00:00Z</CreateDate>";
        match self.lacks_spot_role {
            true => iam_error(404, "NoSuchEntity"),
            false => (
                200,
                format!(
                    "<GetRoleResponse><GetRoleResult><Role>{role}</Role></GetRoleResult></GetRoleResponse>"
                ),
            ),
        }
    }
}

pub(super) fn iam_error(status: u16, code: &str) -> (u16, String) {
    (
        status,
        format!(
            "<ErrorResponse><Error><Code>{code}</Code><Message>So says the proxy.</Message></Error></ErrorResponse>"
        ),
    )
}

pub(super) fn pricing_error(status: u16, code: &str) -> (u16, String) {
    (status, json!({"__type": code, "Message": "So says the proxy."}).to_string())
}
