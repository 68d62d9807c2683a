//! Each rule of a partition, and each limit on one job. Slurm then shows that it sees them the same way.

use dronekeeper_api::{JobGroup, Snapshot};

use super::{Reader, assert_soon, job, sbatch};
use crate::lab::accounting::{self, add_users, enrol, sacctmgr};
use crate::lab::slurmrestd::{release, tokens};
use crate::lab::{isolated, on_newer_slurm, sh};

/// Each has the own nodes. Its rule is set only once the jobs wait, as `sbatch` would refuse some of them.
const PARTITIONS: [(&str, &str); 20] = [
    ("off", "State=DOWN"),
    ("club", "AllowGroups=club,bob"),
    ("bio", "AllowAccounts=bio"),
    ("science", "AllowAccounts=science"),
    ("nobio", "DenyAccounts=bio"),
    ("vip", "AllowQos=vip"),
    ("novip", "DenyQos=vip"),
    ("short", "MaxTime=10"),
    ("wide", "MinNodes=2"),
    ("narrow", "MaxNodes=1"),
    ("thin", "MaxCPUsPerNode=2"),
    ("lean", "MaxMemPerNode=1500"),
    ("ratio", "MaxMemPerCPU=1000"),
    ("frugal", "DefMemPerCPU=300"),
    ("whole", "OverSubscribe=EXCLUSIVE"),
    ("private", "ExclusiveUser=YES"),
    ("booked", "ReqResv=YES"),
    ("admins", "RootOnly=YES"),
    ("noroot", "DisableRootJobs=YES"),
    ("capped", "QOS=capped"),
];

/// A user, the options of a job, and how it is to be read: the end of its shape, or `!` and what blocks it.
const CASES: [(&str, &str, &str); 36] = [
    ("ann", "-p off,main", "in main"),
    ("ann", "-p main,off", "in main"),
    ("ann", "-p club,off", "in club"),
    ("bob", "-p club,off", "in club"),
    ("root", "-p club,off", "in club"),
    ("cat", "-p club,main", "in main"),
    ("cat", "-p club,off", "!AllowGroups=club,bob of partition club"),
    ("ann", "-p bio,nobio", "in bio"),
    ("cat", "-p bio,nobio", "in nobio"),
    ("cat", "-p bio,off", "!AllowAccounts=bio of partition bio"),
    ("ann", "-p nobio,off", "!DenyAccounts=bio of partition nobio"),
    ("ann", "-p science,off", "in science"),
    ("ann", "-p vip,novip", "in novip"),
    ("ann", "-p vip,novip -q vip", "in vip"),
    ("ann", "-p vip,nobio", "!AllowQos=vip of partition vip; DenyAccounts=bio of partition nobio"),
    ("ann", "-p short,main -t 20", "for 20m, in main"),
    ("ann", "-p short,off -t 20", "!MaxTime=10m of partition short"),
    ("ann", "-p short,off", "for 10m, in short"),
    ("ann", "-p short,off -t 20 -q vip", "for 20m, in short"),
    ("ann", "-p wide,off -N 1", "!MinNodes=2 of partition wide"),
    ("ann", "-p wide,narrow -N 2", "2 nodes, in wide"),
    ("ann", "-p narrow", "in narrow"),
    ("ann", "-p narrow -N 2", "!MaxNodes=1 of partition narrow"),
    ("ann", "-p thin,off -c 3", "!MaxCPUsPerNode=2 of partition thin"),
    ("ann", "-p thin,off -c 2", "in thin"),
    ("ann", "-p lean,off --mem 1600", "!MaxMemPerNode=1500MiB of partition lean"),
    ("ann", "-p ratio,off --mem 2500", "3 cores, 2500MiB, in ratio"),
    ("ann", "-p off,frugal", "1 core, 300MiB, in frugal"),
    ("ann", "-p whole,off", "exclusive, in whole"),
    ("root", "-p private,off", "exclusive to its user, in private"),
    ("ann", "-p booked,off", "!ReqResv=YES of partition booked"),
    ("ann", "-p admins,noroot", "in noroot"),
    ("root", "-p admins,noroot", "in admins"),
    ("ann", "-p capped,main -c 3 -t 5", "in main"),
    ("ann", "-p capped,off -t 40", "!MaxWall=30m of QOS capped"),
    ("cat", "-p main,off -c 4 -t 5", "!MaxTRESPerJob=cpu=3 of the user's association"),
];

fn describe(group: &JobGroup) -> String {
    match group.blocked.as_deref() {
        Some(cause) => {
            format!("!{}", cause.to_string().replace("stopped by the batch system: ", ""))
        }
        None => group.shape.to_string(),
    }
}

/// Whether this version of slurmrestd leaves out a rule that the job depends on.
fn is_hidden(version: u32, options: &str) -> bool {
    match version {
        38 => options.contains("whole"),
        39..=44 => ["booked", "admins", "private"].iter().any(|name| options.contains(name)),
        _ => false,
    }
}

fn every_rule_is_read_as_slurm_applies_it() {
    add_users(&["ann", "bob", "cat"], &[("club", "ann")]);
    let lines =
        PARTITIONS.map(|(name, _)| format!("PartitionName={name} Nodes=own[1-2]\n")).concat();
    let _slurm = accounting::cluster(&["CPUs=16 RealMemory=16000"; 2], &(lines + tokens()));
    sacctmgr(
        "add qos vip set Flags=PartitionTimeLimit
         add qos capped set MaxWall=30 MaxTRESPerJob=cpu=2
         add account science,art
         add account bio parent=science",
    );
    enrol("ann", "bio", "qos=normal,vip defaultqos=normal");
    enrol("bob", "bio", "");
    enrol("cat", "art", "MaxTRESPerJob=cpu=3");
    sh("scontrol update NodeName=own[1-2] State=DRAIN Reason=later");
    let mut cases =
        CASES.map(|(user, options, read)| (sbatch(user, options, "true"), options, read));
    for (name, rule) in PARTITIONS {
        sh(&format!("scontrol update PartitionName={name} {rule}"));
    }
    if release() == "22.05" {
        cases.iter_mut().filter(|case| case.1.contains("science")).for_each(|case| {
            case.2 = "!AllowAccounts=science of partition science";
        });
    }

    let misread = |snapshot: Snapshot, version: u32| {
        let known = cases.iter().filter(|(_, options, _)| !is_hidden(version, options));
        let read =
            known.map(|(id, options, expected)| (options, describe(job(&snapshot, id)), expected));
        let wrong = read.filter(|(_, seen, expected)| !seen.ends_with(**expected));
        (wrong.map(|case| format!("{case:?}")).collect::<Vec<_>>(), vec![])
    };
    for (version, reader) in [(0, Reader::by_commands())].into_iter().chain(Reader::by_rest()) {
        assert_soon(&format!("version {version} reads all rightly"), || {
            misread(reader.read(), version)
        });
    }

    sh("scontrol update NodeName=own[1-2] State=RESUME");
    let outcome = |(id, options, read): &(String, &str, &str)| match read.rsplit_once("in ") {
        Some((_, partition)) if !read.starts_with('!') => format!("{id} {options}: {partition}"),
        _ => format!("{id} {options}: PENDING"),
    };
    assert_soon("Slurm has run just the admitted jobs, each where we said", || {
        let shown = sh("squeue -h -a -t all -S i -o '%T %P'");
        let seen = shown.lines().zip(&cases).map(|(line, (id, options, _))| {
            let state = line.split(' ').next().unwrap();
            format!("{id} {options}: {}", line.strip_prefix("COMPLETED ").unwrap_or(state))
        });
        let wrong = seen.zip(cases.iter().map(outcome)).filter(|(seen, expected)| seen != expected);
        (wrong.collect::<Vec<_>>(), vec![])
    });
}

#[test]
fn every_rule_is_read_as_it_is_applied() {
    isolated(every_rule_is_read_as_slurm_applies_it);
}

#[test]
fn so_it_is_on_newer_slurm() {
    on_newer_slurm(every_rule_is_read_as_slurm_applies_it);
}
