use std::io::Write;

use proptest::prelude::*;

use super::*;

/// Each job's submit time from the first, cores, MiB, GPUs and run time; then the skipped lines.
fn read(bytes: &[u8]) -> Result<String, String> {
    read_in(bytes, &TimeZone::UTC)
}

fn parse(text: &str) -> Trace {
    Trace::parse(text.as_bytes(), &TimeZone::UTC).unwrap()
}

fn read_in(bytes: impl Read, zone: &TimeZone) -> Result<String, String> {
    let trace = Trace::parse(bytes, zone).map_err(|fault| fault.to_string())?;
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
    let owner = |text: &str| JobOwner::clone(&parse(text).jobs[0].owner);
    let export = "Submit|Elapsed|NCPUS|UID|User|Account|QOS\n1707818400|1:00|1|7|ann|bio|long";
    let ann =
        JobOwner { user: "ann".into(), account: Some("bio".into()), qos: Some("long".into()) };
    assert_eq!(owner(export), ann);
    assert_eq!(owner(&export.replace("ann", "")).user, "7");
    assert_eq!(owner("1 0 -1 60 1 -1 -1 -1 -1 -1 1 12 3 -1 -1 -1 -1 -1").user, "12");
    assert_eq!(owner("1 0 -1 60 1 -1 -1 -1 -1 -1 1 -1 3 -1 -1 -1 -1 -1").user, "");
}

fn ids(text: &str) -> String {
    parse(text).ids.join(" ")
}

/// In sacct's own widths: the id, and one further column of ten characters.
fn fixed(column: &str, rows: &[(&str, &str)]) -> String {
    let line = |[id, submit, elapsed, cores, last]: [&str; 5]| {
        format!("{id:<12} {submit:>19} {elapsed:>10} {cores:>10} {last:>10} \n")
    };
    let rule = line([12, 19, 10, 10, 10].map(|width| "-".repeat(width)).each_ref().map(|it| &**it));
    let row = |&(id, last): &_| line([id, "2024-02-13T10:00:00", "00:10:00", "8", last]);
    line(["JobID", "Submit", "Elapsed", "NCPUS", column])
        + &rule
        + &rows.iter().map(row).collect::<String>()
}

#[test]
fn a_value_that_sacct_has_cut_short_is_never_taken_for_whole() {
    let error = read(fixed("AllocTRES", &[("1", "billing=8+")]).as_bytes()).unwrap_err();
    assert!(error.starts_with("line 3: sacct has cut `billing=8+` short"), "{error}");
    assert!(error.ends_with("`sacct --parsable2`"), "{error}");

    let trace = parse(&fixed("Account", &[("1", "bio"), ("2", "astrophys+")]));
    assert_eq!((trace.cut_name("account").unwrap().line, trace.cut_name("user")), (4, None));
    assert_eq!(ids(&fixed("State", &[("1", "CANCELLED+")])), "1");
}

#[test]
fn steps_never_count_although_their_ids_are_cut_short() {
    let (job, step) = (("12345678_100", "main"), ("12345678_10+", ""));
    assert_eq!(ids(&fixed("State", &[job, step, step])), "12345678_100");
    // Tasks 1000 and 1001, each with a step.
    let long = ("12345678_10+", "main");
    assert_eq!(parse(&fixed("Partition", &[job, step, long, step, long, step])).jobs.len(), 3);
    let error = read(fixed("State", &[long, step]).as_bytes()).unwrap_err();
    assert!(error.contains("jobs cannot be told from their steps"), "{error}");
}

#[test]
fn a_number_with_a_dot_is_a_step_only_if_it_has_a_job() {
    let export = |ids: &[&str]| {
        let rows = ids.iter().map(|id| format!("{id}|1707818400|600.0|4.0\n"));
        format!("JobID|Submit|ElapsedRaw|NCPUS\n{}", rows.collect::<String>())
    };
    let steps: Vec<String> = (0..200).map(|step| format!("42.{step}")).collect();
    let all: Vec<&str> = ["42"].into_iter().chain(steps.iter().map(String::as_str)).collect();
    assert_eq!(ids(&export(&all)), "42");
    assert_eq!(ids(&export(&["1001.0", "1001.batch", "1001.0", "1001.1", "1002.0"])), "1001 1002");
    assert_eq!(
        ids(&export(&["1", "1.batch", "1.001", "1.100", "1.234.567"])),
        "1 1001 1100 1234567"
    );
    assert_eq!(ids(&export(&["7.1", "7.0", "7", "8_1", "8_1.0"])), "7 8_1");
}

#[test]
fn gpus_count_with_or_without_a_type() {
    let gpus = |allocated: &str, requested: &str| {
        let row = format!("1707818400|1:00|1|{allocated}|{requested}");
        let trace = parse(&format!("Submit|Elapsed|NCPUS|AllocTRES|ReqTRES\n{row}"));
        let gpus = &trace.jobs[0].shape.gpus;
        format!("{} {}", gpus.per_job, gpus.kind.as_deref().unwrap_or("any"))
    };
    assert_eq!(gpus("cpu=1,gres/gpu:a100=4", ""), "4 a100");
    assert_eq!(gpus("gres/gpu:a100=4,gres/gpu:t4=1,gres/gpumem=9", ""), "5 any");
    assert_eq!(gpus("gres/gpu:a100=4,gres/gpu=4", ""), "4 any");
    assert_eq!(gpus("gres/gpu:a100=4", "gres/gpu=4"), "4 any");
    assert_eq!(gpus("gres/gpu:a100=4,gres/gpu=4", "gres/gpu:a100=4,gres/gpu=4"), "4 a100");
}

#[test]
fn a_job_across_a_change_of_the_clocks_lasts_as_long_as_it_did() {
    let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let lasts = |start: &str, end: &str| {
        let export = format!("Submit|Start|End|NCPUS\n{start}|{start}|{end}|1");
        read_in(export.as_bytes(), &berlin).unwrap()
    };
    assert_eq!(lasts("2024-03-31T01:30:00", "2024-03-31T03:30:00"), "+0 1c 0m 0g 3600s");
    assert_eq!(lasts("2024-10-27T01:30:00", "2024-10-27T03:30:00"), "+0 1c 0m 0g 10800s");
    assert_eq!(lasts("2024-10-27T02:50:00", "2024-10-27T02:10:00"), "+0 1c 0m 0g 1200s");
}

/// Repeats a text for ever.
struct Endless(std::iter::Cycle<std::str::Bytes<'static>>);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        buffer.iter_mut().zip(&mut self.0).for_each(|(place, byte)| *place = byte);
        Ok(buffer.len())
    }
}

#[test]
fn an_endless_file_is_refused_once_it_is_plainly_of_no_use() {
    let cases = [
        ("", "x", "line 1 is longer than 1 MiB"),
        ("", "no history\n", "is neither in"),
        ("Submit,Elapsed,NCPUS\n\n\"", "x\n", "line 2 is longer than 1 MiB, or opens a quotation"),
        ("Submit|Elapsed|NCPUS\n", "a|b|c\n", "has no usable job; line 2: `a` is not a time"),
    ];
    for (start, rest, cause) in cases {
        let file = start.as_bytes().chain(Endless(rest.bytes().cycle()));
        let error = read_in(file, &TimeZone::UTC).unwrap_err();
        assert!(error.starts_with(cause), "{error}");
    }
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
        let text = Text::open(text.as_bytes()).unwrap();
        let table = table::Table::find(&text.head, sacct::is_header).unwrap();
        if sacct::read(&table, text, &TimeZone::UTC, &mut trace).is_ok() {
            let with_content = rows.iter().filter(|row| row.contains(char::is_alphanumeric)).count();
            prop_assert_eq!(trace.jobs.len() + trace.skipped.len(), with_content);
        }
    }
}
