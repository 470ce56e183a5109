//! Scans the private tables that hold the catalog.

use std::collections::HashMap;

use cloudsync_error::Result;
use cloudsync_pg::{ScanSnapshot, Snapshot, Tid};

use super::KnownHash;
use crate::store::{Private, SchemaRow, for_each_row};

pub(super) fn places_of_definitions(snapshot: &Snapshot) -> Result<[Vec<Tid>; 2]> {
    let mut places = [Vec::new(), Vec::new()];
    for (table, places) in [Private::Tables, Private::Memberships]
        .into_iter()
        .zip(&mut places)
        .filter(|it| it.0.exists())
    {
        let table = table.read()?;
        let mut rows = table.all(ScanSnapshot::Of(snapshot));
        places.extend(std::iter::from_fn(|| Some(rows.next_row()?.0.tid())));
        places.sort_unstable();
    }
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
