//! Resolves a payload's names and keys, and gathers each row's changes from all of it.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use cloudsync_crdt::{Author, BlockPosition, LogKey, Name, is_alive};
use cloudsync_wire::{BLOCK_SEPARATOR, Change, SENTINEL, Value, WireError, key};

use super::Sender;
use super::focus::Focus;
use crate::catalog::{Algorithm, Catalog, TableDefinition};
use crate::error::{Error, Result, SqlState};
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};
use crate::table::{Layout, RowKey};

pub(super) struct Incoming<'p> {
    pub name: Name,
    pub value: Value<'p>,
    pub version: i64,
    pub cl: i64,
    pub author: Author,
    /// The index of the row's next change.
    next: Option<u32>,
}

pub(super) struct IncomingRow<'p> {
    /// Index into the upload's tables.
    pub table: usize,
    pub key: RowKey,
    /// The key as its first change spells it.
    pub spelled: Cow<'p, [u8]>,
    /// The highest among its changes. Those of earlier lives would only be undone.
    pub cl: i64,
    /// The index of the change at which the row is written: its first, or its last that takes or
    /// frees a unique value.
    pub turn: u32,
    first: u32,
    last: u32,
}

#[derive(Default)]
pub(super) struct Upload<'p> {
    pub tables: Vec<(Relation, Rc<Layout>)>,
    /// In the order of their first changes.
    pub rows: Vec<IncomingRow<'p>>,
    pub row_by_key: HashMap<LogKey, usize>,
    changes: Vec<Incoming<'p>>,
    pub last_position: Option<(i64, i64)>,
}

impl<'p> Upload<'p> {
    pub fn changes_of(&self, row: &IncomingRow) -> impl Iterator<Item = &Incoming<'p>> {
        let at = |index: u32| &self.changes[index as usize];
        let cl = row.cl;
        std::iter::successors(Some(at(row.first)), move |change| change.next.map(at))
            .filter(move |change| change.cl == cl)
    }
}

fn shown(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(128)]).into_owned()
}

/// Locks the table that a sender means. `None` if it is no longer synced.
pub(super) fn open_table(name: &[u8], sender: Sender) -> Result<Option<(Relation, Rc<Layout>)>> {
    let catalog = Catalog::cached()?;
    let meant = catalog.table_meant(name, sender.generation).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_TABLE,
            format!("table \"{}\" is not synced", shown(name)),
        )
        .hint("Call cloudsync_init for it, or compare the device with cloudsync_device_schema().")
    })?;
    // A table that was cleaned up and initialised again takes the changes of its predecessor.
    let key_names = |table: &TableDefinition| {
        table
            .key
            .iter()
            .map(|&id| table.column(id).map(|part| part.name.clone()))
            .collect::<Vec<_>>()
    };
    let successor =
        || catalog.table_named(name).filter(|now| key_names(now) == key_names(meant))?.relation;
    let Some(relation) = meant.relation.or_else(successor) else { return Ok(None) };
    let root = Relation::try_open(relation, Lock::Read)
        .ok_or_else(|| Error::retry("the table has just been dropped"))?;
    if !(root.may_use_schema() && root.grants_some_write()) {
        let message = format!("permission denied for table \"{}\"", root.name());
        return Err(Error::denied(message, "Grant INSERT, UPDATE or DELETE to this role."));
    }
    let root = Relation::open(relation, Lock::Write);
    Layout::of_synced(&root).map(|layout| Some((root, layout)))
}

/// `None` for a column that is no longer synced.
fn resolve_name(change: &Change, layout: &Layout, sender: Sender) -> Result<Option<Name>> {
    let is_grow_only = layout.table.algorithm == Algorithm::Gos;
    if change.column.eq_ignore_ascii_case(SENTINEL.as_bytes())
        || !(is_alive(change.cl) || is_grow_only)
    {
        if is_grow_only && !(layout.columns.is_empty() && is_alive(change.cl)) {
            return Err(Error::unsupported(
                "rows of a grow-only table cannot be deleted or re-inserted",
                "Sync the table as gos on the device too.",
            ));
        }
        return Ok(Some(Name::Sentinel));
    }
    let mut parts = change.column.splitn(2, |&byte| byte == BLOCK_SEPARATOR);
    let name = parts.next().unwrap_or_default();
    let id = layout
        .table
        .column_meant(name, sender.generation)
        .filter(|id| !layout.table.key.contains(id));
    let id = id.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_COLUMN,
            format!("column \"{}\" is not synced", shown(name)),
        )
        .hint("Compare the device's table with cloudsync_device_schema().")
    })?;
    let Some(index) = layout.index_of(id) else { return Ok(None) };
    let Some(position) = parts.next() else { return Ok(Some(Name::Column(id))) };
    if layout.columns[index].delimiter.is_none() {
        let message = format!("column \"{}\" is not a block column", shown(name));
        return Err(Error::wrong_state(
            message,
            "Call cloudsync_set_column(table, column, 'algo', 'block'), as the device has.",
        ));
    }
    if position.len() > BlockPosition::MAX_RECEIVED_LEN {
        let message =
            format!("a block's position is longer than {} bytes", BlockPosition::MAX_RECEIVED_LEN);
        return Err(Error::over_limit(message, "Replace the column's whole text on the device."));
    }
    let position = BlockPosition::parse(position).ok_or(WireError::BadField("col_name"))?;
    Ok(Some(Name::Block(id, position)))
}

/// `skipped` gains the tables and columns that have been dropped since the sender's schema.
pub(super) fn gather<'p>(
    changes: impl Iterator<Item = Result<Change<'p>, WireError>>,
    sender: Sender,
    focus: &mut Focus,
    skipped: &mut BTreeSet<String>,
) -> Result<Upload<'p>> {
    let (catalog, mut upload, mut arena) = (Catalog::cached()?, Upload::default(), Arena::new());
    // Growing it step by step would copy it, and fault in twice the pages.
    let count = changes.size_hint().1.unwrap_or(0);
    cloudsync_host::reserve(&mut upload.changes, count);
    let mut table_by_name = HashMap::<&[u8], Option<usize>>::new();
    // A row's changes mostly stand together: the last one's table name and key, table and row.
    let mut previous: Option<(&[u8], &[u8], usize, usize)> = None;
    for change in changes {
        crate::pg::check_for_interrupts();
        let change = change.inspect_err(|_| focus.on_nothing())?;
        upload.last_position = Some((change.db_version, change.seq));
        let same_row =
            previous.filter(|&(table, key, ..)| table == change.table && key == change.key);
        let table = match same_row
            .map(|(.., table, _)| Some(table))
            .or_else(|| table_by_name.get(change.table).copied())
        {
            Some(known) => known,
            None => {
                focus.on_nothing();
                let table = open_table(change.table, sender)?.map(|opened| {
                    upload
                        .tables
                        .iter()
                        .position(|(root, _)| root.id() == opened.0.id())
                        .unwrap_or_else(|| {
                            upload.tables.push(opened);
                            upload.tables.len() - 1
                        })
                });
                *table_by_name.entry(change.table).or_insert(table)
            }
        };
        let Some(table) = table else {
            skipped.insert(format!("table \"{}\"", shown(change.table).to_ascii_lowercase()));
            continue;
        };
        let layout = &upload.tables[table].1;
        focus.on_row(layout, change.key);
        change.check_clocks()?;
        let Some(name) = resolve_name(&change, layout, sender)? else {
            let column =
                change.column.split(|&byte| byte == BLOCK_SEPARATOR).next().unwrap_or_default();
            skipped.insert(format!(
                "column \"{}\" of table \"{}\"",
                shown(column).to_ascii_lowercase(),
                layout.table.name
            ));
            continue;
        };
        let cl = if layout.table.algorithm == Algorithm::Gos { 1 } else { change.cl };
        let index = upload.changes.len() as u32;
        let row = match same_row {
            Some((.., row)) => row,
            None => {
                arena.reset();
                let parts = key::decode_from_payload(change.key, sender.payload_version)?;
                let key =
                    layout.key_from_parts(layout.cast_key(&parts, &arena)?.into_iter(), &arena);
                let spelled = if sender.payload_version == 1 {
                    key::encode(&parts)?.into()
                } else {
                    change.key.into()
                };
                *upload.row_by_key.entry(key.log_key.clone()).or_insert_with(|| {
                    upload.rows.push(IncomingRow {
                        table,
                        key,
                        spelled,
                        cl,
                        turn: index,
                        first: index,
                        last: index,
                    });
                    upload.rows.len() - 1
                })
            }
        };
        previous = Some((change.table, change.key, table, row));

        let (value, version, author) =
            (change.value, change.col_version, catalog.author(change.site));
        let is_constrained = name
            .column()
            .and_then(|id| layout.index_of(id))
            .is_none_or(|at| layout.columns[at].is_constrained);
        upload.changes.push(Incoming { name, value, version, cl, author, next: None });
        let row = &mut upload.rows[row];
        if row.first != index {
            upload.changes[row.last as usize].next = Some(index);
        }
        if is_constrained {
            row.turn = index;
        }
        (row.last, row.cl) = (index, row.cl.max(cl));
    }
    focus.on_nothing();
    Ok(upload)
}
