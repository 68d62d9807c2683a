//! The ways in which a machine type can be launched: each instance type in each subnet and market.

use dronekeeper_api::{Name, Place};

use crate::config::{MachineConfig, Market, OneZone};

/// A [`Place`], in EC2's terms.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Choice<'a> {
    pub(crate) instance_type: &'a str,
    pub(crate) market: Market,
    /// `None` leaves it to the launch template, or else to EC2.
    pub(crate) subnet: Option<&'a str>,
}

fn words<const N: usize>(parts: [Option<&str>; N]) -> Name {
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ").into()
}

impl MachineConfig {
    /// Those in the type's own market come first, and then any that it may fall back to.
    pub(crate) fn places(&self) -> impl Iterator<Item = (Place, Choice<'_>)> {
        let markets =
            [self.market].into_iter().chain(self.falls_back().then_some(Market::OnDemand));
        let choices = markets.flat_map(move |market| {
            self.instance_type.iter().flat_map(move |instance_type| {
                let subnets = self.subnets.iter().map(|subnet| Some(subnet.as_str()));
                let subnets = subnets.chain(self.subnets.is_empty().then_some(None));
                subnets.map(move |subnet| Choice { instance_type, market, subnet })
            })
        });
        choices.map(|choice| (self.place_of(choice), choice))
    }

    fn place_of(&self, choice: Choice<'_>) -> Place {
        let is_fallback = choice.market != self.market;
        let price_per_hour = self.on_demand_price.filter(|_| is_fallback);
        let is_looked_up = if is_fallback { price_per_hour.is_none() } else { self.left_out.price };
        let one_of_several = (self.instance_type.len() > 1).then_some(choice.instance_type);
        // Two machine types may pay differently for one instance type, as for their images' licences.
        let key = [
            Some(self.name.as_str()),
            Some(choice.instance_type),
            choice.subnet,
            Some(choice.market.word()),
        ];
        Place {
            name: words([one_of_several, choice.subnet, Some(choice.market.word())]),
            price_per_hour,
            price_key: is_looked_up.then(|| words(key)),
            is_fallback,
            zone: choice.subnet.filter(|_| self.one_zone() != OneZone::Never).map(Name::new),
            instance_type: Some(choice.instance_type.into()),
        }
    }
}
