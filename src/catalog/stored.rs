//! Scans the private tables that hold the catalog.

use std::collections::HashMap;

use cloudsync_error::Result;
use cloudsync_pg::{Lock, MemoryContext, ScanSnapshot, Snapshot, TableScan, Tid};

use super::KnownHash;
use crate::store::{Private, SchemaRow, Stored};
use crate::typed::ReadRecord;

pub(super) fn for_each_row<R: Stored>(
    snapshot: &Snapshot,
    mut visit: impl for<'r> FnMut(R::At<'r>) -> Result<()>,
) -> Result<()>
where
    for<'r> R::At<'r>: Stored + ReadRecord<'r>,
{
    let table = R::TABLE.open(Lock::AccessShare)?;
    let mut memory = MemoryContext::new();
    let mut scan = TableScan::new(&table.table, ScanSnapshot::Of(snapshot));
    while let Some(row) = scan.next_row() {
        memory.reset();
        visit(Stored::of(row, &memory)?)?;
    }
    Ok(())
}

pub(super) fn places_of_definitions(snapshot: &Snapshot) -> Result<[Vec<Tid>; 2]> {
    let mut places = [places_in(Private::Tables, snapshot)?, Vec::new()];
    if Private::Memberships.exists() {
        places[1] = places_in(Private::Memberships, snapshot)?;
    }
    Ok(places)
}

fn places_in(table: Private, snapshot: &Snapshot) -> Result<Vec<Tid>> {
    let table = table.open(Lock::AccessShare)?;
    let mut places = Vec::new();
    let mut scan = TableScan::new(&table.table, ScanSnapshot::Of(snapshot));
    while let Some(row) = scan.next_row() {
        places.push(row.tid());
    }
    places.sort_unstable();
    Ok(places)
}

pub(super) fn stored_hashes(snapshot: &Snapshot) -> Result<HashMap<u64, KnownHash>> {
    let mut hashes = HashMap::new();
    for_each_row::<SchemaRow>(snapshot, |SchemaRow { hash, generation, is_described }| {
        let is_described = is_described == Some(true);
        hashes.insert(hash.cast_unsigned(), KnownHash { generation, is_described });
        Ok(())
    })?;
    Ok(hashes)
}
