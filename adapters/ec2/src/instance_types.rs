//! What EC2's instance types offer to jobs, and which of them suits a node best.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_ec2::types::{Filter, InstanceTypeInfo, UsageClassType};
use dronekeeper_api::{Hardware, Memory, Name, ReadError, Size};

use crate::clients::Clients;
use crate::errors::Failure;
use crate::{Ec2Config, filter, prices};

/// The most that DescribeInstanceTypes gives at once.
const PAGE: i32 = 100;

/// What Linux keeps of an instance's nominal memory, which no call tells. Slurm drains a node that has
/// less than was promised, so this errs on the safe side. The fixed part matters to small types.
const KERNEL_PERCENT: u64 = 5;
const KERNEL_MIB: u64 = 256;

/// The instance types that an ordinary image for one architecture can run on.
pub struct InstanceTypes {
    all: Vec<InstanceType>,
    /// Why they have no prices, if they have none.
    pub lack_of_prices: Option<String>,
}

/// One of [`InstanceTypes`].
#[derive(Debug)]
pub struct InstanceType {
    /// Such as `c6i.4xlarge`.
    pub name: String,
    /// On demand.
    pub price_per_hour: Option<f64>,
    /// It is throttled under a steady load.
    pub is_burstable: bool,
    size: Size,
    has_local_disks: bool,
    gpu_name: String,
}

async fn describe(
    clients: &Clients,
    only: Option<Filter>,
) -> Result<Vec<InstanceTypeInfo>, Failure> {
    let request = clients
        .ec2
        .describe_instance_types()
        .set_filters(only.map(|it| vec![it]))
        .max_results(PAGE);
    request
        .into_paginator()
        .items()
        .send()
        .try_collect()
        .await
        .map_err(Failure::of("ec2:DescribeInstanceTypes"))
}

/// The sizes of those of `names` that the region has.
pub(crate) async fn sizes(
    clients: &Clients,
    names: &[&str],
) -> Result<BTreeMap<Name, Size>, Failure> {
    // With a filter, one name that does not exist does not fail the call for all.
    let found = describe(clients, Some(filter("instance-type", names))).await?;
    Ok(found
        .iter()
        .filter_map(|info| Some((info.instance_type()?.as_str().into(), size(info)?)))
        .collect())
}

fn size(info: &InstanceTypeInfo) -> Option<Size> {
    let cpus = info.v_cpu_info()?;
    let nominal: u64 = info.memory_info()?.size_in_mib()?.try_into().ok()?;
    let gpus = info
        .gpu_info()
        .iter()
        .flat_map(|info| info.gpus())
        .filter_map(|gpu| gpu.count())
        .fold(0, i32::saturating_add);
    Some(Size {
        cores: cpus.default_v_cpus()?.try_into().ok().filter(|&cores| cores > 0)?,
        threads_per_core: cpus.default_threads_per_core().unwrap_or(1).try_into().ok()?,
        memory: Memory::from_mib(
            (nominal.saturating_mul(100 - KERNEL_PERCENT) / 100).checked_sub(KERNEL_MIB)?,
        ),
        gpus: gpus.try_into().ok()?,
    })
}

impl InstanceTypes {
    /// Reads them and their prices. `architecture` is EC2's word, such as `x86_64`.
    pub async fn read(config: &Ec2Config, architecture: &str) -> Result<Self, ReadError> {
        let clients = Clients::connect(config, Duration::from_mins(1)).await;
        let found = describe(&clients, None)
            .await
            .map_err(|failure| ReadError::Unavailable(failure.message))?;
        let prices = prices::on_demand(&clients, Default::default(), None).await;
        let usable = found.iter().filter(|info| is_ordinary(info, architecture));
        let all = usable.filter_map(|info| InstanceType::of(info, prices.as_ref().ok())).collect();
        Ok(Self { all, lack_of_prices: prices.err().map(|failure| failure.message) })
    }

    /// The cheapest type that has all that `node` needs, or without prices the smallest. A node without
    /// GPUs gets a type without GPUs, and a node that names a GPU type gets just that GPU.
    pub fn best_for(&self, node: &Hardware) -> Option<&InstanceType> {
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
            let size = kind.size;
            size.cores >= node.cores
                && size.memory.mib() >= node.memory.mib()
                && size.gpus >= node.gpus
                && (size.gpus == 0 || node.gpus > 0)
                && node.gpu_type.as_deref().is_none_or(has_gpu_type)
        };
        self.all.iter().filter(fits).min_by_key(|kind| kind.rank())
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
        && info.media_accelerator_info().is_none_or(|info| info.accelerators().is_empty())
        && info.neuron_info().is_none_or(|info| info.neuron_devices().is_empty())
}

impl InstanceType {
    fn of(info: &InstanceTypeInfo, prices: Option<&BTreeMap<String, f64>>) -> Option<Self> {
        let (name, size) = (info.instance_type()?.as_str(), size(info)?);
        let gpu = info.gpu_info().and_then(|info| info.gpus().first());
        // A type with a fraction of a GPU reports a count of 0. It suits no node, so leave it out.
        if size.gpus == 0 && gpu.is_some() {
            return None;
        }
        Some(Self {
            name: name.to_owned(),
            price_per_hour: prices.and_then(|prices| prices.get(name)).copied(),
            // The flex types are throttled too, though EC2 does not call them burstable.
            is_burstable: info.burstable_performance_supported() == Some(true)
                || name.contains("-flex."),
            size,
            has_local_disks: info.instance_storage_supported() == Some(true),
            gpu_name: gpu.and_then(|gpu| gpu.name()).unwrap_or_default().to_owned(),
        })
    }

    /// The best has the least. Jobs are a steady load, so a burstable type is not as cheap as it looks.
    fn rank(&self) -> impl Ord + use<'_> {
        let microdollars = self.price_per_hour.map_or(u64::MAX, |price| (price * 1e6) as u64);
        let Size { gpus, cores, memory, .. } = self.size;
        (
            self.is_burstable,
            microdollars,
            gpus,
            cores,
            memory.mib(),
            self.has_local_disks,
            &self.name,
        )
    }
}
