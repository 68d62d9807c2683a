//! What must hold of the parsers, whatever they are given.

use dronekeeper_api::{Blocked, Constraint, JobGroup, Name, Time, hostlist};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::fuzz;
use crate::parse::groups::Groups;
use crate::parse::settings::Settings;
use crate::parse::{accounting, constraint, gres, nodes, partitions, squeue};
use crate::rules::{Policy, admit, allowances};

/// Values that Slurm prints in some column or other, and noise.
const CELL: &str = "[0-9]{1,3}|[0-9]{9,21}|N/A||PENDING|Resources|idle\\+drain|mixed\\*|[0-2]/1/0/[0-4]|[0-9]{1,4}[MG]|\
                    gres:gpu:[0-9]|gpu:a:[0-9]{1,20}|cpu=[0-9],mem=[0-9]{3}M,node=[0-9]|1-[0-9]{1,12}%[0-9]|n\\[1-[0-9]{1,3}\\]|\\PC{0,6}";

const RULE_KEY: &str = "(Min|Max)Nodes|MaxCPUsPerNode|(Def|Max)MemPer(CPU|Node)|(Max|Default)Time|(Allow|Deny)(Accounts|Qos)";
/// Values of `sacctmgr`'s columns.
const LIMIT: &str = "|0|[0-9]{1,20}|(cpu|mem|node|gres/gpu)=[0-9]{1,20}|[0-9]{1,10}-00:00:00";

fn output(rows: &[Vec<String>]) -> Vec<u8> {
    rows.iter().map(|row| row.join("\x1f") + "\x1e\n").collect::<String>().into_bytes()
}

fn settings(release: (u32, u32)) -> Settings {
    Settings { release, allocates_memory: true, checks_accounts: true, ..Settings::default() }
}

/// A pending job of one core, with some columns replaced.
fn job(changes: &[(&str, &str)]) -> Vec<String> {
    let plain = "JobID=7 ArrayJobID=7 State=PENDING NodeList= Reason=Resources EligibleTime=5 \
                 PriorityLong=9 Requeue=1 BatchFlag=1 UserName=ann Partition=main NumCPUs=1 NumNodes=1 \
                 MaxNodes=1 NumTasks=1 cpus-per-task=1 MinCPUs=1 NTPerNode=0 MinMemory=100M \
                 tres-alloc=cpu=1,mem=100M,node=1 OverSubscribe=OK TimeLimit=UNLIMITED";
    let value = |field: &str| {
        let plain = plain.split(' ').filter_map(|pair| pair.split_once('='));
        let found = changes.iter().copied().chain(plain).find(|(name, _)| *name == field);
        found.map_or("N/A", |(_, value)| value).to_owned()
    };
    squeue::fields(&settings((22, 5))).into_iter().map(value).collect()
}

fn groups(rows: &[Vec<String>], release: (u32, u32)) -> Vec<JobGroup> {
    let queue = squeue::parse(&output(rows), Time::from_millis(10_000), &settings(release));
    queue.unwrap().into_groups()
}

/// Each group's count, request and obstacle.
fn read(rows: &[Vec<String>], release: (u32, u32)) -> Vec<(u64, String, Option<Blocked>)> {
    groups(rows, release)
        .into_iter()
        .map(|group| (group.count, group.shape.to_string(), group.blocked.as_deref().cloned()))
        .collect()
}

fn any_constraint() -> impl Strategy<Value = Constraint> {
    let feature = "[a-d]".prop_map(|name| Constraint::Feature(name.into()));
    feature.prop_recursive(4, 20, 3, |part| {
        let all = vec(part.clone(), 2..4).prop_map(Constraint::All);
        // In brackets, as Slurm would otherwise read `a|b&c` from the left.
        prop_oneof![
            vec(part, 2..4).prop_map(Constraint::Any),
            all.prop_map(|all| Constraint::Any(vec![all]))
        ]
    })
}

fn spelt(constraint: &Constraint) -> String {
    let join = |parts: &[Constraint], operator| {
        format!("({})", parts.iter().map(spelt).collect::<Vec<_>>().join(operator))
    };
    match constraint {
        Constraint::All(parts) => join(parts, "&"),
        Constraint::Any(parts) => join(parts, "|"),
        other => other.to_string(),
    }
}

proptest! {
    #[test]
    fn any_nodes_are_read_safely(rows in vec(vec(CELL, 14), 0..6)) {
        fuzz::sinfo(&output(&rows));
    }

    #[test]
    fn any_jobs_are_read_safely(changes in vec(vec((any::<prop::sample::Index>(), CELL), 0..6), 0..6)) {
        let fields = squeue::fields(&settings((22, 5)));
        let row = |changes: &Vec<(prop::sample::Index, String)>| job(&changes.iter().map(|(at, value)| (*at.get(&fields), value.as_str())).collect::<Vec<_>>());
        fuzz::squeue(&output(&changes.iter().map(row).collect::<Vec<_>>()));
    }

    #[test]
    fn each_job_keeps_its_id_count_and_obstacle_among_its_like(kinds in vec(0..4_usize, 0..12)) {
        let changes = [("Reason", "Priority"), ("Dependency", "afterok:1"), ("ArrayTaskID", "1-3"), ("State", "RUNNING")];
        let row = |(id, &kind): (usize, &usize)| job(&[("JobID", &id.to_string()), ("ArrayJobID", &id.to_string()), changes[kind]]);
        let rows: Vec<_> = kinds.iter().enumerate().map(row).collect();
        let groups = groups(&rows, (22, 5));
        let read = groups.iter().flat_map(|group| group.members().map(|(id, count)| (id.to_string(), count, group.blocked.is_some())));
        let waiting = kinds.iter().enumerate().filter(|(_, kind)| **kind != 3);
        let expected = waiting.map(|(id, &kind)| (id.to_string(), if kind == 2 { 3 } else { 1 }, kind == 1));
        prop_assert_eq!(read.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }

    #[test]
    fn any_rules_are_applied_safely(
        keys in vec((RULE_KEY, CELL), 0..8),
        qos in vec(LIMIT, 9),
        associations in vec(("a|b", "|ann", "|a|b", vec(LIMIT, 5)), 0..4),
        changes in vec((any::<prop::sample::Index>(), CELL), 0..4),
    ) {
        let fields = squeue::fields(&settings((22, 5)));
        let changes = changes.iter().map(|(at, value)| (*at.get(&fields), value.as_str()));
        let changes: Vec<_> = changes.chain([("Account", "a"), ("QOS", "q"), ("Partition", "main,other")]).collect();
        let rows = [job(&changes), job(&[&[("State", "RUNNING"), ("NodeList", "n[1-2]")], &changes[..]].concat())];
        let settings = settings((23, 11));
        let Ok(mut queue) = squeue::parse(&output(&rows), Time::default(), &settings) else { return Ok(()) };

        let keys: String = keys.iter().map(|(key, value)| format!(" {key}={value}")).collect();
        let partitions = partitions::parse(&format!("PartitionName=main State=UP QoS=q{keys}"));
        let row = |(account, user, parent, limits): &(String, String, String, Vec<String>)| format!("{account}|{user}||{parent}|{}\n", limits.join("|"));
        let accounting = accounting::parse(&format!("q||{}", qos.join("|")), &associations.iter().map(row).collect::<String>());
        let (groups, accounting) = (&Groups::default(), Some(&accounting));
        let policy = Policy { settings: &settings, partitions: &partitions, groups, accounting, checks_accounts: true, enforces_limits: true };
        admit(&mut queue, &policy, &Default::default());
        let left = allowances(&queue, &policy, Default::default());
        prop_assert!(left.by_owner.values().flatten().all(|&at| at < left.limits.len()));
        prop_assert!(queue.into_groups().iter().all(|group| !group.shape.partitions.is_empty() || group.blocked.is_some()));
    }

    #[test]
    fn no_reason_disturbs_the_next_node(reason in "[ -~\n\x1f]{0,40}") {
        let row = |name: &str, reason: &str| format!("{name}|a|p|mixed|mixed|1/0/0/1|1|1|f|(null)|gpu:0|1:1:1|0|").replace('|', "\x1f") + reason + "\x1e\n";
        let nodes = nodes::parse((row("a", &reason) + &row("b", "none")).as_bytes(), "x", &[]).unwrap();
        prop_assert_eq!(nodes.iter().map(|node| (node.name.as_str(), node.busy)).collect::<Vec<_>>(), [("a", true), ("b", true)]);
    }

    #[test]
    fn a_range_expands_to_its_members(stem in "[a-z-]{1,5}", first in 0..120_u64, more in 0..30_u64, width in 1..5_usize) {
        let hosts = hostlist::expand(&format!("x,{stem}[{first:0width$}-{}]y", first + more)).unwrap();
        let members = (first..=first + more).map(|number| Name::new(format!("{stem}{number:0width$}y")));
        prop_assert_eq!(hosts, [Name::new("x")].into_iter().chain(members).collect::<Vec<_>>());
    }

    #[test]
    fn no_host_keeps_a_bracket(list in "[ab0-9,\\[\\]-]{0,12}") {
        prop_assert!(hostlist::expand(&list).unwrap_or_default().iter().all(|host| !host.contains(['[', ','])));
    }

    #[test]
    fn a_constraint_means_what_was_spelt(constraint in any_constraint(), features in vec("[a-d]", 0..4)) {
        let features: Vec<Name> = features.iter().map(Name::new).collect();
        prop_assert_eq!(constraint::parse(&spelt(&constraint)).unwrap().admits(&features), constraint.admits(&features));
    }

    #[test]
    fn gpus_add_up_among_other_resources(entries in vec(("gpu|mps|gpumem", "(:a100)?", 0..9_u64, "(\\(IDX:0,2\\))?"), 1..5)) {
        let list: Vec<String> = entries.iter().map(|(name, kind, count, note)| format!("{name}{kind}:{count}{note}")).collect();
        let expected = entries.iter().filter(|entry| entry.0 == "gpu").map(|entry| entry.2).sum::<u64>();
        prop_assert_eq!(gres::gpus(&list.join(",")).unwrap().count, expected);
    }
}

#[test]
fn memory_per_cpu_is_told_from_memory_per_node() {
    let two_cores = |tres| {
        read(
            &[job(&[
                ("NumCPUs", "2"),
                ("cpus-per-task", "2"),
                ("MinCPUs", "2"),
                ("MinMemory", "500M"),
                ("tres-alloc", tres),
            ])],
            (22, 5),
        )
        .remove(0)
        .1
    };
    assert_eq!(two_cores("cpu=2,mem=1000M,node=1"), "2 cores, 1000MiB, in main");
    assert_eq!(two_cores("cpu=2,mem=500M,node=1"), "2 cores, 500MiB, in main");
}

#[test]
fn no_means_exclusive_only_before_release_26_05() {
    let is_exclusive = |word, release| {
        read(&[job(&[("OverSubscribe", word)])], release)[0].1.contains("exclusive")
    };
    assert!(
        is_exclusive("NO", (25, 11))
            && !is_exclusive("NO", (26, 5))
            && is_exclusive("NODE", (26, 5))
    );
}

#[test]
fn an_array_wants_only_what_its_throttle_leaves() {
    let running = job(&[("ArrayTaskID", "1"), ("State", "RUNNING"), ("NodeList", "n1")]);
    let groups = read(
        &[
            job(&[
                ("ArrayTaskID", "2-100:2%5"),
                ("Reason", "JobArrayTaskLimit"),
                ("EligibleTime", "N/A"),
            ]),
            running,
        ],
        (22, 5),
    );
    let counts: Vec<_> = groups.into_iter().map(|(count, _, blocked)| (count, blocked)).collect();
    assert_eq!(counts, [(4, None), (46, Some(Blocked::ArrayThrottle))]);
}

#[test]
fn only_a_lack_of_nodes_is_demand() {
    let cases = [
        (("Reason", "ReqNodeNotAvail, May be reserved for other job"), None),
        (("Reason", "No available nodes in topology"), None),
        (("Reason", "BeginTime"), None),
        (
            ("Reason", "QOSMaxJobsPerUserLimit"),
            Some(Blocked::Limit("QOSMaxJobsPerUserLimit".into())),
        ),
        (("EligibleTime", "3600"), Some(Blocked::NotDue)),
        (("PriorityLong", "0"), Some(Blocked::Held)),
        (("ReqNodes", "n[1-2]"), Some(Blocked::NamedNodes)),
        (("Reservation", "course"), Some(Blocked::Reservation)),
        (("Dependency", "afterok:1(unfulfilled)"), Some(Blocked::Dependency)),
        (("Feature", "$(oops"), Some(Blocked::Unreadable("$(oops".into()))),
    ];
    for (change, blocked) in cases {
        assert_eq!(read(&[job(&[change])], (22, 5))[0].2, blocked, "{change:?}");
    }
}

#[test]
fn the_reason_of_one_partition_blocks_only_a_job_that_has_no_other() {
    for reason in [
        "PartitionDown",
        "PartitionTimeLimit",
        "MaxMemPerLimit",
        "Job's account not permitted to use this partition (paid allows bio not art)",
        "uid 7 not in group permitted to use this partition (paid). groups allowed: payers",
    ] {
        let is_blocked = |partitions| {
            read(&[job(&[("Reason", reason), ("Partition", partitions)])], (22, 5))[0].2.is_some()
        };
        assert_eq!(["paid", "paid,own"].map(is_blocked), [true, false], "{reason}");
    }
}

#[test]
fn equal_components_of_a_heterogeneous_job_are_not_taken_for_a_burst() {
    let row = |id, leader| job(&[("JobID", id), ("HetJobID", leader)]);
    let read = groups(&[row("1", "1"), row("2", "1"), row("3", "3"), row("4", "3")], (22, 5));
    let ids: Vec<_> = read[0].members().collect();
    assert_eq!((read.len(), ids, read[0].shape.components.len()), (1, vec![("1", 1), ("3", 1)], 1));
}
