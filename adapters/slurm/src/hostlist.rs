//! Slurm's host lists, such as `login,rack[1-2]n[01-03,07]`.

use dronekeeper_api::{Name, excerpt};

/// More than any cluster has, so that an absurd range is refused before it is expanded.
const MAX_HOSTS: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum HostlistError {
    #[error("`{}` is not a host list", excerpt(.0))]
    Malformed(String),
    #[error("`{}` names more than {MAX_HOSTS} hosts", excerpt(.0))]
    TooLong(String),
}

/// The names in `list`, in order.
pub(crate) fn expand(list: &str) -> Result<Vec<Name>, HostlistError> {
    let mut in_brackets = false;
    let ends_pattern = |c| {
        in_brackets = c == '[' || in_brackets && c != ']';
        (c == ',' || c == ' ') && !in_brackets
    };
    let mut hosts = Vec::new();
    for pattern in list.split(ends_pattern).filter(|pattern| !pattern.is_empty()) {
        hosts.extend(expand_pattern(pattern, MAX_HOSTS.saturating_sub(hosts.len()))?);
    }
    Ok(hosts)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<Name>, HostlistError> {
    let malformed = || HostlistError::Malformed(pattern.to_owned());
    let (mut stems, mut rest) = (vec![String::new()], pattern);
    while let Some((text, bracketed)) = rest.split_once('[') {
        let (ranges, after) = bracketed.split_once(']').ok_or_else(malformed)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let (Ok(first), Ok(last)) = (low.parse::<u64>(), high.parse::<u64>()) else {
                return Err(malformed());
            };
            let more = last.checked_sub(first).ok_or_else(malformed)?;
            if more >= (room / stems.len()).saturating_sub(numbers.len()) as u64 {
                return Err(HostlistError::TooLong(pattern.to_owned()));
            }
            if low.len() > 64 {
                return Err(malformed());
            }
            numbers.extend((first..=last).map(|number| format!("{number:00$}", low.len())));
        }
        let extend = |stem| numbers.iter().map(move |number| format!("{stem}{text}{number}"));
        stems = stems.iter().flat_map(extend).collect();
        rest = after;
    }
    if rest.contains(']') {
        return Err(malformed());
    }
    Ok(stems.into_iter().map(|stem| Name::new(stem + rest)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_brackets_and_lists() {
        let hosts = expand("login,r[1-2]n[09-10,7],aws-[0123456789]").unwrap();
        assert_eq!(hosts.join(" "), "login r1n09 r1n10 r1n7 r2n09 r2n10 r2n7 aws-0123456789");
    }

    #[test]
    fn absurd_and_broken_lists_are_refused() {
        for list in ["n[0-99999999999]", "a[1-2000]b[1-2000]", "n[3-1]", "n[1", "n]", "n[a]"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }
}
