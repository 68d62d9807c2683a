//! One change to the records of a list of nodes.

use dronekeeper_api::{Command, Name, is_plain_name};

/// The most nodes in one edit. It keeps a list of the longest names below Linux's limit of 128 KiB
/// for one argument.
pub(crate) const LIST_LENGTH: usize = 500;

#[derive(Debug)]
pub(crate) enum NodeEdit<'a> {
    State {
        nodes: Vec<&'a Name>,
        state: &'static str,
        reason: Option<&'a str>,
    },
    /// `addresses[i]` is that of `nodes[i]`.
    Addresses {
        nodes: Vec<&'a Name>,
        addresses: Vec<&'a Name>,
    },
    Comment {
        nodes: Vec<&'a Name>,
        comment: &'a str,
    },
    /// The `Key=Value` pairs of a `NodeName` line, as in slurm.conf.
    Create(Vec<String>),
    Delete(Vec<&'a Name>),
}

impl NodeEdit<'_> {
    /// An edit that tests our rights and changes nothing, as it names a node that does not exist.
    /// The controller checks the user before the name, so it complains of the name only to a user
    /// who may change nodes.
    pub(crate) fn harmless() -> Self {
        static NO_NODE: Name = Name::new_static("dronekeeper-no-such-node");
        Self::State { nodes: vec![&NO_NODE], state: "UNDRAIN", reason: None }
    }

    pub(crate) fn command(&self) -> Command {
        let scontrol = |verb: &str, nodes: &[&Name]| {
            Command::change("scontrol").args([verb, &list("NodeName", nodes.iter().copied())])
        };
        match self {
            Self::State { nodes, state, reason } => scontrol("update", nodes)
                .args([format!("State={state}")])
                .args(reason.map(|why| format!("Reason={why}"))),
            Self::Addresses { nodes, addresses } => {
                scontrol("update", nodes).args([list("NodeAddr", addresses.iter().copied())])
            }
            Self::Comment { nodes, comment } => {
                scontrol("update", nodes).args([format!("Comment={comment}")])
            }
            Self::Create(keys) => Command::change("scontrol").args(["create"]).args(keys),
            Self::Delete(nodes) => scontrol("delete", nodes),
        }
    }
}

/// Whether Slurm takes `name` for one node. It would read anything else as a list, a pattern or
/// every node, and so change nodes that are not ours.
pub(crate) fn is_one_node(name: &str) -> bool {
    is_plain_name(name) && !name.eq_ignore_ascii_case("all")
}

/// `key=a,b,c`.
pub(crate) fn list<'a>(key: &str, names: impl IntoIterator<Item = &'a Name>) -> String {
    format!("{key}={}", names.into_iter().map(Name::as_str).collect::<Vec<_>>().join(","))
}
