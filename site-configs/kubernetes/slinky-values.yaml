# Values for Slinky's `slurm` chart that go with dronekeeper.yaml. An upgrade sets `replicas` back to
# what it says here, so drain the drones first.
nodesets:
  debug:
    replicas: 0
    partition: {enabled: true}
    slurmd: {resources: {limits: {cpu: 2, memory: 4Gi}}}
  hpc:
    replicas: 0
    partition: {enabled: true}
    slurmd: {resources: {limits: {cpu: 32, memory: 120Gi}}}
