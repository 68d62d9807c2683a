//! Reads the AMI and the launch template, whose settings a launch inherits unless it overrides
//! them.
//!
//! Those settings can include a volume, a network interface or a spot request that would outlive
//! the drone. So nothing is launched from an AMI or a template that cannot be read.

use std::collections::BTreeMap;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{
    Image, LaunchTemplateInstanceMarketOptions, MarketType, ResponseLaunchTemplateData,
};
use tokio::sync::Mutex;

use crate::config::MachineConfig;
use crate::errors::Failure;

/// What a machine type is launched from.
#[derive(Default)]
pub(crate) struct Sources {
    /// The AMI. `None` if the launch changes none of its volumes, and so need not read it.
    pub(crate) image: Option<Image>,
    pub(crate) template: Option<ResponseLaunchTemplateData>,
    /// The template's version that was read. The launch names this number, because `$Default` and
    /// `$Latest` could move to a version that we have not read.
    pub(crate) template_version: Option<i64>,
}

impl Sources {
    /// The template's market options, if it asks for spot.
    pub(crate) fn spot_options(&self) -> Option<&LaunchTemplateInstanceMarketOptions> {
        self.template
            .as_ref()?
            .instance_market_options()
            .filter(|it| it.market_type == Some(MarketType::Spot))
    }
}

#[derive(Default)]
pub(crate) struct Reader {
    /// The AMIs read so far, by id. An AMI's volumes never change, so each is read once.
    images: Mutex<BTreeMap<String, Image>>,
}

impl Reader {
    /// What a launch needs.
    pub(crate) async fn read(
        &self,
        client: &Client,
        machine: &MachineConfig,
    ) -> Result<Sources, Failure> {
        let needs_image =
            !machine.keep_volumes || machine.disk.is_some() && machine.root_device.is_none();
        self.read_with(client, machine, needs_image).await
    }

    pub(crate) async fn read_with(
        &self,
        client: &Client,
        machine: &MachineConfig,
        needs_image: bool,
    ) -> Result<Sources, Failure> {
        let mut sources = Sources::default();
        if let Some(name) = &machine.launch_template {
            let version = machine.launch_template_version.as_deref().unwrap_or("$Default");
            let (data, version) = template(client, name, version).await?;
            (sources.template, sources.template_version) = (Some(data), version);
        }
        let of_template = sources.template.as_ref().and_then(|data| data.image_id.clone());
        if let Some(ami) = machine.ami.clone().or(of_template).filter(|_| needs_image) {
            sources.image = Some(self.image(client, &ami).await?);
        }
        Ok(sources)
    }

    async fn image(&self, client: &Client, ami: &str) -> Result<Image, Failure> {
        let mut known = self.images.lock().await;
        if let Some(image) = known.get(ami) {
            return Ok(image.clone());
        }
        let reply = client.describe_images().image_ids(ami).send().await;
        let reply = reply.map_err(Failure::of("ec2:DescribeImages"))?;
        let image = reply.images.into_iter().flatten().next();
        let image = image.ok_or_else(|| Failure::invalid(format!("EC2 shows no AMI {ami}")))?;
        known.insert(ami.to_owned(), image.clone());
        Ok(image)
    }
}

/// Whether a launch template is given by its id, and not by its name.
pub(crate) fn is_template_id(template: &str) -> bool {
    template.starts_with("lt-")
}

async fn template(
    client: &Client,
    name: &str,
    version: &str,
) -> Result<(ResponseLaunchTemplateData, Option<i64>), Failure> {
    // A template may name its AMI by a parameter in Systems Manager. `resolve_alias` has EC2 return
    // the AMI's id instead.
    let request = client.describe_launch_template_versions().versions(version).resolve_alias(true);
    let request = match is_template_id(name) {
        true => request.launch_template_id(name),
        false => request.launch_template_name(name),
    };
    let reply =
        (request.send().await).map_err(Failure::of("ec2:DescribeLaunchTemplateVersions"))?;
    let found = reply.launch_template_versions.into_iter().flatten().next();
    found
        .and_then(|found| Some((found.launch_template_data?, found.version_number)))
        .ok_or_else(|| Failure::invalid(format!("EC2 shows no version {version} of {name}")))
}
