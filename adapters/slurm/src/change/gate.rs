//! Gives waiting jobs the drones' partition, or takes it away.
//!
//! Slurm can only replace a job's whole list of partitions. So the list is read just before, as the
//! job's owner may have changed it since the manager's last read.

use std::collections::HashMap;

use dronekeeper_api::{GateEdit, Outcome, ReadError, RefusalKind, is_plain_name};

use crate::client::Client;
use crate::edit::FirstFailure;
use crate::parse::job_partitions::WaitingJob;
use crate::parse::job_row::with_partition;

/// `scontrol` reads lines of a few thousand characters at most.
const TASKS_IN_A_LINE: usize = 100;

pub(crate) async fn edit(
    client: &Client,
    partition: &str,
    edits: &[GateEdit],
) -> Result<Vec<Outcome>, ReadError> {
    let mut ids: Vec<&str> = edits.iter().map(|edit| &*edit.job).collect();
    ids.sort_unstable();
    ids.dedup();
    let before = by_id(client.waiting_jobs(&ids).await?);
    // An array can have several groups, whose edits must not choose the same tasks.
    let mut counts = HashMap::<_, u64>::new();
    edits.iter().for_each(|it| *counts.entry((&*it.job, it.is_admitted)).or_default() += it.count);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&((job, is_admitted), _)| (is_admitted, job.parse::<u32>().ok()));
    let (mut failure, mut after) = (FirstFailure::default(), before.clone());
    // A busy controller can refuse one component of a heterogeneous job, which must not stay half done.
    for is_repeat in [false, true] {
        let lines = counts.iter().flat_map(|&((job, is_admitted), count)| {
            let mut parts = to_change(&after, job, partition, is_admitted);
            parts.retain(|part| !is_repeat || part.own_id.contains('+'));
            update_lines(parts, count, partition, is_admitted)
        });
        let lines: Vec<String> = lines.collect();
        if lines.is_empty() {
            break;
        }
        failure.note(client.scontrol_lines(&lines).await);
        // Slurm complains of a job that has just started, and makes some changes although it complains.
        after = by_id(client.waiting_jobs(&ids).await?);
    }
    let outcome = |edit: &GateEdit| {
        // The manager's own read lacks the comments while some job's text spoils its rows.
        let has_opted_out = |parts: &Vec<WaitingJob>| parts.iter().all(|part| part.has_opted_out);
        if edit.is_admitted && after.get(&*edit.job).is_some_and(has_opted_out) {
            return Outcome::refused(RefusalKind::Invalid, "its owner has opted out");
        }
        let [before, after] = [&before, &after].map(|jobs| {
            let left = to_change(jobs, &edit.job, partition, edit.is_admitted);
            left.iter()
                .map(|job| job.tasks.iter().map(ExactSizeIterator::len).sum::<usize>().max(1))
                .sum::<usize>()
        });
        match after == 0 || after < before {
            true => Outcome::Done(()),
            false => Outcome::refused(
                RefusalKind::Invalid,
                &failure
                    .or_refused("Slurm has left its partitions as they were")
                    .problem()
                    .unwrap_or_default(),
            ),
        }
    };
    Ok(edits.iter().map(outcome).collect())
}

fn by_id(jobs: Vec<WaitingJob>) -> HashMap<String, Vec<WaitingJob>> {
    let mut by_id = HashMap::<_, Vec<_>>::new();
    jobs.into_iter().for_each(|job| by_id.entry(job.id.clone()).or_default().push(job));
    by_id
}

/// The parts of a job that are not as wanted yet, and may be made so.
fn to_change<'a>(
    jobs: &'a HashMap<String, Vec<WaitingJob>>,
    id: &str,
    partition: &str,
    is_admitted: bool,
) -> Vec<&'a WaitingJob> {
    let may_change = |job: &&WaitingJob| {
        let has_it = job.partitions.split(',').any(|name| name == partition);
        match is_admitted {
            true => !has_it && !job.has_opted_out && !job.is_held,
            false => has_it && job.partitions != partition,
        }
    };
    jobs.get(id).into_iter().flatten().filter(may_change).collect()
}

/// The commands that change all components of a job, or `count` tasks of an array.
fn update_lines(
    parts: Vec<&WaitingJob>,
    count: u64,
    partition: &str,
    is_admitted: bool,
) -> Vec<String> {
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    let mut tasks: Vec<(u32, usize)> = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let all = part.tasks.iter().cloned().flatten().map(|task| (task, index));
        if is_admitted {
            tasks.extend(all.take(count))
        } else {
            tasks.extend(all.rev().take(count))
        }
    }
    tasks.sort_by_key(|&(task, _)| if is_admitted { task } else { !task });
    tasks.truncate(count);

    let mut lines = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let wanted = with_partition(&part.partitions, partition, is_admitted);
        // The line is read by `scontrol`, so it must hold nothing but names.
        if !wanted.split(',').chain(part.own_id.split('+')).all(is_plain_name) {
            continue;
        }
        let chosen: Vec<String> =
            tasks.iter().filter(|it| it.1 == index).map(|it| it.0.to_string()).collect();
        let of_array = chosen
            .chunks(TASKS_IN_A_LINE)
            .map(|tasks| format!("{}_[{}]", part.own_id, tasks.join(",")));
        let ids = of_array.chain(part.tasks.is_empty().then(|| part.own_id.clone()));
        lines.extend(ids.map(|id| format!("update JobId={id} Partition={wanted}")));
    }
    lines
}
