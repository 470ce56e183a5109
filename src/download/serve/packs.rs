//! Turns the rows in a full chunk into packs, which a device takes in several times as fast.
//!
//! That comes after the walk, and so changes nothing about budgets, cursors or where chunks end. Merging
//! gives the same in any order, so rows may move within a chunk, but never past a notice.

use std::collections::HashMap;
use std::rc::Rc;

use cloudsync_crdt::{DevicePosition, Position, is_alive};
use cloudsync_error::Result;
use cloudsync_wire::pack::{Cell, PackWriter, Row};
use cloudsync_wire::payload::PayloadWriter;
use cloudsync_wire::{Change, SENTINEL, SiteId};

use crate::catalog::Catalog;
use crate::device::notice::{self, Content, Notice, PackedColumns};
use crate::device::short_hash;
use crate::download::judge::delivery::change_of_notice;

/// A pack costs a device about as much as this many rows do.
const MIN_ROWS: usize = 8;
/// Outside first syncs and replays, so many new rows show a download that is as large as those.
const MIN_ROWS_OF_NEWS: usize = 500;
/// A device copies a pack a few times, and a large value gains nothing by being in one.
const MAX_PACK_SIZE: usize = 64 << 10;
const MAX_VALUE_SIZE: usize = 4 << 10;

pub struct Packer {
    catalog: Rc<Catalog>,
    /// Whether the call is part of a first sync, or has met a replay.
    pub is_in_bulk: bool,
    /// By their names in changes. `None` for a table that is never packed.
    tables: HashMap<Vec<u8>, Option<Rc<Table>>>,
    packed: PayloadWriter,
}

struct Table {
    name: String,
    columns: PackedColumns,
}

/// One table's rows between two notices.
struct Gathered<'a> {
    table: Rc<Table>,
    /// Each with whether it is to be packed.
    rows: Vec<(Row<'a>, bool)>,
    by_key: HashMap<&'a [u8], usize>,
}

impl<'a> Gathered<'a> {
    /// Returns the index of the change's row, unless the change must stay as it is.
    fn add(&mut self, change: &Change<'a>) -> Option<usize> {
        let names = &self.table.columns.names;
        let column = names.binary_search_by(|name| name.as_bytes().cmp(change.column)).ok();
        let is_sentinel = change.column == SENTINEL.as_bytes();
        if !is_alive(change.cl)
            || column.is_none() && !is_sentinel
            || change.value.encoded_len() > MAX_VALUE_SIZE
        {
            return None;
        }
        let Change { key, cl, site, value, col_version: version, .. } = *change;
        let last = self.rows.len().checked_sub(1).filter(|&last| self.rows[last].0.key == key);
        let index = last.unwrap_or_else(|| {
            *self.by_key.entry(key).or_insert_with(|| {
                // A device stores the sentinel of a first life only if that comes first.
                let (has_sentinel, cells) = (is_sentinel || cl > 1, vec![None; names.len()]);
                self.rows.push((Row { key, cl, has_sentinel, site, cells }, false));
                self.rows.len() - 1
            })
        });
        let row = &mut self.rows[index].0;
        if row.cl != cl || column.is_some_and(|column| row.cells[column].is_some()) {
            return None;
        }
        column
            .into_iter()
            .for_each(|column| row.cells[column] = Some(Cell { value, version, site }));
        Some(index)
    }

    /// A few columns are most likely an update, which the device merges as fast by itself.
    fn choose(&mut self, least: usize) {
        let is_mostly_there = |row: &Row| 2 * row.cells.iter().flatten().count() >= row.cells.len();
        if self.rows.iter().filter(|(row, _)| is_mostly_there(row)).count() >= least {
            self.rows.iter_mut().for_each(|(row, is_packed)| *is_packed = is_mostly_there(row));
        }
    }

    fn write(&self, at: Position, site: &SiteId, out: &mut PayloadWriter) -> Result<()> {
        let mut pack = PackWriter::default();
        let mut rows = self.rows.iter().filter(|(_, is_packed)| *is_packed).peekable();
        while let Some((row, _)) = rows.next() {
            pack.push(row)?;
            if rows.peek().is_none_or(|(next, _)| !pack.has_room_for(next))
                || pack.size() > MAX_PACK_SIZE
            {
                let (count, rows) = (pack.rows(), &pack.take()?);
                let Table { name, columns } = &*self.table;
                let content = Content::Pack { table: name, columns, rows, count };
                // By this a device tells which of its packs has failed. It becomes a `seq` there.
                let acknowledged =
                    DevicePosition(short_hash(&rows[..rows.len().min(256)]) as i64 & 0xfff_ffff);
                let key = Notice { position: Position(0), acknowledged, content }.key()?;
                out.push(&change_of_notice(&key, at, site))?;
            }
        }
        Ok(())
    }
}

impl Packer {
    pub fn new(catalog: Rc<Catalog>, is_in_bulk: bool) -> Self {
        Self { catalog, is_in_bulk, tables: HashMap::new(), packed: PayloadWriter::default() }
    }

    fn table_named(&mut self, name: &[u8]) -> Option<Rc<Table>> {
        if !self.tables.contains_key(name) {
            let table = self.catalog.table_named(name).and_then(|table| {
                Some(Rc::new(Table {
                    name: table.name.clone(),
                    columns: PackedColumns::of(table)?,
                }))
            });
            self.tables.insert(name.to_vec(), table);
        }
        self.tables[name].clone()
    }

    /// The same changes with packs, or `plain` itself if those would gain nothing.
    pub fn pack<'a>(&'a mut self, plain: &'a mut PayloadWriter) -> Result<&'a mut PayloadWriter> {
        let least = if self.is_in_bulk { MIN_ROWS } else { MIN_ROWS_OF_NEWS };
        if plain.rows() as usize <= least {
            return Ok(plain);
        }
        self.packed.clear();
        let changes = cloudsync_host::collect(plain.changes());
        // A device raises the error of a payload's last row, and must pass over that of a pack.
        let last = changes[changes.len() - 1];
        let of_last_row =
            changes.iter().rev().take_while(|it| (it.table, it.key) == (last.table, last.key));
        let (first, last) = changes.split_at(changes.len() - of_last_row.count());
        let is_notice = |change: &Change| change.table == notice::TABLE.as_bytes();
        for run in first.chunk_by(|a, b| !is_notice(a) && !is_notice(b)) {
            match run.len() < least {
                true => run.iter().try_for_each(|change| self.packed.push(change))?,
                false => self.pack_run(run, least)?,
            }
        }
        last.iter().try_for_each(|change| self.packed.push(change))?;
        drop(changes);
        Ok(if self.packed.size() < plain.size() { &mut self.packed } else { plain })
    }

    /// The packs follow the changes that stay as they are.
    fn pack_run(&mut self, run: &[Change], least: usize) -> Result<()> {
        let mut gathered = Vec::<Gathered>::new();
        let mut places = cloudsync_host::with_capacity(run.len());
        for of_table in run.chunk_by(|a, b| a.table == b.table) {
            cloudsync_pg::check_for_interrupts();
            let index = self.table_named(of_table[0].table).map(|table| {
                gathered.iter().position(|it| Rc::ptr_eq(&it.table, &table)).unwrap_or_else(|| {
                    gathered.push(Gathered { table, rows: Vec::new(), by_key: HashMap::new() });
                    gathered.len() - 1
                })
            });
            places.extend(
                of_table.iter().map(|change| Some((index?, gathered[index?].add(change)?))),
            );
        }
        gathered.iter_mut().for_each(|it| it.choose(least));
        for (change, place) in run.iter().zip(places) {
            if place.is_none_or(|(table, row)| !gathered[table].rows[row].1) {
                self.packed.push(change)?;
            }
        }
        let Change { db_version, seq, .. } = run[run.len() - 1];
        let (at, site) = (Position::new(db_version, seq), self.catalog.site());
        gathered.iter().try_for_each(|it| it.write(at, site, &mut self.packed))
    }
}
