//! The statements of one commit.

use rusqlite::{Connection, ToSql, params};

use crate::planner::Amounts;
use crate::registry::Fault;
use crate::registry::bill::{BillRows, DailyKey, DailyRow, RunRow};
use crate::registry::store::Writes;

pub(super) fn write(db: &Connection, writes: &Writes<'_>) -> Result<(), Fault> {
    let now = writes.now;
    let execute = |sql: &str, values: &[&dyn ToSql]| db.prepare_cached(sql)?.execute(values);
    for drone in writes.forgotten() {
        let drone = drone?;
        execute("DELETE FROM drones WHERE id = ?", params![drone.id])?;
        let values =
            params![drone.id, drone.site, drone.machine_type, drone.created, now, drone.record];
        execute("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)", values)?;
    }
    let mut store = db.prepare_cached("INSERT OR REPLACE INTO drones VALUES (?, ?, ?, ?, ?)")?;
    for drone in writes.changed() {
        let drone = drone?;
        store.execute(params![
            drone.id,
            drone.site,
            drone.machine_type,
            drone.state,
            drone.record
        ])?;
    }
    let mut note = db
        .prepare_cached("INSERT INTO transitions (drone, at, state, reason) VALUES (?, ?, ?, ?)")?;
    for step in writes.transitions() {
        note.execute(params![step.drone, now, step.state, step.reason])?;
    }
    for (name, value) in &writes.facts {
        execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", params![name, value])?;
    }
    for number in writes.orders_taken {
        execute("UPDATE orders SET taken = ? WHERE number = ?", params![now, number])?;
    }
    write_bill(db, &writes.bill)?;
    if let Some(limit) = writes.forget_before {
        execute(
            "DELETE FROM transitions WHERE at < ?1 AND drone IN (SELECT id FROM history WHERE ended < ?1)",
            params![limit],
        )?;
        execute("DELETE FROM history WHERE ended < ?", params![limit])?;
        execute("DELETE FROM orders WHERE taken < ?", params![limit])?;
        execute("DELETE FROM charges WHERE day < ?", params![limit])?;
        execute(
            "DELETE FROM daily_costs WHERE per IN ('account', 'user', 'none') AND day < ?",
            params![limit],
        )?;
    }
    Ok(())
}

fn write_bill(db: &Connection, bill: &BillRows<'_>) -> Result<(), Fault> {
    let execute = |sql: &str, values: &[&dyn ToSql]| db.prepare_cached(sql)?.execute(values);
    for RunRow { drone, started, job, record } in &bill.runs {
        match record {
            Some(record) => execute(
                "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?)",
                params![drone, started, job, record],
            )?,
            None => execute(
                "DELETE FROM runs WHERE drone = ? AND started = ? AND job = ?",
                params![drone, started, job],
            )?,
        };
    }
    for row in &bill.charges {
        let Amounts { used_core_hours, core_hours, gpu_hours, cost } = row.amounts;
        execute(
            "INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                row.day,
                row.drone,
                row.site,
                row.machine_type,
                row.job,
                row.user_name,
                row.account,
                row.started,
                row.ended,
                used_core_hours,
                core_hours,
                gpu_hours,
                cost
            ],
        )?;
    }
    for DailyRow { key: DailyKey { per, day, name, site, machine_type }, amounts } in &bill.daily {
        let (per, Amounts { used_core_hours, core_hours, gpu_hours, cost }) =
            (<&str>::from(per), amounts);
        execute(
            "INSERT INTO daily_costs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET
             used_core_hours = used_core_hours + ?6, core_hours = core_hours + ?7,
             gpu_hours = gpu_hours + ?8, cost = cost + ?9",
            params![per, day, name, site, machine_type, used_core_hours, core_hours, gpu_hours, cost],
        )?;
    }
    Ok(())
}
