//! Idle drones that are kept ready.

use super::command_site::{RACK, assert_nothing_is_left_nor_started_again, launches, project};
use super::isolated;
use super::slurm::Slurm;
use crate::support::wait_until;

#[test]
fn warm_drones_stand_beside_the_busy_ones_within_the_limits_and_go_after_hours() {
    isolated(|| {
        let slurm = Slurm::start("");
        // The hours around now, on the clocks of a zone that is far from this host's.
        let hour = jiff::Timestamp::now().in_tz("Pacific/Chatham").unwrap().hour();
        let hours = |from: i8| format!("{}:00-{}:00", (hour + from) % 24, (hour + from + 3) % 24);
        let warm = format!(
            "[{{machine_type: rack, idle: 2, when: '{}', time_zone: Pacific/Chatham}}]",
            hours(23)
        );
        let project = project(
            "",
            &format!("{{type: queue, idle_timeout: 1s, max_cores: 8, warm: {warm}}}"),
            RACK,
        );
        let manager = project.start();
        wait_until("two are ready", || project.count("available") == 2);
        slurm.wait_for_cycles(10);
        assert_eq!((launches().len(), project.count("available")), (2, 2));

        slurm.submit(1, "-c 2");
        wait_until("a third stands beside them", || project.count("available") == 3);
        slurm.submit(2, "-c 2");
        slurm.wait_until_all_run();
        wait_until("max_cores leaves room for one", || {
            project.count("available") == 4 && project.has_alarm("warm")
        });

        project.edit(&hours(23), &hours(6));
        manager.reload();
        slurm.release_jobs();
        slurm.assert_no_job_was_killed();
        assert_nothing_is_left_nor_started_again(&project, &slurm);
        assert_eq!(launches().len(), 4);
    });
}
