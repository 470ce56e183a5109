//! Finds the rows that an uploaded row refers to by its foreign keys.

use std::rc::Rc;

use cloudsync_crdt::Name;
use cloudsync_error::Result;
use cloudsync_pg::{AttNum, ForeignKey, MemoryContext};
use cloudsync_wire::{Value, key};

use crate::table::{Layout, RowKey};
use crate::upload::error_context::ErrorContext;
use crate::upload::gather::incoming::IncomingRow;
use crate::upload::gather::rows::Upload;

/// A foreign key that covers the primary key of a synced table.
pub struct Reference {
    pub parent: Rc<Layout>,
    /// The child's columns, in the order of the parent's key.
    columns: Vec<AttNum>,
}

impl Reference {
    /// Returns `None` unless the foreign key covers the parent's primary key.
    pub fn new(foreign_key: &ForeignKey, parent: &Rc<Layout>) -> Option<Self> {
        let mut columns = Vec::new();
        for part in &parent.key {
            let at = foreign_key.parent_columns.iter().position(|&number| number == part.number)?;
            columns.push(foreign_key.columns[at]);
        }
        Some(Self { parent: parent.clone(), columns })
    }

    /// The key that `row`'s changes point to, if they set all of the reference's columns.
    pub fn key_in(
        &self,
        upload: &Upload,
        row: &IncomingRow,
        memory: &MemoryContext,
        context: &mut ErrorContext,
    ) -> Result<Option<RowKey>> {
        let (_, layout) = &upload.tables[row.table];
        let own_key = key::decode(&row.key.canonical)?;
        let mut values = Vec::new();
        for &number in &self.columns {
            match sent_value(layout, row, &own_key, number) {
                None | Some(Value::Null) => return Ok(None),
                Some(value) => values.push(value),
            }
        }

        // The cast to the parent's key can fail, and the error should then name the child's columns.
        context.on_row(layout, &row.spelled);
        let is_referring = |&index: &usize| self.columns.contains(&layout.columns[index].number);
        context.on_columns((0..layout.columns.len()).filter(is_referring));
        Ok(upload.key_casts.cast(&self.parent, &values, memory)?.ok())
    }
}

/// The value that the upload gives a column of `row`, in its key or in its last change to it.
fn sent_value<'a>(
    layout: &Layout,
    row: &IncomingRow<'a>,
    key: &[Value<'a>],
    number: AttNum,
) -> Option<Value<'a>> {
    if let Some(part) = layout.key.iter().position(|part| part.number == number) {
        return key.get(part).copied();
    }
    let column = layout.columns.iter().find(|column| column.number == number)?;
    let name = Name::Column(column.id);
    let change = row.changes.iter().rfind(|change| change.name == name)?;
    Some(change.value)
}
