//! Starts and ends the recording of a table's rows.

use cloudsync_error::Result;
use cloudsync_pg::{Lock, Oid, Relation, lookup};

use super::eligibility;
use crate::capture::triggers::{self, IfMissing};
use crate::capture::{Backfill, bulk, dropped};
use crate::catalog::{CatalogChange, TableDefinition};

/// Gives locked tables or leaf partitions their triggers, and records what the log lacks of their
/// rows. Returns how many rows that concerned.
pub fn start_capture(leaves: &[Oid], kind: Backfill) -> Result<u64> {
    for &leaf in leaves {
        eligibility::check_storage(&Relation::open(leaf, Lock::ShareRowExclusive))?;
        triggers::install(leaf, IfMissing::Create)?;
    }
    bulk::backfill(&Vec::from_iter(leaves.iter().map(|&leaf| (leaf, kind))))
}

/// Forgets a table's history. Its name is kept, for devices that still send changes to it.
pub fn retire(change: &mut CatalogChange, table: &TableDefinition) -> Result<()> {
    let may_be_followed =
        table.relation.is_some_and(|it| !lookup::exists(it)) && dropped::keeps_history_of(table.id);
    if !may_be_followed {
        bulk::forget_table(table.id)?;
    }
    let retired = TableDefinition {
        relation: None,
        partitions: Vec::new(),
        filter: None,
        tracking: None,
        ..table.clone()
    };
    change.put_table(retired)?;
    Ok(())
}
