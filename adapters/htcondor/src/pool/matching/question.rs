//! Asks HTCondor whether jobs and slots match, many pairs in one command.
//!
//! No command of HTCondor's matches many jobs with many slots and says which pairs agree. But
//! `condor_status` evaluates expressions in ads from its standard input, without asking any daemon.
//! So each pair is written as one expression, in which two nested ads are each other's `TARGET`:
//!
//! ```text
//! [ _job = [ TARGET = _slot; requirements = Arch == "X86_64" ];
//!   _slot = [ TARGET = _job; requirements = start; start = true; arch = "X86_64" ];
//!   arch = _slot.arch; start = _slot.start;
//!   _answer = _job.requirements && _slot.requirements ]._answer
//! ```
//!
//! In a real match, a name without a scope that its own ad lacks is looked up in the other ad. Here
//! the lookup goes on to the outer ad, which therefore passes such names on.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use dronekeeper_api::{Command, Executor, Name, ReadError};

use super::ad::{Ad, Expression, Scope};
use crate::table::{self, Cell};

/// The attributes of a job, and of a slot, that `ANSWER` names.
pub(super) const JOB_ROOTS: [&str; 3] = ["requirements", "jobuniverse", "scheduler"];
pub(super) const SLOT_ROOTS: [&str; 2] = ["requirements", "dedicatedscheduler"];

/// Both sides must agree. A parallel job also needs a slot that is dedicated to its schedd. The schedd
/// names itself in such a job only some time after the submission, and until then any dedicated slot counts.
const ANSWER: &str = "(_job.requirements && _slot.requirements && (_job.jobuniverse =!= 11 || \
    (_job.scheduler ?: _slot.dedicatedscheduler) == _slot.dedicatedscheduler)) =?= true";

const JOB: usize = 0;
const SLOT: usize = 1;
const NESTED_ADS: [&str; 2] = ["_job", "_slot"];

/// How the names begin that the negotiator adds to a job's ad just before it matches it. The first
/// is spelt in two ways.
const ADDED_BY_THE_NEGOTIATOR: [&str; 2] = ["submitter", "submittor"];

/// Whether one job and one slot match.
pub(super) struct Question {
    pub(super) text: String,
    /// The answer may change though neither ad does.
    pub(super) reads_the_clock: bool,
}

impl Question {
    /// `None` if only the negotiator could answer. The slot's ad is not whole: it is sure to have
    /// only the attributes in `asked_of_slot`, and those that its own attributes refer to.
    pub(super) fn new(job: &Ad, slot: &Ad, asked_of_slot: &BTreeSet<Name>) -> Option<Self> {
        let ads = [job, slot];
        let mut used: [BTreeMap<&str, &Expression>; 2] = Default::default();
        let mut passed_on: BTreeMap<&str, usize> = BTreeMap::new();
        let mut to_visit = Vec::from(JOB_ROOTS.map(|name| (JOB, name)));
        to_visit.extend(SLOT_ROOTS.map(|name| (SLOT, name)));
        while let Some((side, name)) = to_visit.pop() {
            let Some(expression) = ads[side].get(name) else { continue };
            if used[side].insert(name, expression).is_some() {
                continue;
            }
            for reference in &expression.references {
                let name = reference.name.as_str();
                let is_own = match reference.scope {
                    Scope::Either => ads[side].get(name).is_some(),
                    scope => scope == Scope::My,
                };
                let home = if is_own { side } else { 1 - side };
                let is_there = ads[home].get(name).is_some();
                let is_unknown = ADDED_BY_THE_NEGOTIATOR.iter().any(|it| name.starts_with(it))
                    || (side, home) == (JOB, SLOT) && !asked_of_slot.contains(name);
                if is_unknown && !is_there || NESTED_ADS.contains(&name) || name == "_answer" {
                    return None;
                }
                // An ad's own names are passed on too. `countMatches`, by which GPUs are chosen,
                // evaluates an expression of one ad within the other.
                if is_there && reference.scope == Scope::Either {
                    passed_on.insert(name, home);
                }
                to_visit.push((home, name));
            }
        }
        let expressions = || used.iter().flat_map(BTreeMap::values);
        if expressions().any(|expression| expression.is_opaque) {
            return None;
        }

        let mut text = "[".to_owned();
        for side in [JOB, SLOT] {
            write!(text, "{} = [TARGET = {}", NESTED_ADS[side], NESTED_ADS[1 - side]).ok()?;
            for (name, expression) in &used[side] {
                write!(text, "; {name} = ").ok()?;
                write_expression(&mut text, expression, ads[side], ads[1 - side]);
            }
            text += "]; ";
        }
        for (name, home) in passed_on {
            write!(text, "{name} = {}.{name}; ", NESTED_ADS[home]).ok()?;
        }
        write!(text, "_answer = {ANSWER}]._answer").ok()?;
        Some(Self { text, reads_the_clock: expressions().any(|it| it.reads_the_clock) })
    }
}

/// Copies an expression, but writes `undefined` for a name that only the ad on the other side of
/// its scope has. `TARGET.Project` would otherwise find the `Project` that the outer ad passes on.
fn write_expression(text: &mut String, expression: &Expression, my: &Ad, target: &Ad) {
    let mut copied = 0;
    for reference in &expression.references {
        let (named, other) = match reference.scope {
            Scope::My => (my, target),
            Scope::Target => (target, my),
            Scope::Either => continue,
        };
        if named.get(&reference.name).is_none() && other.get(&reference.name).is_some() {
            *text += &expression.text[copied..reference.span.start];
            *text += "undefined";
            copied = reference.span.end;
        }
    }
    *text += &expression.text[copied..];
}

/// The answer to each question, or `None` where HTCondor could not evaluate it.
pub(super) async fn ask(
    executor: &dyn Executor,
    questions: &[Question],
) -> Result<Vec<Option<bool>>, ReadError> {
    // Each question goes in as a string. So whatever it holds, it can spoil no answer but its own.
    let mut ads = String::new();
    for (place, question) in questions.iter().enumerate() {
        let quoted = question.text.replace('\\', "\\\\").replace('"', "\\\"");
        ads += &format!("[Place = {place}; Pair = \"{quoted}\"]\n");
    }
    let query = Command::read("condor_status").args(["-ads:new", "-"]).input(ads);
    let parse = |cells: &[Cell<'_>]| {
        let &[place, answer] = cells else { return None };
        Some((place.number::<usize>()?, answer.truth()))
    };
    let columns = ["Place", "eval(Pair)"].map(str::to_owned);
    let mut rows = table::read(executor, query, &columns, parse).await?.1;
    rows.sort_unstable();
    if !rows.iter().map(|(place, _)| *place).eq(0..questions.len()) {
        return Err(ReadError::Unreadable("condor_status has left out some matches".to_owned()));
    }
    Ok(rows.into_iter().map(|(_, answer)| answer).collect())
}
