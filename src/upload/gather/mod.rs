//! Resolves a payload's names and keys, and gathers each row's changes from all of it.

pub mod fragments;
pub mod incoming;
pub mod mode;
pub mod received;
pub mod rows;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use cloudsync_crdt::{BlockPosition, Name, is_alive};
use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::{Lock, MemoryContext, Relation, report};
use cloudsync_wire::{BLOCK_SEPARATOR, Change, SENTINEL, Value, WireError, key};

use self::mode::{KeyCasts, Mode};
use self::received::{ChangeOffset, Received};
use self::rows::{UNSYNCED_COLUMN, Upload, floor_of};
use super::error_context::ErrorContext;
use super::sender::Sender;
use crate::catalog::{Algorithm, Catalog, TableDefinition};
use crate::device::notice;
use crate::device::rejected_rows::RefusalReason;
use crate::table::Layout;

/// A table's name has as many spellings as its letters have cases.
const MAX_REMEMBERED_NAMES: usize = 1024;

fn shown(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(128)]).into_owned()
}

/// Locks the table that a sender means, for writing. `None` if it is no longer synced.
pub fn open_table(name: &[u8], sender: Sender) -> Result<Option<(Relation, Rc<Layout>)>> {
    let Some(root) = find_table(name, sender)? else { return Ok(None) };
    require_some_write(&root)?;
    let root = Relation::open(root.id(), Lock::RowExclusive);
    Layout::of_synced(&root).map(|layout| Some((root, layout)))
}

/// A role that may not write a table must not hold a writer's lock on it either.
pub fn require_some_write(root: &Relation) -> Result<()> {
    if root.may_use_schema() && root.grants_some_write() {
        return Ok(());
    }
    let message = format!("permission denied for table \"{}\"", root.name());
    Err(Error::denied(message, "Grant INSERT, UPDATE or DELETE to this role."))
}

/// The same as [`open_table`], with only a reader's lock.
pub fn find_table(name: &[u8], sender: Sender) -> Result<Option<Relation>> {
    let catalog = Catalog::cached()?;
    if name.eq_ignore_ascii_case(notice::TABLE.as_bytes()) && catalog.table_named(name).is_none() {
        return Ok(None);
    }
    let meant = catalog.table_meant(name, sender.generation).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_TABLE,
            format!("table \"{}\" is not synced", shown(name)),
        )
        .hint("Call cloudsync_init for it, or compare the device with cloudsync_device_schema().")
    })?;
    // A table that was cleaned up and initialised again takes the changes of its predecessor.
    let key_names =
        |table: &TableDefinition| Vec::from_iter(table.key_columns().map(|it| it.name.clone()));
    let successor =
        || catalog.table_named(name).filter(|now| key_names(now) == key_names(meant))?.relation;
    let Some(relation) = meant.relation.or_else(successor) else { return Ok(None) };
    let root = Relation::try_open(relation, Lock::AccessShare);
    root.map(Some).ok_or_else(|| Error::retry("the table has just been dropped"))
}

/// `None` for a column that is no longer synced.
fn resolve_name(change: &Change, layout: &Layout, sender: Sender) -> Result<Option<Name>> {
    let is_grow_only = layout.table.algorithm == Algorithm::Gos;
    let names_sentinel = change.column.eq_ignore_ascii_case(SENTINEL.as_bytes());
    if !(names_sentinel || is_alive(change.cl) || is_grow_only) {
        // It is a delete whatever it names, unless `History::life_meant` finds that it is an update.
        let column = resolve_column(change, layout, sender).ok().flatten();
        return Ok(column.or(Some(Name::Sentinel)));
    }
    if names_sentinel {
        // An insert is a sentinel on a device whose table has only a key, or had when it was made.
        let may_be_an_insert =
            || is_alive(change.cl) && layout.table.other_columns().all(|column| column.since > 0);
        if is_grow_only && !may_be_an_insert() {
            return Err(Error::unsupported(
                "rows of a grow-only table cannot be deleted or re-inserted",
                "Sync the table as gos on the device too.",
            ));
        }
        return Ok(Some(Name::Sentinel));
    }
    resolve_column(change, layout, sender)
}

fn resolve_column(change: &Change, layout: &Layout, sender: Sender) -> Result<Option<Name>> {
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

/// The row of the previous change. A row's changes mostly stand together.
#[derive(Clone, Copy)]
struct Previous<'p> {
    table_name: &'p [u8],
    key: &'p [u8],
    row: usize,
}

struct Gatherer<'a, 'p> {
    upload: Upload<'p>,
    context: &'a mut ErrorContext,
    /// Indexes into the upload's tables. `None` for one that is no longer synced.
    table_by_name: HashMap<&'p [u8], Option<usize>>,
    previous: Option<Previous<'p>>,
    memory: MemoryContext,
}

pub fn gather<'p>(
    received: Received<'p>,
    sender: Sender,
    mode: Mode,
    key_casts: KeyCasts,
    context: &mut ErrorContext,
) -> Result<Upload<'p>> {
    let mut gatherer = Gatherer {
        upload: Upload::new(received, sender, mode, key_casts)?,
        context,
        table_by_name: HashMap::new(),
        previous: None,
        memory: MemoryContext::new(),
    };
    received.for_each(|offset, change| {
        cloudsync_pg::check_for_interrupts();
        let change = change.inspect_err(|_| gatherer.context.on_nothing())?;
        gatherer.add(offset, &change)
    })?;
    gatherer.context.on_nothing();
    Ok(gatherer.upload)
}

pub fn warn_of_skipped(skipped: &BTreeSet<String>) {
    for what in skipped {
        report::warn(&Error::wrong_state(
            format!("changes to {what} were skipped, since it is no longer synced"),
            "Migrate the device with cloudsync_device_migration.",
        ));
    }
}

impl<'p> Gatherer<'_, 'p> {
    fn add(&mut self, offset: ChangeOffset, change: &Change<'p>) -> Result<()> {
        if self.upload.origin.note(change, &self.upload.catalog, self.upload.sender) {
            return Ok(());
        }
        let is_same_row = |it: &Previous| it.table_name == change.table && it.key == change.key;
        let known_row = self.previous.filter(is_same_row).map(|previous| previous.row);
        let table = match known_row {
            Some(row) => Some(self.upload.rows[row].table()),
            None => self.table_named(change.table)?,
        };
        let Some(table) = table else {
            self.add_to_unsynced_table(change);
            return Ok(());
        };

        let layout = &self.upload.tables[table].1;
        self.context.on_row(layout, change.key);
        change.check_clocks()?;
        let mut name = resolve_name(change, layout, self.upload.sender)?;
        let mut refusal = None;
        if name.is_none() {
            let column = change.column.split(|&byte| byte == BLOCK_SEPARATOR).next();
            let column = shown(column.unwrap_or_default()).to_ascii_lowercase();
            if !self.upload.is_partial() {
                self.upload
                    .unsynced
                    .skipped
                    .insert(format!("column \"{column}\" of table \"{}\"", layout.table.name));
            } else if change.value != Value::Null {
                let message = format!(
                    "column \"{column}\" is no longer synced; the row's other changes have taken effect"
                );
                refusal = Some(Error::new(SqlState::ERRCODE_UNDEFINED_COLUMN, message));
            }
            // If all of the sender's columns have gone, nothing else would tell of a new row.
            let is_only_sign = |generation| layout.table.shares_only_its_key_with(generation);
            name =
                self.upload.sender.generation.is_some_and(is_only_sign).then_some(Name::Sentinel);
        }
        let column = match name {
            Some(name) => name.column(),
            None if refusal.is_some() => Some(UNSYNCED_COLUMN),
            None => return Ok(()),
        };
        let row = match known_row {
            Some(row) => row,
            None => {
                self.memory.reset();
                let parts =
                    key::decode_from_payload(change.key, self.upload.sender.payload_version)?;
                match self.upload.key_casts.cast(layout, &parts, &self.memory)? {
                    Ok(key) => self.upload.find_or_add_row(table, &key.canonical, change.key),
                    Err(error) => {
                        let row = self.upload.find_or_add_row(table, change.key, change.key);
                        self.upload.refused.insert(row, RefusalReason::from(&error));
                        row
                    }
                }
            }
        };
        if let Some(denial) = self.upload.read_only_tables.get(&table) {
            self.upload.refused.entry(row).or_insert_with(|| RefusalReason::from(denial));
        }
        if let Some(error) = refusal {
            self.upload.partly_refused.entry(row).or_insert_with(|| RefusalReason::from(&error));
        }
        self.previous = Some(Previous { table_name: change.table, key: change.key, row });
        self.upload.add_change(row, offset, change, column, known_row.is_none());
        Ok(())
    }

    #[cold]
    fn add_to_unsynced_table(&mut self, change: &Change<'p>) {
        // Only the server makes notices. A peer may pass its own on, and that is no mistake.
        if change.table.eq_ignore_ascii_case(notice::TABLE.as_bytes()) {
            return;
        }
        let is_partial = self.upload.is_partial();
        let Upload { unsynced, catalog, sender, .. } = &mut self.upload;
        if !is_partial {
            unsynced
                .skipped
                .insert(format!("table \"{}\"", shown(change.table).to_ascii_lowercase()));
        } else if let Some(table) =
            catalog.table_meant(change.table, sender.generation).filter(|_| is_alive(change.cl))
        {
            cloudsync_host::push(&mut unsynced.changes, (table.id, *change));
        }
    }

    fn table_named(&mut self, name: &'p [u8]) -> Result<Option<usize>> {
        if let Some(&known) = self.table_by_name.get(name) {
            return Ok(known);
        }
        self.context.on_nothing();
        let tables = &mut self.upload.tables;
        let mut table = None;
        if let Some(mut root) = find_table(name, self.upload.sender)? {
            table = tables.iter().position(|(known, _)| known.id() == root.id());
            if table.is_none() {
                match require_some_write(&root) {
                    Ok(()) => root = Relation::open(root.id(), Lock::RowExclusive),
                    Err(error) if self.upload.mode == Mode::AllOrNothing => return Err(error),
                    Err(error) => _ = self.upload.read_only_tables.insert(tables.len(), error),
                }
                table = Some(tables.len());
                let layout = Layout::of_synced(&root)?;
                self.upload.floors.push(floor_of(&layout)?);
                tables.push((root, layout));
            }
        }
        if self.table_by_name.len() < MAX_REMEMBERED_NAMES {
            self.table_by_name.insert(name, table);
        }
        Ok(table)
    }
}
