//! The versions that the current transaction holds, and the positions that it has used.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use cloudsync_crdt::Position;
use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{TransactionId, report, xact};

use super::watermark;

struct HeldVersion {
    /// This equals `version`, except for an import or a large backfill.
    first_version: i64,
    version: i64,
    /// The subtransaction that took it. Rolling that back gives the version up.
    taken_by: TransactionId,
    next_seq: i64,
    /// Whether it is only [expected](ahead) to be free, and has yet to be taken.
    is_tentative: bool,
}

#[derive(Default)]
struct OwnVersions {
    transaction: u64,
    held: Vec<HeldVersion>,
}

thread_local! {
    static OWN: RefCell<OwnVersions> = RefCell::default();
}

/// Gives access to the held versions, after forgetting those of ended transactions and of rolled
/// back subtransactions. Doing that on every use leaves nothing for commit, abort or PREPARE to do.
#[inline]
fn with_held<R>(use_it: impl FnOnce(&mut Vec<HeldVersion>) -> R) -> R {
    OWN.with_borrow_mut(|own| {
        let transaction = xact::top_xid();
        if own.transaction != transaction {
            own.transaction = transaction;
            own.held.clear();
        }
        while own.held.pop_if(|last| !xact::is_own(last.taken_by)).is_some() {}
        use_it(&mut own.held)
    })
}

/// The versions that the transaction holds, lowest first.
pub fn all() -> Vec<RangeInclusive<i64>> {
    with_held(|held| held.iter().map(|held| held.first_version..=held.version).collect())
}

pub fn holds(version: i64) -> bool {
    with_held(|held| {
        let first_not_below = held.get(held.partition_point(|it| it.version < version));
        first_not_below.is_some_and(|it| it.first_version <= version)
    })
}

/// The version that the transaction is writing under, if it has taken one.
pub fn current() -> Option<i64> {
    with_held(|held| held.last().map(|held| held.version))
}

/// The position that its next change will have. It moves whenever the transaction logs anything.
pub fn next_position() -> Option<Position> {
    with_held(|held| held.last().map(|held| Position::new(held.version, held.next_seq)))
}

/// Takes a new version of at least `floor`, under which the transaction's further writes go.
pub fn take_another(floor: i64) -> Result<i64> {
    take(1, floor)
}

/// Takes a new version, and the `count` just before it, which stay without any entry.
pub fn take_after_gap(count: usize) -> Result<i64> {
    take(count as i64 + 1, 0)
}

fn take(count: i64, floor: i64) -> Result<i64> {
    let tentative = with_held(|held| {
        let last = held.last_mut().filter(|last| last.is_tentative)?;
        (last.version, last.next_seq) = ((last.version + count).max(floor), 0);
        Some(last.version)
    });
    if let Some(version) = tentative {
        return Ok(version);
    }
    let taken_by = xact::assign_id();
    let version =
        required(watermark::take_versions(|previous| Some((previous + count).max(floor)), count)?)?;
    hold(version, taken_by, false);
    Ok(version)
}

fn hold(version: i64, taken_by: TransactionId, is_tentative: bool) {
    let held = HeldVersion { first_version: version, version, taken_by, next_seq: 0, is_tentative };
    with_held(|all| all.push(held));
}

/// Runs a long `backfill` without holding downloads back. It writes under versions that lie `gap` ahead of the
/// counter, and takes those at its end. If other writers have got there first, it is undone, and runs again as usual.
pub fn ahead<T>(gap: i64, backfill: impl Fn() -> Result<T>) -> Result<T> {
    if current().is_some() {
        return backfill();
    }
    let mut is_overtaken = false;
    let outcome = report::subtransaction(|| {
        let first = watermark::newest()? + gap;
        hold(first, xact::assign_id(), true);
        let result = backfill()?;
        let mut last = required(with_held(Vec::pop))?;
        if (last.version, last.next_seq) != (first, 0) {
            let version = |previous| (previous < first).then_some(last.version);
            is_overtaken = watermark::take_versions(version, 1)?.is_none();
            last.is_tentative = false;
            with_held(|held| held.push(last));
        }
        if is_overtaken {
            Err(Error::retry("other writers have taken these versions"))
        } else {
            Ok(result)
        }
    });
    if is_overtaken { backfill() } else { outcome }
}

/// Takes every version up to `version` for entries that bring their own positions.
pub fn take_for_import(version: i64) -> Result<()> {
    take_another(version)?;
    with_held(|held| {
        if let Some(last) = held.last_mut() {
            last.first_version = 1;
            // Imported entries may use any of its positions, so none is left to hand out.
            last.next_seq = Position::MAX_SEQ;
        }
    });
    Ok(())
}

/// Keeps the versions of a backfill small, so that windows can end between them.
pub fn spread() -> Result<()> {
    const CHANGES_PER_VERSION: i64 = 1000;
    let is_large = with_held(|held| {
        let Some(last) = held.last() else { return false };
        (CHANGES_PER_VERSION..Position::MAX_SEQ).contains(&last.next_seq)
    });
    if is_large {
        take_another(0)?;
    }
    Ok(())
}

/// Reserves `count` consecutive positions and returns the first. It takes a new version if the
/// transaction has none, or if its version has too few positions left.
#[inline]
pub(super) fn reserve(count: usize) -> Result<Position> {
    loop {
        let reserved = with_held(|held| {
            let last = held.last_mut()?;
            let first_seq = last.next_seq;
            if first_seq + count as i64 > Position::MAX_SEQ {
                return None;
            }
            last.next_seq += count as i64;
            Some(Position::new(last.version, first_seq))
        });
        if let Some(first) = reserved {
            return Ok(first);
        }
        take_another(0)?;
    }
}

/// Hands back the latest positions, from `first` on, which no entry has kept.
pub(super) fn release_from(first: Position) {
    with_held(|held| {
        if let Some(last) = held.last_mut()
            && last.version == first.version()
        {
            last.next_seq = first.seq();
        }
    });
}
