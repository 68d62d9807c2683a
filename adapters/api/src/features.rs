//! What a job asks of a node's features.

use std::fmt;

use crate::Name;

/// A condition on a node's features.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Constraint {
    /// Any node will do.
    #[default]
    None,
    /// The node has this feature.
    Feature(Name),
    /// The node meets all of these.
    All(Vec<Constraint>),
    /// The node meets one of these.
    Any(Vec<Constraint>),
    /// All nodes of the job meet the same one of these.
    Same(Vec<Constraint>),
    /// At least this many nodes of the job meet the condition.
    Count(Box<Constraint>, u32),
}

impl Constraint {
    /// Whether a node with these features may be part of the job.
    pub fn admits(&self, features: &[Name]) -> bool {
        match self {
            Self::None | Self::Count(..) => true,
            Self::Feature(wanted) => features.contains(wanted),
            Self::All(parts) => parts.iter().all(|part| part.admits(features)),
            Self::Any(parts) | Self::Same(parts) => parts.iter().any(|part| part.admits(features)),
        }
    }

    /// The conditions that some number of the job's nodes must meet.
    pub fn counts(&self) -> Vec<(&Self, u32)> {
        match self {
            Self::Count(condition, nodes) => vec![(condition, *nodes)],
            Self::All(parts) => parts.iter().flat_map(Self::counts).collect(),
            _ => Vec::new(),
        }
    }

    /// The ways to meet the condition, each with its [`Same`](Self::Same) choice made.
    pub fn choices(&self) -> Vec<Self> {
        match self {
            Self::Same(options) => options.clone(),
            Self::All(parts) => {
                let Some(open) = parts.iter().position(|part| matches!(part, Self::Same(_))) else {
                    return vec![self.clone()];
                };
                let choose = |option| {
                    let mut parts = parts.clone();
                    parts[open] = option;
                    Self::All(parts)
                };
                parts[open].choices().into_iter().map(choose).collect()
            }
            _ => vec![self.clone()],
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |parts: &[Self], operator: &str| {
            parts.iter().map(Self::to_string).collect::<Vec<_>>().join(operator)
        };
        match self {
            Self::None => Ok(()),
            Self::Feature(name) => out.write_str(name),
            Self::All(parts) => out.write_str(&join(parts, "&")),
            Self::Any(parts) => write!(out, "({})", join(parts, "|")),
            Self::Same(parts) => write!(out, "[{}]", join(parts, "|")),
            Self::Count(condition, nodes) => write!(out, "{condition}*{nodes}"),
        }
    }
}
