//! Finds out whether a file writes the day or the month first.

use dronekeeper_api::excerpt;

use super::Fault;
use super::values::{self, DateOrder};

/// One date with a day above 12 settles the whole file.
#[derive(Default)]
pub(super) struct Dates {
    order: Option<DateOrder>,
    /// About the first date that could be read in both ways.
    doubt: Option<Fault>,
}

impl Dates {
    pub(super) fn note(&mut self, line: u64, cell: &str) -> Result<(), Fault> {
        let ambiguous = |what| Fault::Ambiguous {
            line,
            cause: format!(
                "`{}` {what}; save times as 2024-02-01T12:00:00, as sacct prints them",
                excerpt(cell)
            ),
        };
        let shown = match values::open_date(cell) {
            Some((13.., ..=12)) => DateOrder::DayFirst,
            Some((..=12, 13..)) => DateOrder::MonthFirst,
            Some((first, second)) if first != second => {
                self.doubt
                    .get_or_insert_with(|| ambiguous("could have the day or the month first"));
                return Ok(());
            }
            _ => return Ok(()),
        };
        match *self.order.get_or_insert(shown) == shown {
            true => Ok(()),
            false => Err(ambiguous("has day and month the other way round than earlier dates")),
        }
    }

    /// How to read the dates so far. `None` while some could be read in both ways.
    pub(super) fn order(&self) -> Option<DateOrder> {
        self.order.or(self.doubt.is_none().then_some(DateOrder::DayFirst))
    }

    pub(super) fn finish(self) -> Result<(), Fault> {
        self.doubt.filter(|_| self.order.is_none()).map_or(Ok(()), Err)
    }
}
