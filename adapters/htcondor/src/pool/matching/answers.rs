//! Remembers which jobs and slots match, for as long as neither changes in what decides that.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use dronekeeper_api::{Executor, Name, Names, Need, ReadError};

use super::ad::Ad;
use super::question::{self, Question};
use super::slots::SlotAd;

/// How much one read has HTCondor evaluate, in pairs and in bytes. A usual pair takes a kilobyte.
const MOST_PAIRS_AT_ONCE: usize = 5000;
const MOST_TEXT_AT_ONCE: usize = 8 << 20;

/// How long an answer holds if it depends on the time.
const MAX_AGE: Duration = Duration::from_secs(30);

/// The waiting jobs that have one digest.
pub(super) struct JobKind<'a> {
    pub(super) digest: u64,
    pub(super) ad: &'a Ad,
    pub(super) need: Need,
}

/// A slot that has room.
pub(super) struct OpenSlot<'a> {
    pub(super) node: &'a str,
    pub(super) room: Need,
    pub(super) ad: Option<&'a SlotAd>,
}

/// The digests of a job and of a slot.
type Pair = (u64, u64);

#[derive(Default)]
pub(super) struct Answers(HashMap<Pair, Answer>);

struct Answer {
    is_mismatch: bool,
    /// When to ask again. The answer holds until there is a new one.
    expires: Option<Instant>,
}

impl OpenSlot<'_> {
    fn has_room_for(&self, kind: &JobKind<'_>) -> bool {
        let (room, need) = (self.room, kind.need);
        need.cores <= room.cores && need.memory_mib <= room.memory_mib && need.gpus <= room.gpus
    }
}

impl Answers {
    /// Forgets the answers that are no longer needed, and returns as many questions as one command
    /// may take. Missing answers come before expired ones, in the order of `kinds`.
    pub(super) fn review(
        &mut self,
        kinds: &[JobKind<'_>],
        open: &[OpenSlot<'_>],
        asked_of_slots: &BTreeSet<Name>,
    ) -> Vec<(Pair, Question)> {
        let mut seen = HashSet::new();
        let mut distinct = Vec::from_iter(open.iter().filter_map(|slot| Some((slot, slot.ad?))));
        distinct.retain(|(slot, ad)| seen.insert((ad.digest, slot.room)));

        let (now, mut earlier, mut due) = (Instant::now(), std::mem::take(&mut self.0), Vec::new());
        for kind in kinds {
            for (_, slot) in distinct.iter().filter(|(slot, _)| slot.has_room_for(kind)) {
                let pair = (kind.digest, slot.digest);
                self.0.extend(earlier.remove_entry(&pair));
                match self.0.get(&pair) {
                    None => due.push((None, pair, kind.ad, &slot.ad)),
                    Some(&Answer { expires: Some(at), .. }) if at <= now => {
                        due.push((Some(at), pair, kind.ad, &slot.ad));
                    }
                    Some(_) => {}
                }
            }
        }
        due.sort_by_key(|(expired, ..)| *expired);

        let (mut questions, mut bytes) = (Vec::new(), 0);
        for (_, pair, job, slot) in due.into_iter().take(MOST_PAIRS_AT_ONCE) {
            let Some(question) = Question::new(job, slot, asked_of_slots) else {
                // A later read of the slots may bring what is lacking.
                self.0.insert(pair, Answer { is_mismatch: false, expires: Some(now + MAX_AGE) });
                continue;
            };
            bytes += question.text.len();
            questions.push((pair, question));
            if bytes >= MOST_TEXT_AT_ONCE {
                break;
            }
        }
        questions
    }

    /// Has HTCondor answer the questions, if there are any.
    pub(super) async fn ask(
        &mut self,
        executor: &dyn Executor,
        questions: Vec<(Pair, Question)>,
    ) -> Result<(), ReadError> {
        let (pairs, questions): (Vec<_>, Vec<_>) = questions.into_iter().unzip();
        if questions.is_empty() {
            return Ok(());
        }
        let matches = question::ask(executor, &questions).await?;
        for ((pair, question), matches) in pairs.into_iter().zip(questions).zip(matches) {
            let expires = question.reads_the_clock.then(|| Instant::now() + MAX_AGE);
            self.0.insert(pair, Answer { is_mismatch: matches == Some(false), expires });
        }
        Ok(())
    }

    /// The nodes that have slots with room for the job, all of which are known not to match it.
    /// `open` must be sorted by node.
    pub(super) fn mismatched(&self, kind: &JobKind<'_>, open: &[OpenSlot<'_>]) -> Names {
        let is_mismatch = |slot: &OpenSlot<'_>| {
            let answer = slot.ad.and_then(|slot| self.0.get(&(kind.digest, slot.digest)));
            answer.is_some_and(|answer| answer.is_mismatch)
        };
        let refuses = |slots: &&[OpenSlot<'_>]| {
            let mut fitting = slots.iter().filter(|slot| slot.has_room_for(kind)).peekable();
            fitting.peek().is_some() && fitting.all(is_mismatch)
        };
        let nodes = open.chunk_by(|one, next| one.node == next.node);
        nodes.filter(refuses).map(|slots| Name::new(slots[0].node)).collect()
    }
}
