//! A submit description with `${Name}` or `$Name` for values, and `$$` for a dollar.

use std::collections::BTreeMap;

use dronekeeper_api::normalise_text;

/// Fills in the template. Any other `$`, as in `$(Cluster)`, is left for HTCondor. A `queue` line
/// is dropped, because we write our own.
pub(super) fn fill(template: &str, values: &BTreeMap<String, String>) -> Result<String, String> {
    let is_queue = |line: &str| {
        line.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("queue"))
            && !line.contains('=')
    };
    let mut filled = String::new();
    for (line, number) in normalise_text(template).lines().zip(1..) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_] | [_, "1"] if is_queue(line) => {}
            _ if is_queue(line) => {
                return Err(format!("line {number}: a drone is one job, so leave `queue` out"));
            }
            _ if line.trim_start().starts_with('#') => {}
            _ => {
                filled += &(fill_line(line, values)
                    .map_err(|why| format!("line {number}: {why}"))?
                    + "\n")
            }
        }
    }
    Ok(filled)
}

fn fill_line(line: &str, values: &BTreeMap<String, String>) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), line);
    while let Some((before, after)) = rest.split_once('$') {
        filled += before;
        let word = after
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .map_or(after, |end| &after[..end]);
        let (name, next) = match after.strip_prefix('{').and_then(|braced| braced.split_once('}')) {
            Some(braced) => braced,
            // Leave HTCondor's own macros, such as `$(Cluster)` and `$ENV(HOME)`, as they are.
            None if word.is_empty() || after[word.len()..].starts_with('(') => {
                filled.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            }
            None => after.split_at(word.len()),
        };
        let known = || values.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        filled += values.get(name).ok_or_else(|| format!("`{name}` is none of {}", known()))?;
        rest = next;
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_dollars_are_replaced() {
        let fill = |text| fill(text, &[("Cores".to_owned(), "8".to_owned())].into());
        assert_eq!(
            fill("\u{feff}a=${Cores}x $Cores\r\n# $Other\nb=$$(Cluster) $(Process) $ENV(A) $$$$(Arch) $\nQueue 1").unwrap(),
            "a=8x 8\nb=$(Cluster) $(Process) $ENV(A) $$(Arch) $\n"
        );
        assert_eq!(fill("\na=${Core}").unwrap_err(), "line 2: `Core` is none of Cores");
        assert!(fill("queue 2").is_err() && fill("queue a in (b, c)").is_err());
    }
}
