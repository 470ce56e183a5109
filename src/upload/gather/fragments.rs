//! Keeps the pieces of large values until each is complete, apart for each uploading role.

use std::collections::HashMap;

use cloudsync_error::{Error, Result, required};
use cloudsync_pg::{Found, MemoryContext, NumberLock, ScanSnapshot, Wait, acl, xact};
use cloudsync_wire::WireError;
use cloudsync_wire::fragment::Fragment;
use cloudsync_wire::payload::Changes;

use crate::catalog::Catalog;
use crate::catalog::settings::MAX_STAGED_BYTES;
use crate::execution_budget;
use crate::store::{FragmentRow, Private, PrivateTable, PrivateWriter};
use crate::typed::LazyBytes;
use crate::upload::gather;
use crate::upload::sender::Sender;

/// Pieces adopted from sqlite-sync, which did not record who sent them. No role has this name.
const ANY_UPLOADER: &str = "";

/// A value expires when no piece of it has arrived for this long.
const EXPIRY_SECONDS: i64 = 24 * 60 * 60;

/// Per role. The largest value takes under 4,000 pieces of the smallest chunk size.
const MAX_STAGED_PIECES: u64 = 10_000;

/// A stored piece, without its bytes.
struct Staged {
    found: Found,
    uploader: String,
    part: u32,
    parts: u32,
    size: u64,
}

impl Staged {
    fn new(found: Found, row: &FragmentRow) -> Self {
        Self {
            found,
            uploader: row.uploader.to_owned(),
            part: row.part.cast_unsigned(),
            parts: row.parts.cast_unsigned(),
            size: row.size,
        }
    }
}

/// One piece of a large value.
pub struct Piece<'a> {
    pub value_id: u128,
    pub part: u32,
    pub parts: u32,
    /// In seconds since 1970.
    pub received: i64,
    pub bytes: &'a [u8],
}

fn insert(writer: &PrivateWriter, uploader: &str, piece: &Piece) {
    let row = FragmentRow {
        value_id: &piece.value_id.to_be_bytes(),
        uploader,
        part: piece.part.cast_signed(),
        parts: piece.parts.cast_signed(),
        size: piece.bytes.len() as u64,
        received: piece.received,
        piece: LazyBytes::New(piece.bytes),
    };
    writer.insert(row, &MemoryContext::new());
}

/// Stores a piece that sqlite-sync had staged.
pub fn import_piece(piece: &Piece) -> Result<()> {
    insert(&Private::Fragments.write()?.writer(), ANY_UPLOADER, piece);
    Ok(())
}

/// How much is staged.
#[derive(Debug, Clone, Copy, Default)]
pub struct StagedSize {
    pub pieces: u64,
    pub bytes: u64,
}

impl StagedSize {
    fn add(&mut self, size: u64) {
        self.pieces += 1;
        self.bytes += size;
    }

    /// A piece may have been committed after the usage was added up.
    fn remove(&mut self, size: u64) {
        self.pieces = self.pieces.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(size);
    }
}

/// Of all roles.
pub fn staged_in_all() -> Result<StagedSize> {
    let table = Private::Fragments.read()?;
    let mut usage = StagedSize::default();
    let mut rows = table.all(ScanSnapshot::Latest);
    while let Some((FragmentRow { size, .. }, _)) = rows.next_as()? {
        usage.add(size);
    }
    Ok(usage)
}

/// Removes up to `most` of the pieces that were received before that time, and returns how many.
pub fn remove_staged_before(time: i64, most: u64) -> Result<u64> {
    let table = Private::Fragments.write()?;
    let (writer, mut rows) = (table.writer(), table.all(ScanSnapshot::Latest));
    let mut removed = 0;
    while let Some((stored, row)) = rows.next_as::<FragmentRow>()?.filter(|_| removed < most) {
        removed +=
            u64::from(stored.received < time && writer.delete(row.found(), Wait::No).is_ok());
    }
    Ok(removed)
}

/// The pieces that one role has sent of one value.
#[derive(Default)]
struct IncompleteValue {
    usage: StagedSize,
    has_recent_piece: bool,
}

struct Staging {
    writer: PrivateWriter,
    table: PrivateTable,
    uploader: String,
    /// Of this role.
    usage: StagedSize,
    max_bytes: u64,
}

impl Staging {
    /// Drops the expired values of every role, and adds up what is left of this one's.
    fn open(catalog: &Catalog) -> Result<Self> {
        let table = Private::Fragments.write()?;
        let writer = table.writer();
        let uploader = acl::user_name();
        let expired_before = xact::now() - EXPIRY_SECONDS;
        let mut values = HashMap::<(Vec<u8>, String), IncompleteValue>::new();
        // Uploads that have not committed yet count too.
        let mut rows = table.all(ScanSnapshot::Dirty);
        while let Some((stored, row)) = rows.next_as::<FragmentRow>()? {
            let value =
                values.entry((stored.value_id.to_vec(), stored.uploader.to_owned())).or_default();
            value.usage.add(stored.size);
            value.has_recent_piece |=
                stored.received >= expired_before || xact::is_running(row.inserter());
        }
        drop(rows);

        let mut usage = StagedSize::default();
        for ((id, sender), value) in values {
            if !value.has_recent_piece {
                let mut rows = table.between(ScanSnapshot::Latest, "value_id", [&id; 2]);
                while let Some((stored, row)) = rows.next_as::<FragmentRow>()? {
                    // A piece that another upload is deleting goes either way.
                    _ = (stored.uploader == sender).then(|| writer.delete(row.found(), Wait::No));
                }
            } else if sender == uploader {
                usage.pieces += value.usage.pieces;
                usage.bytes += value.usage.bytes;
            }
        }
        Ok(Self { writer, table, uploader, usage, max_bytes: catalog.max_staged_bytes() })
    }

    /// Visits the pieces of a value that this role may use, by uploader and then in order.
    fn for_each_piece(
        &self,
        id: u128,
        mut visit: impl FnMut(Staged, LazyBytes, &MemoryContext) -> Result<()>,
    ) -> Result<()> {
        let mut rows = self.table.between(ScanSnapshot::Latest, "value_id", [&id.to_be_bytes(); 2]);
        while let Some((stored, row)) = rows.next_as::<FragmentRow>()? {
            if stored.uploader == self.uploader || stored.uploader == ANY_UPLOADER {
                visit(Staged::new(row.found(), &stored), stored.piece, &MemoryContext::new())?;
            }
        }
        Ok(())
    }

    fn remove(&mut self, piece: &Staged) {
        if self.writer.delete(piece.found, Wait::Yes).is_ok() && piece.uploader == self.uploader {
            self.usage.remove(piece.size);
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
            self.usage.add(fragment.piece.len() as u64);
            if self.usage.bytes > self.max_bytes || self.usage.pieces > MAX_STAGED_PIECES {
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
            let piece = Piece {
                value_id: fragment.id,
                part: fragment.index,
                parts: fragment.count,
                received: xact::now(),
                bytes: fragment.piece,
            };
            insert(&self.writer, &self.uploader, &piece);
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
        let mut offsets = HashMap::new();
        let mut total = 0;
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
            let start = *required(offsets.get(&part))?;
            required(whole.get_mut(start..start + piece.len()))?.copy_from_slice(piece);
            Ok(())
        };
        copy(last.index, last.piece)?;
        self.for_each_piece(last.id, |staged, piece, memory| copy(staged.part, piece.get(memory)))?;
        Ok(whole)
    }
}

/// Only a role that may write a table may take up room.
pub fn may_be_staged(fragment: &Fragment, sender: Sender) -> Result<bool> {
    let table = gather::find_table(fragment.change.table, sender)?;
    Ok(table.is_none_or(|root| gather::require_some_write(&root).is_ok()))
}

/// The last piece of a value, and all of the value unless it has been dropped.
type Completed<'p> = (Fragment<'p>, Option<Vec<u8>>);

/// Stages a payload's fragments, and returns the values that they complete. One that may not be
/// staged is complete at once, as a NULL that will be refused.
pub fn stage<'p>(
    catalog: &Catalog,
    rows: Changes<'p>,
    sender: Sender,
) -> Result<Vec<Completed<'p>>> {
    let mut staging = Staging::open(catalog)?;
    let mut completed = Vec::new();
    let mut held = 0;
    for row in rows {
        cloudsync_pg::check_for_interrupts();
        let fragment = Fragment::parse(&row?)?;
        // A value that could never be put together is refused at its first piece.
        execution_budget::check(
            "fragment_reassembly",
            completed.len() as u64 + 1,
            held + fragment.total,
        )?;
        if !may_be_staged(&fragment, sender)? {
            cloudsync_host::push(&mut completed, (fragment, None));
        } else if let Some(whole) = staging.add(&fragment)? {
            held += whole.len();
            cloudsync_host::push(&mut completed, (fragment, Some(whole)));
        }
    }
    Ok(completed)
}
