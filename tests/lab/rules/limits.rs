//! What is left of licences, and of the limits of QOS and associations.

use std::time::{Duration, Instant};

use dronekeeper_api::{JobGroup, Snapshot};
use serde_json::json;

use super::{Reader, assert_soon, job, sbatch};
use crate::lab::accounting::{self, add_users, enrol, sacctmgr, start_database};
use crate::lab::slurm::Slurm;
use crate::lab::slurmrestd::tokens;
use crate::lab::{isolated, on_newer_slurm, sh};
use crate::support::{wait_for, wait_until};

/// Each waiting user's limits, with what is left of them; and the free licences.
fn left(snapshot: &Snapshot) -> Vec<String> {
    let allowances = &snapshot.rules.allowances;
    let limits = allowances.by_owner.iter().flat_map(|(owner, indices)| {
        indices.iter().map(|&at| {
            let limit = &allowances.limits[at];
            let place = limit.partition.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
            format!("{}: {} of {}{place}", owner.user, limit.left, limit.name)
        })
    });
    let licences = allowances.licences.iter().map(|(name, free)| format!("{name}: {free}"));
    let mut all: Vec<String> = limits.chain(licences).collect();
    all.sort();
    all
}

fn running() -> String {
    sh("squeue -h -r -t RUNNING -o %u | sort | uniq -c | xargs")
}

fn limits_are_read_as_slurm_counts_them() {
    add_users(&["ann", "bob", "cat", "dan", "eve"], &[]);
    let conf = format!("Licenses=solver:4\nPartitionName=paid Nodes=ALL\n{}", tokens());
    let _slurm = accounting::cluster(&["CPUs=32 RealMemory=32000"], &conf);
    sacctmgr(
        "add qos paid set MaxJobsPerUser=2 MaxTRESPerAccount=node=2
         add qos first set MaxJobsPerUser=3 Flags=OverPartQOS
         add qos twice set LimitFactor=2
         add account science set GrpTRES=cpu=9,mem=20G MaxJobs=4
         add account bio parent=science
         add account art",
    );
    enrol("ann", "bio", "");
    enrol("bob", "art", "MaxJobs=1");
    enrol("cat", "art", "qos=first");
    enrol("dan", "art", "qos=twice GrpTRES=cpu=2");
    enrol("eve", "art", "");
    sh("scontrol update PartitionName=paid QOS=paid
        scontrol create reservation ReservationName=course StartTime=now Duration=60 Licenses=solver:1 Users=root Flags=ANY_NODES");
    let jobs = [
        ("ann", "-c 3"),
        ("bob", "-p paid"),
        ("cat", "-p paid"),
        ("dan", ""),
        ("eve", "-L solver"),
    ];
    jobs.iter().for_each(|(user, options)| drop(sbatch(user, options, "sleep 999")));
    wait_until("one job of each runs", || running() == "1 ann 1 bob 1 cat 1 dan 1 eve");
    sh("scontrol update NodeName=own1 State=DRAIN Reason=later");
    for (user, options) in jobs {
        sbatch(user, &format!("{options} --array 1-5"), "sleep 999");
    }

    let expected = [
        "ann: 17480 of GrpTRES=mem=20480M of account science",
        "ann: 2 of MaxJobsPerUser=2 of QOS paid in paid",
        "ann: 2 of MaxTRESPerAccount=node=2 of QOS paid in paid",
        "ann: 3 of MaxJobs=4 of the user's association in main",
        "ann: 6 of GrpTRES=cpu=9 of account science",
        "bob: 0 of MaxJobs=1 of the user's association in main",
        "bob: 1 of MaxJobsPerUser=2 of QOS paid in paid",
        "bob: 1 of MaxTRESPerAccount=node=2 of QOS paid in paid",
        "cat: 1 of MaxTRESPerAccount=node=2 of QOS paid in paid",
        "cat: 2 of MaxJobsPerUser=3 of QOS first",
        "dan: 1 of MaxTRESPerAccount=node=2 of QOS paid in paid",
        "dan: 2 of MaxJobsPerUser=2 of QOS paid in paid",
        "dan: 3 of GrpTRES=cpu=4 of the user's association",
        "eve: 1 of MaxTRESPerAccount=node=2 of QOS paid in paid",
        "eve: 2 of MaxJobsPerUser=2 of QOS paid in paid",
        "solver: 2",
    ];
    for (version, reader) in [(0, Reader::by_commands())].into_iter().chain(Reader::by_rest()) {
        let snapshot = reader.read();
        assert_eq!(
            (left(&snapshot), snapshot.warnings),
            (expected.map(String::from).to_vec(), vec![]),
            "{version}"
        );
    }

    sh("scontrol update NodeName=own1 State=RESUME");
    assert_soon("Slurm has started as many as were left", || {
        (running(), "3 ann 2 bob 3 cat 4 dan 3 eve".to_owned())
    });
}

#[test]
fn limits_are_read_as_they_are_counted() {
    isolated(limits_are_read_as_slurm_counts_them);
}

#[test]
fn so_they_are_on_newer_slurm() {
    on_newer_slurm(limits_are_read_as_slurm_counts_them);
}

#[test]
fn a_limit_that_is_not_enforced_limits_nothing_and_no_account_spoils_the_read() {
    isolated(|| {
        let node = "NodeName=own NodeAddr=127.0.9.1 CPUs=1 RealMemory=1000 State=DOWN\n";
        let _slurm = Slurm::start(&format!("{}{node}", start_database("")));
        sacctmgr("modify qos normal set MaxJobsPerUser=1 MaxWall=1");
        sbatch("root", "-t 5", "true");
        sbatch("root", r"-t 5 -A $'a\x1fb\x1e\nc'", "true");
        let snapshot = Reader::by_commands().read();
        let waiting = snapshot.jobs.iter().filter(|group| group.blocked.is_none());
        assert_eq!((waiting.map(|group| group.count).sum(), left(&snapshot)), (2_u64, vec![]));
    });
}

/// Only from 24.11 on does a waiting job show its QOS as it was typed.
#[test]
fn no_qos_spoils_the_read_and_a_job_may_name_several() {
    on_newer_slurm(|| {
        let conf = "NodeName=own NodeAddr=127.0.9.1 CPUs=1 RealMemory=1000 State=DOWN
                    PartitionName=some Nodes=own AllowQos=normal";
        let _slurm = Slurm::start(&format!("{}{conf}", start_database("")));
        sacctmgr("add qos high");
        wait_until("the controller knows it", || {
            sh("scontrol show assoc_mgr flags=qos").contains("high")
        });
        let (reader, several) =
            (Reader::by_commands(), sbatch("root", "-p some -q high,normal", "true"));
        let snapshot = reader.read();
        let JobGroup { owner, blocked, .. } = job(&snapshot, &several);
        assert_eq!((owner.qos.as_deref(), blocked), (Some("high,normal"), &None));

        sbatch("root", r"-q $'a\x1fb\x1e\nc'", "true");
        assert!(sh("squeue -h -o %q").contains('\x1e'));
        assert_eq!(reader.read().jobs.iter().map(|group| group.count).sum::<u64>(), 2);
    });
}

#[test]
fn licences_and_groups_that_cannot_be_read_only_warn_and_the_last_members_hold() {
    isolated(|| {
        add_users(&["ann"], &[("club", "root")]);
        let conf = "Licenses=solver:1\nNodeName=own NodeAddr=127.0.9.1 CPUs=1 RealMemory=1000
                    PartitionName=club Nodes=ALL";
        let _slurm = Slurm::start(conf);
        let id = sbatch("ann", "-p club,main -L solver", "true");
        sh(r#"scontrol update PartitionName=club AllowGroups=club; mkdir bin
              for program in scontrol getent; do
                printf '#!/bin/bash\n[[ -e fail && $* =~ licenses|group ]] && exit 1; exec /usr/bin/%s "$@"\n' $program >bin/$program
              done; chmod +x bin/*"#);
        let reader =
            Reader::new(json!({"executor": {"local": {"env": {"PATH": "/run/lab/bin:/usr/bin"}}}}));
        assert_eq!(left(&reader.read()), ["solver: 1"]);

        sh("touch fail");
        let snapshot =
            wait_for("both warn", || Some(reader.read()).filter(|it| it.warnings.len() == 2));
        assert_eq!(
            (left(&snapshot), job(&snapshot, &id).shape.partitions.join(",")),
            (vec![], "main".into())
        );
    });
}

#[test]
fn while_the_database_hangs_or_fails_the_last_limits_hold() {
    isolated(|| {
        let _slurm =
            accounting::cluster(&[], "NodeName=own NodeAddr=127.0.9.1 CPUs=1 RealMemory=1000");
        sacctmgr("modify qos normal set MaxJobsPerUser=2");
        sbatch("root", "", "true");
        sh(
            r#"mkdir bin; printf '#!/bin/bash\nwhile [[ -e hang ]]; do sleep 0.1; done; [[ ! -e fail ]] && exec /usr/bin/sacctmgr "$@"\n' >bin/sacctmgr
              chmod +x bin/sacctmgr"#,
        );
        let reader =
            Reader::new(json!({"executor": {"local": {"env": {"PATH": "/run/lab/bin:/usr/bin"}}}}));
        let limits = left(&reader.read());
        assert_eq!(limits, ["root: 2 of MaxJobsPerUser=2 of QOS normal"]);

        sh("touch hang fail");
        let began = Instant::now();
        (0..3).for_each(|_| assert_eq!(left(&reader.read()), limits));
        assert!(
            began.elapsed() < Duration::from_secs(50),
            "the reads waited for the command's time-out"
        );
        sh("rm hang");
        wait_until("the failure is reported", || {
            reader.read().warnings.concat().contains("sacctmgr")
        });
        assert_eq!(left(&reader.read()), limits);
        sh("rm fail");
        wait_until("the warning is gone", || reader.read().warnings.is_empty());
    });
}

#[test]
fn nothing_more_is_read_until_a_job_waits_and_limits_are_reused() {
    isolated(|| {
        let conf = "Licenses=solver:1\nNodeName=own NodeAddr=127.0.9.1 CPUs=1 RealMemory=1000
                    PartitionName=club Nodes=ALL AllowGroups=root";
        let _slurm = accounting::cluster(&[], conf);
        sh(r#"mkdir bin; for program in sinfo squeue scontrol sacctmgr getent; do
                printf '#!/bin/bash\necho %s >>calls; exec /usr/bin/%s "$@"\n' $program $program >bin/$program
              done; chmod +x bin/*"#);
        let keys = json!({"max_age": "0s", "executor": {"local": {"env": {"PATH": "/run/lab/bin:/usr/bin"}}}});
        let reader = Reader::new(keys);
        let calls_of_a_read = || {
            sh(": >calls");
            reader.read();
            sh("sort calls | uniq -c | xargs")
        };
        reader.read();
        sbatch("root", "--hold -L solver", "true");
        assert_eq!(calls_of_a_read(), "1 sinfo 1 squeue");
        sbatch("root", "", "true");
        assert!(calls_of_a_read().starts_with("2 getent 2 sacctmgr "));
        assert_eq!(calls_of_a_read(), "2 scontrol 1 sinfo 1 squeue");
        sbatch("root", "-L solver", "true");
        reader.read();
        assert_eq!(calls_of_a_read(), "3 scontrol 1 sinfo 1 squeue");
    });
}
