//! Removes what is kept only for devices that have been away for long. It waits for no writer or reader:
//! what another transaction is changing is left for the next call.
//!
//! - `entries` removes tombstones and control entries from the log.
//! - `devices` removes refusals and old replays, and reduces silent devices to stubs.
//! - `answers` takes the arguments that no row has any more out of the records.

mod answers;
mod devices;
mod entries;

use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{NumberLock, Snapshot, TypedDatum, xact};

use super::require_database_owner;
use crate::catalog::Catalog;
use crate::log::pruned::Pruned;
use crate::log::{times, watermark};
use crate::store::Private;
use crate::typed::query;
use crate::upload;

/// What is old.
#[derive(Clone, Copy)]
struct Cutoff {
    /// Up to this version.
    version: i64,
    /// Before this time, in seconds since 1970.
    time: i64,
}

/// Counts what a call has removed.
struct Quota {
    removed: u64,
    most: u64,
}

impl Quota {
    fn left(&self) -> u64 {
        self.most.saturating_sub(self.removed)
    }
}

/// Returns how many things it has removed.
pub fn prune(older_than: TypedDatum, max_rows: i64) -> Result<u64> {
    require_database_owner("prune its sync history")?;
    xact::forbid_if_read_only(c"cloudsync_prune()");
    let sql = "SELECT ceil(extract(epoch FROM $1))::float8 AS seconds";
    let seconds = required(query::column::<f64>("seconds", sql, &[older_than])?.pop())? as i64;
    if seconds < 0 {
        let hint = "Pass how long a device may be away before it has to be rechecked.";
        return Err(Error::bad_argument("older_than is negative", hint));
    }
    let Ok(most @ 1..) = u64::try_from(max_rows) else {
        return Err(Error::bad_argument(
            "max_rows is not positive",
            "Pass how much one call may remove.",
        ));
    };
    NumberLock::take(&Private::Pruned.write()?.table, 0).keep_until_transaction_ends();
    let catalog = Catalog::current()?;
    let snapshot = Snapshot::latest();
    let settled = watermark::settled(&snapshot)?;
    let cutoff = Cutoff {
        version: times::last_older_than(seconds, settled)?,
        time: xact::now().saturating_sub(seconds) + i64::from(seconds == 0),
    };

    let unused = answers::Unused::find(&catalog, &snapshot)?;
    let mut quota = Quota { removed: 0, most };
    let mut pruned = Pruned::as_seen_by(&snapshot)?;
    let before = pruned;
    let tables = entries::prune(&mut pruned, cutoff, &mut quota)?;
    if pruned != before {
        pruned.save()?;
    }
    quota.removed += upload::remove_staged_before(cutoff.time, quota.left())?;
    let mut locks = devices::Locks::default();
    devices::prune(&catalog, cutoff, &mut locks, &mut quota)?;
    answers::prune(unused, pruned, &tables, &mut locks, &mut quota)?;
    Ok(quota.removed)
}
