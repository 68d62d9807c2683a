//! Which of the pool's collectors is asked, and what a collector says of itself.

use std::sync::atomic::Ordering;
use std::time::Duration;

use dronekeeper_api::{Command, Executor, Name, ReadError};

use super::Pool;
use crate::table::{self, Cell, free_text};

const DEFAULT_PORT: &str = "9618";

/// The collector that all queries of one read go to, if it has to be named.
///
/// Left to itself, each of HTCondor's commands picks one of the pool's collectors at random. The
/// nodes could then come from one that has just started, and the age from one that has not.
#[derive(Clone)]
pub(super) struct Collector(Option<String>);

/// What a collector says of itself.
pub(super) struct SelfReport {
    /// How long the collector has run. A collector that has just started knows no node yet, and its
    /// answers give no other sign of that.
    pub(super) age: Duration,
    /// Where it can be reached, as [`addresses`] spells that.
    pub(super) addresses: Vec<Name>,
}

impl Collector {
    pub(super) fn command(&self, command: Command) -> Command {
        command.args(self.0.iter().flat_map(|pool| ["-pool", pool]))
    }

    pub(super) fn status(&self) -> Command {
        self.command(Command::read("condor_status"))
    }

    /// A query of all users' jobs at one schedd.
    pub(super) fn queue(&self, schedd: &str) -> Command {
        self.command(Command::read("condor_q")).args(["-name", schedd, "-allusers"])
    }

    pub(super) async fn report(&self, executor: &dyn Executor) -> Result<SelfReport, ReadError> {
        let columns = [
            "int(StatsLifetime ?: MonitorSelfAge)".into(),
            free_text("Machine"),
            free_text("MyAddress"),
        ];
        let parse = |cells: &[Cell<'_>]| {
            let &[age, machine, address] = cells else { return None };
            let by_number = addresses(&address.text().unwrap_or_default()).next();
            let port = by_number.as_ref().and_then(|it| Some(it.rsplit_once(':')?.1));
            let by_name = machine.text().zip(port).map(|(host, port)| format!("{host}:{port}"));
            let by_name = by_name.and_then(|it| addresses(&it).next());
            Some((Duration::from_secs(age.number().unwrap_or(0)), [by_number, by_name]))
        };
        let query = self.status().args(["-collector"]);
        let (_, ads) = table::read(executor, query, &columns, parse).await?;
        Ok(SelfReport {
            age: ads.iter().map(|(age, _)| *age).min().unwrap_or_default(),
            addresses: ads.into_iter().flat_map(|(_, addresses)| addresses).flatten().collect(),
        })
    }
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty())
}

/// Each collector of a list such as `COLLECTOR_HOST`, as `host:port`.
pub(super) fn addresses(list: &str) -> impl Iterator<Item = Name> {
    entries(list).map(|entry| {
        let entry = entry.trim_start_matches('<').to_lowercase();
        let address = entry.split(['?', '>']).next().unwrap_or_default();
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        if has_port { address.into() } else { format!("{address}:{DEFAULT_PORT}").into() }
    })
}

impl Pool {
    /// The value of one of HTCondor's settings, where its commands run.
    pub(super) async fn setting(&self, name: &str) -> Result<String, ReadError> {
        let query = Command::read("condor_config_val").args([name]);
        let output = self.executor.run(&query).await?.successful(&query.program)?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// All of the pool's collectors, as HTCondor lists them.
    pub(super) async fn collector_list(&self) -> Result<String, ReadError> {
        match &self.config.pool {
            Some(pool) => Ok(pool.clone()),
            None => self.setting("COLLECTOR_HOST").await,
        }
    }

    /// Asks one collector after another, from the one that answered last, until one answers.
    pub(super) async fn ask_a_collector<T, Answer: Future<Output = Result<T, ReadError>>>(
        &self,
        ask: impl Fn(Collector) -> Answer,
    ) -> Result<(Collector, T), ReadError> {
        // Ignore a failure to list the collectors: the account may be allowed only certain
        // commands. HTCondor then picks the collector itself.
        let list = self.collector_list().await.unwrap_or_default();
        let mut collectors: Vec<_> = entries(&list).map(|it| Collector(Some(it.into()))).collect();
        if collectors.len() < 2 {
            collectors = vec![Collector(self.config.pool.clone())];
        }
        let (first, mut failures) = (self.last_collector.load(Ordering::Relaxed), Vec::new());
        for (place, collector) in
            collectors.iter().enumerate().cycle().skip(first).take(collectors.len())
        {
            match ask(collector.clone()).await {
                Ok(answer) => {
                    self.last_collector.store(place, Ordering::Relaxed);
                    return Ok((collector.clone(), answer));
                }
                Err(error) => failures.push(error),
            }
        }
        Err(failures.pop().unwrap_or(ReadError::Unavailable("there is no collector".to_owned())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collector_has_one_spelling() {
        let list = "CM.example.org, cm:9619?sock=a <192.0.2.1:9618?alias=cm>,[::1] [::1]:7\n";
        assert_eq!(
            addresses(list).collect::<Vec<_>>(),
            ["cm.example.org:9618", "cm:9619", "192.0.2.1:9618", "[::1]:9618", "[::1]:7"]
        );
    }
}
