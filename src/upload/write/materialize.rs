//! Rebuilds a block column of one row from its blocks, unrecorded.

use cloudsync_error::{Error, Result};
use cloudsync_pg::spi::{self, Spi};
use cloudsync_pg::{Lock, MemoryContext, Relation, Snapshot, TypedDatum, report};

use super::decide::Winner;
use super::statements::{Reach, Statements, Verb};
use crate::access::visibility::Visibility;
use crate::capture::exempt::{AppliedWrites, Tuple};
use crate::catalog::Catalog;
use crate::log::Log;
use crate::table::{Layout, Located, RowFinder, names};
use crate::upload::gather;
use crate::upload::sender::Sender;

/// Sets a block column to the joined text of its blocks. This acts as an UPDATE by the caller, so a
/// row that they cannot read and update is left alone.
pub fn materialize(table: &str, column: &str, key: &[TypedDatum]) -> Result<()> {
    let unknown = || {
        Error::bad_argument(
            format!("table \"{table}\" is not synced"),
            "Call cloudsync_init for it first.",
        )
    };
    let name = names::find_synced(&*Catalog::current()?, table).ok_or_else(unknown)?.name.clone();
    report::subtransaction(|| {
        let (root, layout) =
            gather::open_table(name.as_bytes(), Sender::CURRENT)?.ok_or_else(unknown)?;
        let index = find_block_column(&layout, table, column)?;
        rewrite_column(&root, &layout, index, key)
    })
}

/// Returns the column's index in the layout.
fn find_block_column(layout: &Layout, table: &str, name: &str) -> Result<usize> {
    for (index, column) in layout.columns.iter().enumerate() {
        if column.name.eq_ignore_ascii_case(name) && column.delimiter.is_some() {
            return Ok(index);
        }
    }
    Err(Error::bad_argument(
        format!("\"{name}\" is not a block column of table \"{table}\""),
        "See cloudsync_set_column.",
    ))
}

fn rewrite_column(
    root: &Relation,
    layout: &Layout,
    index: usize,
    key: &[TypedDatum],
) -> Result<()> {
    let memory = MemoryContext::new();
    let spi = Spi::connect();
    let applied = AppliedWrites::begin(None);
    let parts = layout.key_from_arguments(key, &memory)?;
    spi::with_after_triggers_last(|queue| {
        let mut finder = RowFinder::of_latest(root, Lock::RowExclusive)?;
        let snapshot = Snapshot::next();
        let mut visibility =
            Visibility::of(root, layout, &snapshot, || 1.0).filter(|it| it.columns[index]);
        let mut may_read = |row: Located| {
            visibility.as_mut().is_some_and(|it| snapshot.activate(|| it.shows(row)))
        };
        // Visibility is checked before the lock, so that no hidden row is locked, and again after
        // it, since the row may have changed during the wait.
        if !finder.by_key(&parts).is_some_and(&mut may_read) {
            return Ok(());
        }
        while finder.lock_by_key(&parts).is_err() {}
        let Some(row) = finder.by_key(&parts).filter(|&row| may_read(row)) else {
            return Ok(());
        };
        let history = Log::open()?.load(&row.layout.key_of(row.row, &memory).log_key)?.history;
        if !history.has_blocks(layout.columns[index].id) {
            return Ok(());
        }
        let text = Winner::Blocks.cast(layout, index, &history, &memory)?;
        let has_triggers = row.relation.has_before_row_triggers();
        let verb = Verb::Update { defaulted: Vec::new() };
        let reach = Statements::new(&spi, root, layout).on_row(verb, row, &[index], &[text], queue);
        // The text equals its blocks, so the write needs no recording. But a BEFORE trigger may
        // have changed more, or the text may be a scope value. Then the write is left for capture.
        if let Some(now) = finder.by_key(&parts)
            && reach == Reach::Written
            && !has_triggers
            && layout.table.scope_on(layout.columns[index].id).is_none()
        {
            applied.add(Tuple::Written(now.relation.id(), now.row.tid()));
        }
        Ok(())
    })
}
