//! Parses `--constraint`, which Slurm reads strictly from left to right.

use dronekeeper_api::Constraint;

/// Bounds the parser's recursion, so that no job can overflow the stack. Slurm accepts far fewer.
const MAX_OPERATORS: usize = 256;
const OPERATORS: [char; 8] = ['&', ',', '|', '*', '(', ')', '[', ']'];

pub(crate) fn parse(mut text: &str) -> Option<Constraint> {
    if text.matches(OPERATORS).count() > MAX_OPERATORS {
        return None;
    }
    let constraint = expression(&mut text)?;
    text.is_empty().then_some(constraint)
}

fn expression(text: &mut &str) -> Option<Constraint> {
    let mut left = term(text)?;
    while let Some(operator) = take(text, &['&', ',', '|']) {
        left = match (operator, left, term(text)?) {
            ('|', Constraint::Any(parts), right) => Constraint::Any([parts, vec![right]].concat()),
            ('|', left, right) => Constraint::Any(vec![left, right]),
            (_, Constraint::All(parts), right) => Constraint::All([parts, vec![right]].concat()),
            (_, left, right) => Constraint::All(vec![left, right]),
        };
    }
    Some(left)
}

fn term(text: &mut &str) -> Option<Constraint> {
    let condition = match take(text, &['(', '[']) {
        Some('(') => expression(text).filter(|_| take(text, &[')']).is_some())?,
        Some(_) => match expression(text).filter(|_| take(text, &[']']).is_some())? {
            Constraint::Any(options) => Constraint::Same(options),
            counts => counts,
        },
        None => Constraint::Feature(word(text)?.into()),
    };
    Some(match take(text, &['*']) {
        Some(_) => Constraint::Count(Box::new(condition), word(text)?.parse().ok()?),
        None => condition,
    })
}

/// Consumes the next character, if it is among `wanted`.
fn take(text: &mut &str, wanted: &[char]) -> Option<char> {
    let first = text.chars().next()?;
    *text = text.strip_prefix(wanted)?;
    Some(first)
}

fn word<'a>(text: &mut &'a str) -> Option<&'a str> {
    let (word, rest) = text.split_at(text.find(OPERATORS).unwrap_or(text.len()));
    *text = rest;
    (!word.is_empty()).then_some(word)
}

#[cfg(test)]
mod tests {
    use dronekeeper_api::Name;

    use super::*;

    #[test]
    fn operators_bind_from_the_left() {
        let admits = |text: &str, features: &[&str]| {
            parse(text).unwrap().admits(&features.iter().map(Name::new).collect::<Vec<_>>())
        };
        assert!(admits("a&b|c", &["c"]) && admits("a&b|c", &["a", "b"]));
        assert!(!admits("a|b&c", &["a"]) && admits("a|b&c", &["a", "c"]));
        assert!(admits("a&(b|c)", &["a", "c"]) && !admits("a,b", &["a"]));
    }

    #[test]
    fn brackets_hold_choices_or_counts() {
        let shown = |choices: Vec<Constraint>| {
            choices.iter().map(Constraint::to_string).collect::<Vec<_>>()
        };
        assert_eq!(shown(parse("fast&[r1|r2]").unwrap().choices()), ["fast&r1", "fast&r2"]);
        let counted = parse("[(a|b)*1&c*2]").unwrap();
        let counts: Vec<_> = counted.counts().iter().map(|(of, n)| format!("{n} {of}")).collect();
        assert_eq!(counts, ["1 (a|b)", "2 c"]);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "a&", "(a", "a)", "[a|b)", "a*x", &"(".repeat(100_000)] {
            assert_eq!(parse(text), None);
        }
    }
}
