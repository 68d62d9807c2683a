//! Drones are replaced when what they start with has changed.

use super::command_site::{RACK, launches, project};
use super::isolated;
use super::slurm::Slurm;
use crate::support::{Project, wait_until};

/// Leaves the drones as a release has stored them that knew only of a machine type's keys.
pub(super) fn forget_boot_digests(project: &Project) {
    let record = project.query("SELECT record FROM drones").remove(0);
    let hash = serde_json::from_str::<serde_json::Value>(&record).unwrap()["make"].clone();
    let (hash, db) =
        (hash.as_str().unwrap(), rusqlite::Connection::open(project.path("drones.db")).unwrap());
    db.execute(
        "UPDATE drones SET record = replace(record, ?1, ?2)",
        [hash, hash.split_once('+').unwrap().0],
    )
    .unwrap();
}

#[test]
fn changed_arguments_or_env_roll_the_drones_of_a_command_site_and_the_upgrade_does_not() {
    isolated(|| {
        let (slurm, project) =
            (Slurm::start(""), project("", "{type: utilisation, min_cores: 2}", RACK));
        let manager = project.start();
        wait_until("one serves", || project.count("available") == 1);
        assert!(manager.stop().success());
        forget_boot_digests(&project);
        project.edit("[./site, list]", "[./site, list, -v]");
        let manager = project.start();
        slurm.wait_for_cycles(10);
        assert_eq!(launches().len(), 1);

        let with_env = "type: command\n    executor: {type: local, env: {IMAGE: new}}";
        for (count, (old, new)) in
            (2..).zip([("[./site, launch]", "[./site, launch, -v]"), ("type: command", with_env)])
        {
            project.edit(old, new);
            manager.reload();
            wait_until("another has taken its place", || {
                launches().len() == count
                    && project.drones().len() == 1
                    && project.count("available") == 1
            });
        }
    });
}
