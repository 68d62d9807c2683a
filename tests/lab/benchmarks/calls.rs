//! How many calls a fleet's life takes, with the fake batch system.

use super::{benchmark, calls, compare, count_calls, wait_slowly};
use crate::lab::slurm::Slurm;
use crate::lab::{serve, sh};
use crate::support::{Project, wait_until};

fn up_and_down(drones: usize, site_keys: &str, prepare: impl FnOnce(&Project)) -> Project {
    let project = Project::new(&format!(
        "name: test
batch_system: {{type: fake, allocation: {{mean: 1}}, utilisation: {{mean: 1}}}}
demand: {{type: queue, min_cores: {drones}}}
sites: {{lab: {{{site_keys}, machine_types: {{t3.micro: {{cores: 1, memory: 10MiB}}}}}}}}"
    ));
    prepare(&project);
    let _manager = project.start();
    wait_slowly("all are available", || project.count("available") == drones);
    project.stdout(&["wind-down"]);
    project
}

#[test]
#[ignore = "a benchmark"]
fn two_hundred_pilots() {
    benchmark(|| {
        let _host = Slurm::start("NodeName=big NodeAddr=127.0.0.1 CPUs=200 RealMemory=4000");
        serve("big", std::process::Command::new("slurmd").args(["-D", "-N", "big"]));
        wait_until("the host's node is up", || sh("sinfo -h -o %T") == "idle");
        let keys = "type: slurm, submit_to: [main], walltime: 1h, start_command: sleep 999";
        let project = up_and_down(200, keys, |project| {
            count_calls(project, &["sbatch", "squeue", "scancel", "scontrol"])
        });
        assert!(calls(&project, "sbatch") >= 200);
        compare("200 Slurm pilots up and down: commands", calls(&project, "") as f64, 260.0);
    });
}

#[cfg(feature = "ec2")]
#[test]
#[ignore = "a benchmark"]
fn a_thousand_instances() {
    use crate::lab::moto::Moto;
    use crate::lab::proxy::{ENDPOINT, Proxy};

    benchmark(|| {
        let (moto, proxy) = (Moto::start(), Proxy::start());
        let keys = format!(
            "type: ec2, region: eu-central-1, endpoint: '{ENDPOINT}', ami: {}, subnets: [{}]",
            moto.ami, moto.subnet
        );
        up_and_down(1000, &keys, |_| ());
        compare("1,000 EC2 drones: launch calls", proxy.count("RunInstances") as f64, 20.0);
        compare("1,000 EC2 drones: terminate calls", proxy.count("TerminateInstances") as f64, 5.0);
    });
}
