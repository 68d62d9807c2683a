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
      # EC2 tells their sizes and prices.
      c6i.4xlarge:
        features: [drone]
        lifetime: 24h
      spot-16:
        instance_type: [c6i.4xlarge, c6a.4xlarge, c5.4xlarge]
        market: spot
        features: [preemptible]
        partitions: [scavenge]
      g5.2xlarge:
        features: [drone]
        disk: 200GiB
        quota: {gpus: 8}
