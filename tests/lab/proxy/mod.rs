//! A proxy before moto that behaves as EC2 does and moto does not, and fails on request. It also
//! stands in for the price list and for IAM.

mod market;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use self::market::{Market, iam_error, pricing_error};
use super::moto;
use crate::stand_in::{Reply, Request, listen};

pub(super) const ENDPOINT: &str = "http://127.0.0.1:5001";

#[derive(Debug, Clone, Copy)]
pub(super) enum Trouble {
    /// The call is refused with this status and code.
    Error(u16, &'static str),
    /// The call takes effect, and no reply ever comes.
    LostReply,
}

pub(super) const THROTTLE: Trouble = Trouble::Error(503, "RequestLimitExceeded");

#[derive(Default)]
pub(super) struct State {
    /// What befalls the next launches, one each.
    pub(super) launches: VecDeque<Trouble>,
    /// One in so many launches and terminations is throttled or loses its reply.
    pub(super) chaos: Option<(u32, fastrand::Rng)>,
    /// How long a new instance stays out of listings.
    pub(super) lag: Duration,
    /// How many more instances there are to be had.
    pub(super) capacity: Option<u32>,
    /// The same, for single subnets.
    pub(super) room: BTreeMap<String, u32>,
    /// The instance types that a subnet has no more of.
    pub(super) sold_out: Vec<(&'static str, String)>,
    pub(super) has_no_spot: bool,
    pub(super) market: Market,
    /// A listing is made of the launches' replies, as moto takes long over a large one.
    pub(super) is_quick: bool,
    pub(super) page_size: Option<u32>,
    /// The actions that the manager's policy does not allow.
    pub(super) denied: Vec<&'static str>,
    /// The instances that have lost their tags.
    pub(super) untagged: Vec<String>,
    /// How long a termination takes to be answered.
    pub(super) termination_time: Duration,
    /// The form of the last launch.
    last_launch: String,
    /// The action of each call so far.
    pub(super) calls: Vec<String>,
    /// By client token: the request and its reply.
    tokens: BTreeMap<String, (String, String)>,
    launched: Vec<(String, Instant)>,
}

pub(super) struct Proxy(Arc<Mutex<State>>);

impl Proxy {
    pub(super) fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        listen(5001, move |request| shared.lock().unwrap().answer(&request));
        Self(state)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// A parameter of the last launch, for those that moto ignores.
    pub(super) fn launched_with(&self, key: &str) -> String {
        value(&self.state().last_launch, key).to_owned()
    }

    pub(super) fn count(&self, action: &str) -> usize {
        self.state().calls.iter().filter(|call| *call == action).count()
    }
}

impl State {
    fn answer(&mut self, request: &Request) -> Reply {
        let form = request.body.as_str();
        let action = request
            .header("X-Amz-Target")
            .strip_prefix("AWSPriceListService.")
            .unwrap_or(value(form, "Action"));
        self.calls.push(action.to_owned());
        let trouble = self.trouble(action);
        let (status, reply) = match (trouble, action) {
            (Some(Trouble::Error(status, code)), _) => error(status, code),
            _ if self.denied.contains(&action) => match action {
                "GetProducts" => pricing_error(400, "AccessDeniedException"),
                "GetRole" => iam_error(403, "AccessDenied"),
                _ => error(403, "UnauthorizedOperation"),
            },
            (_, "GetProducts") if self.market.is_down => {
                pricing_error(500, "InternalErrorException")
            }
            (_, "DescribeSpotPriceHistory") if self.market.is_down => error(503, "Unavailable"),
            (_, "GetProducts") => (200, self.market.products(form)),
            (_, "DescribeSpotPriceHistory") => (200, self.market.spot_prices(form)),
            (_, "DescribeSpotInstanceRequests") => (200, self.market.spot_requests(form)),
            (_, "DescribeImages") => {
                let (status, reply) = moto::post(form);
                (status, self.market.amend_images(&reply))
            }
            (_, "GetRole") => self.market.spot_role(),
            (_, "TerminateInstances") => self.terminate_instances(form),
            (_, "RunInstances") => self.run_instances(form),
            (_, "DescribeInstances") => {
                let (status, reply) = self.describe_instances(form);
                (status, self.market.amend_instances(&reply))
            }
            _ => moto::post(form),
        };
        match trouble {
            Some(Trouble::LostReply) => Reply::Withheld,
            _ => Reply::new(status, &[], reply),
        }
    }

    fn trouble(&mut self, action: &str) -> Option<Trouble> {
        let planned = self.launches.pop_front_if(|_| action == "RunInstances");
        let (odds, random) = match &mut self.chaos {
            Some(chaos) if planned.is_none() && !action.starts_with("Describe") => chaos,
            _ => return planned,
        };
        (random.u32(..*odds) == 0)
            .then(|| if random.bool() { THROTTLE } else { Trouble::LostReply })
    }

    fn run_instances(&mut self, form: &str) -> (u16, String) {
        form.clone_into(&mut self.last_launch);
        let token = value(form, "ClientToken");
        match self.tokens.get(token) {
            Some((first, reply)) if first == form => return (200, reply.clone()),
            Some(_) => return error(400, "IdempotentParameterMismatch"),
            None => {}
        }
        let [least, most] =
            ["MinCount", "MaxCount"].map(|key| value(form, key).parse::<u32>().unwrap());
        let (on_request, on_interface) =
            (value(form, "SubnetId"), value(form, "NetworkInterface.1.SubnetId"));
        if form.contains("NetworkInterface.")
            && form.contains("&SecurityGroupId.") | !on_request.is_empty()
        {
            return error(400, "InvalidParameterCombination");
        }
        let subnet = on_request.max(on_interface);
        let is_sold_out = self.has_no_spot && form.contains("MarketType=spot")
            || self
                .sold_out
                .iter()
                .any(|it| (it.0, it.1.as_str()) == (value(form, "InstanceType"), subnet));
        let count = self
            .capacity
            .iter()
            .chain(self.room.get(subnet))
            .fold(most, |count, left| count.min(*left));
        if count < least || is_sold_out {
            return error(500, "InsufficientInstanceCapacity");
        }
        self.capacity.iter_mut().chain(self.room.get_mut(subnet)).for_each(|left| *left -= count);
        // moto launches only MinCount.
        let (status, reply) =
            moto::post(&form.replace(&format!("MinCount={least}"), &format!("MinCount={count}")));
        if status == 200 {
            self.launched
                .extend(moto::instance_ids(&reply).into_iter().map(|id| (id, Instant::now())));
            self.tokens.insert(token.to_owned(), (form.to_owned(), reply.clone()));
        }
        (status, reply)
    }

    /// The shipped policy allows it by tag, and one instance without the tag fails the whole call.
    fn terminate_instances(&self, form: &str) -> (u16, String) {
        std::thread::sleep(self.termination_time);
        match self.untagged.iter().any(|id| form.contains(id)) {
            true => error(403, "UnauthorizedOperation"),
            false => moto::post(form),
        }
    }

    fn describe_instances(&self, form: &str) -> (u16, String) {
        if self.is_quick {
            let item = |(_, reply): &(_, String)| {
                format!(
                    "<item><instancesSet>{}</instancesSet></item>",
                    moto::element(reply, "instancesSet")
                )
            };
            let items: String = self.tokens.values().map(item).collect();
            return (
                200,
                format!(
                    "<DescribeInstancesResponse><reservationSet>{items}</reservationSet></DescribeInstancesResponse>"
                ),
            );
        }
        let mut form = form
            .replace("MaxResults=1000", &format!("MaxResults={}", self.page_size.unwrap_or(1000)));
        if !self.lag.is_zero() {
            form += "&Filter.4.Name=instance-id&Filter.4.Value.1=none";
            let visible = self.launched.iter().filter(|(_, at)| at.elapsed() >= self.lag);
            form.extend(
                (2..).zip(visible).map(|(place, (id, _))| format!("&Filter.4.Value.{place}={id}")),
            );
        }
        moto::post(&form)
    }
}

fn value<'a>(form: &'a str, key: &str) -> &'a str {
    form.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')).unwrap_or_default()
}

/// Those of `key.1`, `key.2` and so on.
fn values<'a>(form: &'a str, key: &str) -> Vec<&'a str> {
    (1..)
        .map(|number| value(form, &format!("{key}.{number}")))
        .take_while(|it| !it.is_empty())
        .collect()
}

fn error(status: u16, code: &str) -> (u16, String) {
    let error = format!("<Error><Code>{code}</Code><Message>So says the proxy.</Message></Error>");
    (status, format!("<Response><Errors>{error}</Errors><RequestID>0</RequestID></Response>"))
}
