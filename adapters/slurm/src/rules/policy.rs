//! All that has been read of who may run where, and the questions that several rules ask of it.

use dronekeeper_api::{JobOwner, Name};

use crate::parse::accounting::Accounting;
use crate::parse::groups::Groups;
use crate::parse::partitions::Partitions;
use crate::parse::settings::Settings;

pub(crate) struct Policy<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) partitions: &'a Partitions,
    pub(crate) groups: &'a Groups,
    /// `None` if the cluster has none, or it could not be read.
    pub(crate) accounting: Option<&'a Accounting>,
    pub(crate) checks_accounts: bool,
    pub(crate) enforces_limits: bool,
}

impl Policy<'_> {
    /// Whether the owner is root or SlurmUser.
    pub(super) fn is_privileged(&self, owner: &JobOwner) -> bool {
        owner.user == "root" || self.settings.slurm_user_name.as_deref() == Some(&owner.user)
    }

    /// Whether a list of allowed groups is known to keep the owner out.
    pub(super) fn is_outside(&self, owner: &JobOwner, groups: &[Name]) -> bool {
        !groups.is_empty()
            && !self.is_privileged(owner)
            && self.groups.is_in_none(&owner.user, groups)
    }

    /// Whether the owner's account, or any above it, is one that `is_listed`. `None` if that is not known.
    pub(super) fn is_under(
        &self,
        owner: &JobOwner,
        is_listed: impl Fn(&str) -> bool,
    ) -> Option<bool> {
        let account = owner.account.as_ref().filter(|_| self.checks_accounts)?;
        if is_listed(account) {
            return Some(true);
        }
        let mut lineage = self.accounting?.lineage(account).peekable();
        lineage.peek()?;
        Some(lineage.any(|above| is_listed(&above.account)))
    }
}
