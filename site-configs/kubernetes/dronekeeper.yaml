# Scales two NodeSets of Slinky from zero, from a pod beside them. See docs/kubernetes.md.
name: slinky
registry: /var/lib/dronekeeper/drones.db
# Open for the probes and the metrics, which need no token. Reach the dashboard through
# `kubectl port-forward`, or set `tls` before you put a Service in front of it.
api: {listen: "0.0.0.0:9615", token_file: secrets/token}

batch_system:
  type: slurm
  executor: {type: pod, pod: slurm-controller-0, container: slurmctld}

demand:
  type: queue
  idle_timeout: 5m

sites:
  workers:
    type: slinky
    machine_types:
      debug:
        nodeset: slurm-worker-debug
        cores: 2
        memory: 4GiB
        # Slinky gives a NodeSet's name to its nodes as a feature, and its partition goes by that.
        # With the same feature here, the partition accepts jobs while it has no pod.
        features: [debug]
        partitions: [debug]
        boot_time: 30s
        quota: {drones: 4}
      hpc:
        nodeset: slurm-worker-hpc
        cores: 32
        memory: 120GiB
        features: [hpc]
        partitions: [hpc]
        quota: {drones: 16}
