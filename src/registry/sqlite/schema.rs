//! The registry's format, and the steps from each version to the next.

use rusqlite::{Connection, TransactionBehavior};

use crate::registry::Fault;

/// "dron", in SQLite's header.
pub(super) const APPLICATION_ID: u32 = 0x6472_6f6e;

/// A released step never changes. A new format adds one.
const MIGRATIONS: [&str; 2] = [include_str!("schema-1.sql"), include_str!("schema-2.sql")];

/// The file's format, 0 if it is still empty.
pub(super) fn version(db: &Connection) -> Result<usize, Fault> {
    // One statement, so that it cannot see half of another process's first migration.
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                 FROM pragma_application_id, pragma_user_version";
    match db.query_row(query, [], |row| <(u32, u32, u32)>::try_from(row))? {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, found, _) if found as usize <= MIGRATIONS.len() => Ok(found as usize),
        (APPLICATION_ID, found, _) => {
            Err(Fault::Newer { found: found as usize, known: MIGRATIONS.len() })
        }
        _ => Err(Fault::Foreign),
    }
}

/// Brings the file to the newest format, all at once or not at all.
pub(super) fn migrate(db: &mut Connection) -> Result<(), Fault> {
    let steps = &MIGRATIONS[version(db)?..];
    // With a write-ahead log, no reader can hold up a commit. A restored backup has none yet.
    db.pragma_update(None, "journal_mode", "WAL")?;
    if steps.is_empty() {
        return Ok(());
    }
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    steps.iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}
