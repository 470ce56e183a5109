//! Records the old values of a tracked table's rows, and keeps those that the log has in step with
//! the table's definition.

use cloudsync_crdt::{
    ColumnId, Control, ControlKind, Image, LogKey, RowBuckets, TableId, is_alive,
};
use cloudsync_error::Result;
use cloudsync_pg::ddl::Relabelling;
use cloudsync_pg::{MemoryContext, Relation, Row};
use cloudsync_wire::Value;

use super::recheck;
use crate::log::{Log, RowLog};
use crate::table::Layout;

/// For an update that has changed the image.
pub fn record_move_out(layout: &Layout, old: Row, new: Row) -> Result<()> {
    let memory = MemoryContext::new();
    let key = layout.key_of(old, &memory);
    // With another key, the tombstone of the old one has the image.
    if key != layout.key_of(new, &memory) {
        return Ok(());
    }
    record_leaving(layout, old)
}

/// For a row that may have ceased to have this image, and leaves no tombstone.
pub fn record_leaving(layout: &Layout, old: Row) -> Result<()> {
    if layout.image.is_empty() {
        return Ok(());
    }
    let memory = MemoryContext::new();
    let (image, buckets) = layout.image_of(old, &memory);
    let buckets = buckets.unwrap_or_else(|| layout.buckets_for_nobody());
    Log::open()?.put_move_out(&layout.key_of(old, &memory).log_key, Image(&image), false, buckets)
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
    if layout.image.is_empty() || !is_tombstone(row_log.history.cl()) {
        return;
    }
    match removed {
        Removed::Row(row) => {
            let (image, buckets) = layout.image_of(row, &MemoryContext::new());
            row_log
                .address_tombstone(&Control::Deleted(Image(&image)), buckets.unwrap_or_default());
        }
        Removed::Unknown => {
            row_log.address_tombstone(&Control::Deleted(Image::EMPTY), RowBuckets::default());
        }
        Removed::Nothing => {
            row_log.address_tombstone(&Control::NeverHad, layout.buckets_for_nobody())
        }
    }
}

/// A device with notices is not sent a delete whose image cannot be judged. So whatever has logged such a
/// one has the table rechecked.
pub fn make_up_for_missing(layout: &Layout) -> Result<()> {
    let is_read_by_policies =
        layout.table.tracking.iter().any(|it| !it.read_by_policies.is_empty());
    if layout.table.is_tracked() && (is_read_by_policies || !layout.policy_columns.is_empty()) {
        recheck::order_once(layout.table.id)?;
    }
    Ok(())
}

fn is_tombstone(cl: i64) -> bool {
    cl > 0 && !is_alive(cl)
}

pub fn move_outs_of(table: TableId) -> (LogKey, LogKey) {
    LogKey::control_bounds(table, ControlKind::MoveOut, &[])
}

pub fn forget_move_outs(table: TableId) -> Result<()> {
    Log::open()?.forget_between(move_outs_of(table)).map(drop)
}

/// Makes a table's deletes everybody's again.
pub fn remove(table: TableId) -> Result<()> {
    forget_move_outs(table)?;
    Log::open()?.for_each_key(table, |log, key| {
        log.revise_control(key, |_, control| Ok(control.take().map(|_| RowBuckets::default())))
    })
}

/// A renamed label, and the columns of images that have its enum.
pub type Relabelled<'a> = Option<(&'a Relabelling, &'a [ColumnId])>;

/// Takes out of a tracked table's images what they must no longer hold, and buckets them anew. No
/// position moves.
pub fn revise(root: &Relation, relabelled: Relabelled) -> Result<()> {
    let layout = &Layout::of_synced(root)?;
    let id = layout.table.id;
    let mut log = Log::open()?;
    let revise = |log: &mut Log, key: &LogKey| revise_at(layout, log, key, relabelled);
    root.as_owner(|| {
        log.for_each_key(id, revise)?;
        log.for_each_key_between(move_outs_of(id), revise)
    })
}

/// The same for one tombstone or move-out. Run it as the table's owner: reading an image calls its types'
/// input functions, and through them perhaps users' code.
pub fn revise_at(
    layout: &Layout,
    log: &mut Log,
    key: &LogKey,
    relabelled: Relabelled,
) -> Result<()> {
    log.revise_control(key, |cl, control| {
        // With control data, a delete is not forgotten when its key is used again.
        if is_tombstone(cl) && !layout.image.is_empty() {
            control.get_or_insert_with(|| Control::Deleted(Image::EMPTY).pack());
        }
        control.as_mut().map(|control| revise_one(layout, control, relabelled)).transpose()
    })
}

fn revise_one(layout: &Layout, packed: &mut Vec<u8>, relabelled: Relabelled) -> Result<RowBuckets> {
    let old = std::mem::take(packed);
    let revised;
    let mut control = Control::parse(&old)?;
    let is_of_delete = !matches!(control, Control::MoveOut { was_deleted: false, .. });
    let mut buckets = layout.buckets_for_nobody();
    if let Some(image) = control.image_mut() {
        let mut values = image.values()?;
        values.retain(|(id, _)| layout.image.ids().any(|it| it == *id));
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
        match layout.buckets_of_image(value_of) {
            Some(by_values) => buckets = by_values,
            None if is_of_delete => buckets = RowBuckets::default(),
            None => {}
        }
    }
    *packed = control.pack();
    Ok(buckets)
}
