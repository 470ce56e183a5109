//! Finds out whether a device has seen history that the server has lost by going back in time.
//!
//! A record names the epoch in which its device was last served. So a device that comes with a version above
//! what the next epoch started from has that from lost history, and is *reset*. Any other may still have
//! uploaded something that is lost, and is asked to *resend* what lies past its mark. Mostly that is nothing.

use cloudsync_crdt::{Control, DevicePosition, Position, TableId};
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{ScanSnapshot, Snapshot, xact};

use crate::device::notice::{Content, Notice};
use crate::device::record::{Gap, Record, Reset};
use crate::device::rejected_rows::RejectedRow;
use crate::device::{DeviceId, RejectionId, state};
use crate::download::context::above_counter;
use crate::download::judge::reader::Reader;
use crate::download::judge::recipient::Recipient;
use crate::log::epochs::{self, Epoch};
use crate::log::{self, own_versions, watermark};

/// How far past an epoch's start the devices' checkpoints can move the counter.
const MAX_JUMP: i64 = 1_000_000;
/// The counter jumps to this short of that, which leaves room for the versions of the call itself.
const ROOM_AFTER_JUMP: i64 = 1000;

/// Where a call says that its device stands.
#[derive(Debug, Clone, Copy)]
pub struct Claim {
    /// It has been sent all up to this version.
    pub checkpoint: i64,
    /// The newest version that the server is known to have had when it last served the device.
    pub as_of: i64,
    /// Whether the call goes on with an earlier one's window.
    pub is_resumed: bool,
}

/// What a call must do to the log before it saves the record.
#[derive(Default)]
pub struct LogWork {
    /// It takes a version of at least this one.
    floor: Option<i64>,
    /// It has put the record in the present epoch.
    enters_epoch: bool,
    went_back: Option<i64>,
    /// It is the first to tell the device to resend.
    has_new_notice: bool,
}

/// How a call goes through the log.
pub enum Course {
    /// It serves nothing, since the device's reset has yet to be logged.
    Wait,
    /// It starts with the reset at that version, which stands for all before it.
    SkipTo(i64),
    /// It starts with the notice that has that key.
    Notice(Vec<u8>),
    Usual,
}

/// Also returns whether the device is to be reset.
pub(super) fn examine(
    reader: &Reader,
    record: &mut Record,
    claim: Claim,
    settled: i64,
) -> Result<(LogWork, bool)> {
    let (mut work, resets) = enter_epoch(reader, record, claim, settled)?;
    let resend = record.state.healing.resend.as_mut();
    if let Some(resend) = resend.filter(|it| it.is_new && claim.checkpoint <= it.due_until) {
        (resend.is_new, work.has_new_notice) = (false, true);
        if claim.is_resumed {
            // If this response is lost, the window may go on without the notice.
            resend.due_until = resend.due_until.max(settled);
        }
        // The device's checkpoint must pass that, or no call could tell that it has had the notice.
        work.floor = work.floor.or((resend.due_until >= settled).then_some(0));
    }
    Ok((work, resets))
}

/// Brings the record into the present epoch, if the call needs that.
fn enter_epoch(
    reader: &Reader,
    record: &mut Record,
    Claim { checkpoint, as_of, .. }: Claim,
    settled: i64,
) -> Result<(LogWork, bool)> {
    let present = watermark::present_epoch()?;
    let served_in = record.state.healing.epoch;
    let mut next = None;
    if served_in < present.number {
        next = Some(epochs::after(served_in)?.unwrap_or(present));
    }
    let mut has_seen_lost = next.is_some_and(|next| checkpoint.max(as_of) > next.intact)
        && !(record.is_new() && record.may_have_been_forgotten(reader.catalog)?);
    let mut work = LogWork::default();
    if checkpoint > settled && checkpoint > watermark::newest()? {
        work.floor = Some(floor_above(checkpoint, present)?);
        has_seen_lost = true;
    }
    let has_lost_its_reset = match record.state.healing.reset {
        Some(reset) if checkpoint < reset.end => {
            record.batch(reset.batch, ScanSnapshot::Of(reader.policy_snapshot))?.is_none()
        }
        _ => false,
    };
    if next.is_none() && !has_seen_lost && !has_lost_its_reset {
        return Ok((work, false));
    }

    let has_notices = matches!(reader.recipient, Recipient::WithNotices { .. });
    if has_notices && reader.can_keep_rows()? {
        // A device without a record was most likely first met in the time that has just been lost.
        let lost_by = next.filter(|_| !record.is_new());
        let lost_by = lost_by.or((has_seen_lost || next.is_some()).then_some(present));
        plan(reader, record, checkpoint, lost_by, has_seen_lost || has_lost_its_reset)?;
        work.went_back = lost_by.filter(|_| has_seen_lost).map(|epoch| epoch.number);
    } else if has_seen_lost || has_lost_its_reset {
        return Err(cannot_heal(has_notices));
    } else if checkpoint >= settled
        || xact::is_read_only() && watermark::newest()? <= required(next)?.intact
    {
        // It will be sent nothing that could later pass for lost history.
        return Ok((work, false));
    }
    (record.state.healing.epoch, record.is_needed, work.enters_epoch) =
        (present.number, true, true);
    Ok((work, has_seen_lost || has_lost_its_reset))
}

/// Notes in the record what the device is to upload again, and whether it is to be reset too.
fn plan(
    reader: &Reader,
    record: &mut Record,
    checkpoint: i64,
    lost_by: Option<Epoch>,
    resets: bool,
) -> Result<()> {
    let snapshot = reader.log_snapshot;
    let mut gap = Gap { after: 0, before: i64::MAX };
    let open_batch = record.state.open_batch();
    let healing = &mut record.state.healing;
    if let Some(seen) = state::look_up(record.device, snapshot)? {
        gap.after = seen.acknowledged.0;
        if let Some(noted) = seen.profile.gap.filter(|_| seen.profile.epoch > healing.epoch) {
            let is_of_present_epoch = seen.profile.epoch == watermark::present_epoch()?.number;
            gap = if is_of_present_epoch { noted } else { Gap { after: noted.after, ..gap } };
        }
    }
    // What an earlier notice has the device send again is as old as the earlier loss.
    let unheard = healing.unheard_mark(checkpoint);
    if let Some(epoch) = lost_by.filter(|_| unheard.is_none() && !healing.is_under_way) {
        healing.intact = epoch.intact;
    }
    healing.lost_by = lost_by.map(|epoch| epoch.number).or(healing.lost_by);
    if !resets {
        if gap.before > gap.after + 1 && DevicePosition(gap.before).is_past_greeting() {
            healing.ask_again(gap, checkpoint, checkpoint);
        }
        return Ok(());
    }
    // The reset passes over the refusals that are on their way, so those rows must be refused again.
    let notices = reader.catalog.notices_table().id;
    let from = Position::start_of(checkpoint.min(healing.intact) + 1);
    let before_refusals = before_refusals_from(record.device, notices, from, snapshot)?;
    let unfinished = healing.reset.filter(|it| checkpoint < it.end).map(|it| it.mark);
    let mark = unheard.into_iter().chain(unfinished).fold(gap.after.min(before_refusals), i64::min);
    healing.reset = Some(Reset { batch: open_batch, mark, start: i64::MAX, end: i64::MAX });
    (healing.resend, healing.is_under_way) = (None, true);
    let state = &mut record.state;
    (state.last_replay, state.rest_of_replay, state.rounds, state.sweep) = (0, None, 0, None);
    Ok(())
}

/// A position of the device's below all changes whose refusals are logged at `from` or later.
fn before_refusals_from(
    device: DeviceId,
    notices: TableId,
    from: Position,
    snapshot: &Snapshot,
) -> Result<i64> {
    let mut lowest = i64::MAX;
    log::find_in_bucket(
        snapshot,
        0,
        device.bucket(notices),
        from..=Position(i64::MAX),
        |stored| {
            if let Some(Control::Refusal { acknowledged }) = stored.control()?
                && device.is_addressed_by(stored.log_key)?
            {
                let id = required(RejectionId::announced_by(stored.log_key, notices)?)?;
                let last = Position(required(RejectedRow::look_up(id, snapshot)?)?.last_position.0);
                // A phone that is back from a backup writes below its mark.
                lowest = lowest.min(acknowledged.0).min(Position::start_of(last.version()).0 - 1);
            }
            Ok(None::<()>)
        },
    )?;
    Ok(lowest.max(0))
}

/// A device's checkpoint never falls, so the counter must pass it. It goes far at once, for the other devices.
fn floor_above(checkpoint: i64, present: Epoch) -> Result<i64> {
    let limit = (present.number + MAX_JUMP).min(Position::MAX_VERSION_OF_OLD_DEVICES);
    let newest = watermark::newest()?;
    if checkpoint > limit || newest >= limit - ROOM_AFTER_JUMP {
        return Err(above_counter(checkpoint, newest));
    }
    Ok(checkpoint.max(limit - ROOM_AFTER_JUMP))
}

fn cannot_heal(has_notices: bool) -> Error {
    let hint = match has_notices {
        true => "Run the script of cloudsync_device_migration on the device, and sync again.",
        false => {
            "Have the device upload all of its own changes again. Then set it up anew, in a new file, \
             best with cloudsync_device_setup."
        }
    };
    has_seen_lost_history(hint)
}

pub fn has_seen_lost_history(hint: &str) -> Error {
    Error::wrong_state(
        "this device has received changes that the server has lost in a restore or a failover",
        hint,
    )
}

pub fn course(reader: &mut Reader, claim: Claim, settled: i64, work: &LogWork) -> Result<Course> {
    let Some(findings) = reader.findings() else { return Ok(Course::Usual) };
    let checkpoint = claim.checkpoint;
    let position = Position::start_of(checkpoint + 1);
    // A window's first call has brought any notice that was due by then.
    let is_told = claim.is_resumed && !work.has_new_notice;
    let healing = &findings.record.state.healing;
    let notice = match (healing.reset, healing.resend) {
        (Some(Reset { start: i64::MAX, .. }), _) => return Ok(Course::Wait),
        (Some(Reset { start, .. }), _) if checkpoint + 1 < start => {
            return Ok(Course::SkipTo(start));
        }
        (_, Some(resend)) if checkpoint <= resend.due_until && !is_told => Notice {
            position,
            acknowledged: DevicePosition(resend.gap.after),
            content: Content::Resend(Some(DevicePosition(resend.gap.before))),
        },
        _ if healing.lost_by.is_none() || claim.is_resumed || checkpoint >= settled => {
            return Ok(Course::Usual);
        }
        _ => match reader.profile()?.and_then(|it| it.retries) {
            Some(retries) if retries.is_due(settled)? => Notice::at(position, Content::Retry),
            _ => return Ok(Course::Usual),
        },
    };
    Ok(Course::Notice(notice.key()?))
}

impl LogWork {
    /// Whether the device has a version to pass once this is done.
    pub(super) fn leaves_more(&self) -> bool {
        self.floor.is_some()
    }

    pub(super) fn run(self) -> Result<()> {
        if self.enters_epoch {
            watermark::begin_epoch()?;
        }
        self.floor.map(own_versions::take_another).transpose()?;
        self.went_back.map_or(Ok(()), epochs::note_going_back)
    }
}
