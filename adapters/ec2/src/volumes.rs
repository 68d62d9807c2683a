//! The block devices of a launch. RunInstances cannot attach an existing volume, so every volume
//! here is new, and can safely be deleted with its instance.

use aws_sdk_ec2::types::{BlockDeviceMapping, EbsBlockDevice, LaunchTemplateBlockDeviceMapping};

use crate::config::MachineConfig;
use crate::errors::Failure;
use crate::sources::Sources;

/// The mappings to name in the launch, or `None` if the AMI's and the template's need no change.
pub(crate) fn mappings(
    machine: &MachineConfig,
    sources: &Sources,
) -> Result<Option<Vec<BlockDeviceMapping>>, Failure> {
    // The template's mappings are repeated in full, so that nothing depends on how EC2 merges ours
    // with them.
    let of_template = sources.template.iter().flat_map(|data| data.block_device_mappings());
    let given: Vec<_> = of_template.map(repeated).collect();
    let mut all = given.clone();

    if !machine.keep_volumes {
        // The AMI's mappings need not be repeated in full. EC2 merges ours with them, so each
        // volume keeps its snapshot.
        for device in sources.image.iter().flat_map(|image| image.block_device_mappings()) {
            if let (Some(name), Some(volume)) = (device.device_name(), device.ebs())
                && volume.delete_on_termination != Some(true)
                && all.iter().all(|other| other.device_name() != Some(name))
            {
                all.push(mapping(name, volume.volume_size));
            }
        }
        for volume in all.iter_mut().filter_map(|device| device.ebs.as_mut()) {
            volume.delete_on_termination = Some(true);
        }
    }

    if let Some(disk) = machine.disk {
        let (root, gib) =
            (root_device(machine, sources)?, disk.mib().div_ceil(1024).try_into().ok());
        let listed = all.iter_mut().find(|device| device.device_name() == Some(root));
        match listed.and_then(|device| device.ebs.as_mut()) {
            Some(volume) => volume.volume_size = gib,
            None => all.push(mapping(root, gib)),
        }
    }
    Ok((all != given).then_some(all))
}

/// The device that `disk` resizes.
fn root_device<'a>(machine: &'a MachineConfig, sources: &'a Sources) -> Result<&'a str, Failure> {
    let of_image = || sources.image.as_ref()?.root_device_name();
    let unknown = || Failure::invalid("the AMI has no root device".to_owned());
    machine.root_device.as_deref().or_else(of_image).ok_or_else(unknown)
}

fn mapping(device: &str, gib: Option<i32>) -> BlockDeviceMapping {
    let volume = EbsBlockDevice::builder().set_volume_size(gib).delete_on_termination(true);
    BlockDeviceMapping::builder().device_name(device).ebs(volume.build()).build()
}

fn repeated(device: &LaunchTemplateBlockDeviceMapping) -> BlockDeviceMapping {
    let volume = device.ebs.clone().map(|volume| {
        EbsBlockDevice::builder()
            .set_delete_on_termination(volume.delete_on_termination)
            .set_ebs_card_index(volume.ebs_card_index)
            .set_encrypted(volume.encrypted)
            .set_iops(volume.iops)
            .set_kms_key_id(volume.kms_key_id)
            .set_multi_availability_zone_configuration(volume.multi_availability_zone_configuration)
            .set_snapshot_id(volume.snapshot_id)
            .set_throughput(volume.throughput)
            .set_volume_initialization_rate(volume.volume_initialization_rate)
            .set_volume_size(volume.volume_size)
            .set_volume_type(volume.volume_type)
            .build()
    });
    BlockDeviceMapping::builder()
        .set_device_name(device.device_name.clone())
        .set_no_device(device.no_device.clone())
        .set_virtual_name(device.virtual_name.clone())
        .set_ebs(volume)
        .build()
}
