//! Rebuilds a block column of one row from its blocks, unrecorded.

use super::decide::Winner;
use super::statements::{Statements, Verb};
use crate::capture::exempt::{AppliedWrites, Tuple};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::pg::catalogs::relation::Lock;
use crate::pg::query::spi::{self, Spi};
use crate::pg::runtime::memory::Arena;
use crate::pg::runtime::report;
use crate::pg::storage::snapshot::{Snapshot, View};
use crate::pg::values::field::Field;
use crate::table::names;
use crate::table::{Located, RowFinder, Visibility};

/// It is an UPDATE by the caller: a row that they cannot read and update is left alone.
pub fn materialize(table: &str, column: &str, key: &[Field]) -> Result<()> {
    let unknown = || {
        Error::bad_argument(
            format!("table \"{table}\" is not synced"),
            "Call cloudsync_init for it first.",
        )
    };
    let name = names::find_synced(&*Catalog::current()?, table).ok_or_else(unknown)?.name.clone();
    report::subtransaction(|| {
        let (root, layout) = super::gather::open_table(name.as_bytes(), super::Sender::CURRENT)?
            .ok_or_else(unknown)?;
        let index = layout
            .columns
            .iter()
            .position(|it| it.name.eq_ignore_ascii_case(column) && it.delimiter.is_some());
        let index = index.ok_or_else(|| {
            Error::bad_argument(
                format!("\"{column}\" is not a block column of table \"{table}\""),
                "See cloudsync_set_column.",
            )
        })?;
        let (arena, spi, applied) = (Arena::new(), Spi::connect(), AppliedWrites::begin());
        let parts = layout.key_from_arguments(key, &arena)?;
        spi::with_after_triggers_last(|queue| {
            let mut finder = RowFinder::new(&root, Lock::Write, View::Latest)?;
            let snapshot = Snapshot::next();
            let mut visibility =
                Visibility::of(&root, &layout, &snapshot, || 1.0).filter(|it| it.columns[index]);
            let mut may_read = |row: Located| {
                visibility.as_mut().is_some_and(|it| snapshot.activate(|| it.shows(row)))
            };
            // Before the lock, so that none is taken on a hidden row, and again after it.
            if !finder.by_key(&parts).is_some_and(&mut may_read) {
                return Ok(());
            }
            while finder.lock_by_key(&parts).is_err() {}
            let Some(row) = finder.by_key(&parts).filter(|&row| may_read(row)) else {
                return Ok(());
            };
            let history = Log::open()?.load(&row.layout.key_of(row.row, &arena).log_key)?.history;
            if !history.has_blocks(layout.columns[index].id) {
                return Ok(());
            }
            let (text, has_triggers) = (
                Winner::Blocks.cast(&layout, index, &history, &arena)?,
                row.relation.has_before_row_triggers(),
            );
            let is_written = Statements::new(&spi, &root, &layout).on_row(
                Verb::Update,
                row,
                &[index],
                &[text],
                queue,
            );
            // What a trigger changes must be recorded. The text itself equals its blocks, and adds nothing.
            if let Some(now) = finder.by_key(&parts).filter(|_| is_written && !has_triggers) {
                applied.add(Tuple::Written(now.relation.id(), now.row.tid()));
            }
            Ok(())
        })
    })
}
