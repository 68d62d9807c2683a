//! Slurm's host lists, such as `login,rack[1-2]n[01-03,07]`.

use std::fmt::Write;
use std::ops::RangeInclusive;

use crate::{Name, excerpt};

/// More than any cluster has, so that an absurd range is refused before it is expanded.
const MAX_HOSTS: u64 = 1 << 20;
/// What DNS allows a whole name.
const MAX_LENGTH: usize = 253;

/// Text that cannot be expanded.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostlistError {
    /// A bracket is open, or holds something other than numbers and rising ranges.
    #[error("`{}` is not a host list", excerpt(.0))]
    Malformed(String),
    /// It names more hosts than any cluster has.
    #[error("`{}` names more than {MAX_HOSTS} hosts", excerpt(.0))]
    TooLong(String),
}

/// Numbers, padded with zeros to the width of the first.
struct Run {
    numbers: RangeInclusive<u64>,
    width: usize,
}

/// Each bracket with the text before it, and the text after the last.
struct Pattern<'a> {
    brackets: Vec<(&'a str, Vec<Run>)>,
    tail: &'a str,
}

/// The names in `list`, in Slurm's order.
pub fn expand(list: &str) -> Result<Vec<Name>, HostlistError> {
    let mut in_brackets = false;
    let ends_pattern = |c: char| {
        in_brackets = c == '[' || in_brackets && c != ']';
        (c == ',' || c.is_ascii_whitespace()) && !in_brackets
    };
    let texts = list.split(ends_pattern).filter(|text| !text.is_empty());
    let parse = |text| Pattern::parse(text).ok_or_else(|| HostlistError::Malformed(text.into()));
    let patterns: Vec<Pattern<'_>> = texts.map(parse).collect::<Result<_, _>>()?;
    if patterns.iter().map(Pattern::count).fold(0, u64::saturating_add) > MAX_HOSTS {
        return Err(HostlistError::TooLong(list.to_owned()));
    }
    Ok(patterns.iter().flat_map(Pattern::names).collect())
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let run = |range: &str| {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let numbers = number(low)?..=number(high)?;
            (!numbers.is_empty()).then_some(Run { numbers, width: low.len() })
        };
        let (mut brackets, mut tail, mut length) = (Vec::new(), text, 0);
        while let Some((before, bracketed)) = tail.split_once('[') {
            let (ranges, after) = bracketed.split_once(']')?;
            let runs: Vec<Run> = ranges.split(',').map(run).collect::<Option<_>>()?;
            length += before.len() + runs.iter().map(|run| run.width).max()?;
            brackets.push((before, runs));
            tail = after;
        }
        let mut plain = brackets.iter().map(|(before, _)| *before).chain([tail]);
        let is_sound = length + tail.len() <= MAX_LENGTH && !plain.any(|text| text.contains(']'));
        is_sound.then_some(Self { brackets, tail })
    }

    fn count(&self) -> u64 {
        let size = |run: &Run| (run.numbers.end() - run.numbers.start()).saturating_add(1);
        let sizes = self.brackets.iter().map(|(_, runs)| runs.iter().map(size));
        sizes.map(|sizes| sizes.fold(0, u64::saturating_add)).fold(1, u64::saturating_mul)
    }

    /// The names in Slurm's order: the last bracket varies fastest, and of the other brackets,
    /// oddly, the first does.
    fn names(&self) -> Vec<Name> {
        let spell = |(before, runs): &(&str, Vec<Run>)| -> Vec<String> {
            let numbers =
                runs.iter().flat_map(|run| run.numbers.clone().map(|number| (number, run.width)));
            numbers.map(|(number, width)| format!("{before}{number:0width$}")).collect()
        };
        let Some((last, leading)) = self.brackets.split_last() else {
            return vec![self.tail.into()];
        };
        let mut stems = vec![String::new()];
        for parts in leading.iter().map(spell) {
            let extend = |part| stems.iter().map(move |stem| format!("{stem}{part}"));
            stems = parts.iter().flat_map(extend).collect();
        }
        let (ends, tail) = (spell(last), self.tail);
        let finish = |stem| ends.iter().map(move |end| Name::new(format!("{stem}{end}{tail}")));
        stems.iter().flat_map(finish).collect()
    }
}

/// The list that [`expand`] turns into `names`, in their order, as `scontrol show hostlist` writes it.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    let mut groups: Vec<(&str, Vec<Run>)> = Vec::new();
    for name in names {
        let Some((stem, number, width)) = numbered(name) else {
            groups.push((name, Vec::new()));
            continue;
        };
        let run = Run { numbers: number..=number, width };
        match groups.last_mut().filter(|(last, runs)| *last == stem && !runs.is_empty()) {
            Some((_, runs)) => match runs.last_mut().filter(|last| last.goes_on_with(&run)) {
                Some(last) => last.numbers = *last.numbers.start()..=number,
                None => runs.push(run),
            },
            None => groups.push((stem, vec![run])),
        }
    }
    let write = |(stem, runs): &(&str, Vec<Run>)| {
        let ranges = runs.iter().map(Run::spell).collect::<Vec<_>>().join(",");
        if ranges.contains([',', '-']) {
            format!("{stem}[{ranges}]")
        } else {
            format!("{stem}{ranges}")
        }
    };
    groups.iter().map(write).collect::<Vec<_>>().join(",")
}

/// Sorts names as people count: `n9` before `n10`.
pub fn sort(names: &mut [Name]) {
    names.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
}

/// What [`sort`] goes by.
pub fn sort_key(name: &str) -> (&str, usize, u64) {
    numbered(name).map_or((name, 0, 0), |(stem, number, width)| (stem, width, number))
}

/// A name's stem, its last number, and how many digits that has.
fn numbered(name: &str) -> Option<(&str, u64, usize)> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, name[stem.len()..].parse().ok()?, name.len() - stem.len()))
}

impl Run {
    fn goes_on_with(&self, next: &Self) -> bool {
        let number = *next.numbers.start();
        let digits = number.checked_ilog10().unwrap_or(0) as usize + 1;
        self.numbers.end().checked_add(1) == Some(number) && self.width.max(digits) == next.width
    }

    fn spell(&self) -> String {
        let (first, last, width) = (self.numbers.start(), self.numbers.end(), self.width);
        let mut text = format!("{first:0width$}");
        if first != last {
            let _infallible = write!(text, "-{last:0width$}");
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn padding_brackets_and_lists() {
        let hosts = expand("login,r[1-2]n[09-10,7],aws-[0123456789]").unwrap();
        assert_eq!(hosts.join(" "), "login r1n09 r1n10 r1n7 r2n09 r2n10 r2n7 aws-0123456789");
        assert_eq!(compress(&hosts), "login,r1n[09-10,7],r2n[09-10,7],aws-0123456789");
    }

    #[test]
    fn absurd_and_broken_lists_are_refused() {
        let long = format!("{}[1-99999]", "n".repeat(9999));
        let absurd = ["n[0-18446744073709551615]", "a[1-2000]b[1-2000]", "a[1-999999],b[1-999999]"];
        for list in absurd.into_iter().chain([&long, "n[3-1]", "n[1", "n]", "]n[1]", "n[a]", "n[]"])
        {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    proptest! {
        #[test]
        fn what_is_compressed_expands_to_the_same(names in prop::collection::vec("[ab]0?[019]{0,2}", 0..12)) {
            let names: Vec<Name> = names.iter().map(Name::new).collect();
            prop_assert_eq!(expand(&compress(&names)), Ok(names));
        }
    }
}
