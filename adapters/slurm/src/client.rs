//! Every read of the cluster, and every edit that is sent to it.
//!
//! The client asks slurmrestd first, if there is one, and runs one of Slurm's commands if that fails
//! or cannot do the job. It owns the cache of the commands' output, and that of the settings.

use std::collections::BTreeSet;
use std::time::Duration;

use dronekeeper_api::{
    Command, ExecError, Executor, Name, NodeEnd, Outcome, Output, ReadError, RefusalKind, Signal,
    Snapshot, Time,
};
use dronekeeper_executor::Cached;
use parking_lot::Mutex;

use crate::edit::{
    NO_SUCH_NODE, NO_SUCH_RESERVATION, NodeEdit, ReservationEdit, done_despite, scontrol_outcome,
};
use crate::parse::accounting::{self, Accounting};
use crate::parse::admin_comments::{self, Commented};
use crate::parse::allocations::{self, Allocation};
use crate::parse::groups::{self, Groups};
use crate::parse::job_details::Answers;
use crate::parse::job_nodes::{self, JobNodes};
use crate::parse::job_partitions::{self, NO_SUCH_JOB, WaitingJob};
use crate::parse::killed_jobs::{self, LostNodes};
use crate::parse::licences::{self, Licences};
use crate::parse::nodes::{self, Ratio, SinfoParser};
use crate::parse::partitions::{self, Partitions};
use crate::parse::queue::{Lengths, Queue};
use crate::parse::records::{self, Records};
use crate::parse::reservations::{self, Reservations};
use crate::parse::rows::Rows;
use crate::parse::running_jobs::{self, RunningJob, SCANCEL_VARIABLES};
use crate::parse::settings::{self, LiveConfig, Settings};
use crate::parse::squeue::{self, SqueueParser};
use crate::parse::visibility::Hidden;
use crate::rest::Rest;

/// How long the settings are reused. They change only with an upgrade or a restart of the controller.
const SETTINGS_MAX_AGE: Duration = Duration::from_secs(600);
/// The same, if some of the settings could not be found out and had to be assumed.
const ASSUMED_SETTINGS_MAX_AGE: Duration = Duration::from_secs(30);

pub(crate) struct Client {
    executor: Cached,
    /// `--clusters=NAME`, if the operator gave it. Every command gets it.
    cluster_option: Option<String>,
    rest: Option<Rest>,
    burst_partition: Option<Name>,
    /// The last settings, and until when they may be reused.
    settings: Mutex<Option<(Settings, Time)>>,
    job_details: Mutex<Answers>,
    /// How large the last outputs of `squeue` and `sinfo` were.
    last_queue: Mutex<Lengths>,
    last_nodes: Mutex<usize>,
}

// The choice between slurmrestd and the commands.
impl Client {
    pub(crate) fn new(
        executor: Cached,
        cluster_option: Option<String>,
        rest: Option<Rest>,
        burst_partition: Option<Name>,
    ) -> Self {
        Self {
            executor,
            cluster_option,
            rest,
            burst_partition,
            settings: Mutex::default(),
            job_details: Mutex::default(),
            last_queue: Mutex::default(),
            last_nodes: Mutex::default(),
        }
    }

    pub(crate) fn has_rest(&self) -> bool {
        self.rest.is_some()
    }

    /// Empties the cache of the commands' output, so that the next read asks the controller.
    pub(crate) fn forget_reads(&self) {
        self.executor.forget_reads();
    }

    fn for_cluster(&self, mut command: Command) -> Command {
        command.args.splice(..0, self.cluster_option.clone());
        command
    }

    async fn run(&self, command: Command) -> Result<Output, ExecError> {
        self.executor.run(&self.for_cluster(command)).await
    }

    async fn read(&self, command: Command) -> Result<Output, ReadError> {
        let program = command.program.clone();
        self.run(command).await?.successful(&program)
    }

    pub(crate) async fn read_with<T>(
        &self,
        command: Command,
        parse: impl FnOnce(&str) -> T,
    ) -> Result<T, ReadError> {
        Ok(parse(&String::from_utf8_lossy(&self.read(command).await?.stdout)))
    }

    /// Hands on each row of a table as it comes, and returns when the read began.
    async fn stream_rows(
        &self,
        command: &Command,
        visit: impl FnMut(&str) -> Result<(), ReadError> + Send,
    ) -> Result<Time, ReadError> {
        let mut rows = Rows::new(visit);
        let output = self.executor.stream(command, &mut |piece| rows.feed(piece)).await?;
        let began = output.successful(&command.program)?.began;
        rows.finish().map(|()| began)
    }

    /// Reads `by_rest`, or else `by_command`: if slurmrestd fails, has failed lately, or answers
    /// `None` because it cannot tell. If both fail, the error names both causes.
    async fn read_either<T>(
        &self,
        by_rest: Option<impl Future<Output = Result<Option<T>, ReadError>>>,
        by_command: impl Future<Output = Result<T, ReadError>>,
    ) -> Result<T, ReadError> {
        let Some((rest, by_rest)) = self.rest.as_ref().zip(by_rest) else {
            return by_command.await;
        };
        if !rest.is_paused() {
            let answer = by_rest.await;
            rest.note_read(answer.as_ref().err());
            if let Ok(Some(found)) = answer {
                return Ok(found);
            }
        }
        by_command.await.map_err(|error| match rest.end_pause() {
            Some(failure) => ReadError::Unavailable(format!("{failure}; and {error}")),
            None => error,
        })
    }

    /// Makes an edit `by_rest`, or else by running `command`.
    ///
    /// The command follows a request only if slurmrestd cannot make such an edit, or has refused it.
    /// After an unknown outcome the edit may have been made, and the command would make it twice.
    async fn edit_either(
        &self,
        by_rest: Option<impl Future<Output = Option<Outcome>>>,
        command: Command,
    ) -> Outcome {
        let by_command = self.run_scontrol(command);
        let is_paused = self.rest.as_ref().is_some_and(Rest::is_paused);
        let Some(by_rest) = by_rest.filter(|_| !is_paused) else { return by_command.await };
        let answer = by_rest.await;
        // The cache empties itself when a command changes something, but knows nothing of requests.
        self.forget_reads();
        match answer {
            None => by_command.await,
            Some(Outcome::Refused(refusal)) => match by_command.await {
                Outcome::Refused(other) => Outcome::refused(
                    refusal.kind,
                    &format!("{}; {}", refusal.message, other.message),
                ),
                outcome => outcome,
            },
            Some(outcome) => outcome,
        }
    }

    async fn run_scontrol(&self, command: Command) -> Outcome {
        self.run(command).await.map_or_else(Outcome::from, |output| scontrol_outcome(&output))
    }
}

// Reads.
impl Client {
    /// `options` and `filters` are for `sinfo`; the configuration allows no filters with slurmrestd.
    /// `signature` is how the reason of our own drains begins.
    pub(crate) async fn nodes(
        &self,
        options: &[String],
        filters: &[String],
        signature: &str,
        ratios: &[Ratio],
    ) -> Result<Snapshot, ReadError> {
        let by_rest = self.rest.as_ref().map(|rest| rest.nodes(signature, ratios));
        let by_sinfo = async {
            let mut parser = SinfoParser::new(signature, ratios, *self.last_nodes.lock());
            let command = self.for_cluster(nodes::command(options, filters));
            let began = self.stream_rows(&command, |row| parser.add(row)).await?;
            let (nodes, unfiltered) = (parser.into_nodes(), filters.is_empty());
            *self.last_nodes.lock() = nodes.len();
            Ok(Snapshot { began, unfiltered, nodes, ..Snapshot::default() })
        };
        self.read_either(by_rest, by_sinfo).await
    }

    /// When the read began, and all jobs. It fails if `PrivateData` may hide some of them.
    ///
    /// The cache is used only for a read that began at `since` or later.
    pub(crate) async fn queue(
        &self,
        settings: &Settings,
        since: Time,
    ) -> Result<(Time, Queue), ReadError> {
        let by_squeue = async {
            settings.hidden_jobs.check_commands()?;
            let mut settings = settings.clone();
            loop {
                match (self.squeue(&settings, since).await, settings.with_less_text()) {
                    (Err(ReadError::Unreadable(_)), Some(fewer)) => settings = fewer,
                    (read, _) => return read,
                }
            }
        };
        let rest = self.rest.as_ref().filter(|_| !settings.hidden_jobs.from_rest);
        let (began, mut queue) =
            self.read_either(rest.map(|rest| rest.queue(settings)), by_squeue).await?;
        self.add_job_details(&mut queue, settings).await;
        Ok((began, queue))
    }

    async fn squeue(&self, settings: &Settings, since: Time) -> Result<(Time, Queue), ReadError> {
        let mut parser = SqueueParser::new(Time::now(), settings, *self.last_queue.lock());
        let command = self.for_cluster(squeue::command(settings));
        self.executor.forget_if_before(&command, since).await;
        let began = self.stream_rows(&command, |row| parser.add(row)).await?;
        let queue = parser.into_queue();
        *self.last_queue.lock() = queue.lengths();
        Ok((began, queue))
    }

    /// If `scontrol` fails, the jobs keep the requests that were guessed for them.
    async fn add_job_details(&self, queue: &mut Queue, settings: &Settings) {
        let now = Time::now();
        let command = self.job_details.lock().ask(queue, now);
        if let Some(command) = command {
            // It also exits with an error if one of the jobs has just gone.
            let output = self.run(command).await.ok();
            let output = output.filter(|output| output.code == 0 || !output.stdout.is_empty());
            let text = output.as_ref().map(|output| String::from_utf8_lossy(&output.stdout));
            self.job_details.lock().note(text.as_deref(), now);
        }
        self.job_details.lock().apply(queue, settings);
    }

    /// Never from the cache. It fails if `PrivateData` may hide some jobs.
    pub(crate) async fn job_nodes(&self) -> Result<JobNodes, ReadError> {
        let hidden = self.settings().await?.hidden_jobs;
        let by_squeue = async {
            hidden.check_commands()?;
            self.forget_reads();
            self.read_with(job_nodes::command(), job_nodes::parse).await
        };
        let rest = self.rest.as_ref().filter(|_| !hidden.from_rest);
        self.read_either(rest.map(Rest::job_nodes), by_squeue).await
    }

    /// Those of these jobs that still wait. Never from the cache, and never from slurmrestd, which
    /// cannot be asked for a list of jobs.
    pub(crate) async fn waiting_jobs(&self, ids: &[&str]) -> Result<Vec<WaitingJob>, ReadError> {
        self.read_jobs(job_partitions::command(ids), job_partitions::parse).await
    }

    /// The comments of those of these jobs that have not ended. Likewise never from the cache.
    pub(crate) async fn admin_comments(&self, ids: &[&str]) -> Result<Vec<Commented>, ReadError> {
        self.read_jobs(admin_comments::command(ids), admin_comments::parse).await
    }

    async fn read_jobs<T>(
        &self,
        command: Command,
        parse: fn(&[u8]) -> Result<Vec<T>, ReadError>,
    ) -> Result<Vec<T>, ReadError> {
        self.forget_reads();
        match self.run(command).await? {
            output if output.stderr.contains(NO_SUCH_JOB) => Ok(Vec::new()),
            output => parse(&output.successful("squeue")?.stdout),
        }
    }

    /// The jobs that have ended within the last `span`, according to the accounting.
    pub(crate) async fn ended_jobs(&self, span: Duration) -> Result<Vec<Allocation>, ReadError> {
        self.read_with(allocations::sacct_command(span), allocations::parse_sacct).await
    }

    /// The ids of the failed jobs that were killed with these nodes' machines. Never from the cache.
    pub(crate) async fn killed_jobs(&self, lost: &LostNodes<'_>) -> Result<Vec<String>, ReadError> {
        self.forget_reads();
        match self.run(killed_jobs::command()).await {
            // With slurmrestd alone no job can be requeued. That must not stop the node's removal.
            Err(ExecError::NotStarted { .. }) if self.has_rest() => Ok(Vec::new()),
            output => killed_jobs::parse(&output?.successful("squeue")?.stdout, lost),
        }
    }

    /// The running jobs whose time limits reach beyond the end of one of their nodes. Never from the
    /// cache.
    pub(crate) async fn jobs_beyond(
        &self,
        ends: &[NodeEnd],
    ) -> Result<BTreeSet<RunningJob>, ReadError> {
        self.forget_reads();
        match self.run(running_jobs::command()).await {
            // With slurmrestd alone, they are requeued when their node is set down.
            Err(ExecError::NotStarted { .. }) if self.has_rest() => Ok(BTreeSet::new()),
            output => running_jobs::parse(&output?.successful("squeue")?.stdout, ends, Time::now()),
        }
    }

    pub(crate) async fn partitions(&self) -> Result<Partitions, ReadError> {
        let by_rest = self.rest.as_ref().map(Rest::partitions);
        self.read_either(by_rest, self.partitions_in_full()).await
    }

    /// Makes the next read of the partitions ask the controller.
    pub(crate) async fn forget_partitions(&self) {
        self.executor.forget_if_before(&self.for_cluster(partitions::command()), Time::now()).await;
    }

    /// With the times of power saving, which are read only from `scontrol`.
    pub(crate) async fn partitions_in_full(&self) -> Result<Partitions, ReadError> {
        self.read_with(partitions::command(), partitions::parse).await
    }

    pub(crate) async fn records(&self) -> Result<Records, ReadError> {
        let by_scontrol = self.read_with(records::command(), records::parse);
        self.read_either(self.rest.as_ref().map(Rest::records), by_scontrol).await
    }

    pub(crate) async fn reservations(&self) -> Result<Reservations, ReadError> {
        let is_hidden = self.settings().await?.rest_lacks_reservations;
        let by_rest = self.rest.as_ref().filter(|_| !is_hidden).map(Rest::reservations);
        let by_scontrol = self.read_with(reservations::command(), reservations::parse);
        self.read_either(by_rest, by_scontrol).await
    }

    pub(crate) async fn licences(&self) -> Result<Licences, ReadError> {
        let by_scontrol = self.read_with(licences::command(), licences::parse);
        self.read_either(self.rest.as_ref().map(Rest::licences), by_scontrol).await
    }

    /// A failure of slurmrestd starts no pause here, as many servers do not offer the accounting.
    pub(crate) async fn accounting(&self, cluster: &str) -> Result<Accounting, ReadError> {
        let mut by_rest = String::new();
        if let Some(rest) = self.rest.as_ref().filter(|rest| !rest.is_paused()) {
            match rest.accounting(cluster).await {
                Ok(accounting) => return Ok(accounting),
                Err(failure) => by_rest = format!("{failure}; and "),
            }
        }
        // `sacctmgr` takes no `--clusters`.
        let read = async |command: Command| {
            let output = self.executor.run(&command).await?.successful(&command.program)?;
            Ok::<_, ReadError>(String::from_utf8_lossy(&output.stdout).into_owned())
        };
        let by_sacctmgr = async {
            let qos = read(accounting::qos_command()).await?;
            Ok(accounting::parse(&qos, &read(accounting::associations_command(cluster)).await?))
        };
        by_sacctmgr
            .await
            .map_err(|error: ReadError| ReadError::Unavailable(format!("{by_rest}{error}")))
    }

    /// Which of `users` are in which of `groups`, as far as the executor's host knows them.
    pub(crate) async fn groups(
        &self,
        groups: BTreeSet<Name>,
        users: BTreeSet<Name>,
    ) -> Result<Groups, ReadError> {
        let read = async |command: Command| {
            let output = self.executor.run(&command).await?;
            match groups::has_answered(output.code) {
                true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
                false => Err(ReadError::Unavailable(output.complaint(&command.program))),
            }
        };
        let group_lines = read(groups::command("group", &groups)).await?;
        let user_lines = read(groups::command("passwd", &users)).await?;
        Ok(Groups::parse((groups, &group_lines), (users, &user_lines)))
    }

    pub(crate) async fn live_config(&self) -> Result<LiveConfig, ReadError> {
        self.read_with(settings::config_command(), |text| LiveConfig(text.to_owned())).await
    }

    /// Whether `scontrol` cannot even be started, as where there is only slurmrestd.
    pub(crate) async fn lacks_scontrol(&self) -> bool {
        let output = self.run(Command::read("scontrol").args(["--version"])).await;
        matches!(output, Err(ExecError::NotStarted { .. }))
    }

    /// slurmrestd's release and API version, or `None` if no slurmrestd is configured.
    pub(crate) async fn describe_rest(&self) -> Option<Result<String, ReadError>> {
        Some(self.rest.as_ref()?.describe().await)
    }
}

// The settings.
impl Client {
    /// Only `scontrol` gives all settings, so here the commands come first. If they fail, slurmrestd
    /// gives the cluster's name and release, and the other settings stay as last known or assumed.
    pub(crate) async fn settings(&self) -> Result<Settings, ReadError> {
        let (now, cached) = (Time::now(), self.settings.lock().clone());
        let last = match cached {
            Some((settings, until)) if now < until => return Ok(settings),
            expired => expired.map(|(settings, _)| settings),
        };
        let (mut settings, mut is_assumed) = match (self.read_settings().await, &self.rest) {
            (Err(error), Some(rest)) => {
                let identity = rest.identity().await;
                let (cluster, release) = identity
                    .map_err(|failure| ReadError::Unavailable(format!("{failure}; and {error}")))?;
                let settings = Settings { cluster, ..last.unwrap_or_else(Settings::assumed) };
                (settings.with_release(&release)?, true)
            }
            (settings, _) => (settings?, false),
        };
        settings.burst_partition.clone_from(&self.burst_partition);
        if settings.hides_jobs || settings.hides_reservations {
            let by_commands = self.test_operator_rights().await;
            let by_rest = self.test_rest_rights(settings.slurm_user_name.as_deref()).await;
            let hidden = Hidden::from_tests(&by_commands, &by_rest);
            settings.hidden_jobs = if settings.hides_jobs { hidden } else { Hidden::default() };
            settings.rest_lacks_reservations = settings.hides_reservations && hidden.from_rest;
            is_assumed |= hidden.is_in_doubt;
        }
        let max_age = if is_assumed { ASSUMED_SETTINGS_MAX_AGE } else { SETTINGS_MAX_AGE };
        *self.settings.lock() = Some((settings.clone(), now + max_age));
        Ok(settings)
    }

    async fn read_settings(&self) -> Result<Settings, ReadError> {
        let config = self.live_config().await?;
        let parse = |version: &str| Settings::parse(&config, version);
        self.read_with(settings::version_command(), parse).await?
    }

    /// `Done` if the commands run as a Slurm operator or higher, who may change reservations and
    /// sees all jobs. The test updates a reservation that does not exist, and so changes nothing: the
    /// controller checks the user before the name.
    pub(crate) async fn test_operator_rights(&self) -> Outcome {
        let keys = ["ReservationName=dronekeeper-no-such-reservation", "Duration=1"];
        let outcome = self.scontrol("update", keys.map(String::from).into()).await;
        done_despite(NO_SUCH_RESERVATION, outcome)
    }

    /// `Done` if the token's user may change nodes, and so sees all jobs; or if there is no slurmrestd.
    async fn test_rest_rights(&self, slurm_user: Option<&str>) -> Outcome {
        let Some(rest) = &self.rest else { return Outcome::Done(()) };
        match rest.user().await {
            Ok(Some(user)) if user == "root" || Some(&*user) == slurm_user => Outcome::Done(()),
            _ => match rest.edit_nodes(&NodeEdit::harmless()).await {
                Some(outcome) => done_despite(NO_SUCH_NODE, outcome),
                None => Outcome::refused(RefusalKind::NotAuthorised, "it cannot be tried"),
            },
        }
    }
}

// Edits.
impl Client {
    pub(crate) async fn edit_nodes(&self, edit: NodeEdit<'_>) -> Outcome {
        let by_rest = self.rest.as_ref().map(|rest| rest.edit_nodes(&edit));
        self.edit_either(by_rest, edit.command()).await
    }

    /// If one edit fails, the others are still made.
    pub(crate) async fn edit_reservations(&self, edits: &[ReservationEdit]) -> Outcome {
        let Some(command) = ReservationEdit::command(edits) else { return Outcome::Done(()) };
        let by_rest = self.rest.as_ref().map(|rest| rest.edit_reservations(edits));
        self.edit_either(by_rest, command).await
    }

    /// Signals every process of these jobs. If `scancel` complains of one job, the others have still
    /// had the signal.
    pub(crate) async fn signal(&self, jobs: Vec<String>, signal: Signal) -> Outcome {
        let options = ["--full".to_owned(), format!("--signal={}", signal as u32)];
        let command = Command::change("scancel").args(options).args(jobs);
        match self.run(command.without_env(&SCANCEL_VARIABLES)).await {
            Ok(output) if output.code == 0 => Outcome::Done(()),
            Ok(output) => Outcome::Unknown(output.complaint("scancel")),
            Err(error) => error.into(),
        }
    }

    /// Runs one `scontrol` for several changes. If one fails, the others are still made.
    pub(crate) async fn scontrol_lines(&self, lines: &[String]) -> Outcome {
        self.run_scontrol(Command::change("scontrol").input(lines.join("\n") + "\n")).await
    }

    /// Makes a change that is never sent to slurmrestd.
    pub(crate) async fn scontrol(&self, verb: &str, args: Vec<String>) -> Outcome {
        self.run_scontrol(Command::change("scontrol").args([verb]).args(args)).await
    }
}
