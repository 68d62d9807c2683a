//! The alarms about systems, machine types and the pool as a whole.

use dronekeeper_api::Time;

use super::{Report, Status, staying_cores};
use crate::planner::fleet::FleetEntry;
use crate::planner::limits::Limit;
use crate::planner::model::{Alarm, AlarmKind, MachineTypeId, SiteId, examples};
use crate::planner::reads::ReadStatus;

impl Status<'_> {
    pub(super) fn alarms(&self, now: Time) -> Vec<Alarm> {
        let (policy, warnings) = (self.policy, &self.reads.snapshot().warnings);
        let mut alarms = Vec::new();
        alarms.extend(self.staleness("the batch system", self.reads.batch_system(), now));
        alarms
            .extend(warnings.iter().map(|words| Alarm::new(AlarmKind::BatchSystem, words, words)));
        alarms.extend(policy.sites.keys().flat_map(|site| self.site_alarms(site, now)));
        alarms.extend(self.failing_machine_types(now));
        alarms.extend(self.backed_off_jobs(now));
        alarms.extend(policy.machine_types.keys().filter_map(|it| self.open_join(it)));
        alarms.extend(policy.machine_types.keys().filter_map(|it| self.undersized(it)));
        alarms.extend(policy.machine_types.keys().filter_map(|it| self.left_unknown(it)));
        alarms.extend(self.too_few_warm_drones());
        alarms.extend(self.pool_alarms());
        alarms.extend(self.money_alarms(now));
        alarms.extend(self.drone_alarms(now));
        alarms
    }

    /// Whether more systems are stale than `last` knows of.
    pub(crate) fn has_gone_stale(&self, last: &Report, now: Time) -> bool {
        let sites = self.policy.sites.keys().map(|site| self.reads.site(site));
        let systems = sites.chain([self.reads.batch_system()]);
        let stale = systems.filter_map(|reads| self.staleness("", reads, now));
        stale.count() > last.alarms.iter().filter(|alarm| alarm.kind == AlarmKind::Stale).count()
    }

    fn staleness(&self, system: &str, reads: &ReadStatus, now: Time) -> Option<Alarm> {
        let last = reads.last_good().unwrap_or(self.reads.started());
        let cause = match reads.failure() {
            Some(error) => error.to_string(),
            None if now.since(last) > self.policy.stale_after() => "no answer".to_owned(),
            None => return None,
        };
        let message = format!("the view of {system} is stale since {last}: {cause}");
        Some(Alarm::new(AlarmKind::Stale, system, &message))
    }

    fn site_alarms(&self, site: SiteId, now: Time) -> Vec<Alarm> {
        let name = format!("site {}", self.policy[site].name);
        let mut alarms = Vec::from_iter(self.staleness(&name, self.reads.site(site), now));
        for words in self.reads.warnings(site) {
            alarms.push(Alarm::new(AlarmKind::Site, words, &format!("{name}: {words}")));
        }
        if let strangers @ [_, ..] = self.reads.strangers(site) {
            let ids = examples(strangers);
            let message = format!("{name} lists {ids}: no drone ids of its own, so left alone");
            alarms.push(Alarm::new(AlarmKind::Stranger, &name, &message));
        }
        alarms
    }

    fn failing_machine_types(&self, now: Time) -> impl Iterator<Item = Alarm> {
        self.limits.breakers().iter().filter_map(move |(key, breaker)| {
            let retry_at = breaker.retry_at();
            let state = match breaker.is_open() {
                true => "keeps failing, so only probes are launched",
                // One or two failures are soon old news, even if nothing has been launched since.
                false if now > retry_at + self.policy.stale_after() => return None,
                false => "failed",
            };
            let next = (retry_at > now).then(|| format!("; next try from {retry_at}"));
            let message = format!("{key} {state}: {}{}", breaker.cause(), next.unwrap_or_default());
            Some(Alarm::new(AlarmKind::Failing, &key.to_string(), &message))
        })
    }

    fn backed_off_jobs(&self, now: Time) -> impl Iterator<Item = Alarm> {
        let policy = self.policy;
        self.demand.feedback().lessons.iter().filter_map(move |(_, lesson)| {
            let back_off = |id| Some((lesson.backed_off_until(id, policy)?, policy.full_name(id)));
            let all = policy.machine_types.keys().filter_map(back_off);
            let (ends, types): (Vec<_>, Vec<_>) = all.filter(|(until, _)| *until > now).unzip();
            let (job, request, until) = (&lesson.job, &lesson.request, ends.into_iter().min()?);
            let whose =
                if lesson.user.is_empty() { String::new() } else { format!("{}'s ", lesson.user) };
            let message = format!(
                "job {job} did not start on idle drones of {}; {whose}jobs like it ({request}) are \
                 backed off there until {until}",
                types.join(", ")
            );
            // Unlike jobs can be described alike, and their alarms must not be taken for one.
            Some(Alarm::new(AlarmKind::BackedOff, &format!("{request}, like job {job}"), &message))
        })
    }

    fn undersized(&self, machine_type: MachineTypeId) -> Option<Alarm> {
        let size = self.demand.feedback().node_sizes.of(machine_type, self.policy)?;
        let (name, declared) =
            (self.policy.full_name(machine_type), &self.policy[machine_type].hardware);
        let amounts = [
            (size.cores, declared.cores.into(), " cores"),
            (size.memory_mib, declared.memory.mib(), "MiB of memory"),
            (size.gpus, declared.gpus.into(), " GPUs"),
        ];
        let short = amounts.iter().filter(|(offered, declared, _)| offered < declared);
        let short: Vec<_> =
            short.map(|(has, declared, unit)| format!("{has}{unit}, not {declared}")).collect();
        let message = format!(
            "the nodes of {name} offer {}; jobs are packed by what they offer. Correct the machine type",
            short.join(", and ")
        );
        Some(Alarm::new(AlarmKind::Undersized, &name, &message))
    }

    /// A site has its chance to tell a size or a price with its first listing.
    fn left_unknown(&self, id: MachineTypeId) -> Option<Alarm> {
        self.reads.site(self.policy[id].site).last_good()?;
        let (kind, message) = self.policy.left_unknown(id)?;
        Some(Alarm::new(kind, &self.policy.full_name(id), &message))
    }

    fn too_few_warm_drones(&self) -> impl Iterator<Item = Alarm> {
        let shortfalls = self.demand_report.warm_shortfalls.iter();
        shortfalls.filter(|(_, limit)| !is_told_otherwise(limit)).map(|(name, limit)| {
            Alarm::new(
                AlarmKind::Warm,
                name,
                &format!("too few drones of {name} are warm: {limit}"),
            )
        })
    }

    fn open_join(&self, machine_type: MachineTypeId) -> Option<Alarm> {
        let (policy, open_joins) = (self.policy, self.limits.open_joins());
        let name = policy.full_name(machine_type);
        let what = match open_joins.limit(machine_type, policy) {
            Some(limit) => limit.to_string(),
            None if open_joins.has_joined_open(machine_type, policy) => {
                format!("a node of {name} was open to any job before its end was reserved")
            }
            None => return None,
        };
        let cure = "let its script add State=DRAIN or $DRONE_SLURMD_CONF to slurmd's --conf";
        let then = match policy[machine_type].joins_drained {
            true => "run `dronekeeper unpause`",
            false => "set joins_drained (JoinsDrained in TARDIS's file) to true",
        };
        Some(Alarm::new(AlarmKind::JoinedOpen, &name, &format!("{what}; {cure}, and then {then}")))
    }

    /// The alarms of which there can be only one, and which so need no subject.
    fn pool_alarms(&self) -> Vec<Alarm> {
        let mut alarms = Vec::new();
        let mut raise = |kind, message: &str| alarms.push(Alarm::new(kind, "", message));
        if let Some(problem) = self.placeholders.problem() {
            raise(AlarmKind::Placeholders, &format!("cannot keep placeholder nodes: {problem}"));
        }
        if let Some(problem) = self.tidying.problem() {
            let message = format!("cannot keep reservations and records in order: {problem}");
            raise(AlarmKind::Upkeep, &message);
        }
        if self.reads.is_registry_full() {
            let message = "the registry's disk is full, so nothing is launched; idle drones still \
                           end. Make room there";
            raise(AlarmKind::RegistryFull, message);
        }
        if let Some(limit) = self.what_keeps_the_pool_below_min_cores() {
            raise(AlarmKind::MinCores, &format!("the pool is below min_cores: {limit}"));
        }
        alarms
    }

    fn what_keeps_the_pool_below_min_cores(&self) -> Option<&Limit> {
        self.demand_report.shortfall.as_ref().filter(|limit| {
            let drones = self.fleet.entries().map(FleetEntry::drone);
            !is_told_otherwise(limit) && staying_cores(drones) < self.policy.pool.min_cores
        })
    }
}

/// A pause is the operator's own doing. A failing machine type has an alarm of its own, which does not
/// come and go with each try.
fn is_told_otherwise(limit: &Limit) -> bool {
    matches!(limit, Limit::Failing { .. } | Limit::Probing(_) | Limit::Paused(_))
}
