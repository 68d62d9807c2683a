//! The IAM policy that a manager needs for its EC2 sites, and no more.

use std::collections::{BTreeMap, BTreeSet};

use dronekeeper_api::Name;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Ec2Config;
use crate::config::{MachineConfig, Market};
use crate::instances::MANAGER;
use crate::request::is_placement_group_id;
use crate::sources::is_template_id;

/// EC2 takes this role to make spot instances. An account has none until someone creates it.
pub(crate) const SPOT_ROLE: &str = "AWSServiceRoleForEC2Spot";

/// Serialises as IAM's JSON.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct IamPolicy {
    version: &'static str,
    statement: Vec<Statement>,
    /// What may be needed besides, which the configuration does not show.
    #[serde(skip)]
    pub warnings: BTreeSet<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Statement {
    sid: &'static str,
    effect: &'static str,
    action: BTreeSet<&'static str>,
    resource: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

impl IamPolicy {
    /// The policy of the manager called `manager`.
    pub fn new(manager: &str, sites: &[&(Ec2Config, BTreeMap<Name, MachineConfig>)]) -> Self {
        let kinds = sites.iter().flat_map(|(site, machines)| {
            machines.values().map(|machine| Kind { region: &site.region, machine })
        });
        let kinds: Vec<Kind<'_>> = kinds.collect();
        let allow = |sid,
                     action: &[&'static str],
                     resources: fn(&Kind<'_>) -> Vec<String>,
                     condition: Option<(String, &str)>| Statement {
            sid,
            effect: "Allow",
            action: action.iter().copied().collect(),
            resource: kinds.iter().flat_map(resources).collect(),
            condition: condition.map(|(key, value)| json!({"StringEquals": {key: value}})),
        };
        let reads: Vec<_> = kinds.iter().flat_map(Kind::reads).collect();
        let (launch, tag) = ("ec2:RunInstances", "ec2:CreateTags");
        let mut statement = vec![
            allow("Read", &reads, |_| vec!["*".to_owned()], None),
            allow(
                "LaunchOnlyWithOurMark",
                &[launch],
                |it| it.all(&["instance", "volume"]),
                Some((format!("aws:RequestTag/{MANAGER}"), manager)),
            ),
            allow("LaunchOnlyFromThese", &[launch], |it| it.sources(), None),
            allow(
                "TagAtLaunch",
                &[tag],
                |it| it.tagged(),
                Some(("ec2:CreateAction".into(), "RunInstances")),
            ),
            allow(
                "EndAndNameOnlyOurOwn",
                &["ec2:TerminateInstances", tag],
                |it| it.all(&["instance"]),
                Some((format!("aws:ResourceTag/{MANAGER}"), manager)),
            ),
            allow(
                "HandOverTheDronesRole",
                &["iam:PassRole"],
                |it| it.role(),
                Some(("iam:PassedToService".into(), "ec2.amazonaws.com")),
            ),
            allow("SeeTheSpotRole", &["iam:GetRole"], |it| it.spot_role(), None),
        ];
        statement.retain(|it| !it.resource.is_empty());
        let templates = kinds
            .iter()
            .filter(|it| it.machine.instance_profile.is_none())
            .flat_map(|it| &it.machine.launch_template);
        let warnings = templates.map(|name| format!("if the launch template {name} has an instance profile, add iam:PassRole for its role, or name it in `instance_profile`"));
        Self { version: "2012-10-17", statement, warnings: warnings.collect() }
    }
}

/// A machine type in its region.
struct Kind<'a> {
    region: &'a str,
    machine: &'a MachineConfig,
}

impl Kind<'_> {
    fn partition(&self) -> &'static str {
        match self.region {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            region if region.starts_with("eusc-") => "aws-eusc",
            _ => "aws",
        }
    }

    fn arn(&self, kind: &str, id: &str) -> String {
        // Images and snapshots are named without an account.
        let account = if ["image", "snapshot"].contains(&kind) { "" } else { "*" };
        format!("arn:{}:ec2:{}:{account}:{kind}/{id}", self.partition(), self.region)
    }

    fn all(&self, kinds: &[&str]) -> Vec<String> {
        kinds.iter().map(|kind| self.arn(kind, "*")).collect()
    }

    /// What a launch template holds is not known here, so it may ask for anything that the keys do not name.
    fn has_template(&self) -> bool {
        self.machine.launch_template.is_some()
    }

    fn may_be_spot(&self) -> bool {
        self.machine.market == Market::Spot || self.has_template()
    }

    /// IAM cannot limit any of these to a resource.
    fn reads(&self) -> Vec<&'static str> {
        let mut reads = vec![
            "ec2:DescribeImages",
            "ec2:DescribeInstanceTypes",
            "ec2:DescribeInstances",
            "ec2:DescribeSubnets",
            "pricing:GetProducts",
        ];
        reads.extend(self.has_template().then_some("ec2:DescribeLaunchTemplateVersions"));
        reads.extend(self.may_be_spot().then_some("ec2:DescribeSpotInstanceRequests"));
        reads.extend(self.may_be_spot().then_some("ec2:DescribeSpotPriceHistory"));
        reads
    }

    fn sources(&self) -> Vec<String> {
        let machine = self.machine;
        let named_or_all = |kind, ids: &[String]| match ids {
            [] => self.all(&[kind]),
            ids => ids.iter().map(|id| self.arn(kind, id)).collect(),
        };
        let mut arns = self.all(&["network-interface"]);
        arns.extend(named_or_all(
            "image",
            machine.ami.clone().filter(|ami| ami.starts_with("ami-")).as_slice(),
        ));
        arns.extend(named_or_all("subnet", &machine.subnets));
        arns.extend(named_or_all("security-group", &machine.security_groups));
        arns.extend(self.may_be_spot().then(|| self.arn("spot-instances-request", "*")));
        for (kind, name) in
            [("key-pair", &machine.key_name), ("placement-group", &machine.placement_group)]
        {
            // A placement group's ARN has its name, even if the launch gives its id.
            let name =
                name.as_deref().map(|name| if is_placement_group_id(name) { "*" } else { name });
            arns.extend(
                name.or(self.has_template().then_some("*")).map(|name| self.arn(kind, name)),
            );
        }
        match &machine.capacity_reservation {
            Some(group) if group.starts_with("arn:") => {
                arns.extend([group.clone(), self.arn("capacity-reservation", "*")])
            }
            Some(id) => arns.push(self.arn("capacity-reservation", id)),
            None => arns.extend(self.has_template().then(|| self.arn("capacity-reservation", "*"))),
        }
        if let Some(template) = &machine.launch_template {
            arns.push(
                self.arn("launch-template", if is_template_id(template) { template } else { "*" }),
            );
            arns.push(self.arn("snapshot", "*"));
        }
        arns
    }

    fn tagged(&self) -> Vec<String> {
        match self.has_template() {
            true => {
                self.all(&["instance", "volume", "network-interface", "spot-instances-request"])
            }
            false => self.all(&["instance", "volume"]),
        }
    }

    /// The role is taken to have the name of its instance profile, as those of AWS's console do.
    fn role(&self) -> Vec<String> {
        let name =
            self.machine.instance_profile.iter().filter_map(|profile| profile.rsplit('/').next());
        name.map(|name| format!("arn:{}:iam::*:role/{name}", self.partition())).collect()
    }

    /// IAM names a role that does not exist without the path that it would have.
    fn spot_role(&self) -> Vec<String> {
        let paths = ["", "aws-service-role/spot.amazonaws.com/"]
            .into_iter()
            .filter(|_| self.machine.market == Market::Spot);
        paths
            .map(|path| format!("arn:{}:iam::*:role/{path}{SPOT_ROLE}", self.partition()))
            .collect()
    }
}
