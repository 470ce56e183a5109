//! What is remembered of the entries that have been pruned.
//!
//! A device that has not passed them must be rechecked. And one that has may hold a tombstone that the
//! server has forgotten, so each later life of any key of that table starts above the table's *floor*.

use std::cell::Cell;

use cloudsync_crdt::{NO_TABLE, TableId};
use cloudsync_error::{Error, Result};
use cloudsync_pg::{Compare, Conflict, MemoryContext, ScanSnapshot, Snapshot, TypedDatum, xact};

use crate::catalog::Catalog;
use crate::store::{Private, PrivateTable, PrunedRow, Records};

/// How far the log has been pruned. All are zero if it never has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pruned {
    /// The highest version of an entry that is gone.
    pub version: i64,
    /// Nothing is left to remove up to this version.
    pub scanned: i64,
    /// What is gone was older than this, in seconds since 1970.
    pub before: i64,
}

thread_local! {
    /// The floor that was read last, with its table and the count of transactions that had ended by then.
    static FLOOR: Cell<Option<((TableId, u64), i64)>> = const { Cell::new(None) };
}

fn find<'s>(table: &PrivateTable, id: TableId, snapshot: ScanSnapshot<'s>) -> Records<'s> {
    table.find(snapshot, ("id", Compare::Equal), TypedDatum::from_i32(id))
}

fn put(row: PrunedRow) -> Result<()> {
    let (table, memory) = (Private::Pruned.write()?, MemoryContext::new());
    let found = find(&table, row.id, ScanSnapshot::Latest).next_row().map(|it| it.0.found());
    match found {
        Some(found) => table.writer().update(found, row, &memory),
        None => table.writer().insert_new(row, &memory, |_| true),
    }
    .map_err(|Conflict| Error::retry("another transaction is pruning the log"))
}

impl Pruned {
    pub fn as_seen_by(snapshot: &Snapshot) -> Result<Self> {
        let table = Private::Pruned.open_for(snapshot)?;
        let mut rows = find(&table, NO_TABLE, ScanSnapshot::Of(snapshot));
        let of_row = |PrunedRow { version, scanned, before, .. }| Self { version, scanned, before };
        Ok(rows.next_as()?.map_or(Self::default(), |(row, _)| of_row(row)))
    }

    pub fn save(self) -> Result<()> {
        let Self { version, scanned, before } = self;
        put(PrunedRow { id: NO_TABLE, cl_floor: 0, version, scanned, before })
    }
}

/// The table's floor as it is committed now. It is an even causal length, and zero if no tombstone is gone.
#[inline]
pub fn floor_of(id: TableId) -> Result<i64> {
    let now = (id, xact::count_of_ended());
    match FLOOR.get() {
        Some((then, floor)) if then == now => return Ok(floor),
        _ if !Catalog::cached()?.has_library_format() => return Ok(0),
        _ => {}
    }
    let mut rows = find(&Private::Pruned.read()?, id, ScanSnapshot::Latest);
    let floor = rows.next_as::<PrunedRow>()?.map_or(0, |(row, _)| row.cl_floor);
    FLOOR.set(Some((now, floor)));
    Ok(floor)
}

pub fn raise_floor(id: TableId, cl_floor: i64) -> Result<()> {
    if cl_floor > floor_of(id)? {
        FLOOR.set(None);
        put(PrunedRow { id, cl_floor, version: 0, scanned: 0, before: 0 })?;
    }
    Ok(())
}
