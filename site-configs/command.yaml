# Lends LXD containers to a Slurm cluster whose controller is reached over SSH.
name: campus
registry: /var/lib/dronekeeper/drones.db

batch_system:
  type: slurm
  executor: {type: ssh, host: head.example.org, user: slurm}

demand:
  type: utilisation
  low_utilisation: 0.5
  high_allocation: 0.9
  rate: 0.2
  max_cores: 64

sites:
  spare:
    type: command
    launch: [./lxd-site, launch]
    list: [./lxd-site, list]
    terminate: [./lxd-site, terminate]
    executor:
      type: local
      env: {IMAGE: slurm-node, CONTROLLER: head.example.org}
    machine_types:
      rack: {cores: 4, memory: 4000MiB, features: [drone], boot_time: 30s}
