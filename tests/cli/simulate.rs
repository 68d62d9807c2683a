//! `simulate`.

use serde_json::json;

use crate::support::{Project, column, text};

/// The programs do not exist, and nothing answers at that host: a replay contacts nothing.
const CONFIG: &str = "\
name: test
batch_system: {type: slurm, executor: {type: ssh, host: 127.0.0.1, port: 1}}
demand: {type: queue, idle_timeout: 5m}
sites:
  cloud:
    type: command
    launch: ./absent
    list: ./absent
    terminate: ./absent
    quota: {cores: 32}
    machine_types: {big: {cores: 16, memory: 32GiB, boot_time: 2m, price_per_hour: 3.6}}
";

/// A job for two drones, one for a drone that is still there, and one beyond the quota.
const TRACE: &str = "\
1    0 -1 600 20 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1
2  900 -1 120  6 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1
3 9000 -1  60 64 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1
4 9001 -1  -1  1 -1 -1 -1 -1 -1 5 1 1 -1 -1 -1 -1 -1
";

fn project() -> Project {
    let project = Project::new(CONFIG);
    project.write("jobs.swf", TRACE);
    project
}

#[test]
fn a_small_history_costs_what_arithmetic_says() {
    let project = project();
    let result = project.json(&["simulate", "--trace", "jobs.swf"]);
    let figure = |name: &str| (result[name].as_f64().unwrap() * 1000.0).round() / 1000.0;
    assert_eq!(
        ["jobs_completed", "jobs_never_started", "mean_wait_s", "p95_wait_s"].map(figure),
        [2.0, 1.0, 60.0, 120.0]
    );
    // The drones fall idle at 720 s and 1020 s. Each is drained 300 s later and ended after two reads.
    let seconds = 1040.0 + 1340.0;
    let expected = [(12_000.0 + 720.0) / 3600.0, seconds * 16.0 / 3600.0, seconds / 1000.0];
    assert_eq!(
        ["used_core_hours", "billed_core_hours", "cost"].map(figure),
        expected.map(|value: f64| (value * 1000.0).round() / 1000.0)
    );
    assert_eq!(result["skipped_lines"], json!([{"line": 4, "cause": "its run time is unknown"}]));
    assert_eq!(
        column(&result["never_started"], "reason"),
        ["the quota of site cloud would be exceeded"]
    );
    assert!(!project.path("drones.db").exists());
}

#[test]
fn time_outs_and_configurations_stand_side_by_side_on_a_page_of_its_own() {
    let project = project();
    project.write("<b>.yaml", CONFIG.replace("queue, idle_timeout: 5m", "utilisation"));
    let args = [
        "simulate",
        "--trace",
        "jobs.swf",
        "--idle-timeout",
        "1m,1h",
        "--compare",
        "<b>.yaml",
        "--html",
        "report.html",
    ];
    let runs = project.json(&args)["runs"].clone();
    assert_eq!(
        column(&runs, "name"),
        ["dronekeeper.yaml, idle 1m", "dronekeeper.yaml, idle 1h", "<b>.yaml"]
    );
    assert_eq!(column(&runs, "mean_wait_s"), ["120.0", "60.0", "120.0"]);

    let page = project.read("report.html");
    assert_eq!(page.matches("<svg").count(), 2 * 6, "each for a desktop and for a phone");
    assert!(
        page.contains("&lt;b&gt;.yaml")
            && !["<b>", "src=", "href=", "url(", "NaN"].iter().any(|bad| page.contains(bad))
    );
    assert!(
        text(&project.run(&args).stderr)
            .contains("jobs.swf: skipped line 4: its run time is unknown")
    );
}

/// Replays jobs, each as `SUBMIT|RUN TIME|CORES|LIMIT IN MINUTES|USER|PARTITION`, with two own nodes
/// of four cores in the partition `own`. Drones join `drones_in`.
fn replay_busy_cluster(jobs: &[&str], drones_in: &str, flags: &[&str]) -> serde_json::Value {
    let own = "{count: 2, cores: 4, memory: 8GiB, partitions: [own]}";
    let project = Project::new(&format!(
        "name: test
batch_system: {{type: simulated, own_nodes: {own}}}
demand: {{type: queue, idle_timeout: 1m}}
sites:
  cloud:
    type: simulated
    machine_types: {{m: {{cores: 4, memory: 8GiB, boot_time: 2m, partitions: [{drones_in}]}}}}
"
    ));
    let lines: String = jobs.iter().map(|job| format!("2026-03-02T{job}\n")).collect();
    project.write("jobs", format!("Submit|ElapsedRaw|NCPUS|TimelimitRaw|User|Partition\n{lines}"));
    let result = project.json(&[&["simulate", "--trace", "jobs"], flags].concat());
    assert_eq!(result["jobs_completed"], jobs.len());
    result
}

#[test]
fn a_job_overtakes_the_first_only_if_its_time_limit_lets_it() {
    let longest_wait = |last: &str| {
        let jobs = ["08:00|600|4|30|ann|own", "08:00|300|8|5|ann|own", last];
        let result = replay_busy_cluster(&jobs, "paid", &[]);
        assert_eq!(result["drones_launched"], 0);
        result["max_wait_s"].clone()
    };
    assert_eq!(longest_wait("08:00|60|4|30|bob|own"), 600.0);
    assert_eq!(longest_wait("08:00|60|4|31|bob|own"), 900.0);
}

#[test]
fn a_limit_for_each_user_makes_jobs_wait_and_buys_no_drone_for_them() {
    let jobs = ["ann", "ann", "ann", "bob"].map(|user| format!("08:00|600|4|10|{user}|paid"));
    let figures = |flags: &[&str]| {
        let result = replay_busy_cluster(&jobs.each_ref().map(String::as_str), "paid", flags);
        json!([result["drones_launched"], result["max_wait_s"]])
    };
    assert_eq!(figures(&[]), json!([4, 120.0]));
    assert_eq!(figures(&["--max-jobs-per-user", "1"]), json!([2, 1320.0]));
    assert_eq!(figures(&["--max-cores-per-user", "8"]), json!([3, 720.0]));
}

#[test]
fn a_job_that_could_run_into_a_maintenance_waits_until_it_is_over() {
    let jobs = ["08:00|60|4|60|ann|own", "08:00|60|4|61|ann|own"];
    for window in ["2026-03-02T09:00/40d", "1h/40d"] {
        let result = replay_busy_cluster(&jobs, "own", &["--maintenance", window]);
        let wait = 3600.0 + 40.0 * 86_400.0;
        assert_eq!([&result["max_wait_s"], &result["mean_wait_s"]], [wait, wait / 2.0]);
        assert_eq!(result["drones_launched"], 0);
    }
}

#[test]
fn bad_input_is_exit_2_and_loses_nothing() {
    let project = project();
    assert!(
        project.failure(&["simulate", "--trace", "dronekeeper.yaml"], 2).contains("is neither")
    );
    assert!(project.failure(&["simulate", "--trace", "/dev/zero"], 2).contains("is not text"));
    project.failure(&["simulate", "--trace", "jobs.swf", "--html", "jobs.swf"], 2);
    project.failure(&["simulate", "--trace", "jobs.swf", "--jobs-csv", "./jobs.swf"], 2);
    project.failure(&["simulate", "--trace", "jobs.swf", "--html", "a", "--drones-csv", "a"], 2);
    assert_eq!(project.read("jobs.swf"), TRACE);

    project.write("jobs", "Submit|Elapsed|NCPUS\n2026-03-02T08:00|1:00|1\n");
    for (flag, value, cause) in [
        ("--max-jobs-per-user", "2", "add User"),
        ("--max-cores-per-user", "0", "zero"),
        ("--time-zone", "Mars/Olympus", "Mars/Olympus"),
        ("--slurm-conf", "absent.conf", "absent.conf"),
        ("--maintenance", "12h", "a start and a length"),
        ("--maintenance", "2025-03-02/12h", "the first job comes only at 2026-03-02"),
    ] {
        let failure = project.failure(&["simulate", "--trace", "jobs", flag, value], 2);
        assert!(failure.contains(cause), "{failure}");
    }
}

#[test]
fn the_figures_can_be_worked_out_from_the_two_tables() {
    let project = project();
    let files = ["--jobs-csv", "jobs.csv", "--drones-csv", "drones.csv", "--html", "report.html"];
    let result = project.json(&[&["simulate", "--trace", "jobs.swf"], &files[..]].concat());
    let cells = |file: &str, title: &str| {
        let mut reader = csv::Reader::from_path(project.path(file)).unwrap();
        let at = reader.headers().unwrap().iter().position(|it| it == title).unwrap();
        reader.records().map(|row| row.unwrap()[at].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(cells("jobs.csv", "job"), ["1", "2", "3"]);
    assert_eq!(cells("jobs.csv", "wait_s"), ["120", "0", ""]);
    assert_eq!(cells("jobs.csv", "ended")[..2], ["1970-01-01T00:12:00Z", "1970-01-01T00:17:00Z"]);
    let mut drones = cells("drones.csv", "drone");
    drones.sort();
    assert_eq!(cells("jobs.csv", "drones")[0], drones.join(" "));
    assert_eq!(cells("drones.csv", "billed_s"), ["1040", "1340"]);
    for file in ["jobs.csv", "drones.csv"] {
        let sum: f64 = cells(file, "cost").iter().map(|it| it.parse::<f64>().unwrap()).sum();
        assert!((sum - result["cost"].as_f64().unwrap()).abs() < 1e-5, "{file}: {sum}");
    }
    assert!(project.read("report.html").contains("1 of (64 cores): the quota of site cloud"));

    project.write("jobs", "JobID|Submit|Elapsed|NCPUS|User\n7|2026-03-02T08:00|1:00|1|=1+1\n");
    project.stdout(&["simulate", "--trace", "jobs", "--jobs-csv", "jobs.csv"]);
    assert_eq!(cells("jobs.csv", "user"), ["'=1+1"]);
}

#[test]
fn own_nodes_and_partitions_come_from_a_slurm_conf() {
    let project = project();
    project.edit("boot_time: 2m", "features: [drone], boot_time: 2m");
    project.write(
        "slurm.conf",
        "NodeName=n[1-2] CPUs=4\nNodeName=later CPUs=64 State=FUTURE\nNodeName=c1 CPUs=64 State=CLOUD
NodeName=n3 CPUs=64\nInclude down.conf\nNodeSet=drones Feature=drone
PartitionName=home Nodes=n[1-3],later,c1\nPartitionName=cloud Nodes=drones\n",
    );
    project.write("down.conf", "DownNodes=n3 Reason=fan");
    let flags = ["--slurm-conf", "slurm.conf", "--jobs-csv", "down.conf"];
    let failure = project.failure(&[&["simulate", "--trace", "jobs.swf"], &flags[..]].concat(), 2);
    assert!(failure.contains("one of the input files"), "{failure}");
    let figures = |partition: &str| {
        let job = format!("2026-03-02T08:00|10:00|4|8G|{partition}\n");
        project.write("jobs", format!("Submit|Elapsed|NCPUS|ReqMem|Partition\n{}", job.repeat(3)));
        let result = project.json(&["simulate", "--trace", "jobs", "--slurm-conf", "slurm.conf"]);
        json!([result["jobs_completed"], result["drones_launched"], result["max_wait_s"]])
    };
    assert_eq!(figures("home"), json!([3, 0, 600.0]));
    assert_eq!(figures("cloud"), json!([3, 1, 120.0]));
    assert_eq!(figures("home,cloud"), json!([3, 1, 120.0]));
    assert_eq!(figures("gone"), json!([0, 0, 0.0]));

    project.write("jobs", "Submit|Elapsed|NCPUS|Partition\n2026-03-02T08:00|10:00|4|hom+\n");
    let failure =
        project.failure(&["simulate", "--trace", "jobs", "--slurm-conf", "slurm.conf"], 2);
    assert!(failure.contains("the partition is lost"), "{failure}");
}

#[test]
fn times_are_in_the_hosts_zone_unless_a_flag_names_another() {
    let project = project();
    let times = "2024-03-31T01:30:00|2024-03-31T01:30:00|2024-03-31T03:30:00";
    project.write("jobs", format!("Submit|Start|End|NCPUS\n{times}|1\n"));
    let hours = |flags: &[&str]| {
        let mut command =
            project.command(&[&["simulate", "--json", "--trace", "jobs"], flags].concat());
        let output = command.env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3").output().unwrap();
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["used_core_hours"]
            .clone()
    };
    assert_eq!([hours(&[]), hours(&["--time-zone", "UTC"])], [1.0, 2.0]);
}

#[test]
fn a_job_needs_its_type_of_gpu_once_the_pool_names_any() {
    let project = project();
    project
        .write("jobs", "Submit|Elapsed|AllocTRES\n2026-03-02T08:00|1:00|cpu=1,gres/gpu:a100=4\n");
    let completed = |old: &str, new: &str| {
        project.edit(old, new);
        project.json(&["simulate", "--trace", "jobs"])["jobs_completed"].clone()
    };
    assert_eq!(completed("cores: 16", "cores: 16, gpus: 1"), 0);
    assert_eq!(completed("gpus: 1", "gpus: 4"), 1);
    assert_eq!(completed("gpus: 4", "gpus: 4, gpu_type: t4"), 0);
    assert_eq!(completed("t4", "a100"), 1);
}

#[test]
fn warm_drones_are_priced_by_the_clocks_of_their_zone() {
    let project = project();
    // From Friday the 27th of March 2026 to the Tuesday after it. The clocks change on the Sunday.
    let jobs = [0, 4 * 86_400]
        .map(|at| format!("{} {at} -1 60 1 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n", at + 1));
    project.write("jobs.swf", format!("; UnixStartTime: 1774566000\n{}", jobs.concat()));
    let simulate =
        || project.json(&["simulate", "--trace", "jobs.swf", "--drones-csv", "drones.csv"]);
    let cold = simulate()["cost"].as_f64().unwrap();
    let warm =
        "warm: [{machine_type: big, idle: 2, when: Mon-Fri 08:00-18:00, time_zone: Europe/Berlin}]";
    project.edit("idle_timeout: 5m", &format!("idle_timeout: 5m, {warm}"));
    let hours = (simulate()["cost"].as_f64().unwrap() - cold) / 3.6;
    assert!((40.0..40.5).contains(&hours), "two drones on two days, and their boots: {hours}");
    let drones = project.read("drones.csv");
    assert_eq!(
        ["2026-03-27T06:57", "2026-03-30T05:57"].map(|start| drones.matches(start).count()),
        [2, 2],
        "{drones}"
    );
}
