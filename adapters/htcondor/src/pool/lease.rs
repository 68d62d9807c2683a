//! The manager's lease, as a generic ad in the collectors.

use std::time::Duration;

use dronekeeper_api::{Command, ExecError, Executor, Lease, Name, Outcome, ReadError, Time};

use super::Pool;
use super::collectors::Collector;
use crate::table::{self, Cell, free_text};

const ADVERTISE: &str = "condor_advertise";
/// How a shell exits when it cannot find a program.
const NOT_FOUND: i32 = 127;

impl Pool {
    pub(super) async fn read_leases(&self) -> Result<Vec<Lease>, ReadError> {
        // Filter out expired leases, as a collector clears old ads away only every quarter of an
        // hour. The collector evaluates this constraint itself, so only its own clock counts.
        let is_current = format!(
            r#"DronekeeperManager =?= "{}" && time() - LastHeardFrom <= ClassAdLifetime"#,
            self.manager
        );
        let columns = ["DronekeeperHolder", "DronekeeperRevision"].map(free_text);
        let parse = |cells: &[Cell<'_>]| {
            let &[holder, revision] = cells else { return None };
            Some(Lease { holder: holder.text()?, revision: revision.text()? })
        };
        let ask = |collector: Collector| {
            let query = collector.status().args(["-generic", "-constraint", &is_current]);
            table::read(&*self.executor, query, &columns, parse)
        };
        // Bypass the cache. Two managers that start together must each see the lease that the other
        // has just written.
        self.executor.forget_reads();
        let (_, (_, leases)) = self.ask_a_collector(ask).await?;
        Ok(leases)
    }

    pub(super) async fn write_lease(&self, holder: &Name, term: Duration) -> Outcome {
        let ad = [
            r#"MyType = "Generic""#.to_owned(),
            format!(r#"Name = "{}""#, self.ad_name(holder)),
            format!(r#"DronekeeperManager = "{}""#, self.manager),
            format!(r#"DronekeeperHolder = "{holder}""#),
            format!(r#"DronekeeperRevision = "{}""#, Time::now().as_millis()),
            format!("ClassAdLifetime = {}", term.as_millis().div_ceil(1000)),
        ];
        self.advertise("UPDATE_AD_GENERIC", &ad).await
    }

    pub(super) async fn delete_lease(&self, holder: &Name) -> Outcome {
        let name = self.ad_name(holder);
        let query = [
            r#"MyType = "Query""#.to_owned(),
            r#"TargetType = "Generic""#.to_owned(),
            format!(r#"Name = "{name}""#),
            format!(r#"Requirements = TARGET.Name =?= "{name}""#),
        ];
        self.advertise("INVALIDATE_ADS_GENERIC", &query).await
    }

    fn ad_name(&self, holder: &Name) -> String {
        format!("dronekeeper/{}/{holder}", self.manager)
    }

    /// Sends an ad to all of the pool's collectors.
    async fn advertise(&self, verb: &str, ad: &[String]) -> Outcome {
        let command = |program: &str| {
            let pool = self.config.pool.iter().flat_map(|pool| ["-pool", pool]);
            Command::change(program).args(pool).args([verb]).input(ad.join("\n") + "\n")
        };
        let mut result = self.executor.run(&command(ADVERTISE)).await;
        let is_missing = match &result {
            Ok(output) => output.code == NOT_FOUND,
            Err(error) => matches!(error, ExecError::NotStarted { .. }),
        };
        // `condor_advertise` is installed with the daemons, in a folder that is not on an ordinary
        // account's PATH.
        if is_missing && let Ok(folder) = self.setting("SBIN").await {
            result = self.executor.run(&command(&format!("{folder}/{ADVERTISE}"))).await;
        }
        match result {
            // The command fails if any collector is down. Reaching one collector is enough, as
            // leases are not read from a collector that is down either.
            Ok(output)
                if output.code == 0
                    || String::from_utf8_lossy(&output.stdout).contains("Sent 1 of 1") =>
            {
                Outcome::Done(())
            }
            Ok(output) => Outcome::Unknown(output.complaint(ADVERTISE)),
            Err(error) => error.into(),
        }
    }
}
