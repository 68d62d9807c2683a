//! The tasks of an array, as Slurm writes them.

/// The number of tasks in `1,3,10-100:5%4`, and the throttle.
pub(super) fn parse_tasks(tasks: &str) -> Option<(u64, Option<u64>)> {
    let (ranges, throttle) = task_ranges(tasks)?;
    Some((ranges.into_iter().map(|range| range.len() as u64).sum(), throttle))
}

pub(super) type TaskRange = std::iter::StepBy<std::ops::Range<u32>>;

/// The tasks themselves, and the throttle.
pub(super) fn task_ranges(tasks: &str) -> Option<(Vec<TaskRange>, Option<u64>)> {
    let number = |text: &str| text.parse::<u32>().ok();
    let (ranges, throttle) = match tasks.split_once('%') {
        Some((ranges, throttle)) => {
            (ranges, Some(u64::from(number(throttle)?)).filter(|&limit| limit > 0))
        }
        None => (tasks, None),
    };
    let read_range = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        (first <= last && step > 0).then(|| (first..last.saturating_add(1)).step_by(step as usize))
    };
    Some((ranges.split(',').map(read_range).collect::<Option<_>>()?, throttle))
}
