# Slurm says when each of its State=CLOUD nodes needs a machine. See docs/power-save.md.
# `dronekeeper slurm conf` prints the matching lines of slurm.conf.
name: campus
registry: /var/lib/dronekeeper/drones.db

batch_system:
  type: slurm

demand:
  type: power_save

sites:
  aws:
    type: ec2
    region: eu-central-1
    ami: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0]
    user_data: ec2-boot.sh
    variables: {controller: slurm.example.org}
    machine_types:
      c6i.4xlarge:
        nodes: "cloud[001-128]"
        cores: 16
        memory: 30GiB
        price_per_hour: 0.78
      g5.2xlarge:
        partitions: [gpu] # every node of this partition
        cores: 8
        memory: 30GiB
        gpus: 1
        price_per_hour: 1.52
        quota: {gpus: 8}
