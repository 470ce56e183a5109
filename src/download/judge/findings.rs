//! Compares what the policies have just said of a row or an image with the device's record, and changes
//! the record where the two differ.
//!
//! That seldom runs a policy again. A hidden row shows that each recorded answer which would pass it has
//! become false. A visible one that no recorded answer would pass shows that one of its own has become true.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::{ColumnId, Image, TableId};
use cloudsync_error::{Error, Result};
use cloudsync_pg::{MemoryContext, Snapshot};

use crate::access::question::{Question, QuestionId, Questions};
use crate::device::User;
use crate::device::record::{
    Answer, AnswerKey, Differences, Loss, Record, TableDifferences, identity_of,
};
use crate::table::Located;

const MAX_ANSWERS: u64 = 1_000_000;

/// What the device held when a call found it without a record.
#[derive(Clone, PartialEq, Eq)]
pub enum Start {
    /// Nothing, but perhaps its own rows in these tables.
    Empty {
        but_in: BTreeSet<TableId>,
    },
    /// It cannot be told of losses, and is taken to have what its user sees now.
    UpToDate,
    Unknown,
}

/// A visible row, of whose answers one has become true. It is not known which.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Undecided {
    pub answers: Vec<(QuestionId, Vec<u8>)>,
    pub needs_replay: bool,
}

/// It outlasts a snapshot.
pub struct Findings {
    pub record: Record,
    pub start: Start,
    pub has_notices: bool,
    /// False while the call goes through all that the user sees, and the device has passed nothing.
    pub gains_need_replay: bool,
    pub undecided: BTreeMap<TableId, BTreeSet<Undecided>>,
    /// The losses that the device has yet to hear of, with the version at which it will. Until then it
    /// holds rows under them.
    pub losses_ahead: BTreeMap<(QuestionId, Vec<u8>), i64>,
    /// The anchors of those that earlier calls have found, by table.
    pub lost_anchors: BTreeMap<TableId, Vec<Option<(ColumnId, u64)>>>,
    /// By how many this call has made the answers grow.
    growth: i64,
    may_tell_of_losses: Option<bool>,
    scratch: Vec<u8>,
}

impl Findings {
    /// For a call that starts in `version`.
    pub fn new(
        mut record: Record,
        start: Start,
        has_notices: bool,
        version: i64,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let (mut losses_ahead, mut lost_anchors) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (table, loss, until) in record.losses_from(version, snapshot)? {
            losses_ahead.entry((loss.question, loss.identity.clone())).or_insert(until);
            lost_anchors.entry(table).or_default().push(loss.anchor);
        }
        Ok(Self {
            record,
            start,
            has_notices,
            gains_need_replay: true,
            undecided: BTreeMap::new(),
            losses_ahead,
            lost_anchors,
            growth: 0,
            may_tell_of_losses: None,
            scratch: Vec::new(),
        })
    }

    fn differences_in(
        &mut self,
        table: TableId,
        snapshot: &Snapshot,
    ) -> Result<&mut TableDifferences> {
        Ok(self.record.differences(snapshot)?.0.entry(table).or_default())
    }

    pub fn doubt_all_of(&mut self, table: TableId, snapshot: &Snapshot) -> Result<()> {
        let differences = self.differences_in(table, snapshot)?;
        differences.is_whole = true;
        differences.gains.clear();
        let state = &mut self.record.state;
        state.last_whole.insert(table, state.open_batch());
        Ok(())
    }

    /// `None` stands for a table that the user reads whole.
    pub fn compare_digest(
        &mut self,
        table: TableId,
        digest: Option<u64>,
        snapshot: &Snapshot,
    ) -> Result<()> {
        // A device that has gained notices has kept every row that its user has ever seen.
        let digest = digest.map(|digest| digest ^ u64::from(self.has_notices));
        let state = &mut self.record.state;
        let before = match digest {
            Some(digest) => state.digests.insert(table, digest),
            None => state.digests.remove(&table),
        };
        if before == digest {
            return Ok(());
        }
        state.has_leftovers |= before.is_some();
        state.sweep = None;
        match &self.start {
            Start::Empty { but_in } if !but_in.contains(&table) => Ok(()),
            Start::UpToDate => Ok(()),
            _ => self.doubt_all_of(table, snapshot),
        }
    }

    /// Whether an entry of that version tells of what had gone before the device held anything. One
    /// without notices needs those deletes, or its own insert of such a key would be lost.
    pub fn is_before_its_time(&self, version: i64) -> bool {
        self.has_notices && version <= self.record.state.born
    }

    #[inline]
    pub fn recorded(
        &mut self,
        question: &Question,
        arguments: &[u8],
        snapshot: &Snapshot,
    ) -> Result<Option<Answer>> {
        self.record.answers.get(
            question.id,
            arguments,
            || question.hash_of_anchor(arguments),
            snapshot,
        )
    }

    fn key_of(question: &Question, arguments: &[u8]) -> Result<AnswerKey> {
        let identity = identity_of(arguments).into_owned();
        Ok(AnswerKey {
            question: question.id,
            anchor: question.hash_of_anchor(arguments)?,
            identity,
        })
    }

    /// Records an answer that has become true.
    pub fn gain(
        &mut self,
        (table, question): (&Questions, &Question),
        arguments: &[u8],
        has_passed: bool,
        needs_replay: bool,
        snapshot: &Snapshot,
    ) -> Result<Answer> {
        self.growth += 1;
        if self.record.state.answers.saturating_add_signed(self.growth) > MAX_ANSWERS {
            return Err(too_many_answers(table, question));
        }
        let key = Self::key_of(question, arguments)?;
        let batch = if needs_replay { self.record.state.open_batch() } else { 0 };
        if needs_replay {
            let has_room = self.record.differences(snapshot)?.listed() < Differences::MAX_LISTED;
            let column = question.anchor.as_ref().and_then(|anchor| anchor.column);
            let filed = column
                .filter(|&it| has_room && table.layout.buckets_under(it, key.anchor).is_some());
            let differences = self.differences_in(table.layout.table.id, snapshot)?;
            match filed {
                _ if differences.is_whole || differences.has_other_gains => {}
                Some(column) => _ = differences.gains.insert((column, key.anchor)),
                None => (differences.has_other_gains, differences.gains) = (true, BTreeSet::new()),
            }
        }
        let answer = Answer { batch, has_passed: has_passed || self.record.state.is_adopting };
        self.record.answers.set(key, arguments, Some(answer));
        Ok(answer)
    }

    /// Removes a recorded answer that has become false.
    pub fn lose(
        &mut self,
        (table, question): (&Questions, &Question),
        key: AnswerKey,
        arguments: &[u8],
        answer: Answer,
        snapshot: &Snapshot,
    ) -> Result<()> {
        self.growth -= 1;
        if answer.has_passed {
            let id = table.layout.table.id;
            // The answer may be somebody else's, whose site id the caller has taken.
            let may_tell =
                *self.may_tell_of_losses.get_or_insert_with(|| !User::current().may_be_shared());
            if may_tell {
                self.losses_ahead.insert((key.question, key.identity.clone()), i64::MAX);
            }
            if may_tell && self.record.differences(snapshot)?.listed() < 2 * Differences::MAX_LISTED
            {
                let column = question.anchor.as_ref().and_then(|anchor| anchor.column);
                let loss = Loss {
                    question: key.question,
                    identity: key.identity.clone(),
                    anchor: column.map(|column| (column, key.anchor)),
                    selector: question.selector_of(arguments)?,
                };
                self.differences_in(id, snapshot)?.losses.push(loss);
            } else if self.has_notices {
                self.doubt_all_of(id, snapshot)?;
            }
        }
        self.record.answers.set(key, arguments, None);
        Ok(())
    }

    /// For a row that the policies hide. Returns whether that shows a loss.
    #[inline]
    pub fn compare_hidden(
        &mut self,
        table: &Questions,
        found: Located,
        memory: &MemoryContext,
        snapshot: &Snapshot,
    ) -> Result<bool> {
        let mut is_lost = false;
        let mut arguments = std::mem::take(&mut self.scratch);
        for question in &table.all {
            question.arguments_of(found, &mut arguments, memory);
            if let Some(answer) = self.recorded(question, &arguments, snapshot)?
                && table.row_meets_conditions(question.branch, found, snapshot)?
            {
                self.lose(
                    (table, question),
                    Self::key_of(question, &arguments)?,
                    &arguments,
                    answer,
                    snapshot,
                )?;
                is_lost = true;
            }
        }
        self.scratch = arguments;
        Ok(is_lost)
    }

    /// For a row that the policies pass. Returns the earliest batch whose replay brings it, or zero.
    #[inline]
    pub fn compare_visible(
        &mut self,
        table: &Questions,
        found: Located,
        memory: &MemoryContext,
        snapshot: &Snapshot,
    ) -> Result<i64> {
        if table.all.is_empty() {
            return Ok(0);
        }
        let meets_conditions = |branch| {
            Ok::<_, Error>(
                table.has_one_branch() || table.row_meets_conditions(branch, found, snapshot)?,
            )
        };
        for branch in table.plain_branches() {
            if meets_conditions(branch)? {
                return Ok(0);
            }
        }
        let mut earliest = None;
        let mut arguments = std::mem::take(&mut self.scratch);
        for question in &table.all {
            question.arguments_of(found, &mut arguments, memory);
            if earliest != Some(0)
                && let Some(answer) = self.recorded(question, &arguments, snapshot)?
                && meets_conditions(question.branch)?
            {
                if !answer.has_passed {
                    let passed = Answer { has_passed: true, ..answer };
                    self.record.answers.set(
                        Self::key_of(question, &arguments)?,
                        &arguments,
                        Some(passed),
                    );
                }
                earliest = Some(answer.batch.min(earliest.unwrap_or(i64::MAX)));
            }
        }
        self.scratch = arguments;
        match earliest {
            Some(batch) => Ok(batch),
            None => self.note_unrecorded(table, found, meets_conditions, snapshot),
        }
    }

    #[cold]
    fn note_unrecorded(
        &mut self,
        table: &Questions,
        found: Located,
        meets_conditions: impl Fn(usize) -> Result<bool>,
        snapshot: &Snapshot,
    ) -> Result<i64> {
        let needs_replay = self.gains_need_replay;
        let mut possible = Vec::new();
        for question in &table.all {
            if meets_conditions(question.branch)? {
                let mut arguments = Vec::new();
                question.arguments_of(found, &mut arguments, &MemoryContext::new());
                possible.push((question, arguments));
            }
        }
        match &possible[..] {
            [] => return Ok(0),
            [(question, arguments)] => {
                _ = self.gain((table, question), arguments, true, needs_replay, snapshot)?
            }
            _ => {
                let answers =
                    possible.into_iter().map(|(question, it)| (question.id, it)).collect();
                let undecided = self.undecided.entry(table.layout.table.id).or_default();
                undecided.insert(Undecided { answers, needs_replay });
            }
        }
        Ok(if needs_replay { self.record.state.open_batch() } else { 0 })
    }

    /// For an image that the policies hide, in an entry of that version. Returns whether the device may
    /// hold a row with it all the same, under an answer that it has lost since its last sync.
    pub fn compare_hidden_image(
        &mut self,
        table: &Questions,
        image: Image,
        version: i64,
        snapshot: &Snapshot,
    ) -> Result<bool> {
        let mut may_hold = false;
        for question in &table.all {
            let Some(arguments) = question.arguments.part_of(image)? else { continue };
            let meets_conditions =
                || table.image_meets_conditions(question.branch, image, snapshot);
            if let Some(answer) = self.recorded(question, &arguments, snapshot)?
                && meets_conditions()?
            {
                self.lose(
                    (table, question),
                    Self::key_of(question, &arguments)?,
                    &arguments,
                    answer,
                    snapshot,
                )?;
            }
            if !self.losses_ahead.is_empty() {
                let until =
                    self.losses_ahead.get(&(question.id, identity_of(&arguments).into_owned()));
                may_hold |= until.is_some_and(|&until| version < until) && meets_conditions()?;
            }
        }
        Ok(may_hold)
    }
}

#[cold]
fn too_many_answers(table: &Questions, question: &Question) -> Error {
    let mut columns = table.root.attributes();
    columns.retain(|column| question.arguments.numbers().any(|it| it == column.number));
    let names = Vec::from_iter(columns.iter().map(|column| column.name.as_str()));
    Error::over_limit(
        format!(
            "this device's access record is full, with {MAX_ANSWERS} answers, at the question of table \"{}\" on ({})",
            table.layout.table.name,
            names.join(", ")
        ),
        "Have the policy ask about a column that many rows share, such as a parent's key or a date.",
    )
}
