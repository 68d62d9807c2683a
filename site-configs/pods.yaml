# Scavenges what a Kubernetes cluster has to spare. See docs/kubernetes.md.
name: campus
batch_system: {type: slurm}
demand: {type: queue, max_cores: 512}

sites:
  k8s:
    type: kubernetes
    host: https://cluster.example.org:6443
    token_file: k8s.token
    ca_file: k8s-ca.pem
    namespace: slurm
    start_within: 2m
    image: registry.example.org/slurmd:24.11 # its entry point starts munged, and then its arguments
    args: [slurmd, -D, -Z, -N, $(DRONE_NODE_NAME), --conf-server, slurm.example.org, --conf, $(DRONE_SLURMD_CONF)]
    pod_template:
      spec:
        priorityClassName: scavenger # below the default, so that other pods take their room back
        tolerations:
          - {key: batch, operator: Exists}
        volumes:
          - {name: munge, secret: {secretName: munge-key, defaultMode: 256}}
        containers:
          - name: slurmd
            volumeMounts:
              - {name: munge, mountPath: /etc/munge, readOnly: true}
    machine_types:
      cpu: {cores: 8, memory: 16GiB, features: [drone], boot_time: 20s}
      gpu: {cores: 8, memory: 32GiB, gpus: 1, features: [drone], boot_time: 40s}
