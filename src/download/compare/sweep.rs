//! Compares every question's answers with the record.
//!
//! A question that lists its true arguments exactly needs no more than that. Any other is asked about
//! each of its recorded arguments, and about each candidate. Asking is charged to the budget, and a sweep
//! that runs out of it keeps its place in the record.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::rc::Rc;

use cloudsync_crdt::LogKey;
use cloudsync_error::required;
use cloudsync_window::Meter;

use super::candidates::{Candidate, Source};
use crate::access::question::{List, Question, Questions, Reply};
use crate::device::record::{AnswerKey, Differences, Stage, StoredAnswer, SweepPlace};
use crate::download::judge::findings::Findings;
use crate::download::judge::freshness::Halt;
use crate::download::judge::reader::Reader;

/// Bound the memory of a call that has no budget.
const MAX_ASKED_AT_ONCE: usize = 100_000;
const MAX_BYTES_ASKED_AT_ONCE: usize = 32 << 20;
/// However small its budget, a device's first call records so many listed answers.
const MIN_FIRST_ANSWERS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Complete,
    OutOfBudget,
    /// It goes on once these differences have been replayed.
    BatchIsFull,
}

/// Why it does not go on.
enum Stop {
    Ended(Outcome),
    Halted(Halt),
}

impl<E: Into<Halt>> From<E> for Stop {
    fn from(halt: E) -> Self {
        Self::Halted(halt.into())
    }
}

/// Arguments to ask about.
struct Query {
    arguments: Vec<u8>,
    /// What the record has for them.
    stored: Option<StoredAnswer>,
    /// A row that has them and meets the branch's conditions.
    row: Option<LogKey>,
    /// The sweep's place once they are dealt with.
    place: Vec<u8>,
}

type Asked<'q> = (&'q Questions, &'q Question);

pub struct Sweep<'a, 's> {
    reader: &'a mut Reader<'s>,
    meter: &'a mut Meter,
    place: SweepPlace,
}

impl<'a, 's> Sweep<'a, 's> {
    pub fn new(reader: &'a mut Reader<'s>, meter: &'a mut Meter) -> Self {
        Self { reader, meter, place: SweepPlace::default() }
    }

    fn findings(&mut self) -> &mut Findings {
        self.reader.findings().expect("only a device is swept for")
    }

    /// For a first call. With these answers in the record, the later calls find their rows with no replay.
    pub fn take_lists(mut self, tables: &[Rc<Questions>]) -> Result<(), Halt> {
        let snapshot = self.reader.policy_snapshot;
        let mut room = self.meter.changes_per_window().max(MIN_FIRST_ANSWERS);
        for (table, question) in in_order(tables) {
            let Some(list) = self.list((table, question))?.filter(|list| list.is_exact) else {
                continue;
            };
            for arguments in list.arguments.iter().take(room as usize) {
                room -= 1;
                if self.findings().recorded(question, arguments, snapshot)?.is_none() {
                    self.findings().gain((table, question), arguments, false, false, snapshot)?;
                }
            }
        }
        Ok(())
    }

    pub fn run(mut self, tables: &[Rc<Questions>]) -> Result<Outcome, Halt> {
        let resumed_at = self.findings().record.state.sweep.clone();
        let has_most_of_budget = self.meter.charged() <= self.meter.room_in_call();
        self.place = resumed_at.clone().unwrap_or_default();
        let outcome = match self.run_to_end(tables) {
            Ok(()) => Outcome::Complete,
            Err(Stop::Ended(outcome)) => outcome,
            Err(Stop::Halted(halt)) => return Err(halt),
        };
        let place = (outcome != Outcome::Complete).then(|| self.place.clone());
        let record = &mut self.findings().record;
        // The next call may get through all of it, and then neither need write.
        if resumed_at.is_some() || has_most_of_budget || record.is_changed() {
            record.state.sweep = place;
        }
        Ok(outcome)
    }

    fn run_to_end(&mut self, tables: &[Rc<Questions>]) -> Result<(), Stop> {
        let questions = in_order(tables);
        for &asked in &questions {
            let question = asked.1.id;
            if question > self.place.question {
                self.place = SweepPlace { question, ..SweepPlace::default() };
            }
            if question == self.place.question {
                self.sweep(asked)?;
            }
        }
        self.place = SweepPlace { question: u64::MAX, ..SweepPlace::default() };
        self.remove_leftovers(&questions)
    }

    fn list(&mut self, (table, question): Asked) -> Result<Option<List>, Halt> {
        let budget = self.meter.changes_per_window();
        self.reader.unless_it_waits(|reader| {
            let list = table.list(question, reader.catalog, &reader.memo, budget)?;
            if reader.freshness.has_changed(&table.root, list.as_ref().map(|it| &it.dependencies)) {
                return Err(Halt::StaleSnapshot);
            }
            Ok(list)
        })
    }

    fn sweep(&mut self, asked: Asked) -> Result<(), Stop> {
        let list = self.list(asked)?;
        if let Some(list) = list.as_ref().filter(|list| list.is_exact) {
            return self.compare_with(asked, &list.arguments);
        }
        if asked.1.arguments.is_empty() {
            // Like a policy's uncorrelated subquery, that is paid once for each call.
            let is_true = self.reader.ask(asked.0, asked.1, &[&[]], || false)? == [Reply::True];
            return self.compare_with(asked, &BTreeSet::from_iter(is_true.then(Vec::new)));
        }
        if self.place.stage == Stage::Recorded {
            while self.ask_recorded(asked)? {}
        }
        let budget = self.meter.changes_per_window();
        let mut source = Source::of(asked, list, budget, self.reader)?;
        if self.place.stage != source.stage() {
            (self.place.stage, self.place.after) = (source.stage(), Vec::new());
        }
        while self.ask_candidates(asked, &mut source)? {}
        Ok(())
    }

    /// A call that has scanned nothing always gets one step further.
    fn is_spent(&self) -> bool {
        self.meter.room_in_call() == 0 || self.meter.time_is_up()
    }

    fn stop_if_batch_is_full(&mut self) -> Result<(), Stop> {
        let snapshot = self.reader.policy_snapshot;
        let differences = self.findings().record.differences(snapshot)?;
        // The replay of a whole table finds only the rows of recorded answers, so it waits for the sweep.
        let is_full = differences.listed() >= Differences::MAX_LISTED - 1
            && differences.0.values().all(|it| !it.is_whole);
        if is_full { Err(Stop::Ended(Outcome::BatchIsFull)) } else { Ok(()) }
    }

    fn charge_difference(&mut self) -> Result<(), Stop> {
        self.stop_if_batch_is_full()?;
        if self.is_spent() {
            return Err(Stop::Ended(Outcome::OutOfBudget));
        }
        self.meter.charge(1);
        Ok(())
    }

    /// Makes the record equal to the true arguments. What it has done needs no place to be remembered.
    fn compare_with(&mut self, asked: Asked, true_ones: &BTreeSet<Vec<u8>>) -> Result<(), Stop> {
        let snapshot = self.reader.policy_snapshot;
        let most = (self.meter.room_in_call() as usize).min(MAX_ASKED_AT_ONCE);
        let (mut unrecorded, mut lost) = (BTreeSet::from_iter(true_ones), Vec::new());
        let answers = &self.findings().record.answers;
        answers.visit(&asked.1.id.to_be_bytes(), &[], snapshot, |stored| {
            if !unrecorded.remove(&stored.arguments) && !answers.is_changed(&stored.key) {
                lost.push(stored);
            }
            Ok(if lost.len() > most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let is_cut_short = lost.len() > most;
        for StoredAnswer { key, arguments, answer } in lost {
            self.charge_difference()?;
            self.findings().lose(asked, key, &arguments, answer, snapshot)?;
        }
        if is_cut_short {
            return Err(Stop::Ended(Outcome::OutOfBudget));
        }
        for arguments in unrecorded {
            if self.findings().recorded(asked.1, arguments, snapshot)?.is_none() {
                self.charge_difference()?;
                let needs_replay = self.findings().gains_need_replay;
                self.findings().gain(asked, arguments, false, needs_replay, snapshot)?;
            }
        }
        Ok(())
    }

    /// Returns whether there may be more.
    fn ask_recorded(&mut self, asked: Asked) -> Result<bool, Stop> {
        let snapshot = self.reader.policy_snapshot;
        let mut batch = Batch::new(&self.place);
        let from = [&self.place.after[..], &[0]].concat();
        let (meter, answers) =
            (&mut *self.meter, &required(self.reader.findings())?.record.answers);
        answers.visit(&asked.1.id.to_be_bytes(), &from, snapshot, |stored| {
            if !batch.admits(meter, stored.key.pack()) {
                return Ok(ControlFlow::Break(()));
            }
            if !answers.is_changed(&stored.key) {
                batch.push(stored.arguments.clone(), Some(stored), None);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.ask(asked, batch)
    }

    /// Returns whether there may be more.
    fn ask_candidates(&mut self, asked: Asked, source: &mut Source) -> Result<bool, Stop> {
        let (log_snapshot, snapshot) = (self.reader.log_snapshot, self.reader.policy_snapshot);
        let mut batch = Batch::new(&self.place);
        let mut seen = BTreeSet::new();
        let (meter, findings) = (&mut *self.meter, required(self.reader.findings())?);
        source.visit(asked, &self.place.after, [log_snapshot, snapshot], &mut |place, find| {
            if !batch.admits(meter, place) {
                return Ok(ControlFlow::Break(()));
            }
            if let Some(Candidate { arguments, row }) = find()?
                && findings.recorded(asked.1, &arguments, snapshot)?.is_none()
                && seen.insert(arguments.clone())
            {
                batch.push(arguments, None, row);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.ask(asked, batch)
    }

    fn ask(&mut self, asked: Asked, batch: Batch) -> Result<bool, Stop> {
        let snapshot = self.reader.policy_snapshot;
        let arguments = Vec::from_iter(batch.queries.iter().map(|query| &query.arguments[..]));
        let meter = &*self.meter;
        let replies =
            self.reader.ask(asked.0, asked.1, &arguments, || meter.is_past_time_limit())?;
        let has_run_out_of_time = replies.len() < batch.queries.len();
        for (Query { arguments, stored, row, place }, reply) in
            batch.queries.into_iter().zip(replies)
        {
            if reply != Reply::Unknown && stored.is_some() != (reply == Reply::True) {
                self.stop_if_batch_is_full()?;
            }
            match (stored, reply, row) {
                (Some(StoredAnswer { key, answer, .. }), Reply::False | Reply::Failed, _) => {
                    self.findings().lose(asked, key, &arguments, answer, snapshot)?;
                }
                (None, Reply::True, row) => {
                    let needs_replay = self.findings().gains_need_replay;
                    self.findings().gain(
                        asked,
                        &arguments,
                        row.is_some(),
                        needs_replay,
                        snapshot,
                    )?;
                }
                // If the whole policy reaches that error, so must the download.
                (None, Reply::Failed | Reply::Unknown, Some(row)) => self.reader.judge_row(&row)?,
                _ => {}
            }
            self.place.after = place;
        }
        if !has_run_out_of_time {
            self.place.after = batch.place;
        }
        if has_run_out_of_time || batch.is_cut_short && self.is_spent() {
            return Err(Stop::Ended(Outcome::OutOfBudget));
        }
        Ok(batch.is_cut_short)
    }

    /// Removes the answers to questions that are no longer asked. Their tables are rechecked anyway.
    fn remove_leftovers(&mut self, questions: &[Asked]) -> Result<(), Stop> {
        let snapshot = self.reader.policy_snapshot;
        let asked = BTreeSet::from_iter(questions.iter().map(|(_, question)| question.id));
        let mut from = self.findings().record.state.has_leftovers.then(Vec::new);
        while let Some(start) = from {
            let Some(stored) = self.findings().record.answers.first(&[], &start, snapshot)? else {
                break;
            };
            let AnswerKey { question, .. } = stored.key;
            if asked.contains(&question) {
                from = question.checked_add(1).map(|next| next.to_be_bytes().to_vec());
                continue;
            }
            if self.is_spent() {
                return Err(Stop::Ended(Outcome::OutOfBudget));
            }
            self.meter.charge(1);
            from = Some([&stored.key.pack()[..], &[0]].concat());
            self.findings().record.answers.set(stored.key, &stored.arguments, None);
        }
        self.findings().record.state.has_leftovers = false;
        Ok(())
    }
}

fn in_order(tables: &[Rc<Questions>]) -> Vec<Asked<'_>> {
    let mut all =
        Vec::from_iter(tables.iter().flat_map(|table| table.all.iter().map(|it| (&**table, it))));
    all.sort_by_key(|(_, question)| question.id);
    all
}

/// Queries that share one plan, so that its subqueries are paid once.
struct Batch {
    queries: Vec<Query>,
    bytes: usize,
    /// The sweep's place once they are all dealt with.
    place: Vec<u8>,
    is_cut_short: bool,
}

impl Batch {
    fn new(place: &SweepPlace) -> Self {
        Self { queries: Vec::new(), bytes: 0, place: place.after.clone(), is_cut_short: false }
    }

    /// Charges one step, which takes the sweep to `place`, unless it must stop before that.
    fn admits(&mut self, meter: &mut Meter, place: Vec<u8>) -> bool {
        cloudsync_pg::check_for_interrupts();
        self.is_cut_short = meter.room_in_call() == 0
            || meter.time_is_up()
            || self.queries.len() >= MAX_ASKED_AT_ONCE
            || self.bytes >= MAX_BYTES_ASKED_AT_ONCE;
        if !self.is_cut_short {
            meter.charge(1);
            self.place = place;
        }
        !self.is_cut_short
    }

    fn push(&mut self, arguments: Vec<u8>, stored: Option<StoredAnswer>, row: Option<LogKey>) {
        self.bytes += arguments.len();
        self.queries.push(Query { arguments, stored, row, place: self.place.clone() });
    }
}
