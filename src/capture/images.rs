//! Records the old values of a tracked table's rows, and keeps those that the log has in step with
//! the table's definition.

use cloudsync_crdt::{ColumnId, Filing, Image, LogKey, Note, NoteKind, TableId, is_alive};
use cloudsync_error::{Result, required};
use cloudsync_pg::ddl::Relabelling;
use cloudsync_pg::{MemoryContext, Relation, Row};
use cloudsync_wire::Value;

use crate::log::{Log, RowLog};
use crate::table::Layout;

/// For an update that has changed the image.
pub(super) fn record_departure(layout: &Layout, old: Row, new: Row) -> Result<()> {
    let memory = MemoryContext::new();
    let key = layout.key_of(old, &memory);
    // With another key, the tombstone of the old one has the image.
    if key != layout.key_of(new, &memory) {
        return Ok(());
    }
    let (image, filing) = layout.image_of(old, &memory);
    let filing = filing.unwrap_or_else(|| layout.filing_for_nobody());
    Log::open()?.put_departure(&key.log_key, Image(&image), false, filing)
}

/// What a delete has removed.
#[derive(Clone, Copy)]
pub enum Removed<'a> {
    Row(Row<'a>),
    /// A row that had gone unrecorded, and whose values nobody knows.
    Unknown,
    /// This database has never had the row.
    Nothing,
}

/// Says whom the tombstone of a tracked table's row is for.
pub fn address_tombstone(layout: &Layout, row_log: &mut RowLog, removed: Removed) {
    if !layout.table.is_tracked() || !is_tombstone(row_log.history.cl()) {
        return;
    }
    match removed {
        Removed::Row(row) => {
            let (image, filing) = layout.image_of(row, &MemoryContext::new());
            row_log.address_tombstone(&Note::Deleted(Image(&image)), filing.unwrap_or_default());
        }
        Removed::Unknown => {
            row_log.address_tombstone(&Note::Deleted(Image::EMPTY), Filing::default());
        }
        Removed::Nothing => row_log.address_tombstone(&Note::NeverHad, layout.filing_for_nobody()),
    }
}

fn is_tombstone(cl: i64) -> bool {
    cl > 0 && !is_alive(cl)
}

fn departures_of(table: TableId) -> (LogKey, LogKey) {
    LogKey::note_bounds(table, NoteKind::Departure, &[])
}

pub fn forget_departures(table: TableId) -> Result<()> {
    Log::open()?.forget_between(departures_of(table)).map(drop)
}

/// Makes a table's deletes everybody's again.
pub fn remove(table: TableId) -> Result<()> {
    forget_departures(table)?;
    Log::open()?.for_each_key(table, |log, key| {
        log.revise_note(key, |_, note| Ok(note.take().map(|_| Filing::default())))
    })
}

/// A renamed label, and the columns of images that have its enum.
pub type Relabelled<'a> = Option<(&'a Relabelling, &'a [ColumnId])>;

/// Takes out of a tracked table's images what they must no longer hold, and files them anew. No
/// position moves. Callers keep writers out meanwhile.
pub fn revise(root: &Relation, relabelled: Relabelled) -> Result<()> {
    let layout = &Layout::of_synced(root)?;
    let id = layout.table.id;
    let mut log = Log::open()?;
    // Reading an image calls its types' input functions, and through them perhaps users' code.
    root.as_owner(|| {
        log.for_each_key(id, |log, key| {
            log.revise_note(key, |cl, note| {
                if !is_tombstone(cl) {
                    return Ok(None);
                }
                // With a note, it is still for everybody after its key has been used again.
                let note = note.get_or_insert_with(|| Note::Deleted(Image::EMPTY).pack());
                revise_one(layout, note, relabelled).map(Some)
            })
        })?;
        log.for_each_key_between(departures_of(id), |log, key| {
            log.revise_note(key, |_, note| {
                note.as_mut().map(|note| revise_one(layout, note, relabelled)).transpose()
            })
        })
    })
}

fn revise_one(layout: &Layout, packed: &mut Vec<u8>, relabelled: Relabelled) -> Result<Filing> {
    let old = std::mem::take(packed);
    let revised;
    let mut note = Note::parse(&old)?;
    let is_of_delete = !matches!(note, Note::Departure { was_deleted: false, .. });
    let mut filing = layout.filing_for_nobody();
    if let Some(image) = note.image_mut() {
        let tracking = required(layout.table.tracking.as_ref())?;
        let mut values = image.values()?;
        values.retain(|(id, _)| tracking.columns.contains_key(id));
        if let Some((labels, columns)) = relabelled {
            for (id, value) in &mut values {
                if columns.contains(id) && *value == Value::Text(labels.old.as_bytes()) {
                    *value = Value::Text(labels.new.as_bytes());
                }
            }
        }
        revised = Image::pack(values);
        *image = Image(&revised);

        let memory = MemoryContext::new();
        let datums = layout.image.decode(*image, &memory)?.unwrap_or_default();
        let value_of = |number| datums.iter().find(|(it, _)| *it == number).map(|found| found.1);
        match layout.filing_of_image(value_of) {
            Some(by_values) => filing = by_values,
            None if is_of_delete => filing = Filing::default(),
            None => {}
        }
    }
    *packed = note.pack();
    Ok(filing)
}
