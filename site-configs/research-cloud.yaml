# A research cloud first, and then a commercial one. See docs/clouds.md.
name: campus
batch_system: {type: slurm}
demand: {type: queue, idle_timeout: 10m}

sites:
  research:
    type: openstack
    cloud: research # of clouds.yaml
    priority: 10
    quota: {cores: 512}
    user_data: cloud-boot.sh
    variables: {controller: head.example.org}
    options:
      imageRef: 00000000-0000-0000-0000-000000000001
      networks: [{uuid: 00000000-0000-0000-0000-000000000002}]
    machine_types:
      large: {cores: 8, memory: 15GiB, features: [drone], options: {flavorRef: '4'}}

  hoster:
    type: cloudstack
    endpoint: https://cloud.example.org/client/api
    api_key: your-api-key
    secret_key_file: cloudstack.secret
    user_data: cloud-boot.sh
    variables: {controller: head.example.org}
    machine_types:
      large:
        cores: 8
        memory: 15GiB
        features: [drone]
        price_per_hour: 0.4
        options: {zoneid: ZONE, templateid: TEMPLATE, serviceofferingid: OFFERING}

sinks:
  accounting: {type: auditor, url: 'http://auditor.example.org:8000', user: campus, group: physics}
  on-call: {type: webhook, url: 'https://alerts.example.org/dronekeeper'}
