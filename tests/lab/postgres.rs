//! A real PostgreSQL, which asks for a password.

use super::sh;

pub(super) const PASSWORD: &str = "hunter2";
pub(super) const URL: &str = "postgres://keeper:hunter2@127.0.0.1:5432/postgres";
const AS_POSTGRES: &str = "PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH \
                           setpriv --reuid postgres --regid postgres --init-groups";

pub(super) struct Postgres;

impl Postgres {
    pub(super) fn start() -> Self {
        sh(&format!(
            "install -d -o postgres pg /run/postgresql; echo {PASSWORD} >password
             {AS_POSTGRES} initdb --no-sync -U keeper --pwfile password --auth-host scram-sha-256 --auth-local trust pg"
        ));
        Self.control("start");
        Self
    }

    pub(super) fn control(&self, order: &str) {
        sh(&format!("{AS_POSTGRES} pg_ctl -D pg -l pg/log -m immediate -w {order} >/dev/null"));
    }

    /// Runs SQL, and returns a line for each row.
    pub(super) fn query(&self, sql: &str) -> Vec<String> {
        std::fs::write("/run/lab/query.sql", format!("SET search_path = dronekeeper;\n{sql}"))
            .unwrap();
        sh("psql -XAtq -v ON_ERROR_STOP=1 -U keeper -f query.sql postgres")
            .lines()
            .map(str::to_owned)
            .collect()
    }
}
