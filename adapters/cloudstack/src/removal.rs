//! Destroys an instance together with the data disks that its deployment made. By itself,
//! CloudStack only detaches those.

use std::time::Duration;

use dronekeeper_api::Name;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::sleep;

use crate::api::Trouble;
use crate::{Accepted, CloudStack};

const JOB_POLL: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Volumes {
    #[serde(default)]
    volume: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    id: Name,
    name: String,
    #[serde(rename = "type")]
    kind: String,
    state: String,
    /// Such as `2026-01-31T12:00:00+0000`, which sorts as text.
    created: String,
}

impl Volume {
    /// Whether this is a data disk that was made together with `root`.
    ///
    /// A deployment makes `ROOT-7`, and then `DATA-7` or `DATA-7-1`, where 7 is the instance's
    /// number. A disk that was attached later has another name, or is older than the root disk.
    fn was_deployed_with(&self, root: &Self) -> bool {
        let number = self.name.strip_prefix("DATA-").and_then(|rest| rest.split('-').next());
        self.kind == "DATADISK"
            && number.is_some()
            && number == root.name.strip_prefix("ROOT-")
            && self.created >= root.created
    }
}

impl CloudStack {
    /// Fails if a new instance's data disks could not be deleted with it. This is checked whatever
    /// the options say, because a template can bring data disks of its own.
    pub(crate) async fn check_volume_rights(&self) -> Result<(), String> {
        if self.keeps_volumes {
            return Ok(());
        }
        let listed = self.api.call::<IgnoredAny>("listVolumes", [("page", "1"), ("pagesize", "1")]);
        let refusal = match (self.refused_deletion.get(), listed.await) {
            (Some(words), _) => format!("deleteVolume: {words}"),
            (None, Err(trouble)) if trouble.is_forbidden() => {
                format!("listVolumes: {}", trouble.words())
            }
            // Any other trouble is ignored here. The call that follows meets it too, and reports
            // it.
            (None, _) => return Ok(()),
        };
        Err(format!("data disks would stay behind, and keep_volumes is not set: {refusal}"))
    }

    pub(crate) async fn remove(&self, id: &str) -> Result<(), Trouble> {
        let disks = match self.own_disks(id).await {
            Err(trouble) if trouble.is_not_found() => Vec::new(),
            // The instance costs more than its disks, so destroy it even if we may not list them.
            Err(trouble) if trouble.is_forbidden() => {
                tracing::warn!(
                    "any data disks of {id} stay behind: listVolumes: {}",
                    trouble.words()
                );
                Vec::new()
            }
            disks => disks?,
        };
        // Our caller may drop this future at any point, which is harmless up to here. Once the
        // instance is being destroyed, its disks must be deleted too, or they would leak. So the
        // rest runs in a task of its own, which a drop does not stop.
        let (cloud, id) = (self.clone(), id.to_owned());
        let removal = tokio::spawn(async move { cloud.remove_with(&id, &disks).await });
        removal.await.unwrap_or_else(|error| std::panic::resume_unwind(Box::new(error)))
    }

    async fn remove_with(&self, id: &str, disks: &[Name]) -> Result<(), Trouble> {
        match self.expunge_or_destroy(id, disks).await {
            Err(trouble) if !disks.is_empty() && trouble.is_about_volumes() => {
                self.expunge_or_destroy(id, &[]).await?;
            }
            result => result?,
        }
        for disk in disks {
            if let Err(trouble) = self.delete_if_left(disk).await {
                let (is_forbidden, words) = (trouble.is_forbidden(), trouble.words());
                tracing::warn!("the data disk {disk} of {id} stays behind: {words}");
                if is_forbidden {
                    self.refused_deletion.get_or_init(|| words);
                }
            }
        }
        Ok(())
    }

    async fn volumes(&self, key: &str, id: &str) -> Result<Vec<Volume>, Trouble> {
        Ok(self.api.call::<Volumes>("listVolumes", [(key, id)]).await?.volume)
    }

    async fn own_disks(&self, id: &str) -> Result<Vec<Name>, Trouble> {
        if self.keeps_volumes {
            return Ok(Vec::new());
        }
        let all = self.volumes("virtualmachineid", id).await?;
        let root = all.iter().find(|volume| volume.kind == "ROOT");
        let own = all.iter().filter(|disk| root.is_some_and(|root| disk.was_deployed_with(root)));
        Ok(own.map(|disk| disk.id.clone()).collect())
    }

    /// Expunges the instance if so configured, and merely destroys it if the cloud refuses that.
    /// Each release has its own words and codes for that refusal, so any error answer counts as
    /// one.
    async fn expunge_or_destroy(&self, id: &str, disks: &[Name]) -> Result<(), Trouble> {
        match self.destroy(id, disks, self.expunges).await {
            Err(Trouble::Answered(..)) if self.expunges => self.destroy(id, disks, false).await,
            result => result,
        }
    }

    /// Destroys the instance, and waits for the job to end. The same job deletes the disks, so they
    /// go even if the manager stops before then.
    async fn destroy(&self, id: &str, disks: &[Name], expunge: bool) -> Result<(), Trouble> {
        let list = disks.join(",");
        let mut parameters = vec![("id", id)];
        parameters.extend(expunge.then_some(("expunge", "true")));
        parameters.extend((!disks.is_empty()).then_some(("volumeids", list.as_str())));
        let Accepted { jobid, .. } = self.api.call("destroyVirtualMachine", parameters).await?;
        loop {
            match self.api.job(&jobid).await {
                Ok(Some(result)) => return result,
                Ok(None) => sleep(JOB_POLL).await,
                Err(trouble) => return Err(trouble.lost()),
            }
        }
    }

    /// Deletes a disk that has outlived its instance. That happens when the destroying job fails
    /// half way, and always in releases before 4.12.
    async fn delete_if_left(&self, disk: &str) -> Result<(), Trouble> {
        let is_left = |volume: &Volume| matches!(volume.state.as_str(), "Allocated" | "Ready");
        match self.volumes("id", disk).await {
            Ok(found) if found.iter().any(is_left) => {
                self.api.call::<IgnoredAny>("deleteVolume", [("id", disk)]).await.map(drop)
            }
            Err(trouble) if !trouble.is_not_found() => Err(trouble),
            _ => Ok(()),
        }
    }
}
