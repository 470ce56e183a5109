//! Compares what the policies answer now with a device's access record, before and after a call's walk
//! through the log. `judge::findings` does so on the way.
//!
//! Once the log is drained, a call sweeps the questions. If there are differences, it logs a replay of
//! them, which the next call serves.
//!
//! - `sweep` goes through all questions, in as many calls as the budget requires.
//! - `candidates` finds the arguments to ask a question about, if it cannot list them.
//! - `healing` and `pruning` find out whether the device has a past that the log no longer has.

mod candidates;
pub mod healing;
mod pruning;
mod sweep;

use std::collections::BTreeSet;
use std::rc::Rc;

use cloudsync_crdt::{ControlKind, LogKey, Position, TableId};
use cloudsync_error::{Result, required};
use cloudsync_pg::{ScanSnapshot, acl, xact};
use cloudsync_window::Meter;

use self::healing::{Claim, LogWork};
use self::sweep::{Outcome, Sweep};
use super::judge::findings::{Findings, Start};
use super::judge::freshness::Halt;
use super::judge::reader::Reader;
use super::judge::recipient::Recipient;
use super::replay;
use crate::access::control::recheck;
use crate::access::question::{Questions, Reply};
use crate::catalog::Catalog;
use crate::device::record::{Differences, Record};
use crate::device::state;
use crate::log;

/// A sync ends after this many comparisons, even if the answers keep changing.
const MAX_ROUNDS: u8 = 3;
/// After a longer silence, a sweep that is under way is taken to be an earlier sync's.
const SECONDS_WITHIN_A_SWEEP: i64 = 30;
/// The same for the rounds. A replay that lies between two of them writes nothing.
const SECONDS_WITHIN_A_SYNC: i64 = 600;

/// What a call does about access once it has read all that it will.
#[derive(Default)]
pub struct Conclusion {
    /// Whether the device must call again, although the log is drained.
    pub has_more: bool,
    replay: Option<PlannedReplay>,
    work: LogWork,
}

struct PlannedReplay {
    batch: i64,
    differences: Differences,
    from: Position,
    boundaries: Vec<Position>,
    changes_per_window: u64,
}

/// Where a call has drained the log.
#[derive(Clone, Copy)]
pub struct Drained {
    pub watermark: i64,
    pub settled: i64,
}

/// Reads the record of a device whose call goes on at `from`, and says what must be done to the log when
/// that is saved. It does nothing for any other reader.
pub fn begin(
    reader: &mut Reader,
    claim: Claim,
    from: Position,
    settled: i64,
    work: &mut LogWork,
) -> Result<(), Halt> {
    let Some(&device) = reader.recipient.device() else { return Ok(()) };
    let is_at_start = from <= Position::start_of(1);
    if reader.findings().is_none() {
        let mut record = Record::of(device, reader.policy_snapshot)?;
        let resets;
        (*work, resets) = healing::examine(reader, &mut record, claim, settled)?;
        let findings = findings_from(reader, record, from, settled, resets)?;
        reader.set_findings(findings);
    }
    let reset_at = required(reader.findings())?.record.state.healing.reset.map_or(0, |it| it.start);
    if claim.checkpoint < settled {
        pruning::examine(reader, claim.checkpoint.max(reset_at - 1), settled)?;
    }
    let findings = required(reader.findings())?;
    let is_first_call = matches!(findings.start, Start::Empty { .. }) && is_at_start;
    findings.gains_need_replay = !is_first_call && !findings.record.state.is_adopting;
    if findings.record.is_new() {
        open_all(reader)?;
    }
    Ok(())
}

/// With the tables in doubt of which the record alone shows that.
fn findings_from(
    reader: &Reader,
    mut record: Record,
    from: Position,
    settled: i64,
    resets: bool,
) -> Result<Findings> {
    let snapshot = reader.policy_snapshot;
    let has_notices = matches!(reader.recipient, Recipient::WithNotices { .. });
    let start = match record.is_new() && !resets {
        true => start_of(reader, from <= Position::start_of(1), has_notices)?,
        false => Start::Unknown,
    };
    if matches!(start, Start::Empty { .. }) {
        record.state.born = settled;
        let uploaded = state::acknowledged_of(record.device, reader.log_snapshot)?;
        record.state.had_own_rows = has_notices && uploaded.is_past_greeting();
    }
    record.state.is_adopting |= start == Start::UpToDate;
    note_new_sync(&mut record, from);
    let state = &mut record.state;
    let version = from.version().max(state.healing.reset.map_or(0, |it| it.start));
    let is_left_behind = version.max(1) <= state.horizon;
    // A row with a pruned answer's arguments may have come, and been served, while the pruning ran.
    let thinned = state.thinned.take().filter(|(as_of, _)| from.version() > as_of + 1);
    let mut findings = Findings::new(record, start, has_notices, from.version(), snapshot)?;
    for table in reader.catalog.synced() {
        if resets || is_left_behind || thinned.as_ref().is_some_and(|it| it.1.contains(&table.id)) {
            findings.doubt_all_of(table.id, snapshot)?;
        }
    }
    Ok(findings)
}

fn start_of(reader: &Reader, is_at_start: bool, has_notices: bool) -> Result<Start> {
    if is_at_start {
        let profile = reader.profile()?.filter(|_| has_notices);
        let ids = reader.catalog.tracked().map(|table| table.id);
        let but_in =
            ids.filter(|&id| profile.as_ref().is_some_and(|it| it.may_hold_unreviewed_rows(id)));
        return Ok(Start::Empty { but_in: but_in.collect() });
    }
    Ok(if has_notices || has_had_memberships(reader)? { Start::Unknown } else { Start::UpToDate })
}

/// Under release 0.3.0 a device could count on replays for those, which it may have yet to download.
fn has_had_memberships(reader: &Reader) -> Result<bool> {
    let bounds =
        LogKey::control_bounds(reader.catalog.notices_table().id, ControlKind::Membership, &[]);
    Ok(reader.catalog.memberships().any(|it| !it.bounds_sweeps)
        || log::has_any_between(reader.log_snapshot, bounds)?)
}

/// Nothing in a call says that it starts a sync. But a device that has lost a response comes back from
/// below the last watermark, and others after a silence.
fn note_new_sync(record: &mut Record, from: Position) {
    let silence = xact::now() - record.last_contact;
    let state = &mut record.state;
    let has_lost_a_response = from.version() <= state.watermark;
    if has_lost_a_response || silence > SECONDS_WITHIN_A_SYNC {
        state.rounds = 0;
    }
    state.sweeps_again |=
        state.sweep.is_some() && (has_lost_a_response || silence > SECONDS_WITHIN_A_SWEEP);
}

/// Compares every table's digest, and returns the tables that the user does not read whole.
fn open_all(reader: &mut Reader) -> Result<Vec<Rc<Questions>>, Halt> {
    let catalog = reader.catalog;
    let state = &mut required(reader.findings())?.record.state;
    let known = BTreeSet::<TableId>::from_iter(state.digests.keys().copied());
    state.digests.retain(|&id, _| catalog.table(id).is_some_and(|table| table.is_tracked()));
    state.has_leftovers |= state.digests.len() < known.len();
    let mut restricted = Vec::new();
    for table in catalog.tracked() {
        // A poll does not lock, or wait for, a table that hides nothing.
        if known.contains(&table.id) || !acl::reads_whole(required(table.relation)?) {
            restricted.extend(reader.unless_it_waits(|reader| reader.questions_of(table.id))?);
        }
    }
    Ok(restricted)
}

/// Finds out which answer has become true for each row that had several to choose from.
fn decide(reader: &mut Reader) -> Result<(), Halt> {
    let snapshot = reader.policy_snapshot;
    while let Some((&id, _)) = required(reader.findings())?.undecided.first_key_value() {
        let table = reader.unless_it_waits(|reader| reader.questions_of(id))?;
        for question in table.iter().flat_map(|table| &table.all) {
            let table = required(table.as_deref())?;
            let rows = &required(reader.findings())?.undecided[&id];
            let possible =
                rows.iter().flat_map(|row| row.answers.split_last().map_or(&[][..], |it| it.1));
            let to_ask = BTreeSet::from_iter(
                possible.filter(|it| it.0 == question.id).map(|it| it.1.clone()),
            );
            let to_ask = Vec::from_iter(to_ask.iter().map(Vec::as_slice));
            let replies = reader.ask(table, question, &to_ask, || false)?;
            let findings = required(reader.findings())?;
            let mut rows = findings.undecided.remove(&id).unwrap_or_default();
            // The last that is left must be the true one.
            let is_true = |answers: &[(u64, Vec<u8>)]| {
                let place = answers.iter().position(|it| it.0 == question.id)?;
                let reply = to_ask.binary_search(&&answers[place].1[..]).map(|it| replies[it]);
                (place + 1 == answers.len() || reply == Ok(Reply::True)).then_some(place)
            };
            for row in rows.extract_if(.., |row| is_true(&row.answers).is_some()) {
                let arguments = &row.answers[required(is_true(&row.answers))?].1;
                if findings.recorded(question, arguments, snapshot)?.is_none() {
                    findings.gain(
                        (table, question),
                        arguments,
                        true,
                        row.needs_replay,
                        snapshot,
                    )?;
                }
            }
            findings.undecided.insert(id, rows);
        }
        required(reader.findings())?.undecided.remove(&id);
    }
    Ok(())
}

/// For the end of a call's walk.
pub fn conclude(
    reader: &mut Reader,
    meter: &mut Meter,
    drained: Option<Drained>,
) -> Result<Conclusion, Halt> {
    let Some(findings) = reader.findings() else { return Ok(Conclusion::default()) };
    if findings.record.is_new() && !findings.record.is_changed() {
        return Ok(Conclusion::default());
    }
    let is_first_call = !findings.gains_need_replay && !findings.record.state.is_adopting;
    decide(reader)?;
    if is_first_call {
        let tables = open_all(reader)?;
        Sweep::new(reader, meter).take_lists(&tables)?;
    }
    let Some(Drained { watermark, settled }) = drained else { return Ok(Conclusion::default()) };
    let conclusion = conclude_drained(reader, meter, watermark, settled, is_first_call)?;
    if conclusion.has_more {
        required(reader.findings())?.record.state.watermark = watermark;
    }
    Ok(conclusion)
}

fn conclude_drained(
    reader: &mut Reader,
    meter: &mut Meter,
    watermark: i64,
    settled: i64,
    is_first_call: bool,
) -> Result<Conclusion, Halt> {
    let snapshot = reader.policy_snapshot;
    let record = &mut required(reader.findings())?.record;
    // One replay follows another only once the device has been sent that. Behind an open transaction,
    // it waits for a later sync.
    if record.state.last_replay > watermark {
        return Ok(Conclusion {
            has_more: record.state.last_replay <= settled,
            ..Conclusion::default()
        });
    }
    if let Some(from) = record.state.rest_of_replay {
        let batch = record.state.last_batch;
        let (differences, _) = required(record.batch(batch, ScanSnapshot::Of(snapshot))?)?;
        return plan_replay(reader, meter, batch, differences, Position(from));
    }
    let healing = &mut record.state.healing;
    healing.is_under_way &= healing.reset.is_some_and(|reset| watermark < reset.end);
    let awaits_reset = healing.reset.is_some_and(|reset| reset.start == i64::MAX);
    if record.state.rounds >= MAX_ROUNDS && !awaits_reset {
        record.state.rounds = 0;
        return Ok(Conclusion::default());
    }

    let tables = open_all(reader)?;
    // The first call has just judged every row.
    let outcome =
        if is_first_call { Outcome::Complete } else { Sweep::new(reader, meter).run(&tables)? };
    let record = &mut required(reader.findings())?.record;
    let differences = record.differences(snapshot)?.clone();
    let state = &mut record.state;
    let mut has_more = !differences.0.is_empty();
    match outcome {
        Outcome::OutOfBudget => return Ok(Conclusion { has_more: true, ..Conclusion::default() }),
        Outcome::BatchIsFull => {}
        Outcome::Complete => {
            has_more |= std::mem::take(&mut state.sweeps_again);
            state.rounds = if has_more { state.rounds.saturating_add(1) } else { 0 };
            state.is_adopting = false;
        }
    }
    if differences.0.is_empty() {
        return Ok(Conclusion { has_more, ..Conclusion::default() });
    }
    let batch = state.open_batch();
    plan_replay(reader, meter, batch, differences, Position(0))
}

fn plan_replay(
    reader: &mut Reader,
    meter: &Meter,
    batch: i64,
    differences: Differences,
    from: Position,
) -> Result<Conclusion, Halt> {
    let changes_per_window = meter.changes_per_window();
    let boundaries = replay::boundaries_for(&differences, batch, changes_per_window, reader)?;
    let replay = PlannedReplay { batch, differences, from, boundaries, changes_per_window };
    Ok(Conclusion { has_more: true, replay: Some(replay), ..Conclusion::default() })
}

impl Conclusion {
    /// About how many changes are left of the replay that it plans. Most entries hold a whole row.
    pub fn estimate_replay(&self, catalog: &Catalog) -> u64 {
        const ENTRIES_PER_PAGE: usize = 250;
        let Some(PlannedReplay { differences, from, boundaries, .. }) = &self.replay else {
            return 0;
        };
        let tables = differences.0.keys().filter_map(|&id| catalog.table(id));
        let columns: usize = tables.map(|table| table.other_columns().count().max(1)).sum();
        let pages = boundaries.iter().filter(|&it| it > from).count();
        (pages * ENTRIES_PER_PAGE * columns / differences.0.len().max(1)) as u64
    }

    /// Adds what [`begin`] has found.
    pub fn with(self, work: LogWork) -> Self {
        Self { has_more: self.has_more || work.leaves_more(), work, ..self }
    }

    /// Stores the record, if it has changed. The replay comes last, since its versions hold other
    /// downloads back until this transaction commits.
    pub fn save(self, Findings { mut record, .. }: Findings, catalog: &Catalog) -> Result<()> {
        if !record.lock(record.is_changed() || self.replay.is_some())? {
            return Ok(());
        }
        record.save_answers(catalog)?;
        self.work.run()?;
        if let Some(PlannedReplay { batch, differences, from, boundaries, changes_per_window }) =
            self.replay
        {
            let (versions, rest) = recheck::put_access_replay(
                record.device,
                batch,
                from,
                boundaries,
                changes_per_window,
            )?;
            record.note_replay(batch, &differences, versions, rest.map(|rest| rest.0))?;
        }
        record.save_state()
    }
}
