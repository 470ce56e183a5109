//! Copies sqlite-sync's entries into the log, one row's history at a time.

use std::rc::Rc;

use cloudsync_crdt::{BlockPosition, Clock, ImportedRow, Name, Position, is_alive};
use cloudsync_error::{Result, required};
use cloudsync_pg::{Lock, MemoryContext, Relation};
use cloudsync_wire::{BLOCK_SEPARATOR, SENTINEL};

use super::TableReport;
use super::legacy::Tracked;
use super::spellings::{self, Spelled};
use crate::catalog::Catalog;
use crate::log::Log;
use crate::progress::Progress;
use crate::table::{Layout, RowFinder};
use crate::typed::{query, records};

records! {
    /// A row of `entries.sql`.
    read struct LegacyEntry<'a> {
        /// The index of its table among those that are imported.
        source: i32,
        pk: &'a [u8],
        col_name: &'a str,
        col_version: i64,
        db_version: i64,
        seq: i64,
        old_seq: Option<i64>,
        site_id: Option<&'a [u8]>,
        block_text: Option<&'a str>,
    }
}

fn entries_query(tables: &[Adopted]) -> String {
    let mut selects = Vec::new();
    for (source, Adopted { tracked, .. }) in tables.iter().enumerate() {
        let mut text = "NULL::text";
        let mut join = String::new();
        if let Some(blocks) = &tracked.blocks {
            text = "b.col_value";
            join = format!(
                "LEFT JOIN {blocks} b ON b.pk = e.pk AND b.col_name = e.col_name COLLATE \"C\""
            );
        }
        selects.push(format!(
            "SELECT {source} AS source, e.pk, e.col_name COLLATE \"C\" AS col_name, \
                 coalesce(e.col_version, 1) AS col_version, greatest(e.db_version, 1) AS db_version, \
                 e.seq::bigint, e.site_id, {text} AS block_text \
             FROM {} e {join}",
            tracked.entries
        ));
    }
    include_str!("entries.sql")
        .replace("{max_seq}", &Position::MAX_SEQ.to_string())
        .replace("{entries}", &selects.join(" UNION ALL "))
}

/// `None` for a column or block that the table does not sync.
fn name_of(layout: &Layout, name: &str) -> Option<Name> {
    if name == SENTINEL {
        return Some(Name::Sentinel);
    }
    let mut parts = name.as_bytes().splitn(2, |&byte| byte == BLOCK_SEPARATOR);
    let id = layout.table.column_named(parts.next()?)?.id;
    let column = &layout.columns[layout.index_of(id)?];
    match parts.next() {
        None => Some(Name::Column(id)),
        Some(position) if column.delimiter.is_some() => {
            Some(Name::Block(id, BlockPosition::parse(position)?))
        }
        Some(_) => None,
    }
}

/// A table whose history is taken over.
pub(super) struct Adopted<'a> {
    pub tracked: &'a Tracked,
    pub report: &'a mut TableReport,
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
        let root = Relation::open(required(table.relation)?, Lock::NoLock);
        Ok(Self {
            source,
            layout: Layout::of_synced(&root)?,
            finder: RowFinder::of_latest(&root, Lock::AccessShare)?,
            root,
            spelled: Vec::new(),
            row: ImportedRow::default(),
        })
    }

    fn add(&mut self, entry: &LegacyEntry, catalog: &Catalog, report: &mut TableReport) {
        entry.pk.clone_into(&mut self.spelled);
        let Some(name) = name_of(&self.layout, entry.col_name) else {
            report.skipped += 1;
            return;
        };
        let site = entry.site_id.and_then(|site| site.try_into().ok());
        let mut clock =
            Clock::new(entry.col_version.max(0), site.and_then(|site| catalog.author(site)));
        if matches!(name, Name::Block(..)) && is_alive(clock.version) {
            clock.text = entry.block_text.unwrap_or_default().into();
        }
        report.renumbered += u64::from(entry.seq != entry.old_seq.unwrap_or(0));
        self.row.clocks.push((Position::new(entry.db_version, entry.seq), name, clock));
    }

    fn finish_row(&mut self, log: &mut Log, report: &mut TableReport) -> Result<()> {
        let mut row = std::mem::take(&mut self.row);
        if row.clocks.is_empty() {
            return Ok(());
        }
        report.skipped += row.drop_columns_if_deleted() as u64;
        let memory = MemoryContext::new();
        let Some(parts) = self.layout.try_decode_key(&self.root, &self.spelled, &memory)? else {
            report.skipped += row.clocks.len() as u64;
            return Ok(());
        };
        report.changes += row.clocks.len() as u64;
        let found = self.finder.by_key(&parts);
        let hint = found.map(|found| found.layout.hint(found.row));
        // The table may store an equal key in another form, as citext allows.
        let key = match found {
            Some(found) => found.layout.key_of(found.row, &memory),
            None => self.layout.key_from_parts(parts.into_iter(), &memory),
        };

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

pub(super) fn import_entries(tables: &mut [Adopted]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let catalog = Catalog::cached()?;
    let mut log = Log::open()?;
    let mut current = None::<Importer>;
    let mut progress = Progress::new("adopting changes".into());
    // The entries come sorted by table and key.
    query::for_each::<LegacyEntry>(&entries_query(tables), &[], |entry| {
        let source = entry.source as usize;
        if let Some(importer) = &mut current
            && (importer.source != source || importer.spelled != entry.pk)
        {
            importer.finish_row(&mut log, tables[importer.source].report)?;
        }
        current.take_if(|importer| importer.source != source);
        let importer = match &mut current {
            Some(importer) => importer,
            None => current.insert(Importer::new(source, tables[source].tracked)?),
        };
        importer.add(&entry, &catalog, tables[source].report);
        progress.advance();
        Ok(())
    })?;
    if let Some(mut importer) = current {
        importer.finish_row(&mut log, tables[importer.source].report)?;
    }
    Ok(())
}
