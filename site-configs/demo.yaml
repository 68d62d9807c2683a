# A simulated cluster with two simulated sites: `cargo demo` runs it.
# A wave of jobs comes every 45 seconds. The free spare servers are used first, then the cloud.
name: demo
registry: demo.db
interval: 1s
api: {listen: "127.0.0.1:9615"} # a real pool needs a token_file too
budget: {per_hour: 5}

batch_system:
  type: simulated
  jobs: {period: 45s, per_wave: 40, runtime: 8s}

demand:
  type: queue
  idle_timeout: 4s

sites:
  spare:
    type: simulated
    priority: 10
    quota: {drones: 2}
    machine_types:
      rack: {cores: 8, memory: 16GiB, boot_time: 2s}
  cloud:
    type: simulated
    quota: {cores: 128}
    machine_types:
      small: {cores: 4, memory: 8GiB, price_per_hour: 0.22, boot_time: 4s}
      large: {cores: 16, memory: 32GiB, price_per_hour: 0.78, boot_time: 4s}
