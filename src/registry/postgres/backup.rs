//! Copies the tables into an SQLite file, whose tables have the same columns, or out of one.

use std::path::Path;

use tokio_postgres::{Client, SimpleQueryMessage};

use super::connection::in_time;
use super::{Postgres, version};
use crate::registry::sqlite::{Draft, Source};
use crate::registry::{Fault, bill};

/// Each table, with the first format that has it.
const TABLES: [(&str, usize); 8] = [
    ("drones", 1),
    ("history", 1),
    ("transitions", 1),
    ("orders", 1),
    ("facts", 1),
    ("runs", bill::FIRST_FORMAT),
    ("charges", bill::FIRST_FORMAT),
    ("daily_costs", bill::FIRST_FORMAT),
];

/// Sinks keep their places by the steps' numbers, so those must go on from where they were.
const LAST_STEP: &str = "SELECT 'transitions', last_value FROM dronekeeper.transitions_number_seq";

pub(super) async fn copy(client: &Client, file: &Path) -> Result<(), Fault> {
    let mut draft = Draft::begin(file)?;
    in_time(client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")).await?;
    let format = version(client).await?;
    let tables = TABLES.iter().filter(|(_, first)| *first <= format);
    let sources = tables.map(|(table, _)| (*table, format!("TABLE dronekeeper.{table}")));
    let sources: Vec<_> =
        sources.chain([("sqlite_sequence", LAST_STEP.to_owned())]).rev().collect();
    for (table, source) in sources {
        let declare = format!("CLOSE ALL; DECLARE source CURSOR FOR {source}");
        in_time(client.batch_execute(&declare)).await?;
        // Page by page, as a year's history may not fit in memory.
        let mut has_more = true;
        while std::mem::take(&mut has_more) {
            for message in in_time(client.simple_query("FETCH 5000 FROM source")).await? {
                if let SimpleQueryMessage::Row(row) = message {
                    let values = (0..row.len()).map(|column| row.try_get(column));
                    draft.insert(table, &values.collect::<Result<Vec<_>, _>>()?)?;
                    has_more = true;
                }
            }
        }
    }
    in_time(client.batch_execute("COMMIT")).await?;
    draft.finish()
}

impl Postgres {
    /// Fills a registry that has never been used with all of a backup, or else with nothing.
    pub(in crate::registry) async fn fill_from(self, file: &Path) -> Result<(), Fault> {
        let (source, client) = (Source::open(file)?, &self.client);
        // The lock keeps a manager from taking the lead of a registry that is still being filled.
        in_time(client.batch_execute("BEGIN; LOCK dronekeeper.lease")).await?;
        let used = "SELECT FROM dronekeeper.lease WHERE epoch > 0 \
                    UNION ALL SELECT FROM dronekeeper.facts UNION ALL SELECT FROM dronekeeper.orders LIMIT 1";
        if in_time(client.query_opt(used, &[])).await?.is_some() {
            return Err(Fault::InUse);
        }
        for (table, _) in TABLES {
            let insert = format!(
                "INSERT INTO dronekeeper.{table} \
                 SELECT * FROM json_populate_recordset(NULL::dronekeeper.{table}, $1::text::json)"
            );
            let add =
                async |page: String| in_time(client.execute(&insert, &[&page])).await.map(drop);
            source.for_each_page(table, add).await?;
        }
        let count_on = "SELECT setval('dronekeeper.transitions_number_seq', $1::bigint + 1, false), \
                        setval('dronekeeper.orders_number_seq', max(number)) FROM dronekeeper.orders";
        in_time(client.execute(count_on, &[&source.last_step()?])).await?;
        in_time(client.batch_execute("COMMIT")).await
    }
}
