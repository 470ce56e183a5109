//! What one user has made the server store. A client can invent any number of site ids, so the limits
//! hold for all devices of a role and subject together.

use cloudsync_error::{Error, Result};
use cloudsync_pg::{Conflict, Found, MemoryContext, NumberLock, ScanSnapshot, Wait, xact};

use super::identity::UserId;
use super::summary::summaries;
use crate::store::{Private, PrivateTable, UserRow};

const SECONDS_PER_DAY: i64 = 24 * 60 * 60;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Rows that wait count too.
    pub refusals: u64,
    pub refused_bytes: u64,
    /// What today's tombstones of rows that the server has never had take in the log.
    pub unknown_delete_bytes: u64,
}

/// A user's usage, which no other transaction can change until this one ends.
pub struct LockedUsage {
    pub usage: Usage,
    user: UserId,
    stored: Option<Found>,
    table: PrivateTable,
}

fn today() -> i64 {
    xact::now() / SECONDS_PER_DAY
}

fn find(table: &PrivateTable, user: UserId) -> Result<Option<(Usage, Found)>> {
    let mut rows = table.between(ScanSnapshot::Latest, "id", [&user.0; 2]);
    let Some((stored, row)) = rows.next_as::<UserRow>()? else { return Ok(None) };
    let is_of_today = stored.unknown_deletes_day == today();
    let usage = Usage {
        refusals: stored.refusals,
        refused_bytes: stored.refused_bytes,
        unknown_delete_bytes: if is_of_today { stored.unknown_delete_bytes } else { 0 },
    };
    Ok(Some((usage, row.found())))
}

/// It takes no lock, so the user's uploads that are under way have yet to count.
pub fn unknown_delete_bytes(user: UserId) -> Result<u64> {
    let found = find(&Private::Users.read()?, user)?;
    Ok(found.map_or(0, |(usage, _)| usage.unknown_delete_bytes))
}

impl LockedUsage {
    /// Take it only once the upload's rows are written, or two uploads could each wait for the other.
    pub fn lock(user: UserId) -> Result<Self> {
        let table = Private::Users.write()?;
        NumberLock::take(&table.table, user.lock_number()).keep_until_transaction_ends();
        Self::load(table, user)
    }

    /// `None` if another transaction has it.
    pub(super) fn try_lock(user: UserId) -> Result<Option<Self>> {
        let table = Private::Users.write()?;
        let Some(lock) = NumberLock::try_take(&table.table, user.lock_number()) else {
            return Ok(None);
        };
        lock.keep_until_transaction_ends();
        Self::load(table, user).map(Some)
    }

    /// A user without a row has stored nothing, or has done so under release 0.3.0.
    fn load(table: PrivateTable, user: UserId) -> Result<Self> {
        if let Some((usage, found)) = find(&table, user)? {
            return Ok(Self { usage, user, stored: Some(found), table });
        }
        let mut usage = Usage::default();
        for (_, summary) in summaries("id", user.all_rejection_ids())? {
            usage.refusals += 1;
            usage.refused_bytes += summary.size;
        }
        Ok(Self { usage, user, stored: None, table })
    }

    pub fn save(self) -> Result<()> {
        let writer = self.table.writer();
        let Usage { refusals, refused_bytes, unknown_delete_bytes } = self.usage;
        let row = UserRow {
            id: &self.user.0,
            refusals,
            refused_bytes,
            unknown_delete_bytes,
            unknown_deletes_day: today(),
        };
        let saved = match (self.stored, self.usage == Usage::default()) {
            (None, true) => Ok(()),
            (None, false) => writer.insert_new(row, &MemoryContext::new(), |_| true),
            (Some(stored), true) => writer.delete(stored, Wait::Yes),
            (Some(stored), false) => writer.update(stored, row, &MemoryContext::new()),
        };
        saved.map_err(|Conflict| Error::retry("this user's state has changed during an upload"))
    }
}
