//! Scans the private tables that hold the catalog.

use std::collections::HashMap;

use cloudsync_error::Result;
use cloudsync_pg::{ScanSnapshot, Snapshot, Tid};

use super::KnownHash;
use super::hashes::Setup;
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
    for_each_row::<SchemaRow>(snapshot, |row| {
        let setup = row.own_hash.zip(row.adds_notices);
        let setup = setup
            .map(|(hash, adds_notices)| Setup { own_hash: hash.cast_unsigned(), adds_notices });
        let is_described = row.is_described == Some(true);
        hashes.insert(
            row.hash.cast_unsigned(),
            KnownHash { generation: row.generation, is_described, setup },
        );
        Ok(())
    })?;
    Ok(hashes)
}
