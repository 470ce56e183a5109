//! Puts each parent row ahead of its children, and otherwise keeps the payload's order.
//!
//! A parent that was edited after its child was made comes later in the payload. Foreign keys are
//! checked only at the end, but the child's policies and triggers may look for the parent at once.

use cloudsync_crdt::{Name, is_alive};
use cloudsync_host as host;
use cloudsync_wire::{Value, key};

use super::focus::Focus;
use super::upload::{IncomingRow, Upload};
use crate::error::Result;
use crate::pg::catalogs::relation::AttNum;
use crate::pg::runtime::memory::Arena;

/// A foreign key to the primary key of a table that is in the upload too.
struct Reference {
    parent: usize,
    /// The child's columns, in the order of the parent's key.
    columns: Vec<AttNum>,
}

fn references(upload: &Upload) -> Vec<Vec<Reference>> {
    let resolve = |(own, parent, theirs): (Vec<AttNum>, _, Vec<AttNum>)| {
        let parent = upload.tables.iter().position(|(root, _)| root.id() == parent)?;
        let key = &upload.tables[parent].1.key;
        let columns = key
            .iter()
            .map(|part| Some(own[theirs.iter().position(|&number| number == part.number)?]));
        Some(Reference { parent, columns: columns.collect::<Option<_>>()? })
    };
    upload
        .tables
        .iter()
        .map(|(root, _)| root.foreign_keys().into_iter().filter_map(resolve).collect())
        .collect()
}

/// The live row in the upload that `row`'s changes point to, if any.
fn parent_of(
    upload: &Upload,
    row: &IncomingRow,
    reference: &Reference,
    arena: &Arena,
    focus: &mut Focus,
) -> Result<Option<usize>> {
    let (layout, parent) = (&upload.tables[row.table].1, &upload.tables[reference.parent].1);
    let own_key = key::decode(&row.key.canonical)?;
    let value_of = |&number: &AttNum| match layout.key.iter().position(|part| part.number == number)
    {
        Some(part) => Some(own_key[part]),
        None => {
            let name =
                Name::Column(layout.columns.iter().find(|column| column.number == number)?.id);
            row.changes.iter().rfind(|change| change.name == name).map(|change| change.value)
        }
    };
    let values: Option<Vec<_>> = reference.columns.iter().map(value_of).collect();
    let Some(values) = values.filter(|values| !values.contains(&Value::Null)) else {
        return Ok(None);
    };
    focus.on_row(layout, &row.spelled);
    focus.on_columns(
        (0..layout.columns.len())
            .filter(|&index| reference.columns.contains(&layout.columns[index].number)),
    );
    let key = parent.key_from_parts(parent.cast_key(&values, arena)?.into_iter(), arena);
    Ok(upload
        .find_row(reference.parent, &key.canonical)
        .filter(|&index| is_alive(upload.rows[index].cl)))
}

/// Indexes into the upload's rows.
pub(super) fn parents_first(upload: &Upload, focus: &mut Focus) -> Result<Vec<u32>> {
    let (references, mut arena) = (references(upload), Arena::new());
    let mut order = host::with_capacity(upload.rows.len());
    let mut reached = host::collect(upload.rows.iter().map(|_| false));
    // Each row on the path, with how many of its references have been followed.
    let mut path = Vec::new();
    let mut by_turn = host::collect(0..upload.rows.len() as u32);
    by_turn.sort_unstable_by_key(|&index| upload.rows[index as usize].turn);
    for start in by_turn.into_iter().map(|index| index as usize) {
        if !std::mem::replace(&mut reached[start], true) {
            path.push((start, 0));
        }
        while let Some((index, followed)) = path.pop() {
            crate::pg::check_for_interrupts();
            let row = &upload.rows[index];
            let Some(reference) =
                references[row.table()].get(followed).filter(|_| is_alive(row.cl))
            else {
                order.push(index as u32);
                continue;
            };
            host::reserve(&mut path, 2);
            path.push((index, followed + 1));
            arena.reset();
            let parent = parent_of(upload, &upload.unpack(index)?, reference, &arena, focus)?;
            path.extend(
                parent
                    .filter(|&parent| !std::mem::replace(&mut reached[parent], true))
                    .map(|parent| (parent, 0)),
            );
        }
    }
    Ok(order)
}
