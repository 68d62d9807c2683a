//! The clients of the three services that the site speaks to.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};

use crate::Ec2Config;

#[derive(Clone)]
pub(crate) struct Clients {
    pub(crate) ec2: aws_sdk_ec2::Client,
    pub(crate) region: String,
    shared: SdkConfig,
}

impl Clients {
    pub(crate) async fn connect(config: &Ec2Config, timeout: Duration) -> Self {
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new(config.region.clone()))
            // The SDK must not retry by itself. Its first try might launch instances and its second
            // be refused, and we would take that refusal as proof that nothing was launched.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(timeout).build());
        if let Some(profile) = &config.profile {
            loader = loader.profile_name(profile);
        }
        let shared = loader.load().await;
        // `endpoint` applies to EC2 alone. The other services, such as those that credentials may come
        // from, keep their usual endpoints.
        let mut ec2 = aws_sdk_ec2::config::Builder::from(&shared);
        if let Some(endpoint) = &config.endpoint {
            ec2 = ec2.endpoint_url(endpoint);
        }
        Self {
            ec2: aws_sdk_ec2::Client::from_conf(ec2.build()),
            region: config.region.clone(),
            shared,
        }
    }

    pub(crate) fn iam(&self) -> aws_sdk_iam::Client {
        aws_sdk_iam::Client::new(&self.shared)
    }

    /// Only a few regions serve the price list, each for all regions of its partition.
    pub(crate) fn pricing(&self) -> aws_sdk_pricing::Client {
        let region = match self.region.split('-').next() {
            Some("cn") => "cn-northwest-1",
            Some("eu") => "eu-central-1",
            Some("ap") => "ap-south-1",
            _ => "us-east-1",
        };
        let config =
            aws_sdk_pricing::config::Builder::from(&self.shared).region(Region::new(region));
        aws_sdk_pricing::Client::from_conf(config.build())
    }
}
