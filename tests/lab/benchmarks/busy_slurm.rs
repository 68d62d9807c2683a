//! Stand-ins for the commands of a large and busy Slurm, which print files. It has a thousand users, with
//! partitions, reservations, licences and limits that apply to them.
//!
//! Each command adds a line to the project's `calls`: its name, `details` for the `scontrol` that asks about
//! new jobs, or `seldom` if it does not run in every cycle.

use std::fmt::Write;

use crate::support::Project;

const SHAPES: u64 = 1000;
const USERS: u64 = 1000;
const ACCOUNTS: u64 = 50;
/// Backfill plans only the first jobs of the queue.
const PLANNED_JOBS: usize = 500;
const A_YEAR: i64 = 365 * 86_400;

const CONFIG: &str = "\
ClusterName = lab
AccountingStorageEnforce = associations,limits,qos
SchedulerType = sched/backfill
";
const SCONTROL: &str = r#"
    case $* in *partition | *reservation | *licenses) echo scontrol ;; --oneliner) echo details ;; *) echo seldom ;; esac >>calls
    case $* in
    create\ NodeName*) echo "${*:2}" >>records ;;
    --oneliner) sed 's/show job \(.*\)/JobId=\1 JobName=j JobState=PENDING Reason=Priority NumNodes=1 NumCPUs=1 MinCPUsNode=1 MinMemoryNode=1M /' ;;
    *show\ node) cat records ;;
    *show*) cat "${!#}" ;;
    esac"#;

pub(super) fn id(drone: usize) -> String {
    format!("lab-{drone:010x}")
}

/// From one `sinfo` to the next the pool changes between two turns, until the file `settled` exists.
pub(super) fn install(project: &Project, drones: usize, burst: usize) {
    project.write("config", CONFIG);
    project.write("records", "");
    write_rules(project, drones);
    project.script("bin/scontrol", SCONTROL);
    project.script("bin/sacctmgr", "echo seldom >>calls; exec cat $4");
    project.script("bin/getent", "echo seldom >>calls; exec cat $2");

    // The tables get the columns that the manager asks for.
    let version = "[[ $1 != --version ]] || exec echo slurm 22.05.8";
    for program in ["sinfo", "squeue"] {
        project
            .script(&format!("bin/{program}"), &format!("{version}; echo \"$*\" >{program}.asked"));
    }
    project.stdout(&["nodes"]);
    let [of_nodes, of_jobs] =
        ["sinfo", "squeue"].map(|it| columns(&project.read(&format!("{it}.asked"))));
    for turn in 0..2 {
        project.write(&format!("nodes-{turn}"), nodes(&of_nodes, drones, turn));
        project.write(&format!("jobs-{turn}"), jobs(&of_jobs, drones, burst, turn));
    }
    project.script("bin/sinfo", "echo sinfo >>calls; [[ -e settled ]] || echo $(($(grep -c sinfo calls) % 2)) >turn; exec cat nodes-$(<turn)");
    project
        .script("bin/squeue", &format!("{version}; echo squeue >>calls; exec cat jobs-$(<turn)"));
}

fn columns(arguments: &str) -> Vec<String> {
    let format = arguments.split(' ').find_map(|word| word.strip_prefix("--Format=")).unwrap();
    format.split(',').map(|field| field.split(':').next().unwrap().to_owned()).collect()
}

/// Adds a row, whose values `cell` writes by their columns' names.
fn add_row(
    table: &mut String,
    columns: &[String],
    cell: impl Fn(&str, &mut String) -> std::fmt::Result,
) {
    for column in columns {
        cell(column, table).unwrap();
        table.push('\x1f');
    }
    table.pop();
    table.push_str("\x1e\n");
}

/// The CPUs and the memory in use on a drone. One in a hundred is idle, which `turn` picks. The others
/// have scraps of cores or of memory left.
fn in_use(drone: usize, turn: usize) -> (u64, u64) {
    match drone % 100 {
        place if place == turn => (0, 0),
        place if place % 2 == 0 => (15, 63_500),
        place if place % 3 == 0 => (9, 64_000),
        _ => (16, 20_000),
    }
}

fn nodes(columns: &[String], drones: usize, turn: usize) -> String {
    let mut table = String::new();
    for drone in 0..drones {
        let (cores, memory) = in_use(drone, turn);
        let state = match cores {
            0 => "idle",
            16 => "allocated",
            _ => "mixed",
        };
        add_row(&mut table, columns, |column, out| match column {
            "NodeList" | "NodeAddr" => write!(out, "{}", id(drone)),
            "Partition" => write!(out, "main*"),
            "StateLong" => write!(out, "{state}"),
            "StateComplete" => write!(out, "{state}+dynamic_norm"),
            "CPUsState" => write!(out, "{cores}/{}/0/16", 16 - cores),
            "AllocMem" => write!(out, "{memory}"),
            "Memory" => write!(out, "64000"),
            "Features" => write!(out, "drone"),
            "GresUsed" => write!(out, "gpu:0"),
            "SocketCoreThread" => write!(out, "16:1:1"),
            "Disk" => write!(out, "0"),
            "Reason" => write!(out, "none"),
            _ => write!(out, "(null)"),
        });
    }
    table
}

/// Each `burst` of jobs has one user, shape, priority and time. The busy drones have a job each.
fn jobs(columns: &[String], drones: usize, burst: usize, turn: usize) -> String {
    let mut table = String::new();
    let next_hour = jiff::Timestamp::now().as_second() + 3600;
    for job in (0..drones * 11).filter(|job| *job >= drones || job % 100 != turn) {
        let is_running = job < drones;
        let seed = if is_running { job } else { drones + job / burst } as u64;
        let mut random = fastrand::Rng::with_seed(seed);
        let (shape, user, priority) =
            (random.u64(..SHAPES), random.u64(..USERS), random.u32(1..1_000_000));
        let (cores, memory) = if is_running {
            in_use(job, turn)
        } else {
            (shape % 8 + 1, (shape / 8 % 25 + 2) * 500)
        };
        let is_planned =
            !is_running && priority as usize > 1_000_000 - PLANNED_JOBS * 100_000 / drones;
        add_row(&mut table, columns, |column, out| match column {
            "JobID" | "ArrayJobID" => write!(out, "{job}"),
            "State" => write!(out, "{}", if is_running { "RUNNING" } else { "PENDING" }),
            "NodeList" if is_running => write!(out, "{}", id(job)),
            "NodeList" | "ReqNodes" => Ok(()),
            "Reason" => write!(out, "{}", if is_running { "None" } else { "Priority" }),
            "EligibleTime" => write!(out, "{}", 1_700_000_000 + seed),
            "StartTime" if is_running => write!(out, "{}", 1_700_000_000 + seed),
            "StartTime" if is_planned => write!(out, "{}", next_hour + (job % 3600) as i64),
            "EndTime" if is_running => write!(out, "{next_hour}"),
            "SchedNodes" if is_planned => write!(out, "{}", id(job % drones / 100 * 100 + 50)),
            "PriorityLong" => write!(out, "{priority}"),
            "UserName" => write!(out, "user{user}"),
            "Account" => write!(out, "lab{}", user % ACCOUNTS),
            "QOS" => write!(out, "{}", if user % 10 == 0 { "low" } else { "normal" }),
            "Partition" if !is_running && shape % 4 == 0 => write!(out, "paid,main"),
            "Partition" => write!(out, "main"),
            "Licenses" if shape % 100 == 0 => write!(out, "solver"),
            "Requeue" | "BatchFlag" | "NumNodes" | "NumTasks" => write!(out, "1"),
            "MaxNodes" | "NTPerNode" | "MinTmpDisk" => write!(out, "0"),
            "NumCPUs" | "cpus-per-task" | "MinCPUs" => write!(out, "{cores}"),
            "MinMemory" => write!(out, "{memory}M"),
            "tres-alloc" => write!(out, "cpu={cores},mem={memory}M,node=1,billing={cores}"),
            "OverSubscribe" => write!(out, "OK"),
            "TimeLimit" => write!(out, "{}:00", shape / 200 + 10),
            "MinTime" => write!(out, "0:00"),
            "SCT" => write!(out, "*:*:*"),
            "Reservation" | "Dependency" | "Comment" | "SchedNodes" | "Licenses" | "Feature" => {
                write!(out, "(null)")
            }
            _ => write!(out, "N/A"),
        });
    }
    table
}

/// Half of the users may use the partition `paid`. Every limit leaves room for more jobs, so the
/// planner has to count them.
fn write_rules(project: &Project, drones: usize) {
    let all = (0..drones).map(id).collect::<Vec<_>>().join(",");
    project.write(
        "partition",
        format!(
            "PartitionName=main AllowGroups=ALL QoS=N/A MaxTime=1-00:00:00 Nodes={all} State=UP\n\
             PartitionName=paid AllowGroups=payers DenyQos=low QoS=paid MaxTime=13:00 Nodes=(null) State=UP\n"
        ),
    );
    let start = jiff::Timestamp::now().as_second() + A_YEAR;
    let reservation = |name: &str, nodes: &str, keys: &str| {
        format!(
            "ReservationName={name} StartTime={start} EndTime={} Nodes={nodes} {keys} State=INACTIVE\n",
            start + 3600
        )
    };
    let some = (0..100).map(id).collect::<Vec<_>>().join(",");
    let reservations = reservation("maintenance", &all, "Flags=MAINT,ALL_NODES Users=root")
        + &reservation("course", &some, "Flags=MAGNETIC Groups=payers");
    project.write("reservation", reservations);
    project.write(
        "licenses",
        format!("LicenseName=solver Total={drones} Used=0 Free={drones} Reserved=0\n"),
    );

    let (jobs, cores) = (drones as u64 / USERS * 3, drones as u64 * 16);
    project.write(
        "qos",
        format!("normal||||{jobs}||||||\nlow|||cpu={cores}||cpu={}||||1-00:00:00|\npaid||||{jobs}||||cpu=6||\n", jobs * 16),
    );
    let accounts =
        (0..ACCOUNTS).map(|at| format!("lab{at}|||root||cpu={}|||\n", cores / ACCOUNTS * 2));
    let users = (0..USERS).map(|at| format!("lab{}|user{at}|||||{jobs}||\n", at % ACCOUNTS));
    project.write("associations", accounts.chain(users).collect::<String>() + "root||||||||\n");
    let payers: Vec<_> = (0..USERS / 2).map(|at| format!("user{at}")).collect();
    project.write("group", format!("payers:x:500:{}\n", payers.join(",")));
    let passwd = (0..USERS).map(|at| format!("user{at}:x:{}:100::/:/bin/sh\n", 1000 + at));
    project.write("passwd", passwd.collect::<String>());
}

/// The benchmarks run seldom, so this keeps the stand-ins in step with the manager.
#[test]
fn the_manager_understands_the_stand_ins() {
    let project = Project::new(
        "name: test
batch_system: {type: slurm}
demand: {type: queue}
sites:
  lab: {type: command, launch: 'false', terminate: 'false', list: 'true', machine_types: {m: {cores: 16, memory: 64000MiB}}}",
    );
    install(&project, 1000, 100);
    let plan = project.json(&["plan"]);
    let waiting = plan["waiting"].as_array().unwrap();
    assert_eq!(waiting.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 10_000);
    let text = plan["waiting"].to_string();
    assert!(
        text.contains("MaxJobsPerUser=3 of QOS normal") && !text.contains("not understood"),
        "{text}"
    );
    assert!(
        text.contains("in paid,main") && plan["alarms"].as_array().unwrap().is_empty(),
        "{plan}"
    );
    let calls = project.read("calls");
    let count = |name| calls.lines().filter(|line| *line == name).count();
    assert_eq!(["sinfo", "squeue", "scontrol", "details"].map(count), [1, 1, 3, 1]);
}
