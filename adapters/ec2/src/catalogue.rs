//! The instance types of a region, for choosing one that fits a node.

use aws_sdk_ec2::types::{InstanceTypeInfo, UsageClassType};
use dronekeeper_api::{Hardware, ReadError};

use crate::Ec2Config;
use crate::errors::Failure;

/// The most that DescribeInstanceTypes gives at once.
const PAGE: i32 = 100;

/// The instance types that an ordinary image for one architecture can run on.
pub struct Catalogue(Vec<InstanceType>);

/// An instance type. The derived order compares the fields from top to bottom, so their order
/// decides which type counts as smaller, or among equally large types as better.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InstanceType {
    gpus: u32,
    vcpus: u32,
    memory_mib: u64,
    /// It is throttled under a steady load.
    pub is_burstable: bool,
    has_local_disks: bool,
    /// Such as `c6i.4xlarge`.
    pub name: String,
    gpu_name: String,
}

impl Catalogue {
    /// Reads them with DescribeInstanceTypes. `architecture` is EC2's word, such as `x86_64`.
    pub async fn read(config: &Ec2Config, architecture: &str) -> Result<Self, ReadError> {
        let client = config.connect(std::time::Duration::from_secs(60)).await;
        let request = client.describe_instance_types().max_results(PAGE);
        let all = request.into_paginator().items().send().try_collect().await;
        let all = all.map_err(|error| ReadError::Unavailable(Failure::from(error).message))?;
        let usable = all.iter().filter(|info| is_ordinary(info, architecture));
        Ok(Self(usable.filter_map(InstanceType::of).collect()))
    }

    /// The smallest type that has all that `node` needs. A node without GPUs gets a type without
    /// GPUs, and a node that names a GPU type gets just that GPU.
    pub fn smallest_for(&self, node: &Hardware) -> Option<&InstanceType> {
        let plain = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        let fits = |kind: &&InstanceType| {
            let has_gpu_type = |wanted: &str| {
                // gres.conf often has the maker's name in front, as in `nvidia_a10g`.
                let (wanted, has) = (plain(wanted), plain(&kind.gpu_name));
                wanted == has
                    || ["nvidia", "tesla", "amd"]
                        .iter()
                        .any(|maker| wanted == format!("{maker}{has}"))
            };
            kind.vcpus >= node.cores
                && kind.memory_mib >= node.memory.mib()
                && kind.gpus >= node.gpus
                && (kind.gpus == 0 || node.gpus > 0)
                && node.gpu_type.as_deref().is_none_or(has_gpu_type)
        };
        self.0.iter().filter(fits).min()
    }
}

fn is_ordinary(info: &InstanceTypeInfo, architecture: &str) -> bool {
    let architectures =
        info.processor_info().map(|cpu| cpu.supported_architectures()).unwrap_or_default();
    architectures.iter().any(|has| has.as_str() == architecture)
        && info.supported_usage_classes().contains(&UsageClassType::OnDemand)
        && info.current_generation() != Some(false)
        && info.bare_metal() != Some(true)
        && info.fpga_info().is_none_or(|info| info.fpgas().is_empty())
        && info.inference_accelerator_info().is_none_or(|info| info.accelerators().is_empty())
        && info.neuron_info().is_none_or(|info| info.neuron_devices().is_empty())
}

impl InstanceType {
    fn of(info: &InstanceTypeInfo) -> Option<Self> {
        let gpus = info.gpu_info().map(|info| info.gpus()).unwrap_or_default();
        let count: i32 = gpus.iter().filter_map(|gpu| gpu.count()).sum();
        // A type with a fraction of a GPU reports a count of 0. It suits no node, so leave it out.
        if count == 0 && !gpus.is_empty() {
            return None;
        }
        Some(Self {
            gpus: count.try_into().ok()?,
            vcpus: info.v_cpu_info()?.default_v_cpus()?.try_into().ok()?,
            memory_mib: info.memory_info()?.size_in_mib()?.try_into().ok()?,
            is_burstable: info.burstable_performance_supported() == Some(true),
            has_local_disks: info.instance_storage_supported() == Some(true),
            name: info.instance_type()?.as_str().to_owned(),
            gpu_name: gpus.first().and_then(|gpu| gpu.name()).unwrap_or_default().to_owned(),
        })
    }
}
