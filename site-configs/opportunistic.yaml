# Tries two partitions of another cluster briefly, then spare servers, then spot, then on-demand.
name: campus
registry: /var/lib/dronekeeper/drones.db

batch_system: {type: slurm}
demand: {type: queue, max_cores: 2048}

sites:
  hpc:
    type: slurm
    priority: 30
    max_waiting: 20
    executor: {type: ssh, host: login.hpc.example.org, user: campus}
    machine_types:
      pilot:
        cores: 32
        memory: 120GiB
        features: [drone]
        submit_to: [scavenge, short]
        walltime: 12h
        drain_ahead: 30m # until then it takes the jobs whose time limit still fits
        start_within: 3m
        start_command: ~/bin/pilot.sh slurm.example.org
        sbatch_options: [--account=campus, --qos=low]

  spare:
    type: static
    priority: 20
    ssh: {user: root}
    machine_types:
      rack:
        cores: 16
        memory: 60GiB
        features: [drone]
        servers: [spare1.example.org, spare2.example.org]
        start: >-
          systemd-run --collect --unit drone slurmd -D -Z -N "$DRONE_NODE_NAME"
          --conf-server slurm.example.org --conf "$DRONE_SLURMD_CONF"
        stop: '! systemctl is-active --quiet drone || systemctl stop drone'

  aws:
    type: ec2
    region: eu-central-1
    ami: ami-0123456789abcdef0
    subnets: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]
    user_data: ec2-boot.sh
    variables: {controller: slurm.example.org}
    machine_types:
      c6i.4xlarge: {cores: 16, memory: 30GiB, features: [drone], market: spot, price_per_hour: 0.31, on_demand_price: 0.78}
