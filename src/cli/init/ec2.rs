//! Makes a draft's site EC2, with an instance type for each machine type.

use dronekeeper_ec2::{Ec2Config, InstanceType, InstanceTypes};
use serde_json::json;

use super::Options;
use super::draft::{Draft, scalar};
use crate::cli::Failure;

pub(super) async fn use_ec2(
    draft: &mut Draft,
    region: &str,
    options: &Options,
) -> Result<(), Failure> {
    let keys = json!({"region": region, "endpoint": options.endpoint, "profile": options.profile});
    let config: Ec2Config =
        serde_json::from_value(keys).map_err(|error| Failure::Usage(error.to_string()))?;
    let types = InstanceTypes::read(&config, &options.architecture)
        .await
        .map_err(Failure::InstanceTypes)?;
    draft.warnings.extend(
        types.lack_of_prices.iter().map(|why| format!("chose by size, for want of prices: {why}")),
    );

    let given = [
        ("region", &options.region),
        ("endpoint", &options.endpoint),
        ("profile", &options.profile),
        ("ami", &options.ami),
    ];
    let given = given
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}: {}", scalar(value.as_ref()?))));
    draft.site_name = "aws";
    draft.site_lines = ["type: ec2".to_owned()].into_iter().chain(given).collect();
    draft.site_lines.extend(
        options
            .ami
            .is_none()
            .then(|| "ami: ami-00000000000000000 # EDIT: an image with slurmd and munge".into()),
    );
    draft.site_lines.extend(
        [
            "# EDIT: where the instances run, and how they join. See docs/ec2.md.",
            "# subnets: [subnet-0123456789abcdef0]",
            "# security_groups: [sg-0123456789abcdef0]",
            "# user_data: ec2-boot.sh",
            "# variables: {controller: slurm.example.org}",
        ]
        .map(str::to_owned),
    );

    for machine_type in &mut draft.types {
        machine_type.site_lines.push(match types.best_for(&machine_type.hardware) {
            Some(fit) => format!("instance_type: {} # {}", scalar(&fit.name), merits(fit)),
            None => {
                draft
                    .warnings
                    .push(format!("no instance type in {region} fits {}", machine_type.name));
                "instance_type: none # EDIT: no instance type fits".to_owned()
            }
        });
    }
    Ok(())
}

fn merits(fit: &InstanceType) -> String {
    let caveat = if fit.is_burstable { ", but throttled under load" } else { "" };
    match fit.price_per_hour {
        Some(price) => format!("the cheapest that fits, at {price} an hour{caveat}"),
        None => format!("the smallest that fits{caveat}"),
    }
}
