use std::io::Write;

use proptest::prelude::*;

use super::*;

/// Each job's submit time from the first, cores, MiB, GPUs and run time; then the skipped lines.
fn read(bytes: &[u8]) -> Result<String, String> {
    let trace =
        read_text(bytes).and_then(|text| Trace::parse(&text)).map_err(|fault| fault.to_string())?;
    let describe = |job: &Job| {
        let (at, total) =
            (job.submitted.since(trace.jobs[0].submitted).as_secs(), job.shape.total());
        format!(
            "+{at} {}c {}m {}g {}s",
            total.cores,
            total.memory_mib,
            total.gpus,
            job.runtime.as_secs()
        )
    };
    let lines = trace.jobs.iter().map(describe).chain(trace.skipped.iter().map(Skipped::to_string));
    Ok(lines.collect::<Vec<_>>().join("; "))
}

const TWO_JOBS: &str = "+0 4c 8192m 1g 600s; +90 2048c 2048000m 0g 90000s";

#[test]
fn every_way_to_export_gives_the_same_jobs() {
    let exports = [
        "JobID|Submit|Start|End|NCPUS|AllocTRES\n\
         1|2024-02-13T10:00:00|2024-02-13T10:05:00|2024-02-13T10:15:00|4|cpu=4,gres/gpu=1,mem=8G,node=1\n\
         1.batch|2024-02-13T10:05:00|2024-02-13T10:05:00|2024-02-13T10:15:00|4|cpu=4,mem=8G,node=1\n\
         1.0|2024-02-13T10:05:00|2024-02-13T10:05:00|2024-02-13T10:15:00|4|\n\
         2_7|2024-02-13T10:01:30|2024-02-13T10:01:30|2024-02-14T11:01:30|2K|cpu=2048,mem=2000G,node=32\n",
        "$ sacct -p\nElapsed|JobName|ReqMem|AllocGRES|AllocCPUS|Submit|JobIDRaw|\n\
         1-01:00:00|\"a|b|1000Mc||2048|1707818490|2|\n\
         10:00|x|8Gn|gpu:v100:1|4|1707818400|1|\n",
        "\u{feff}Job ID,Submit,ElapsedRaw,ReqTRES\r\n\
         1,2/13/24 10:00:00 AM,600.0,\"cpu=4,mem=8192M,gres/gpu=1\"\r\n,,,\r\n\
         Job ID,Submit,ElapsedRaw,ReqTRES\r\n\
         2,2/13/24 10:01:30 AM,\"90,000\",\"cpu=2048,mem=2000G\"",
        "jobid;submit;elapsed;alloctres\r1;13.02.2024 10:00;00:10:00;cpu=4,mem=8G,gres/gpu=1\r\
         2;13.02.2024 10:01:30;25:00:00;cpu=2048,mem=2000G",
        "JobID              Submit    Elapsed               AllocTRES \n\
         ----- ------------------- ---------- ----------------------- \n\
         1     2024-02-13T10:00:00   00:10:00 cpu=4,mem=8G,gres/gpu=1 \n\
         2     2024-02-13T10:01:30 1-01:00:00      cpu=2048,mem=2000G \n",
    ];
    for export in exports {
        assert_eq!(read(export.as_bytes()).as_deref(), Ok(TWO_JOBS), "{export}");
    }
    let utf16: Vec<u8> = "\u{feff}"
        .encode_utf16()
        .chain(exports[0].encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(read(&utf16).as_deref(), Ok(TWO_JOBS));
}

#[test]
fn unusable_lines_are_reported_by_number() {
    let export = "JobID|Submit|Start|End|NCPUS\n\
                  1|2024-02-13T10:00:00|2024-02-13T10:00:00|2024-02-13T10:00:05|1\n\n\
                  2|2024-02-13T10:00:00|Unknown|Unknown|1\n\
                  3|2024-02-13T10:00:00|2024-02-13T10:00:00|Unknown|1\n\
                  4|yesterday|None|None|1\n\
                  5|2024-02-13T10:00:00\n\
                  1|2024-02-13T10:00:00|2024-02-13T10:00:00|2024-02-13T10:00:05|1\n";
    let expected = "+0 1c 0m 0g 5s; line 4: the job never started; line 5: the job has not ended; \
                    line 6: `yesterday` is not a time; line 7: has 2 fields, and the header 5; \
                    line 8: repeats an earlier line's job";
    assert_eq!(read(export.as_bytes()).unwrap(), expected);
}

#[test]
fn an_ambiguous_file_is_refused_with_the_cause() {
    let cases = [
        (
            "Submit,Elapsed,NCPUS\n01/02/2024 10:00,00:01:00,1",
            "line 2: `01/02/2024 10:00` could have the day or the month first",
        ),
        (
            "Submit,Elapsed,NCPUS\n13/02/2024 10:00,0:1,1\n02/13/2024 10:00,0:1,1",
            "line 3: `02/13/2024 10:00` has day and month the other way",
        ),
        ("Submit|NCPUS|Elapsed|NCPUS\n", "line 1: two columns are called ncpus"),
        ("JobID|Start|End|NCPUS\n", "line 1: the header lacks Submit"),
        ("1|2024-02-13T10:00:00|00:01:00|4\n", "is neither in the Standard Workload Format nor"),
        ("PK\u{3}\u{4}\0\0", "is not text"),
        ("", "has no usable job"),
    ];
    for (export, cause) in cases {
        let error = read(export.as_bytes()).unwrap_err();
        assert!(error.starts_with(cause), "{error}");
    }
}

#[test]
fn the_standard_workload_format_plain_or_gzipped() {
    let log = "; Version: 2.2\n; UnixStartTime: 749458803\n\
               1  10 -1 600  4 -1 -1 -1 -1 2097152 1 1 1 -1 -1 -1 -1 -1\n\
               2 100 -1  60 -1 -1 -1 64 -1      -1 1 1 1 -1 -1 -1 -1 -1\n\
               3 100 -1  -1  1 -1 -1 -1 -1      -1 5 1 1 -1 -1 -1 -1 -1\n\
               4 100 -1\n";
    let expected = "+0 4c 8192m 0g 600s; +90 64c 0m 0g 60s; line 5: its run time is unknown; line 6: has 3 fields, not 18";
    assert_eq!(read(log.as_bytes()).unwrap(), expected);

    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(log.as_bytes()).unwrap();
    let packed = packer.finish().unwrap();
    assert_eq!(read(&packed).unwrap(), expected);
    assert!(read(&packed[..packed.len() - 12]).unwrap_err().starts_with("cannot be read"));
}

#[test]
fn jobs_have_the_owners_that_the_history_names() {
    let owner = |text: &str| JobOwner::clone(&Trace::parse(text).unwrap().jobs[0].owner);
    let export = "Submit|Elapsed|NCPUS|UID|User|Account|QOS\n1707818400|1:00|1|7|ann|bio|long";
    let ann =
        JobOwner { user: "ann".into(), account: Some("bio".into()), qos: Some("long".into()) };
    assert_eq!(owner(export), ann);
    assert_eq!(owner(&export.replace("ann", "")).user, "7");
    assert_eq!(owner("1 0 -1 60 1 -1 -1 -1 -1 -1 1 12 3 -1 -1 -1 -1 -1").user, "12");
    assert_eq!(owner("1 0 -1 60 1 -1 -1 -1 -1 -1 1 -1 3 -1 -1 -1 -1 -1").user, "");
}

proptest! {
    #[test]
    fn a_log_gives_back_the_jobs_written_into_it(jobs in prop::collection::vec((0..9999_u64, 1..999_u64, "[ \t]{1,3}"), 1..8)) {
        let line = |(runtime, cores, gap): &(u64, u64, String)| format!("1 0 -1 {runtime} {cores}{}\n", " -1".repeat(13)).replace(' ', gap);
        let expected: Vec<_> = jobs.iter().map(|(runtime, cores, _)| format!("+0 {cores}c 0m 0g {runtime}s")).collect();
        prop_assert_eq!(read(jobs.iter().map(line).collect::<String>().as_bytes()), Ok(expected.join("; ")));
    }

    #[test]
    fn every_row_is_a_job_a_step_or_reported(rows in prop::collection::vec("[0-9a-zé:/TKGc=,.+ -]{0,12}(\\|[0-9:/TKG=,. -]{1,20}){2,5}", 0..8)) {
        let mut trace = Trace::default();
        let text = format!("NCPUS|Submit|Elapsed|ReqMem\n{}", rows.join("\n"));
        if sacct::read(table::Table::find(&text, sacct::is_header).unwrap(), &mut trace).is_ok() {
            let with_content = rows.iter().filter(|row| row.contains(char::is_alphanumeric)).count();
            prop_assert_eq!(trace.jobs.len() + trace.skipped.len(), with_content);
        }
    }
}
