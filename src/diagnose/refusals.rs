//! What the server keeps of devices and their refused changes, for its owner to read.

use cloudsync_crdt::LogKey;
use cloudsync_error::{Result, required};
use cloudsync_pg::{Snapshot, xact};

use crate::admin::require_database_owner;
use crate::catalog::Catalog;
use crate::device::rejected_rows::{Changes, RefusalReason, RejectedRow, RejectionState};
use crate::device::{User, state};

#[derive(Default)]
pub struct KeptForDevices {
    pub devices: u64,
    /// Those that later uploads have made up for count too, until they expire.
    pub refusals: u64,
    pub waiting_rows: u64,
    pub bytes: u64,
}

impl KeptForDevices {
    pub(super) fn count() -> Result<Self> {
        let snapshot = Snapshot::of_statement();
        let devices = state::count_by_hash(&snapshot, &*Catalog::current()?)?
            .values()
            .map(|it| it.devices)
            .sum();
        let mut kept = Self { devices, ..Self::default() };
        RejectedRow::for_each(&snapshot, Changes::Skip, |size, rejected| {
            match rejected.state {
                RejectionState::Waiting => kept.waiting_rows += 1,
                _ => kept.refusals += 1,
            }
            kept.bytes += size;
            Ok(())
        })?;
        Ok(kept)
    }
}

pub struct Refusal<'a> {
    pub rejected: &'a RejectedRow,
    pub reason: &'a RefusalReason,
    pub user: &'a User,
    pub table_name: &'a str,
}

/// Visits the refusals that have not expired.
pub fn for_each(mut visit: impl FnMut(Refusal)) -> Result<()> {
    require_database_owner("read the changes that were refused")?;
    let catalog = Catalog::current()?;
    let oldest = xact::now().saturating_sub(catalog.device_limits().refusal_seconds);
    let snapshot = Snapshot::of_statement();
    RejectedRow::for_each(&snapshot, Changes::Read, |_, rejected| {
        if let RejectionState::Refused { reason, .. } = &rejected.state
            && rejected.made >= oldest
        {
            let user = required(state::look_up(rejected.id.device(), &snapshot)?)?.user;
            let table = required(catalog.table(LogKey::split(rejected.row.as_bytes())?.0))?;
            visit(Refusal { rejected: &rejected, reason, user: &user, table_name: &table.name });
        }
        Ok(())
    })
}
