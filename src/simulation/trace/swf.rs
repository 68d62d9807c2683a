//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job, of
//! which -1 means unknown.

use std::time::Duration;

use dronekeeper_api::{JobOwner, JobShape, Need, Time, excerpt};

use super::text::{self, Text};
use super::{Entry, Fault, Trace};

const FIELDS: usize = 18;

fn is_record(line: &str) -> bool {
    let line = line.trim();
    !line.is_empty() && !line.starts_with([';', '#'])
}

/// A log's notes can fill all of `head`.
pub(super) fn is_swf(head: &[String]) -> bool {
    let is_sign = |line: &String| {
        line.trim_start_matches([';', ' ']).starts_with("Version:") || numbers(line).is_ok()
    };
    let is_note = |line: &String| line.trim_start().starts_with(';');
    head.iter().any(is_sign) || head.iter().any(is_note) && !head.iter().any(|it| is_record(it))
}

pub(super) fn read(text: Text<'_>, trace: &mut Trace) -> Result<(), Fault> {
    let mut start = None;
    for line in text::lines(text.after(0), 1) {
        let (number, line) = line?;
        if is_record(&line) {
            let start = *start.get_or_insert_default();
            trace.add(number, numbers(&line).and_then(|fields| job(&fields, start)))?;
        } else if let Some((_, seconds)) = line.split_once("UnixStartTime:") {
            let seconds = seconds.trim().parse::<u32>().ok();
            start = start.or(seconds.map(|seconds| Time::from_millis(i64::from(seconds) * 1000)));
        }
    }
    Ok(())
}

fn numbers(line: &str) -> Result<[f64; FIELDS], String> {
    let number = |word: &str| {
        let number = word.parse::<f64>().ok().filter(|number| number.abs() < 1e11);
        number.ok_or_else(|| format!("`{}` is not a number", excerpt(word)))
    };
    let numbers: Vec<f64> = line.split_whitespace().map(number).collect::<Result<_, _>>()?;
    numbers
        .try_into()
        .map_err(|found: Vec<f64>| format!("has {} fields, not {FIELDS}", found.len()))
}

fn job(fields: &[f64; FIELDS], start: Time) -> Result<Entry, String> {
    let [
        id,
        submitted,
        _,
        runtime,
        allocated,
        _,
        _,
        requested,
        time_limit,
        kib_each,
        status,
        user,
        group,
        ..,
    ] = *fields;
    let seconds = |value: f64| Duration::try_from_secs_f64(value).ok();
    if (2.0..=4.0).contains(&status) {
        return Err("is part of a job that has a line for the whole".to_owned());
    }
    let submitted = seconds(submitted).ok_or("its submit time is unknown")?;
    let runtime = seconds(runtime).ok_or("its run time is unknown")?;
    let processors = [allocated, requested].into_iter().find(|count| *count >= 1.0);
    let processors = processors.ok_or("its number of processors is unknown")?;
    let each = Need::new(1, (kib_each / 1024.0).ceil() as u64, 0);
    let time_limit = seconds(time_limit).filter(|limit| !limit.is_zero());
    let name = |number: f64| (number >= 0.0).then(|| number.to_string().into());
    Ok(Entry {
        id: id.to_string().into(),
        submitted: start + submitted,
        shape: JobShape { time_limit, ..JobShape::of_tasks(processors as u32, each) },
        owner: JobOwner { user: name(user).unwrap_or_default(), account: name(group), qos: None },
        runtime,
    })
}
