//! The ids of the jobs in a group.

use std::fmt::Write;

use ecow::EcoString;

/// Job ids in order. Each but the first comes with the number of jobs that it stands for, as an array's
/// id stands for many.
///
/// A queue can have a million, so they are kept as one text: a line for each, with a tab before any
/// count other than 1. No batch system has either character in its ids. A single id takes no allocation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobIds(EcoString);

impl From<&str> for JobIds {
    fn from(first: &str) -> Self {
        Self(first.into())
    }
}

impl JobIds {
    /// Adds an id at the end.
    pub fn push(&mut self, id: &str, count: u64) {
        self.0.push('\n');
        self.0.push_str(id);
        if count != 1 {
            // Writing to a string cannot fail.
            let _ = write!(self.0, "\t{count}");
        }
    }

    /// To be called once all are there.
    pub fn shrink_to_fit(&mut self) {
        if self.0.len() > EcoString::INLINE_LIMIT {
            self.0 = self.0.as_str().into();
        }
    }

    pub(crate) fn first(&self) -> &str {
        &self.0[..self.0.bytes().position(|byte| byte == b'\n').unwrap_or(self.0.len())]
    }

    /// Each id but the first, with its count.
    pub(crate) fn later(&self) -> impl Iterator<Item = (&str, u64)> + Clone {
        self.0.split('\n').skip(1).map(|line| match line.split_once('\t') {
            Some((id, count)) => (id, count.parse().unwrap_or(1)),
            None => (line, 1),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_counts_read_back() {
        let (mut ids, later) = (JobIds::from("41234567"), [("7", 1), ("8.0", 250), ("9", 1)]);
        later.iter().for_each(|(id, count)| ids.push(id, *count));
        ids.shrink_to_fit();
        assert_eq!((ids.first(), ids.later().collect()), ("41234567", later.to_vec()));
    }
}
