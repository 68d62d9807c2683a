//! A drone's pod.

use std::collections::BTreeMap;

use dronekeeper_api::{Machine, MachineRef, MachineState, Mark, Name, is_address};
use k8s_openapi::api::core::v1::{Container, EnvVar, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::config::PodType;
use crate::connection::is_object_name;
use crate::{marks, pod_state};

const CONTAINER: &str = "slurmd";

/// Annotations that keep the cluster autoscaler and Karpenter from evicting a pod, which would kill
/// its jobs.
pub(crate) const DO_NOT_DISTURB: [(&str, &str); 2] = [
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
];

/// The machine that `pod` is, if it is ours.
pub(super) fn machine(pod: &Pod, mark: &Mark, site: &str) -> Option<Machine> {
    let Machine { drone, node, machine_type, .. } =
        marks::read(&pod.metadata, mark, site, MachineState::Booting)?;
    let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_deref());
    let address = address.filter(|address| is_address(address)).map(Name::new);
    Some(Machine { address, node, machine_type, ..pod_state::machine(drone, pod) })
}

/// The container named `slurmd`, or else the first.
pub(super) fn main_container(spec: &mut PodSpec) -> &mut Container {
    if spec.containers.is_empty() {
        spec.containers.push(Container::default());
    }
    let index = spec.containers.iter().position(|container| container.name == CONTAINER);
    &mut spec.containers[index.unwrap_or(0)]
}

pub(super) fn pod(kind: &PodType, mark: &Mark, site: &str, machine: &MachineRef) -> Pod {
    let mut metadata = kind.pod_template.metadata.clone().unwrap_or_default();
    marks::apply(&mut metadata, mark, site, machine);
    let annotations = metadata.annotations.get_or_insert_default();
    for (key, value) in DO_NOT_DISTURB {
        annotations.entry(key.to_owned()).or_insert(value.to_owned());
    }

    let mut spec = kind.pod_template.spec.clone().unwrap_or_default();
    spec.restart_policy.get_or_insert("Never".to_owned());
    // Users' jobs run in this pod, so by default it gets no service account token. It gets no
    // service links either, as a service called `slurm` would set SLURM_* variables.
    spec.automount_service_account_token.get_or_insert(false);
    spec.enable_service_links.get_or_insert(false);
    if machine.is_slot
        && is_object_name(&machine.node)
        && marks::is_label(&machine.node)
        && !machine.node.contains('.')
    {
        spec.hostname = Some(machine.node.to_string());
    }
    fill(
        main_container(&mut spec),
        kind,
        mark.variables(site).into_iter().chain(machine.variables()),
    );
    request(main_container(&mut spec), kind, machine);
    spec.containers
        .iter_mut()
        .chain(spec.init_containers.iter_mut().flatten())
        .for_each(number_ports);
    Pod { metadata, spec: Some(spec), status: None }
}

fn fill(
    container: &mut Container,
    kind: &PodType,
    variables: impl Iterator<Item = (&'static str, String)>,
) {
    if container.name.is_empty() {
        container.name = CONTAINER.to_owned();
    }
    container.image = kind.image.clone().or(container.image.take());
    container.command = kind.command.clone().or(container.command.take());
    container.args = kind.args.clone().or(container.args.take());
    // Our variables go first, so that the template's own can refer to them. Each `$` is written as
    // `$$`, so that Kubernetes expands nothing in our values.
    let variable = |(name, value): (&str, String)| EnvVar {
        name: name.to_owned(),
        value: Some(value.replace('$', "$$")),
        value_from: None,
    };
    container.env.get_or_insert_default().splice(..0, variables.map(variable));
}

/// Requests the machine's cores, memory and GPUs. An amount that the template gives is kept.
fn request(container: &mut Container, kind: &PodType, machine: &MachineRef) {
    let (hardware, resources) = (&machine.hardware, container.resources.get_or_insert_default());
    let ask = |amounts: &mut Option<BTreeMap<String, Quantity>>, name: &str, amount: String| {
        amounts.get_or_insert_default().entry(name.to_owned()).or_insert(Quantity(amount));
    };
    ask(&mut resources.requests, "cpu", hardware.cores.to_string());
    ask(&mut resources.requests, "memory", format!("{}Mi", hardware.memory.mib()));
    if hardware.gpus > 0 {
        // Kubernetes takes a device's limit as its request too, so GPUs are given as a limit.
        ask(&mut resources.limits, &kind.gpu_resource, hardware.gpus.to_string());
    }
}

/// Turns the numeric ports of probes and hooks into numbers. A port may be a name or a number, but
/// the configuration's reader leaves both as text, which Kubernetes would take for a name.
fn number_ports(container: &mut Container) {
    let probes = [
        &mut container.liveness_probe,
        &mut container.readiness_probe,
        &mut container.startup_probe,
    ];
    let probes =
        probes.into_iter().flatten().map(|probe| (&mut probe.http_get, &mut probe.tcp_socket));
    let hooks = container
        .lifecycle
        .iter_mut()
        .flat_map(|hooks| [&mut hooks.post_start, &mut hooks.pre_stop]);
    let hooks = hooks.flatten().map(|hook| (&mut hook.http_get, &mut hook.tcp_socket));
    for (http, tcp) in probes.chain(hooks) {
        for port in http
            .iter_mut()
            .map(|get| &mut get.port)
            .chain(tcp.iter_mut().map(|socket| &mut socket.port))
        {
            if let IntOrString::String(text) = port
                && let Ok(number) = text.parse()
            {
                *port = IntOrString::Int(number);
            }
        }
    }
}
