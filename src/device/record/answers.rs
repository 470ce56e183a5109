//! The true answers in one record.
//!
//! An answer's id is its record's prefix, its question, the hash of its anchor and its arguments. So a
//! question's answers lie side by side, and the values of its anchor can be listed with a probe each.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use cloudsync_error::{Error, Result};
use cloudsync_pg::{MemoryContext, ScanSnapshot, Snapshot};
use sha2::{Digest, Sha256};

use crate::store::{AnswerRow, Private};
use crate::typed::LazyBytes;

const MAX_INLINE_ARGUMENTS: usize = 64;
/// A question with no more answers than this has them read all at once.
const FEW: usize = 256;
const MAX_REMEMBERED: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Answer {
    /// The one whose replay brings its rows. It is zero if they have needed none.
    pub batch: i64,
    /// Whether a row with these arguments has passed the whole branch. Until then the device has no row
    /// under it, and may not learn the arguments.
    pub has_passed: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AnswerKey {
    pub question: u64,
    pub anchor: u64,
    pub identity: Vec<u8>,
}

pub struct StoredAnswer {
    pub key: AnswerKey,
    pub arguments: Vec<u8>,
    pub answer: Answer,
}

/// What stands for packed arguments in a key. Those never start with a zero.
#[inline]
pub fn identity_of(arguments: &[u8]) -> Cow<'_, [u8]> {
    if arguments.len() <= MAX_INLINE_ARGUMENTS {
        return arguments.into();
    }
    [&[0], &Sha256::digest(arguments)[..]].concat().into()
}

impl AnswerKey {
    pub fn pack(&self) -> Vec<u8> {
        [&self.question.to_be_bytes()[..], &self.anchor.to_be_bytes(), &self.identity].concat()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (question, rest) = bytes.split_first_chunk()?;
        let (anchor, identity) = rest.split_first_chunk()?;
        let [question, anchor] = [*question, *anchor].map(u64::from_be_bytes);
        Some(Self { question, anchor, identity: identity.to_vec() })
    }
}

/// What a call has learnt of one question's answers, by their identities.
#[derive(Default)]
struct Known {
    answers: HashMap<Vec<u8>, Option<Answer>>,
    is_complete: bool,
}

/// With its arguments, if its key has only their digest.
type NewAnswer = (Answer, Option<Vec<u8>>);

pub struct Answers {
    prefix: [u8; 16],
    has_none_stored: bool,
    known: BTreeMap<u64, Known>,
    /// `None` for one that is to go.
    changes: BTreeMap<AnswerKey, Option<NewAnswer>>,
}

impl Answers {
    pub(super) fn of(prefix: [u8; 16], has_none_stored: bool) -> Self {
        Self { prefix, has_none_stored, known: BTreeMap::new(), changes: BTreeMap::new() }
    }

    /// Visits the stored answers whose packed keys are at least `from`, and start with `within`. It leaves
    /// out this call's changes.
    pub fn visit(
        &self,
        within: &[u8],
        from: &[u8],
        snapshot: &Snapshot,
        mut visit: impl FnMut(StoredAnswer) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if self.has_none_stored {
            return Ok(());
        }
        let first = [&self.prefix, within.max(from)].concat();
        let last = [&self.prefix, within, &[u8::MAX; 128]].concat();
        let table = Private::Answers.open_for(snapshot)?;
        let mut rows = table.between(ScanSnapshot::Of(snapshot), "id", [&first, &last]);
        while let Some((row, memory)) = rows.next_row() {
            let AnswerRow { id, batch, has_passed, long_arguments } =
                crate::store::Stored::of(row, memory)?;
            let key = id.get(self.prefix.len()..).and_then(AnswerKey::parse);
            let key = key.ok_or_else(|| Error::corrupt("an answer's id is too short"))?;
            let arguments = long_arguments.map_or(&key.identity[..], |it| it.get(memory)).to_vec();
            if visit(StoredAnswer { key, arguments, answer: Answer { batch, has_passed } })?
                .is_break()
            {
                break;
            }
        }
        Ok(())
    }

    pub fn first(
        &self,
        within: &[u8],
        from: &[u8],
        snapshot: &Snapshot,
    ) -> Result<Option<StoredAnswer>> {
        let mut first = None;
        self.visit(within, from, snapshot, |stored| {
            first = Some(stored);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }

    /// The hashes of the anchors of a question's stored answers. `None` if they are more than `most`.
    pub fn anchors(
        &self,
        question: u64,
        most: usize,
        snapshot: &Snapshot,
    ) -> Result<Option<Vec<u64>>> {
        let mut anchors = Vec::new();
        let mut from = Some(0);
        while let Some(anchor) = from.take() {
            let mut repeats = 0;
            let start = AnswerKey { question, anchor, ..AnswerKey::default() }.pack();
            // Stepping is cheaper than a new probe, until one anchor has many answers.
            self.visit(
                &question.to_be_bytes(),
                &start,
                snapshot,
                |StoredAnswer { key, .. }| {
                    const WORTH_A_PROBE: usize = 4;
                    if anchors.last() != Some(&key.anchor) {
                        anchors.push(key.anchor);
                        repeats = 0;
                    }
                    repeats += 1;
                    from = key.anchor.checked_add(1).filter(|_| repeats > WORTH_A_PROBE);
                    Ok(if from.is_some() || anchors.len() > most {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    })
                },
            )?;
        }
        Ok((anchors.len() <= most).then_some(anchors))
    }

    #[cold]
    fn read_if_few(&self, question: u64, snapshot: &Snapshot) -> Result<Known> {
        let mut answers = HashMap::new();
        self.visit(&question.to_be_bytes(), &[], snapshot, |stored| {
            answers.insert(stored.key.identity, Some(stored.answer));
            Ok(if answers.len() > FEW { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let is_complete = answers.len() <= FEW;
        let start = AnswerKey { question, ..AnswerKey::default() };
        for (key, change) in
            self.changes.range(start..).take_while(|(key, _)| key.question == question)
        {
            answers.insert(key.identity.clone(), change.as_ref().map(|it| it.0));
        }
        Ok(Known { answers, is_complete })
    }

    /// With this call's changes. `anchor` is asked only if the table must be read.
    #[inline]
    pub fn get(
        &mut self,
        question: u64,
        arguments: &[u8],
        anchor: impl FnOnce() -> Result<u64>,
        snapshot: &Snapshot,
    ) -> Result<Option<Answer>> {
        let identity = identity_of(arguments);
        let known = match self.known.get(&question) {
            Some(known) => known,
            None => {
                let known = self.read_if_few(question, snapshot)?;
                self.known.entry(question).or_insert(known)
            }
        };
        match known.answers.get(&*identity) {
            Some(&answer) => Ok(answer),
            None if known.is_complete => Ok(None),
            None => self.look_up(
                AnswerKey { question, anchor: anchor()?, identity: identity.into_owned() },
                snapshot,
            ),
        }
    }

    fn look_up(&mut self, key: AnswerKey, snapshot: &Snapshot) -> Result<Option<Answer>> {
        let answer = match self.changes.get(&key) {
            Some(change) => change.as_ref().map(|it| it.0),
            None => self
                .first(&key.pack(), &[], snapshot)?
                .filter(|it| it.key == key)
                .map(|it| it.answer),
        };
        self.remember(&key, answer);
        Ok(answer)
    }

    fn remember(&mut self, key: &AnswerKey, answer: Option<Answer>) {
        let Some(known) = self.known.get_mut(&key.question) else { return };
        if known.answers.len() >= MAX_REMEMBERED {
            *known = Known::default();
        }
        known.answers.insert(key.identity.clone(), answer);
    }

    pub fn set(&mut self, key: AnswerKey, arguments: &[u8], answer: Option<Answer>) {
        self.remember(&key, answer);
        let long = (key.identity != arguments).then(|| arguments.to_vec());
        self.changes.insert(key, answer.map(|answer| (answer, long)));
    }

    pub fn is_changed(&self, key: &AnswerKey) -> bool {
        self.changes.contains_key(key)
    }

    pub fn are_changed(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Returns by how many they have grown.
    pub(super) fn save(&mut self) -> Result<i64> {
        let table = Private::Answers.write()?;
        let mut memory = MemoryContext::new();
        let mut growth = 0;
        for (key, change) in std::mem::take(&mut self.changes) {
            cloudsync_pg::check_for_interrupts();
            memory.reset();
            let id = &[&self.prefix[..], &key.pack()].concat();
            let row = change.as_ref().map(|&(Answer { batch, has_passed }, ref long)| AnswerRow {
                id,
                batch,
                has_passed,
                long_arguments: long.as_deref().map(LazyBytes::New),
            });
            growth += i64::from(change.is_some()) - i64::from(table.put(id, row, &memory)?);
        }
        Ok(growth)
    }
}
