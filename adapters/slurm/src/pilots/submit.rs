//! Submits a pilot, unless a probe with `sbatch --test-only` says that the host would refuse it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dronekeeper_api::{
    Command, Context, Executor, MachineRef, Mark, Name, Outcome, Output, RefusalKind, Time,
};
use dronekeeper_pilot::{environment, exports, tag};
use tokio::sync::Mutex;

use super::machine_type::PilotType;

/// For how many intervals a probe's result is reused. Each probe uses up a job id, and some of the
/// controller's time.
const PROBE_INTERVALS: u32 = 12;

/// By machine type and partition: when the last probe was, and the refusal if it led to one.
type Probes = BTreeMap<(Option<Name>, Name), (Time, Option<Outcome<Name>>)>;

pub(super) struct Submitter {
    site: Name,
    executor: Arc<dyn Executor>,
    probes: Mutex<Probes>,
    probe_every: Duration,
}

impl Submitter {
    pub(super) fn new(context: &Context<'_>, executor: Arc<dyn Executor>) -> Self {
        let (site, probe_every) = (context.name.clone(), context.interval * PROBE_INTERVALS);
        Self { site, executor, probes: Mutex::default(), probe_every }
    }

    /// Returns the job's id.
    pub(super) async fn submit(
        &self,
        mark: &Mark,
        pilot_type: &PilotType,
        place: Option<&Name>,
        machine: &MachineRef,
    ) -> Outcome<Name> {
        let partition = place.or(pilot_type.submit_to.first()).cloned().unwrap_or_default();
        let command = match self.sbatch(mark, pilot_type, &partition, machine) {
            Ok(command) => command,
            Err(refusal) => return refusal,
        };
        if let Some(refusal) = self.probe(&command, (machine.machine_type.clone(), partition)).await
        {
            return refusal;
        }
        let output = match self.executor.run(&command).await {
            Ok(output) => output,
            Err(error) => return error.into(),
        };
        // A site's own sbatch wrapper may print more than `id` or `id;cluster`.
        let stdout = String::from_utf8_lossy(&output.stdout);
        let id = stdout
            .lines()
            .rev()
            .filter_map(|line| line.trim().split(';').next())
            .find(|id| id.parse::<u32>().is_ok());
        match id.filter(|_| output.code == 0) {
            Some(id) => Outcome::Done(id.into()),
            None => {
                refusal(&output).unwrap_or_else(|| Outcome::Unknown(output.complaint("sbatch")))
            }
        }
    }

    fn sbatch(
        &self,
        mark: &Mark,
        pilot_type: &PilotType,
        partition: &str,
        machine: &MachineRef,
    ) -> Result<Command, Outcome<Name>> {
        let (hardware, variables) = (
            &machine.hardware,
            environment(pilot_type.walltime, &pilot_type.variables, mark, &self.site, machine),
        );
        // Of two options, sbatch takes the later. So the operator's options can override the job's
        // size, which comes before them, but not its partition, name or time limit.
        let sbatch = Command::submit("sbatch")
            .args(["--nodes=1", &format!("--mem={}M", hardware.memory.mib())]);
        let sbatch = match pilot_type.script.is_empty() {
            true => sbatch.args([
                "--ntasks=1",
                "--output=/dev/null",
                &format!("--cpus-per-task={}", hardware.cores),
            ]),
            false => sbatch.args([format!("--ntasks={}", hardware.cores)]),
        };
        let sbatch = sbatch
            .args(hardware.gres().map(|gres| format!("--gres={gres}")))
            .args(pilot_type.options(&pilot_type.sbatch_options))
            .args(["--parsable", "--no-requeue", &format!("--partition={partition}")])
            .args([
                format!("--job-name={}", tag(mark, &self.site, machine)),
                format!("--time={}", pilot_type.walltime.as_secs().div_ceil(60)),
            ]);
        let Some(command) = &pilot_type.start_command else {
            // `--export` gets only the names, as it would split a value at a comma. The values go in
            // sbatch's own environment.
            let names: Vec<&str> = variables.iter().map(|(name, _)| name.as_str()).collect();
            return Ok(sbatch
                .args([format!("--export={}", names.join(","))])
                .args(&pilot_type.script)
                .envs(variables));
        };
        Ok(sbatch.args([format!("--wrap={}{command}", exports(&variables)?)]))
    }

    /// Returns a refusal if the host would refuse this job. A probe that fails refuses nothing. The
    /// lock is held throughout, so that a burst of launches shares one probe.
    ///
    /// The start that the probe predicts is ignored. Slurm puts it after all waiting jobs of at least
    /// the same priority, and so names hours for a job that backfill would start at once.
    async fn probe(&self, sbatch: &Command, key: (Option<Name>, Name)) -> Option<Outcome<Name>> {
        let mut probes = self.probes.lock().await;
        if let Some((_, verdict)) =
            probes.get(&key).filter(|(at, _)| Time::now().since(*at) < self.probe_every)
        {
            return verdict.clone();
        }
        let mut trial = sbatch.clone();
        // The option goes first, as sbatch passes whatever follows a script's name to the script.
        trial.args.insert(0, "--test-only".to_owned());
        let verdict = self.executor.run(&trial).await.ok().and_then(|output| refusal(&output));
        probes.insert(key, (Time::now(), verdict.clone()));
        verdict
    }
}

/// What a failure of `sbatch` means, if it certainly submitted nothing. In any other case there may
/// be a job, which would be leaked if the launch counted as refused.
fn refusal(output: &Output) -> Option<Outcome<Name>> {
    let said = output.stderr.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    let kind = match () {
        () if output.code == 0 => return None,
        // The controller may have taken the job, and only its reply been lost.
        () if says(&[
            "timed out",
            "socket",
            "communication",
            "zero bytes",
            "unexpected message",
            "header lengths",
            "insane message",
            "protocol",
            "unable to contact",
        ]) =>
        {
            return None;
        }
        () if says(&["violates accounting", "limit"]) => RefusalKind::OverQuota,
        () if says(&["permission denied", "invalid account", "invalid qos", "not permitted"]) => {
            RefusalKind::NotAuthorised
        }
        () if says(&["not available", "nodes are busy"]) => RefusalKind::NoCapacity,
        () if says(&[
            "submission failed",
            "allocation failure",
            "sbatch: error",
            "unrecognized option",
            "not found",
        ]) =>
        {
            RefusalKind::Invalid
        }
        () => return None,
    };
    Some(Outcome::refused(kind, &output.complaint("sbatch")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_reply_is_no_refusal() {
        let kind = |stderr: &str| {
            let output = Output {
                began: Time::default(),
                code: 1,
                stdout: Default::default(),
                stderr: stderr.to_owned(),
            };
            refusal(&output)
                .and_then(|outcome| outcome.problem())
                .map(|problem| problem.split(':').next().unwrap().to_owned())
        };
        let failed = "sbatch: error: Batch job submission failed: ";
        assert_eq!(kind(&format!("{failed}Socket timed out on send/recv operation")), None);
        assert_eq!(kind("Killed"), None);
        assert_eq!(
            kind(&format!("{failed}Job violates accounting/QOS policy")).unwrap(),
            "over quota"
        );
        assert_eq!(
            kind("allocation failure: Requested node configuration is not available").unwrap(),
            "no capacity"
        );
        assert_eq!(kind(&format!("{failed}Invalid partition name specified")).unwrap(), "refused");
    }
}
