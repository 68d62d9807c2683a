//! The ids of the jobs in a group.

use std::fmt::Write;

/// Job ids in order, each with the number of jobs that it stands for. An array's id stands for many.
///
/// A queue can have a million, so they are kept as one text: a line for each, with a tab before any
/// count other than 1. No batch system has either character in its ids.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobIds(String);

impl JobIds {
    /// Adds an id at the end.
    pub fn push(&mut self, id: &str, count: u64) {
        self.0.push_str(id);
        if count != 1 {
            // Writing to a `String` cannot fail.
            let _ = write!(self.0, "\t{count}");
        }
        self.0.push('\n');
    }

    /// To be called once all are there.
    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }

    /// Each id with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> + Clone {
        self.0.lines().map(|line| match line.split_once('\t') {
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
        let (mut ids, all) = (JobIds::default(), [("7", 1), ("8.0", 250), ("9", 1)]);
        all.iter().for_each(|(id, count)| ids.push(id, *count));
        assert_eq!(ids.iter().collect::<Vec<_>>(), all);
    }
}
