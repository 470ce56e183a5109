//! Keeps the pieces of large values until each is complete, apart for each uploading role.

use std::collections::HashMap;

use cloudsync_wire::WireError;
use cloudsync_wire::fragment::Fragment;
use cloudsync_wire::payload::Changes;

use super::{Sender, gather};
use crate::catalog::Catalog;
use crate::catalog::settings::MAX_STAGED_BYTES;
use crate::error::{Error, Result};
use crate::execution_budget;
use crate::pg::catalogs::acl;
use crate::pg::catalogs::relation::{AttNum, Lock};
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::heap::{Found, Wait, Writer};
use crate::pg::storage::row::Row;
use crate::pg::storage::scan::{Compare, TableScan};
use crate::pg::storage::snapshot::View;
use crate::pg::storage::xact::{self, NumberLock};
use crate::pg::values::field::Field;
use crate::store::{Private, PrivateTable, required};

// The columns of cloudsync_private.fragments.
const VALUE_ID: AttNum = 1;
const UPLOADER: AttNum = 2;
const PART: AttNum = 3;
const PARTS: AttNum = 4;
const SIZE: AttNum = 5;
const RECEIVED: AttNum = 6;
const PIECE: AttNum = 7;

/// Pieces adopted from sqlite-sync, which did not record who sent them. No role has this name.
const ANY_UPLOADER: &str = "";

/// A value expires when no piece of it has arrived for this long.
const EXPIRY_SECONDS: i64 = 24 * 60 * 60;

/// Per role. The largest value takes under 4,000 pieces of the smallest chunk size.
const MAX_STAGED_PIECES: usize = 10_000;

/// A stored piece, without its bytes.
struct Staged {
    found: Found,
    uploader: String,
    part: u32,
    parts: u32,
    size: u64,
    received: i64,
}

impl Staged {
    fn read(row: Row, arena: &Arena) -> Result<Self> {
        Ok(Self {
            found: row.found(),
            uploader: required(row.get(UPLOADER).text(arena))?.to_owned(),
            part: required(row.get(PART).i32())?.cast_unsigned(),
            parts: required(row.get(PARTS).i32())?.cast_unsigned(),
            size: required(row.get(SIZE).i64())?.cast_unsigned(),
            received: required(row.get(RECEIVED).i64())?,
        })
    }
}

fn insert(
    writer: &Writer<7>,
    id: u128,
    uploader: &str,
    (part, parts): (u32, u32),
    received: i64,
    piece: &[u8],
) {
    let arena = Arena::new();
    writer.insert([
        Field::from_bytes(&id.to_be_bytes(), &arena),
        Field::from_text(uploader, &arena),
        Field::from_i32(part.cast_signed()),
        Field::from_i32(parts.cast_signed()),
        Field::from_count(piece.len()),
        Field::from_i64(received),
        Field::from_bytes(piece, &arena),
    ]);
}

/// Stores a piece that sqlite-sync had staged.
pub fn import_piece(
    id: u128,
    part_and_parts: (u32, u32),
    received: i64,
    piece: &[u8],
) -> Result<()> {
    insert(
        &Private::Fragments.open(Lock::Write)?.writer(),
        id,
        ANY_UPLOADER,
        part_and_parts,
        received,
        piece,
    );
    Ok(())
}

/// The pieces of all roles, and their bytes.
pub fn staged_in_all() -> Result<(u64, u64)> {
    let (table, mut pieces, mut bytes) = (Private::Fragments.open(Lock::Read)?, 0, 0);
    let mut scan = TableScan::new(&table.table, View::Latest);
    while let Some(row) = scan.next_row() {
        pieces += 1;
        bytes += required(row.get(SIZE).i64())?.cast_unsigned();
    }
    Ok((pieces, bytes))
}

struct Staging {
    writer: Writer<7>,
    table: PrivateTable,
    uploader: String,
    /// What this role has staged.
    pieces: usize,
    bytes: u64,
    max_bytes: u64,
}

impl Staging {
    /// Drops the expired values of every role, and adds up what is left of this one's.
    fn open(catalog: &Catalog) -> Result<Self> {
        let table = Private::Fragments.open(Lock::Write)?;
        let (writer, uploader, mut arena) = (table.writer(), acl::user_name(), Arena::new());
        let mut values = HashMap::<(Vec<u8>, String), Vec<(Staged, bool)>>::new();
        // Uploads that have not committed yet count too.
        let mut scan = TableScan::new(&table.table, View::Dirty);
        while let Some(row) = scan.next_row() {
            arena.reset();
            let (id, staged) =
                (required(row.get(VALUE_ID).bytes(&arena))?.to_vec(), Staged::read(row, &arena)?);
            let is_committed = !xact::is_running(row.inserter());
            values.entry((id, staged.uploader.clone())).or_default().push((staged, is_committed));
        }
        drop(scan);
        let (mut pieces, mut bytes, expired_before) = (0, 0, xact::now() - EXPIRY_SECONDS);
        for ((_, owner), value) in values {
            if value
                .iter()
                .all(|(piece, is_committed)| *is_committed && piece.received < expired_before)
            {
                // A piece that another upload is deleting goes either way.
                value.iter().for_each(|(piece, _)| _ = writer.delete(piece.found, Wait::No));
            } else if owner == uploader {
                pieces += value.len();
                bytes += value.iter().map(|(piece, _)| piece.size).sum::<u64>();
            }
        }
        Ok(Self { writer, table, uploader, pieces, bytes, max_bytes: catalog.max_staged_bytes() })
    }

    /// Visits the pieces of a value that this role may use, by uploader and then in order.
    fn for_each_piece(
        &self,
        id: u128,
        mut visit: impl FnMut(Staged, Row, &Arena) -> Result<()>,
    ) -> Result<()> {
        let (mut scan, mut arena) =
            (self.table.scan(VALUE_ID, View::Latest, &[(0, Compare::Equal)])?, Arena::new());
        scan.seek(&[Field::from_bytes(&id.to_be_bytes(), &arena)]);
        while let Some(row) = scan.next_row() {
            arena.reset();
            let staged = Staged::read(row, &arena)?;
            if staged.uploader == self.uploader || staged.uploader == ANY_UPLOADER {
                visit(staged, row, &arena)?;
            }
        }
        Ok(())
    }

    fn remove(&mut self, piece: &Staged) {
        if self.writer.delete(piece.found, Wait::Yes).is_ok() && piece.uploader == self.uploader {
            (self.pieces, self.bytes) =
                (self.pieces.saturating_sub(1), self.bytes.saturating_sub(piece.size));
        }
    }

    /// Returns the whole encoded value if this piece completes it.
    fn add(&mut self, fragment: &Fragment) -> Result<Option<Vec<u8>>> {
        // The last two pieces must not pass each other unseen.
        NumberLock::take(&self.table.table, fragment.id as u32).keep_until_transaction_ends();
        let mut held = Vec::new();
        self.for_each_piece(fragment.id, |staged, _, _| {
            held.push(staged);
            Ok(())
        })?;
        // A sender whose chunk size has changed cuts the same value differently.
        let (held, outdated): (Vec<_>, Vec<_>) = held
            .into_iter()
            .partition(|piece| piece.parts == fragment.count && piece.part != fragment.index);
        outdated.iter().for_each(|piece| self.remove(piece));

        if held.len() + 1 < fragment.count as usize {
            (self.pieces, self.bytes) = (self.pieces + 1, self.bytes + fragment.piece.len() as u64);
            if self.bytes > self.max_bytes || self.pieces > MAX_STAGED_PIECES {
                return Err(Error::over_limit(
                    format!(
                        "this role has staged more than {} bytes or {MAX_STAGED_PIECES} pieces of incomplete values",
                        self.max_bytes
                    ),
                    format!(
                        "Complete them, wait a day for them to expire, or raise the setting {MAX_STAGED_BYTES}."
                    ),
                ));
            }
            insert(
                &self.writer,
                fragment.id,
                &self.uploader,
                (fragment.index, fragment.count),
                xact::now(),
                fragment.piece,
            );
            return Ok(None);
        }
        let whole = self.join(fragment, &held)?;
        held.iter().for_each(|piece| self.remove(piece));
        Ok(Some(whole))
    }

    fn join(&self, last: &Fragment, held: &[Staged]) -> Result<Vec<u8>> {
        let mut sizes: Vec<_> =
            held.iter().map(|piece| (piece.part, piece.size as usize)).collect();
        sizes.push((last.index, last.piece.len()));
        sizes.sort_unstable();
        let (mut offsets, mut total) = (HashMap::new(), 0);
        for (part, size) in sizes {
            offsets.insert(part, total);
            total += size;
        }
        if total != last.total {
            return Err(WireError::BadFragment("its pieces do not add up to its length").into());
        }
        let mut whole = cloudsync_host::with_capacity(total);
        whole.resize(total, 0);
        let mut copy = |part: u32, piece: &[u8]| {
            required(offsets.get(&part).and_then(|&at| whole.get_mut(at..at + piece.len())))
                .map(|room| room.copy_from_slice(piece))
        };
        copy(last.index, last.piece)?;
        self.for_each_piece(last.id, |staged, row, arena| {
            copy(staged.part, required(row.get(PIECE).bytes(arena))?)
        })?;
        Ok(whole)
    }
}

/// Stages a payload's fragments, and returns the values that they complete.
pub(super) fn stage<'p>(
    catalog: &Catalog,
    rows: Changes<'p>,
    sender: Sender,
) -> Result<Vec<(Fragment<'p>, Vec<u8>)>> {
    let (mut staging, mut completed, mut held) = (Staging::open(catalog)?, Vec::new(), 0);
    for row in rows {
        crate::pg::check_for_interrupts();
        let fragment = Fragment::parse(&row?)?;
        // A value that could never be put together is refused at its first piece.
        execution_budget::check(
            "fragment_reassembly",
            completed.len() as u64 + 1,
            held + fragment.total,
        )?;
        // Only a role that may write the table may take up room.
        gather::open_table(fragment.change.table, sender)?;
        if let Some(whole) = staging.add(&fragment)? {
            held += whole.len();
            cloudsync_host::push(&mut completed, (fragment, whole));
        }
    }
    Ok(completed)
}
