# Values for Slinky's `slurm` chart that go with dronekeeper.yaml. slinky-guard.yaml refuses an
# upgrade that would set `replicas` back to what it says here, so wind the pool down first.
nodesets:
  debug:
    replicas: 0
    partition: {enabled: true}
    slurmd: {resources: {limits: {cpu: 2, memory: 4Gi}}}
  hpc:
    replicas: 0
    partition: {enabled: true}
    slurmd: {resources: {limits: {cpu: 32, memory: 120Gi}}}
