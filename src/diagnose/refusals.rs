//! What the server keeps of devices and their refused changes, for its owner to read.

use cloudsync_crdt::LogKey;
use cloudsync_error::{Result, required};
use cloudsync_pg::{ScanSnapshot, Snapshot, TableScan, xact};

use crate::admin::require_database_owner;
use crate::catalog::Catalog;
use crate::notices::cases::{Case, Changes, State, Why};
use crate::notices::{User, devices};
use crate::store::Private;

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
        let mut kept = Self::default();
        let snapshot = Snapshot::of_statement();
        let devices = Private::Devices.open_for(&snapshot)?;
        let mut scan = TableScan::new(&devices.table, ScanSnapshot::Of(&snapshot));
        while scan.next_row().is_some() {
            kept.devices += 1;
        }
        Case::for_each(&snapshot, Changes::Skip, |case, size| {
            match case.state {
                State::Waiting => kept.waiting_rows += 1,
                _ => kept.refusals += 1,
            }
            kept.bytes += size;
            Ok(())
        })?;
        Ok(kept)
    }
}

pub struct Refusal<'a> {
    pub case: &'a Case,
    pub why: &'a Why,
    pub user: &'a User,
    pub table_name: &'a str,
}

/// Visits the refusals that have not expired.
pub fn for_each(mut visit: impl FnMut(Refusal)) -> Result<()> {
    require_database_owner("read the changes that were refused")?;
    let catalog = Catalog::current()?;
    let oldest = xact::now().saturating_sub(catalog.device_limits().refusal_seconds);
    let snapshot = Snapshot::of_statement();
    Case::for_each(&snapshot, Changes::Read, |case, _| {
        if let State::Refused { why, .. } = &case.state
            && case.made >= oldest
        {
            let user = required(devices::look_up(case.id.device(), &snapshot)?)?.user;
            let table = required(catalog.table(LogKey::split(case.row.as_bytes())?.0))?;
            visit(Refusal { case: &case, why, user: &user, table_name: &table.name });
        }
        Ok(())
    })
}
