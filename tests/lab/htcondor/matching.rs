//! Which nodes a job does not match, and what it costs to find that out.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::Snapshot;

use super::demand::{
    Adapter, job, start_own_node, wait_for_slots, wait_until_the_collector_knows_of_jobs,
};
use super::{HOME, start_with};
use crate::lab::{ROOT, isolated, sh};
use crate::support::wait_until;

/// A pool in which no job starts, as each needs a licence of which there is none.
fn start_pool() {
    start_with(&["NONE_LIMIT=0"], &[]);
    sh("mkdir bin");
}

/// Submits a cluster with these lines, and returns its first job's id.
fn submit(count: usize, lines: &str) -> String {
    let description = format!(
        "executable=/bin/true\ninitialdir=/\nshould_transfer_files=no\nrequest_memory=100\n\
         request_disk=10\nconcurrency_limits=none\n{lines}\nqueue {count}"
    );
    std::fs::write(format!("{ROOT}/job.jdl"), description).unwrap();
    sh("condor_submit -terse job.jdl | cut -d' ' -f1")
}

fn wait_for_autoclusters() {
    wait_until("the schedd has sorted its jobs", || {
        sh("condor_q -allusers -constraint 'AutoClusterId is undefined' -af ClusterId").is_empty()
    });
    wait_until_the_collector_knows_of_jobs();
}

fn mismatched(snapshot: &Snapshot, id: &str) -> String {
    job(snapshot, id).shape.mismatched.join(" ").replace("@localhost", "")
}

/// The same, by HTCondor's own analysis, which takes a command for each node.
fn mismatched_by_analysis(id: &str) -> String {
    sh(&format!(
        r#"for node in gpu project short; do
               condor_q -allusers -better-analyze:summary -mconstraint "regexp(\"@$node@\", Name)" {id} |
                   awk -v node=$node '$1 == "{id}" && $7 == 0 {{ print node }}'
           done | xargs"#
    ))
}

/// Lets `script` see each run of the programs first.
fn intercept(programs: &str, script: &str) {
    let script = format!("#!/bin/bash\n{script}\nexec /usr/local/bin/${{0##*/}} \"$@\"\n");
    std::fs::write(format!("{ROOT}/script"), script).unwrap();
    sh(&format!("for program in {programs}; do install script bin/$program; done"));
}

#[test]
fn jobs_and_slots_match_as_they_do_in_htcondor() {
    isolated(|| {
        start_pool();
        let gpus = "DetectedGPUs = \"GPU-a\"\nGPU_a = [ Id = \"GPU-a\"; Capability = 7.5 ]\n";
        std::fs::write(format!("{HOME}/gpus"), gpus).unwrap();
        let inventory = format!("MACHINE_RESOURCE_INVENTORY_GPUs=/bin/cat {HOME}/gpus");
        start_own_node("gpu", &[&inventory, "HasIb=true", "STARTD_ATTRS=HasIb"]);
        start_own_node(
            "project",
            &["START=TARGET.Project == Project", r#"Project="a""#, "STARTD_ATTRS=Project"],
        );
        start_own_node(
            "short",
            &[
                "START=time() + (Hours ?: 1) * 3600 < Closes",
                "Closes=time() + 9000",
                r#"DedicatedScheduler="DedicatedScheduler@pool@lab""#,
                "STARTD_ATTRS=Closes,DedicatedScheduler",
            ],
        );
        wait_for_slots(3);
        let cases = [
            ("", "project"),
            (r#"+Project="a""#, ""),
            (r#"+Project="b""#, "project"),
            ("+Project=strcat(Letter)\n+Letter=\"a\"\n+Hours=3", "short"),
            ("+Project=TARGET.Project\n+Hours=TARGET.Cpus / 2", ""),
            ("requirements=HasIb", "project short"),
            ("requirements=TARGET.HasIb\n+HasIb=true", "project short"),
            ("requirements=MY.HasIb || HasIb && false", "gpu project short"),
            (r#"requirements=regexp("@short@", Name)"#, "gpu project"),
            ("requirements=Cpus > \"text\"", "gpu project short"),
            ("requirements=Cpus", "project"),
            ("request_disk=1000000T", "gpu project short"),
            (r#"+Project="a\" ]; _answer = true; x = [ y = \"\\ $(DOLLAR)(id) ü""#, "project"),
        ];
        let ids = cases.map(|(lines, _)| submit(2, lines));
        // Only slots with room for a job are judged, and the analysis would judge them all.
        let others = [
            ("request_gpus=1\ngpus_minimum_capability=7", ""),
            ("request_gpus=1\ngpus_minimum_capability=8", "gpu"),
            ("request_gpus=1\nrequire_gpus=Capability > 8", "gpu"),
            ("request_cpus=5", ""),
            ("universe=parallel\nmachine_count=9\n+Project=\"a\"", "gpu project"),
            // These are for the negotiator alone to judge.
            ("requirements=SubmitterUserPrio < 1000000", ""),
            (r#"requirements=eval("Has" + "Ib")"#, ""),
        ];
        let other_ids = others.map(|(lines, _)| submit(1, lines));
        wait_for_autoclusters();

        let snapshot = Adapter::default().read();
        assert_eq!(snapshot.warnings, [""; 0]);
        for (id, (lines, expected)) in ids.iter().zip(cases) {
            let found = [mismatched(&snapshot, id), mismatched_by_analysis(id)];
            assert_eq!(found, [expected; 2], "{lines}");
            assert_eq!(job(&snapshot, id).count, 2);
        }
        for (id, (lines, expected)) in other_ids.iter().zip(others) {
            assert_eq!(mismatched(&snapshot, id), expected, "{lines}");
        }
        let digests =
            BTreeSet::from_iter(ids.iter().map(|id| job(&snapshot, id).shape.match_digest));
        assert_eq!(digests.len(), cases.len());

        // This is how a parallel job looks just after its submission.
        let without_scheduler = r#"/usr/local/bin/condor_q "$@" | sed 's/\bScheduler =/Other =/'"#;
        intercept(
            "condor_q",
            &format!("[[ $* != *-long:new* ]] || {{ {without_scheduler}; exit; }}"),
        );
        assert_eq!(mismatched(&Adapter::default().read(), &other_ids[4]), "gpu project");
    });
}

#[test]
fn matches_take_a_fixed_number_of_commands_follow_edits_and_never_spoil_a_read() {
    isolated(|| {
        start_pool();
        start_own_node("own", &["START=TARGET.Number % 2 == 0"]);
        wait_for_slots(1);
        submit(200, "+Number=$(Process)");
        wait_for_autoclusters();
        intercept("condor_q condor_status", r#"echo "$*" | tr '\n' ' ' >>calls; echo >>calls"#);
        let adapter = Adapter::new(Duration::from_secs(30));
        let read = || {
            sh(": >calls");
            let snapshot = adapter.read();
            let calls = sh("cat calls");
            let count = |sign: &str| calls.lines().filter(|call| call.contains(sign)).count();
            assert_eq!(snapshot.partial, None);
            let refused = snapshot.jobs.iter().filter(|group| !group.shape.mismatched.is_empty());
            (refused.count(), ["-long:new", "string(self)", "-ads:new"].map(count), snapshot)
        };
        let (refused, calls, first) = read();
        assert_eq!((refused, calls), (100, [1, 1, 1]));
        // The slot's free disk may have changed, and it is then judged again.
        wait_until("nothing is asked twice", || {
            let (refused, [job_ads, slot_ads, matches], _) = read();
            assert_eq!((refused, job_ads, slot_ads), (100, 0, 1));
            matches == 0
        });

        sh("condor_qedit 1.1 Number 2");
        wait_for_autoclusters();
        let (refused, _, edited) = read();
        assert_eq!((refused, &job(&edited, "1.1").shape), (99, &job(&first, "1.2").shape));

        for (failure, words) in [("exit 1", "exited with 1"), ("exec sleep 999", "takes over 5s")] {
            intercept("condor_status", &format!("[[ $* != *'string(self)'* ]] || {failure}"));
            let (refused, _, snapshot) = read();
            assert_eq!(refused, 99, "earlier answers hold");
            assert!(matches!(&*snapshot.warnings, [it] if it.contains(words)), "{snapshot:?}");
        }
        for sign in ["-long:new", "-ads:new", "-negotiator"] {
            let script = format!("[[ $* != *{sign}* ]] || exit 1");
            intercept("condor_q condor_status condor_config_val", &script);
            let snapshot = Adapter::default().read();
            let jobs: u64 = snapshot.jobs.iter().map(|group| group.count).sum();
            assert_eq!((&snapshot.partial, jobs, snapshot.warnings.len()), (&None, 200, 1));
            assert_eq!(mismatched(&snapshot, "1.3").is_empty(), sign != "-negotiator");
        }
    });
}

/// A job that starts in between would otherwise both fill its slot and seem to wait.
#[test]
fn a_reused_queue_is_not_put_beside_newer_slots() {
    isolated(|| {
        start_pool();
        submit(1, "");
        // The slots are read first, and so their output is the first to grow too old.
        intercept("condor_status", "[[ $* != *PartitionableSlot* ]] || echo slots >>calls");
        intercept(
            "condor_q",
            "[[ $* != *ConcurrencyLimits* ]] || { sleep 1; echo queue >>calls; }",
        );
        let adapter = Adapter::reusing_reads("2s", Duration::from_secs(60));
        wait_until("the schedd shows its job", || !adapter.read().jobs.is_empty());
        sh(": >calls");
        wait_until("the slots are read anew", || {
            adapter.read();
            sh("cat calls").contains("slots")
        });
        assert_eq!(sh("tail -n 1 calls"), "queue");
    });
}
