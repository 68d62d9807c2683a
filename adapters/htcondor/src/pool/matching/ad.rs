//! Splits a ClassAd into its attributes, and finds the names that each of them refers to.
//!
//! That is all that we understand of the language. The text is what HTCondor has printed in its new
//! syntax, and only HTCondor evaluates it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use dronekeeper_api::{Name, digest};

/// Words that look like an attribute's name, and are not.
const KEYWORDS: [&str; 6] = ["true", "false", "undefined", "error", "is", "isnt"];

/// Words that reach attributes without naming them.
const SCOPES: [&str; 7] = ["my", "target", "other", "self", "parent", "root", "toplevel"];

/// Functions whose result we could not reproduce: they refer to names that are only made up as they
/// run, or they depend on the negotiator's host.
const OPAQUE_FUNCTIONS: [&str; 5] = ["eval", "random", "unresolved", "userhome", "usermap"];

/// Attributes by their names in lower case.
#[derive(Default)]
pub(super) struct Ad(BTreeMap<Name, Expression>);

pub(super) struct Expression {
    pub(super) text: String,
    pub(super) references: Vec<Reference>,
    /// Its value depends on more than its references and the time.
    pub(super) is_opaque: bool,
    pub(super) reads_the_clock: bool,
}

pub(super) struct Reference {
    pub(super) scope: Scope,
    /// In lower case, and of letters, digits and `_` alone.
    pub(super) name: Name,
    /// Where the reference stands in the text, with its scope.
    pub(super) span: Range<usize>,
}

/// In which ad of a match a name is looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    My,
    Target,
    /// In the expression's own ad first, and then in the other.
    Either,
}

impl Ad {
    /// Parses `[ name = expression; ... ]`. Attributes whose names need quotes are left out.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.trim().strip_prefix('[')?.strip_suffix(']')?;
        let (mut depth, mut start, mut attributes) = (0_usize, 0, Vec::new());
        for token in tokens(text) {
            match &text[token.clone()] {
                "[" | "{" | "(" => depth += 1,
                "]" | "}" | ")" => depth = depth.checked_sub(1)?,
                ";" if depth == 0 => {
                    attributes.push(&text[start..token.start]);
                    start = token.end;
                }
                _ => {}
            }
        }
        attributes.push(&text[start..]);
        let parse = |attribute: &str| {
            let (name, value) = attribute.split_once('=')?;
            let name = Some(name.trim().to_lowercase()).filter(|name| is_attribute_name(name))?;
            Some((name.into(), Expression::parse(value.trim())))
        };
        (depth == 0).then(|| Self(attributes.into_iter().filter_map(parse).collect()))
    }

    pub(super) fn set(&mut self, name: &str, expression: &str) {
        self.0.insert(name.to_lowercase().into(), Expression::parse(expression));
    }

    pub(super) fn get(&self, name: &str) -> Option<&Expression> {
        self.0.get(name)
    }

    /// The attribute's value, if it is written as a whole number.
    pub(super) fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.text.parse().ok()
    }

    /// The names that any of its attributes would look up in the other ad of a match.
    pub(super) fn outward_names(&self) -> impl Iterator<Item = &Name> {
        let references = self.0.values().flat_map(|expression| &expression.references);
        let is_outward = |it: &&Reference| match it.scope {
            Scope::My => false,
            Scope::Target => true,
            Scope::Either => !self.0.contains_key(&it.name),
        };
        references.filter(is_outward).map(|reference| &reference.name)
    }

    /// A digest of the named attributes, and of those in this ad that they depend on.
    pub(super) fn digest(&self, names: &BTreeSet<Name>) -> u64 {
        let mut to_visit: Vec<&Name> = self.0.keys().filter(|it| names.contains(*it)).collect();
        let mut reached = BTreeMap::new();
        while let Some(name) = to_visit.pop() {
            if let Some(expression) = self.get(name)
                && reached.insert(name, &expression.text).is_none()
            {
                let own = expression.references.iter().filter(|it| it.scope != Scope::Target);
                to_visit.extend(own.map(|reference| &reference.name));
            }
        }
        digest(&reached.iter().flat_map(|(name, text)| [name, "=", text, "\n"]).collect::<String>())
    }
}

impl Expression {
    fn parse(text: &str) -> Self {
        let spans: Vec<Range<usize>> = tokens(text).collect();
        let lower = text.to_ascii_lowercase();
        let word = |place: usize| spans.get(place).map_or("", |span| &lower[span.clone()]);
        let (mut references, mut is_opaque, mut reads_the_clock) = (Vec::new(), false, false);
        for (place, span) in spans.iter().enumerate() {
            let mut refer = |scope, last: usize| {
                let span = span.start..spans[last].end;
                references.push(Reference { scope, name: word(last).into(), span });
            };
            let is_selected = place > 0 && word(place - 1) == ".";
            match (word(place), word(place + 1)) {
                (name, _) if name.starts_with('\'') => is_opaque = true,
                _ if is_selected => {}
                ("time" | "formattime" | "abstime" | "daytime", "(") | ("currenttime", _) => {
                    reads_the_clock = true;
                }
                (function, "(") => is_opaque |= OPAQUE_FUNCTIONS.contains(&function),
                ("my", ".") if is_attribute_name(word(place + 2)) => refer(Scope::My, place + 2),
                ("target", ".") if is_attribute_name(word(place + 2)) => {
                    refer(Scope::Target, place + 2);
                }
                (name, _) if is_attribute_name(name) => refer(Scope::Either, place),
                (name, _) => is_opaque |= SCOPES.contains(&name),
            }
        }
        Self { text: text.to_owned(), references, is_opaque, reads_the_clock }
    }
}

/// `word` must be in lower case.
fn is_attribute_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && word.chars().all(is_of_a_word)
        && !KEYWORDS.contains(&word)
        && !SCOPES.contains(&word)
        && word != "currenttime"
}

fn is_of_a_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Where each word, each quoted text and each other sign stands.
fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut letters = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = letters.find(|(_, letter)| !letter.is_whitespace())?;
        if first == '"' || first == '\'' {
            while let Some((_, letter)) = letters.next().filter(|(_, letter)| *letter != first) {
                if letter == '\\' {
                    letters.next();
                }
            }
        } else if is_of_a_word(first) {
            while letters.next_if(|(_, letter)| is_of_a_word(*letter)).is_some() {}
        }
        Some(start..letters.peek().map_or(text.len(), |(end, _)| *end))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_quotes_or_brackets_neither_splits_an_ad_nor_refers_to_anything() {
        let text = r#"[ A = "x\\\"; B = TARGET.c ]ü"; 'odd; name' = 1; L = { [ p = 1; q = 2 ] } ]"#;
        let ad = Ad::parse(text).unwrap();
        assert_eq!(Vec::from_iter(ad.0.keys()), ["a", "l"]);
        assert_eq!(ad.get("a").unwrap().text, r#""x\\\"; B = TARGET.c ]ü""#);
        assert!(ad.get("a").unwrap().references.is_empty());
        for broken in ["", "[ a = (1 ]", "[ a = 1 ] ]", "a = 1"] {
            assert!(Ad::parse(broken).is_none(), "{broken}");
        }
    }

    #[test]
    fn references_have_a_scope_and_are_no_functions_keywords_or_fields() {
        let text = "MY.a is undefined && size(Target.B.field) > 1.5E+00 * c";
        let expression = Expression::parse(text);
        let found = expression.references.iter().map(|it| (it.scope, &text[it.span.clone()]));
        assert_eq!(
            Vec::from_iter(found),
            [(Scope::My, "MY.a"), (Scope::Target, "Target.B"), (Scope::Either, "c")]
        );
        assert!(!expression.is_opaque && !expression.reads_the_clock);
        for text in ["eval(a)", "TARGET[a]", "TARGET.'a b'", "parent.a"] {
            assert!(Expression::parse(text).is_opaque, "{text}");
        }
        for text in ["time() < a", "CurrentTime < a"] {
            assert!(Expression::parse(text).reads_the_clock, "{text}");
        }
    }

    #[test]
    fn a_digest_covers_what_the_names_depend_on_and_nothing_else() {
        let of = |text| Ad::parse(text).unwrap().digest(&BTreeSet::from(["r".into()]));
        let digest = of("[ R = a + TARGET.b; a = 1; b = 1 ]");
        assert_eq!(digest, of("[ b = 2; A = 1; R = a + TARGET.b ]"));
        assert_ne!(digest, of("[ R = a + TARGET.b; a = 2; b = 1 ]"));
    }
}
