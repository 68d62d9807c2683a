//! The bill of a year. Its rows are written by SQL, in the form that the manager gives them.

use std::time::Instant;

use super::{OnDisk, benchmark, compare, show};
use crate::cli::manager::STEADY;
use crate::support::{Project, numbers};

/// Five million jobs of 1,000 users in 200 accounts, on four machine types. Each account uses each type
/// on each of the last 365 days, which gives as many daily sums as there can be.
const YEAR: &str = "
    WITH RECURSIVE jobs (n, day) AS (
        SELECT 0, 0 UNION ALL SELECT n + 1, (n + 1) * 365 / 5000000 FROM jobs LIMIT 5000000
    ), dated (n, day) AS (SELECT n, (unixepoch() / 86400 - 365 + day) * 86400000 FROM jobs)
    INSERT INTO charges
    SELECT day, printf('sim-%010x', n / 10), 'sim', 'type' || (n / 1000 % 4), n, 'user' || (n % 1000),
           'lab' || (n % 200), day, day + 3600000, 1.0, 1.5, 0.0, 0.25 FROM dated;
    INSERT INTO daily_costs
    SELECT 'account', day, account, site, machine_type, sum(used_core_hours), sum(core_hours), 0.0, sum(cost)
    FROM charges GROUP BY day, account, site, machine_type;
    INSERT INTO daily_costs
    SELECT 'user', day, user_name, site, machine_type, sum(used_core_hours), sum(core_hours), 0.0, sum(cost)
    FROM charges GROUP BY day, user_name, site, machine_type";

#[test]
#[ignore = "a benchmark"]
fn a_year_of_jobs() {
    benchmark(|| {
        let (project, registry) = (Project::new(&STEADY.replace("200", "4")), OnDisk::new());
        let manager = registry.start(&project);
        registry.wait_until_available(1);
        manager.stop();
        let file = registry.file();
        rusqlite::Connection::open(&file).unwrap().execute_batch(YEAR).unwrap();

        let seconds = |per| {
            let began = Instant::now();
            let bill =
                project.json(&["history", "--per", per, "--registry", file.to_str().unwrap()]);
            let seconds = began.elapsed().as_secs_f64();
            assert_eq!(numbers(&bill["usage"], "cost").iter().sum::<f64>(), 1_250_000.0);
            seconds
        };
        compare("A year of 5 million jobs: history --per account, s", seconds("account"), 2.0);
        show("A year of 5 million jobs: history --per user, s", seconds("user"));
        let size = std::fs::metadata(&file).unwrap().len();
        show("A year of 5 million jobs: the registry, MiB", (size >> 20) as f64);
    });
}
