//! Who is in the Unix groups that partitions and reservations name, from `getent`.
//!
//! The controller asks its own host. The commands' host has the same users and groups as a rule, but
//! one that does not know a name proves nothing about it.

use std::collections::{BTreeSet, HashMap, HashSet};

use dronekeeper_api::{Command, Name};

#[derive(Default)]
pub(crate) struct Groups {
    asked_groups: BTreeSet<Name>,
    asked_users: BTreeSet<Name>,
    /// By name: a group's id, and the members that it lists.
    groups: HashMap<Name, (u32, HashSet<Name>)>,
    /// By user: the id of their primary group, which need not list them.
    primary: HashMap<Name, u32>,
}

/// `database` is `group` or `passwd`. Without `names`, `getent` would list all.
pub(crate) fn command(database: &str, names: &BTreeSet<Name>) -> Command {
    Command::read("getent").args(["--", database]).args(names.iter().map(Name::as_str))
}

/// 2 means that some of the names were not found.
pub(crate) fn has_answered(exit_code: i32) -> bool {
    matches!(exit_code, 0 | 2)
}

impl Groups {
    /// Takes the names that each [`command`] asked for, and its output.
    pub(crate) fn parse(
        (asked_groups, group_lines): (BTreeSet<Name>, &str),
        (asked_users, user_lines): (BTreeSet<Name>, &str),
    ) -> Self {
        let group = |line: &str| {
            let [name, _, id, members] = line.split(':').collect::<Vec<_>>().try_into().ok()?;
            Some((name.into(), (id.parse().ok()?, members.split(',').map(Name::new).collect())))
        };
        let user = |line: &str| {
            let mut fields = line.split(':');
            Some((fields.next()?.into(), fields.nth(2)?.parse().ok()?))
        };
        let groups = group_lines.lines().filter_map(group).collect();
        let primary = user_lines.lines().filter_map(user).collect();
        Self { asked_groups, asked_users, groups, primary }
    }

    pub(crate) fn has_asked_for(&self, groups: &BTreeSet<Name>, users: &BTreeSet<Name>) -> bool {
        groups.is_subset(&self.asked_groups) && users.is_subset(&self.asked_users)
    }

    /// Whether `user` is known to be in none of `groups`.
    pub(crate) fn is_in_none(&self, user: &str, groups: &[Name]) -> bool {
        let Some(primary) = self.primary.get(user) else { return false };
        let lacks_user =
            |(id, members): &(u32, HashSet<Name>)| id != primary && !members.contains(user);
        groups.iter().all(|group| self.groups.get(group).is_some_and(lacks_user))
    }
}
