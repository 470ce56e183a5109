//! Puts each new parent row ahead of its children, and otherwise keeps the payload's order.
//!
//! A parent that was edited after its child was made comes later in the payload. Foreign keys are
//! checked only at the end, but the child's policies and triggers may look for the parent at once.

use cloudsync_crdt::is_alive;
use cloudsync_error::Result;
use cloudsync_host as host;
use cloudsync_pg::MemoryContext;

use super::parents::Reference;
use crate::table::RowFinder;
use crate::upload::error_context::ErrorContext;
use crate::upload::gather::rows::{RowWrite, Upload};

/// A row on the path of the search for parents.
struct Visit {
    /// An index into the upload's rows.
    row: usize,
    /// How many of its table's references have been followed.
    followed: usize,
}

/// For each of the upload's tables, its references to others among them, with their indexes.
fn references(upload: &Upload) -> Vec<Vec<(usize, Reference)>> {
    let mut by_table = Vec::new();
    for (root, _) in &upload.tables {
        let mut references = Vec::new();
        for key in root.foreign_keys() {
            if let Some(parent) = upload.tables.iter().position(|(it, _)| it.id() == key.parent)
                && let Some(reference) = Reference::new(&key, &upload.tables[parent].1)
            {
                references.push((parent, reference));
            }
        }
        by_table.push(references);
    }
    by_table
}

/// A parent that the table holds already stays in its turn, since the child may need it as it was.
fn is_in_table(upload: &Upload, row: usize, memory: &MemoryContext) -> Result<bool> {
    let table = upload.rows[row].table();
    let (root, layout) = &upload.tables[table];
    let parts = layout.decode_key(upload.canonical_key(row), memory)?;
    Ok(RowFinder::of_latest(root, upload.lock_on(table))?.by_key(&parts).is_some())
}

/// Returns the upload's rows, in the order in which to write them.
///
/// This is a depth-first search that emits a row once its parents are out. It keeps its own stack,
/// since a chain of parents can be as long as the upload.
pub fn parents_first(upload: &Upload, context: &mut ErrorContext) -> Result<Vec<RowWrite>> {
    let references = references(upload);
    let mut memory = MemoryContext::new();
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
            cloudsync_pg::check_for_interrupts();
            let row = &upload.rows[visit.row];
            let (table, reference) = match references[row.table()].get(visit.followed) {
                Some(reference) if is_alive(row.cl) => reference,
                // A deleted row needs no parent, and any other has had all of its parents by now.
                _ => {
                    order.push(upload.whole_row(visit.row));
                    continue;
                }
            };
            host::reserve(&mut path, 2);
            path.push(Visit { row: visit.row, followed: visit.followed + 1 });
            memory.reset();
            let child = upload.unpack(upload.whole_row(visit.row))?;
            if let Some(key) = reference.key_in(upload, &child, &memory, context)?
                && let Some(parent) = upload.find_row(*table, &key.canonical)
                && is_alive(upload.rows[parent].cl)
                && !reached[parent]
                && !is_in_table(upload, parent, &memory)?
            {
                reached[parent] = true;
                path.push(Visit { row: parent, followed: 0 });
            }
        }
    }
    Ok(order)
}
