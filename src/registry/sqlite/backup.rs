//! A backup's file: how to tell one, how to fill one from another database, and how to read one
//! into another.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::schema::APPLICATION_ID;

/// Whether the file is a registry that no manager has opened yet. A manager turns the write-ahead
/// log on, which SQLite notes in the header (<https://sqlite.org/fileformat.html>).
///
/// This process must have no connection to the file, as closing it drops all of SQLite's locks.
pub(in crate::registry) fn is_backup(file: &Path) -> bool {
    const WITHOUT_A_LOG: u8 = 1;
    let mut header = [0; 72];
    File::open(file).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header[18] == WITHOUT_A_LOG
        && header[68..] == APPLICATION_ID.to_be_bytes()
}

/// A new registry that is being filled row by row.
#[cfg(feature = "postgres")]
pub(in crate::registry) struct Draft(rusqlite::Connection);

#[cfg(feature = "postgres")]
impl Draft {
    pub(in crate::registry) fn begin(file: &Path) -> Result<Self, super::Fault> {
        let mut db = super::connect(file)?;
        super::schema::migrate(&mut db)?;
        db.execute_batch("PRAGMA journal_mode = DELETE; BEGIN")?;
        Ok(Self(db))
    }

    /// SQLite turns text into a number where the column asks for one.
    pub(in crate::registry) fn insert(
        &mut self,
        table: &str,
        row: &[Option<&str>],
    ) -> Result<(), super::Fault> {
        let insert = format!("INSERT INTO {table} VALUES ({})", vec!["?"; row.len()].join(", "));
        self.0.prepare_cached(&insert)?.execute(rusqlite::params_from_iter(row))?;
        Ok(())
    }

    pub(in crate::registry) fn finish(self) -> Result<(), super::Fault> {
        Ok(self.0.execute_batch("COMMIT")?)
    }
}

/// A backup whose rows are being copied into another database.
#[cfg(feature = "postgres")]
pub(in crate::registry) struct Source(rusqlite::Connection);

#[cfg(feature = "postgres")]
impl Source {
    /// Brings the file to the newest format, so it must be a copy.
    pub(in crate::registry) fn open(file: &Path) -> Result<Self, super::Fault> {
        let mut db = super::connect(file)?;
        super::schema::migrate(&mut db)?;
        Ok(Self(db))
    }

    /// The highest number that a step has ever had.
    pub(in crate::registry) fn last_step(&self) -> Result<i64, super::Fault> {
        let select = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'transitions'";
        Ok(self.0.query_row(select, [], |row| row.get(0))?)
    }

    /// Hands on the table's rows a page at a time, each page as a JSON array of objects.
    pub(in crate::registry) async fn for_each_page(
        &self,
        table: &str,
        mut visit: impl AsyncFnMut(String) -> Result<(), super::Fault>,
    ) -> Result<(), super::Fault> {
        use rusqlite::types::Value;

        let mut select = self.0.prepare(&format!("SELECT * FROM {table}"))?;
        let columns: Vec<String> = select.column_names().map(String::from).collect();
        let mut rows = select.query_map([], |row| {
            let cell = |(index, name): (usize, &String)| {
                let value: serde_json::Value = match row.get(index)? {
                    Value::Integer(number) => number.into(),
                    Value::Real(number) => number.into(),
                    Value::Text(text) => text.into(),
                    Value::Null | Value::Blob(_) => serde_json::Value::Null,
                };
                Ok((name.clone(), value))
            };
            columns
                .iter()
                .enumerate()
                .map(cell)
                .collect::<rusqlite::Result<serde_json::Map<_, _>>>()
        })?;
        loop {
            let page = rows.by_ref().take(5000).collect::<Result<Vec<_>, _>>()?;
            if page.is_empty() {
                return Ok(());
            }
            visit(serde_json::to_string(&page)?).await?;
        }
    }
}
