//! Copies sqlite-sync's entries into the log, one row's history at a time.

use std::rc::Rc;

use cloudsync_crdt::{BlockPosition, Clock, ImportedRow, Name, Position, is_alive};
use cloudsync_wire::{BLOCK_SEPARATOR, SENTINEL};

use super::TableReport;
use super::legacy::Tracked;
use super::spellings::{self, Spelled};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::log::Log;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::query::spi;
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::snapshot::View;
use crate::progress::Progress;
use crate::store::required;
use crate::table::{Layout, RowFinder};

fn entries_query(tables: &[&Tracked]) -> String {
    let select = |(source, table): (usize, &&Tracked)| {
        let (text, join) = match &table.blocks {
            Some(blocks) => (
                "b.col_value",
                format!(
                    "LEFT JOIN {blocks} b ON b.pk = e.pk AND b.col_name = e.col_name COLLATE \"C\""
                ),
            ),
            None => ("NULL::text", String::new()),
        };
        format!(
            "SELECT {source} AS source, e.pk, e.col_name COLLATE \"C\" AS col_name, coalesce(e.col_version, 1) AS col_version, \
             greatest(e.db_version, 1) AS db_version, e.seq::bigint, e.site_id, {text} AS block_text FROM {} e {join}",
            table.entries
        )
    };
    let entries: Vec<_> = tables.iter().enumerate().map(select).collect();
    include_str!("entries.sql")
        .replace("{max_seq}", &Position::MAX_SEQ.to_string())
        .replace("{entries}", &entries.join(" UNION ALL "))
}

/// `None` for a column or block that the table does not sync.
fn name_of(layout: &Layout, name: &str) -> Option<Name> {
    if name == SENTINEL {
        return Some(Name::Sentinel);
    }
    let mut parts = name.as_bytes().splitn(2, |&byte| byte == BLOCK_SEPARATOR);
    let column = &layout.columns[layout.index_of(layout.table.column_named(parts.next()?)?.id)?];
    match parts.next() {
        None => Some(Name::Column(column.id)),
        Some(position) => Some(Name::Block(
            column.id,
            BlockPosition::parse(position).filter(|_| column.delimiter.is_some())?,
        )),
    }
}

/// The table whose entries are streaming in, and the row that they are about.
struct Importer {
    source: usize,
    root: Relation,
    layout: Rc<Layout>,
    finder: RowFinder<'static>,
    spelled: Vec<u8>,
    row: ImportedRow,
}

impl Importer {
    fn new(source: usize, table: &Tracked) -> Result<Self> {
        let root = Relation::open(required(table.relation)?, Lock::Held);
        let (layout, finder) =
            (Layout::of_synced(&root)?, RowFinder::new(&root, Lock::Read, View::Latest)?);
        Ok(Self { source, root, layout, finder, spelled: Vec::new(), row: ImportedRow::default() })
    }

    fn finish_row(&mut self, log: &mut Log, report: &mut TableReport) -> Result<()> {
        let (mut row, arena) = (std::mem::take(&mut self.row), Arena::new());
        if row.clocks.is_empty() {
            return Ok(());
        }
        report.skipped += row.drop_columns_if_deleted() as u64;
        let Some(parts) = self.layout.try_decode_key(&self.root, &self.spelled, &arena)? else {
            report.skipped += row.clocks.len() as u64;
            return Ok(());
        };
        let found = self.finder.by_key(&parts);
        let hint = found.map(|found| found.layout.hint(found.row));
        let key = found.map_or_else(
            || self.layout.key_from_parts(parts.into_iter(), &arena),
            |found| found.layout.key_of(found.row, &arena),
        );
        report.changes += row.clocks.len() as u64;

        let stored = log.load(&key.log_key)?.history;
        if stored.cl() == 0 {
            report.rows_missing += u64::from(found.is_none() && is_alive(row.cl()));
            spellings::store(log, &key, &self.spelled, row, hint);
            return Ok(());
        }
        report.keys_merged += 1;
        spellings::join(log, &key, &stored, Spelled { key: &self.spelled, row }, hint)
    }
}

/// `reports` go with `tables`, one each.
pub(super) fn import_entries(tables: &[&Tracked], reports: &mut [&mut TableReport]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let (catalog, mut log, mut current) = (Catalog::cached()?, Log::open()?, None::<Importer>);
    let mut progress = Progress::new("adopting changes".into());
    spi::for_each_row(&entries_query(tables), &[], |entry, arena| {
        let (source, spelled) =
            (required(entry[0].i32())? as usize, required(entry[1].bytes(arena))?);
        if let Some(importer) =
            current.as_mut().filter(|it| it.source != source || it.spelled != spelled)
        {
            importer.finish_row(&mut log, reports[importer.source])?;
        }
        let importer = match current.take().filter(|importer| importer.source == source) {
            Some(importer) => current.insert(importer),
            None => current.insert(Importer::new(source, tables[source])?),
        };
        spelled.clone_into(&mut importer.spelled);
        progress.advance();
        let Some(name) = name_of(&importer.layout, required(entry[2].text(arena))?) else {
            reports[source].skipped += 1;
            return Ok(());
        };
        let [version, db_version, seq, old_seq] =
            [3, 4, 5, 6].map(|column| entry[column].i64().unwrap_or(0));
        let site = entry[7].bytes(arena).and_then(|site| site.try_into().ok());
        let mut clock = Clock::new(version.max(0), site.and_then(|site| catalog.author(site)));
        if matches!(name, Name::Block(..)) && is_alive(clock.version) {
            clock.text = entry[8].text(arena).unwrap_or_default().into();
        }
        reports[source].renumbered += u64::from(seq != old_seq);
        importer.row.clocks.push((Position::new(db_version, seq), name, clock));
        Ok(())
    })?;
    current.map_or(Ok(()), |mut importer| importer.finish_row(&mut log, reports[importer.source]))
}
