# Bursts a Slurm cluster into EC2. See docs/ec2.md for the image, the ports and the IAM policy.
name: campus
registry: /var/lib/dronekeeper/drones.db

batch_system:
  type: slurm

demand:
  type: queue
  idle_timeout: 5m
  max_cores: 1024

budget: {per_hour: 40, per_month: 5000}

sites:
  aws:
    type: ec2
    region: eu-central-1
    # These are defaults for the machine types below.
    ami: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0]
    security_groups: [sg-0123456789abcdef0]
    instance_profile: slurm-drone
    user_data: ec2-boot.sh
    variables:
      controller: slurm.example.org
      munge_secret: slurm/munge-key
      hook: /usr/local/sbin/prepare-drone
    machine_types:
      c6i.4xlarge:
        cores: 16
        memory: 30GiB # what Linux leaves of the 32
        features: [drone]
        price_per_hour: 0.78
        lifetime: 24h
      c6i.4xlarge-spot:
        instance_type: c6i.4xlarge
        market: spot
        cores: 16
        memory: 30GiB
        features: [preemptible]
        partitions: [scavenge]
        price_per_hour: 0.31
      g5.2xlarge:
        cores: 8
        memory: 30GiB
        gpus: 1
        features: [drone]
        disk: 200GiB
        price_per_hour: 1.52
        quota: {gpus: 8}
