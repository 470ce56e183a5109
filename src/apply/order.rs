//! Puts each new parent row ahead of its children, and otherwise keeps the payload's order.
//!
//! A parent that was edited after its child was made comes later in the payload. Foreign keys are
//! checked only at the end, but the child's policies and triggers may look for the parent at once.

use cloudsync_crdt::{Name, is_alive};
use cloudsync_host as host;
use cloudsync_wire::{Value, key};

use super::focus::Focus;
use super::upload::{IncomingRow, Step, Upload};
use crate::error::Result;
use crate::pg::catalogs::relation::{AttNum, ForeignKey, Lock};
use crate::pg::runtime::memory::Arena;
use crate::pg::storage::snapshot::View;
use crate::table::{Layout, RowFinder};

/// A foreign key to the primary key of a table that is in the upload too.
struct Reference {
    /// An index into the upload's tables.
    parent: usize,
    /// The child's columns, in the order of the parent's key.
    columns: Vec<AttNum>,
}

/// A row on the path of the search for parents.
struct Visit {
    /// An index into the upload's rows.
    row: usize,
    /// How many of its table's references have been followed.
    followed: usize,
}

/// The references of each of the upload's tables.
fn references(upload: &Upload) -> Vec<Vec<Reference>> {
    let mut by_table = Vec::new();
    for (root, _) in &upload.tables {
        let mut references = Vec::new();
        for foreign_key in root.foreign_keys() {
            references.extend(resolve(upload, &foreign_key));
        }
        by_table.push(references);
    }
    by_table
}

/// Returns `None` unless the foreign key covers the primary key of a table in the upload.
fn resolve(upload: &Upload, foreign_key: &ForeignKey) -> Option<Reference> {
    let parent = upload.tables.iter().position(|(root, _)| root.id() == foreign_key.parent)?;
    let (_, parent_layout) = &upload.tables[parent];
    let mut columns = Vec::new();
    for part in &parent_layout.key {
        let at = foreign_key.parent_columns.iter().position(|&number| number == part.number)?;
        columns.push(foreign_key.columns[at]);
    }
    Some(Reference { parent, columns })
}

/// The value that the upload gives a column of `row`, in its key or in its last change to it.
fn sent_value<'a>(
    layout: &Layout,
    row: &IncomingRow<'a>,
    key: &[Value<'a>],
    number: AttNum,
) -> Option<Value<'a>> {
    if let Some(part) = layout.key.iter().position(|part| part.number == number) {
        return Some(key[part]);
    }
    let column = layout.columns.iter().find(|column| column.number == number)?;
    let name = Name::Column(column.id);
    let change = row.changes.iter().rfind(|change| change.name == name)?;
    Some(change.value)
}

/// The live row in the upload that `row`'s changes point to, if any.
fn parent_of(
    upload: &Upload,
    row: &IncomingRow,
    reference: &Reference,
    arena: &Arena,
    focus: &mut Focus,
) -> Result<Option<usize>> {
    let (_, layout) = &upload.tables[row.table];
    let (_, parent) = &upload.tables[reference.parent];
    let own_key = key::decode(&row.key.canonical)?;
    let mut values = Vec::new();
    for &number in &reference.columns {
        match sent_value(layout, row, &own_key, number) {
            None | Some(Value::Null) => return Ok(None),
            Some(value) => values.push(value),
        }
    }

    // The cast to the parent's key can fail, and the error should then name the child's columns.
    focus.on_row(layout, &row.spelled);
    focus.on_columns(
        (0..layout.columns.len())
            .filter(|&index| reference.columns.contains(&layout.columns[index].number)),
    );
    let key = parent.key_from_parts(parent.cast_key(&values, arena)?.into_iter(), arena);
    let found = upload.find_row(reference.parent, &key.canonical);
    Ok(found.filter(|&index| is_alive(upload.rows[index].cl)))
}

/// A parent that the table holds already stays in its turn, since the child may need it as it was.
fn is_in_table(upload: &Upload, row: usize, arena: &Arena) -> Result<bool> {
    let (root, layout) = &upload.tables[upload.rows[row].table()];
    let parts = layout.decode_key(upload.canonical_key(row), arena)?;
    Ok(RowFinder::new(root, Lock::Write, View::Latest)?.by_key(&parts).is_some())
}

/// Returns the upload's rows, in the order in which to write them.
///
/// This is a depth-first search that emits a row once its parents are out. It keeps its own stack,
/// since a chain of parents can be as long as the upload.
pub(super) fn parents_first(upload: &Upload, focus: &mut Focus) -> Result<Vec<Step>> {
    let references = references(upload);
    let mut arena = Arena::new();
    let mut order = host::with_capacity(upload.rows.len());
    let mut reached = host::collect(upload.rows.iter().map(|_| false));
    let mut path = Vec::new();
    let mut by_turn = host::collect(0..upload.rows.len() as u32);
    by_turn.sort_unstable_by_key(|&index| upload.rows[index as usize].turn);
    for start in by_turn {
        let start = start as usize;
        if reached[start] {
            continue;
        }
        reached[start] = true;
        path.push(Visit { row: start, followed: 0 });
        while let Some(visit) = path.pop() {
            crate::pg::check_for_interrupts();
            let row = &upload.rows[visit.row];
            let reference = match references[row.table()].get(visit.followed) {
                Some(reference) if is_alive(row.cl) => reference,
                // A deleted row needs no parent, and any other has had all of its parents by now.
                _ => {
                    order.push(upload.whole_row(visit.row));
                    continue;
                }
            };
            host::reserve(&mut path, 2);
            path.push(Visit { row: visit.row, followed: visit.followed + 1 });
            arena.reset();
            let child = upload.unpack(upload.whole_row(visit.row))?;
            if let Some(parent) = parent_of(upload, &child, reference, &arena, focus)?
                && !reached[parent]
                && !is_in_table(upload, parent, &arena)?
            {
                reached[parent] = true;
                path.push(Visit { row: parent, followed: 0 });
            }
        }
    }
    Ok(order)
}
