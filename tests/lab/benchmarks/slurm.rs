//! On real Slurm.

use std::time::Instant;

use super::{benchmark, calls, compare, cpu, show, wait_for_calls, wait_slowly};
use crate::lab::slurm::Slurm;
use crate::lab::{serve, sh};
use crate::support::{Project, repository, wait_until};

const INTERVAL: f64 = 2.0;

/// Its machines never join, and each has room for 1,111 jobs.
fn project() -> Project {
    let project = Project::new(&format!(
        "name: test
interval: {INTERVAL}s
batch_system: {{type: slurm}}
demand: {{type: queue}}
sites:
  lab: {{type: command, launch: launch, terminate: 'true', list: cat-machines, machine_types: {{m: {{cores: 1111, memory: 1111000MiB}}}}}}"
    ));
    project.write("machines", "");
    project.script("bin/launch", "echo $DRONE_ID booting >>machines");
    project.script("bin/cat-machines", "cat machines");
    project
}

#[test]
#[ignore = "a benchmark"]
fn from_a_job_to_its_launch() {
    benchmark(|| {
        let (slurm, project) = (Slurm::start("MaxJobCount=20000"), project());
        let _manager = project.start();
        wait_until("there is a placeholder", || !slurm.records().is_empty());
        let launches = || project.read("machines").lines().count();
        let time_to_launch = |options: &str| {
            let (before, began) = (launches(), Instant::now());
            slurm.submit_idle(1, options);
            wait_until("it has its drone", || launches() > before);
            began.elapsed().as_secs_f64()
        };
        // Each is submitted just after a read, which is the worst moment.
        let longest = (0..5).map(|_| time_to_launch("-c 1111")).fold(0.0, f64::max);
        compare("From sbatch to the launch, the longest of five, s", longest, INTERVAL + 1.0);

        sh("seq 9999 | xargs -P 2 -I @ sbatch -Q -D / -o /dev/null --wrap true");
        wait_until("those have their drones", || launches() == 5 + 9);
        compare(
            "From the last sbatch of 10,000 to its launch, s",
            time_to_launch(""),
            INTERVAL + 1.0,
        );
    });
}

#[test]
#[ignore = "a benchmark"]
fn ten_thousand_node_records() {
    benchmark(|| {
        let _slurm = Slurm::start(
            "MaxNodeCount=20000\nSlurmdTimeout=0\nNodeName=n[1-10000] NodeAddr=127.9.[0-39].[1-250] CPUs=8 RealMemory=8000",
        );
        let project = project();
        project.script("bin/sinfo", "echo sinfo >>calls; [[ ! -e slow ]] || sleep 4; TIMEFORMAT='%U %S'; { time /usr/bin/sinfo \"$@\"; } 2>>times");
        assert_eq!(project.json(&["nodes"])["nodes"].as_array().unwrap().len(), 10_000);
        let manager = project.start();
        wait_for_calls(&project, "sinfo", 3);
        project.write("times", "");
        let before = cpu(manager.pid());
        wait_for_calls(&project, "sinfo", 10);
        let (ours, times) = ((cpu(manager.pid()) - before) / 10.0, project.read("times"));
        let theirs = times.split_whitespace().map(|time| time.parse::<f64>().unwrap()).sum::<f64>()
            / times.lines().count() as f64;
        show("10,000 node records: sinfo's CPU, s", theirs);
        compare("10,000 node records: our CPU for a cycle, s", ours, theirs / 10.0);

        project.write("slow", "");
        wait_for_calls(&project, "sinfo", 1);
        let (began, reads) = (Instant::now(), calls(&project, "sinfo"));
        wait_for_calls(&project, "sinfo", 3);
        show(
            "With 4 s added to sinfo: from one read to the next, s",
            began.elapsed().as_secs_f64() / (calls(&project, "sinfo") - reads) as f64,
        );
    });
}

/// Each pilot is a job on one big node, and starts a real slurmd that joins the same cluster.
#[test]
#[ignore = "a benchmark"]
fn reservations_of_two_hundred_pilots() {
    benchmark(|| {
        let slurm = Slurm::start(
            "MaxNodeCount=300\nNodeName=big NodeAddr=127.0.0.1 Port=7821 CPUs=200 RealMemory=4000
             PartitionName=host Nodes=big",
        );
        serve("big", std::process::Command::new("slurmd").args(["-D", "-N", "big"]));
        wait_until("the host's node is up", || sh("sinfo -h -p host -o %T") == "idle");
        let project = Project::new(&format!(
            "name: test
batch_system: {{type: slurm}}
demand: {{type: queue, min_cores: 200, max_cores: 200}}
sites:
  lab:
    type: slurm
    machine_types:
      m: {{cores: 1, memory: 10MiB, features: [pilot], submit_to: [host], walltime: 1h,
          start_command: '{} 127.0.5.$SLURM_JOB_ID {} 127.0.0.1'}}",
            repository("tests/lab/become").display(),
            repository("site-configs/pilot.sh").display()
        ));
        project.script(
            "bin/scontrol",
            r#"input=$([[ $1 ]] || cat); [[ $*$input != *:end:* ]] || echo scontrol >>calls
               exec /usr/bin/scontrol "$@" <<<"$input""#,
        );
        let _manager = project.start();
        wait_slowly("all are available", || project.count("available") == 200);
        assert_eq!(slurm.reserved().len(), 200);

        // The scheduler has to try each of these against every reservation, and can start none.
        slurm.submit_idle(1000, "-C pilot -t 120 --mem 1");
        let backfill = |line: &str| {
            let figure = sh(&format!("sdiag | sed -n '/^Backfilling/,$ s/.*{line}: *//p'"));
            figure.lines().next().unwrap().parse::<f64>().unwrap()
        };
        let goal = backfill("Total cycles") + 1.0;
        wait_slowly("backfill has looked at all", || backfill("Total cycles") >= goal);
        show(
            "200 reservations: a backfill pass over 1,000 waiting jobs, s",
            backfill("Last cycle") / 1e6,
        );

        project.stdout(&["wind-down"]);
        assert_eq!(slurm.reserved().len(), 0);
        let times = sh(
            r"sdiag | sed -nE 's/.*REQUEST_(CREATE|UPDATE|DELETE)_RESERVATION .*total_time:([0-9]+).*/\2/p'",
        );
        let seconds = times.lines().map(|time| time.parse::<f64>().unwrap()).sum::<f64>() / 1e6;
        show("200 reservations made and deleted: slurmctld's time, s", seconds);
        show(
            "200 reservations made and deleted: runs of scontrol",
            calls(&project, "scontrol") as f64,
        );
    });
}
