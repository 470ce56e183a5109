//! Puts a recheck in the log. Its cost hardly depends on how many rows it will replay: it reads a
//! few upper pages of an index, to cut the older log into stretches, and takes a version for each.

use cloudsync_crdt::{
    Filing, LogKey, MembershipId, Note, NoteKind, Position, Reason, Recheck, TableId,
};
use cloudsync_error::Result;
use cloudsync_pg::{Lock, NumberLock};

use super::{notices_id, shelves};
use crate::catalog::{Catalog, Membership};
use crate::log::{self, Log, own_versions};
use crate::store::Private;

/// The number of the lock that shows a transaction which has logged a recheck.
const WRITING_RECHECKS: u32 = 0;

/// That is about as large as a version of `cloudsync_init`.
const PAGES_PER_STRETCH: usize = 2;
/// Every device has a catch-up for every migration, so these must use up fewer versions.
const PAGES_PER_STRETCH_OF_A_CATCH_UP: usize = 16;

/// Whether a recheck with a lower version than this transaction's may have yet to commit.
pub fn is_another_in_flight() -> Result<bool> {
    let table = Private::Memberships.open(Lock::AccessShare)?;
    Ok(NumberLock::is_another_at_work(&table.table, WRITING_RECHECKS))
}

/// Replaces any earlier recheck with the same reason. `boundaries` are where the index's pages start.
pub(super) fn put(
    logged_under: TableId,
    reason: Reason,
    mut filing: Filing,
    boundaries: Vec<Position>,
) -> Result<()> {
    NumberLock::show_work(&Private::Memberships.open(Lock::AccessShare)?.table, WRITING_RECHECKS);
    let key_of = |kind| LogKey::of_note(logged_under, kind, &[], &reason.pack());
    let (key, pages) = match reason {
        Reason::Membership { id, .. } => {
            (key_of_membership(logged_under, id, &reason.pack()), PAGES_PER_STRETCH)
        }
        Reason::Order { .. } => (key_of(NoteKind::Order), PAGES_PER_STRETCH),
        Reason::CatchUp { .. } => (key_of(NoteKind::CatchUp), PAGES_PER_STRETCH_OF_A_CATCH_UP),
    };
    filing[shelves::OF_KIND] = Some(shelves::of_rechecks());
    let dividers = dividers_among(boundaries, pages);
    own_versions::take_after_gap(dividers.len() + 1)?;
    Log::open()?.put_note(&key, &Note::Recheck(Recheck { reason, dividers }), filing)
}

fn dividers_among(mut boundaries: Vec<Position>, pages: usize) -> Vec<Position> {
    boundaries.sort_unstable();
    boundaries.dedup();
    let step = boundaries.len().div_ceil(Recheck::MAX_STRETCHES - 1).max(pages);
    boundaries.into_iter().skip(step - 1).step_by(step).collect()
}

pub(super) fn key_of_membership(notices: TableId, id: MembershipId, identity: &[u8]) -> LogKey {
    LogKey::of_note(notices, NoteKind::Membership, &id.to_be_bytes(), identity)
}

/// Withdraws and replays a tracked table, or all of them, for one subject or role or for everybody.
pub fn order(table: Option<TableId>, subject: Option<&str>) -> Result<()> {
    let notices = notices_id(&*Catalog::current()?)?;
    let mut filing = Filing::default();
    filing[shelves::OF_AUDIENCE] = Some(shelves::of_orders(notices, subject));
    let reason = Reason::Order { table, subject: subject.map(str::as_bytes) };
    put(notices, reason, filing, log::dividers_of_log()?)
}

/// Removes a membership's entries, whose images can no longer be read. Devices that had yet to
/// download one recheck its own table and those of its scope instead.
pub fn replace_those_of(membership: &Membership) -> Result<()> {
    let catalog = Catalog::current()?;
    let owner = membership.id.to_be_bytes();
    let bounds = LogKey::note_bounds(notices_id(&catalog)?, NoteKind::Membership, &owner);
    if !Log::open()?.forget_between(bounds)? {
        return Ok(());
    }
    for table in catalog.tracked() {
        if table.has_scope_named(&membership.scope) || table.relation == Some(membership.relation) {
            order(Some(table.id), None)?;
        }
    }
    Ok(())
}

/// For when no table is tracked any more.
pub fn forget_orders() -> Result<()> {
    let bounds = LogKey::note_bounds(notices_id(&*Catalog::current()?)?, NoteKind::Order, &[]);
    Log::open()?.forget_between(bounds).map(drop)
}
