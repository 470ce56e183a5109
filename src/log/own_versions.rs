//! The versions that the current transaction holds, and the positions that it has used.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use cloudsync_crdt::Position;

use super::watermark;
use crate::error::Result;
use crate::pg::storage::xact::{self, TransactionId};

struct Held {
    /// Below `version` only for a history that is being imported.
    first_version: i64,
    version: i64,
    /// The subtransaction that took it. Rolling that back gives the version up.
    taken_by: TransactionId,
    next_seq: i64,
}

#[derive(Default)]
struct OwnVersions {
    transaction: u64,
    held: Vec<Held>,
}

thread_local! {
    static OWN: RefCell<OwnVersions> = RefCell::default();
}

/// Checking the state whenever it is used leaves nothing for commit, abort or PREPARE to clear.
#[inline]
fn with_held<R>(use_it: impl FnOnce(&mut Vec<Held>) -> R) -> R {
    OWN.with_borrow_mut(|own| {
        let transaction = xact::top_id();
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

/// The one that the transaction is writing under.
pub fn current() -> Option<i64> {
    with_held(|held| held.last().map(|held| held.version))
}

/// Goes on under a new version, of at least `floor`.
pub fn take_another(floor: i64) -> Result<i64> {
    let taken_by = xact::assign_id();
    let version = watermark::take_version(floor)?;
    with_held(|held| held.push(Held { first_version: version, version, taken_by, next_seq: 0 }));
    Ok(version)
}

/// Takes every version up to `version` for entries that bring their own positions.
pub fn take_for_import(version: i64) -> Result<()> {
    take_another(version)?;
    with_held(|held| {
        held.last_mut().map(|last| (last.first_version, last.next_seq) = (1, Position::MAX_SEQ))
    });
    Ok(())
}

/// Keeps the versions of a backfill small, so that windows can end between them.
pub fn spread() -> Result<()> {
    const CHANGES_PER_VERSION: i64 = 1000;
    if with_held(|held| {
        held.last()
            .is_some_and(|last| (CHANGES_PER_VERSION..Position::MAX_SEQ).contains(&last.next_seq))
    }) {
        take_another(0)?;
    }
    Ok(())
}

/// The first of `count` consecutive new positions.
#[inline]
pub(super) fn reserve(count: usize) -> Result<Position> {
    loop {
        let reserved = with_held(|held| {
            let last =
                held.last_mut().filter(|last| last.next_seq + count as i64 <= Position::MAX_SEQ)?;
            last.next_seq += count as i64;
            Some(Position::new(last.version, last.next_seq - count as i64))
        });
        match reserved {
            Some(first) => return Ok(first),
            None => take_another(0)?,
        };
    }
}

/// Hands back the latest positions, from `first` on, which no entry has kept.
pub(super) fn release_from(first: Position) {
    with_held(|held| {
        if let Some(last) = held.last_mut().filter(|last| last.version == first.version()) {
            last.next_seq = first.seq();
        }
    });
}
