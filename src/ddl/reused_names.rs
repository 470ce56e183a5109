//! Lets a table or a column that takes over a name beat the clocks that devices hold under that name.
//!
//! Our clocks go by a column's id, and a device's by its name. So after `DROP v, ADD v`, a device
//! would weigh the new column's version 1 against all that the old one had counted.

use std::collections::BTreeMap;

use cloudsync_crdt::ColumnId;
use cloudsync_error::Result;

use crate::capture::bulk;
use crate::capture::rewrite::{Affected, Rewrite};
use crate::catalog::{Algorithm, Catalog, ColumnDefinition, TableDefinition};

/// A device may have counted further than the log: by edits that it has not sent, or that were
/// skipped while the column was gone. It will never send the latter again.
const UNSEEN_EDITS: i64 = 1000;

/// Is taken as the last version of a column that was dropped without a record of it.
const UNKNOWN_VERSION: i64 = 1_000_000;

/// No app deletes one key and inserts it again half as many times.
const LIVES_OF_A_TABLE: i64 = 1 << 16;

/// For a table that is about to be synced. A grow-only table needs none, since the last arrival wins there.
pub fn cl_floor(catalog: &Catalog, table: &TableDefinition) -> i64 {
    let had_its_name = |other: &&TableDefinition| {
        other.former_names_like(table.name.as_bytes()).any(|it| it.column.is_none())
    };
    let earlier =
        catalog.all_tables().filter(had_its_name).filter(|_| table.algorithm == Algorithm::Cls);
    earlier.map(|it| it.cl_floor + LIVES_OF_A_TABLE).max().unwrap_or(0)
}

/// Forgets the clocks of the columns that `now` lacks, and notes there how far they had counted.
/// Adds to `rewrite` each column that has just taken a name under which devices may hold clocks.
pub fn hand_over(
    old: &TableDefinition,
    now: &mut TableDefinition,
    rewrite: &mut Rewrite,
) -> Result<()> {
    let mut holders = Vec::new();
    for column in now.other_columns() {
        let earlier = earlier_holders(old, column);
        if !earlier.is_empty() {
            rewrite.columns.push((column.id, Affected::All));
            holders.extend(earlier);
        }
    }
    let mut gone: Vec<_> = old.columns.iter().map(|column| column.id).collect();
    gone.retain(|&id| now.column(id).is_none());

    let mut in_log = BTreeMap::new();
    if !gone.is_empty() || holders.iter().any(|&id| old.column(id).is_some()) {
        in_log = bulk::forget_columns(old.id, &gone)?;
    }
    let highest = |id: ColumnId| match old.column(id) {
        Some(_) => in_log.get(&id).copied().unwrap_or(0),
        None => old.last_versions.get(&id).copied().unwrap_or(UNKNOWN_VERSION),
    };
    for id in holders {
        rewrite.above = rewrite.above.max(highest(id) + UNSEEN_EDITS);
    }
    for id in gone {
        now.last_versions.insert(id, highest(id));
    }
    Ok(())
}

/// The columns that have had the name which `column` is getting. It is among them itself only if
/// it has lost its clocks since.
fn earlier_holders(old: &TableDefinition, column: &ColumnDefinition) -> Vec<ColumnId> {
    let name = column.name.as_bytes();
    let last_holder = old.column_named(name).map(|holder| holder.id);
    if last_holder == Some(column.id) {
        return Vec::new();
    }
    let mut holders: Vec<_> = old.former_names_like(name).filter_map(|it| it.column).collect();
    holders.extend(last_holder);
    if old.column(column.id).is_some() {
        holders.retain(|&id| id != column.id);
    }
    holders
}
