//! Which values of a table DDL has changed. The old values are gone by the time that we hear of
//! it, so this is judged from the new ones, and errs on the side of sending.

use cloudsync_crdt::ColumnId;
use cloudsync_pg::{MemoryContext, Row};
use cloudsync_wire::Value;

use crate::table::Column;

/// The values of one column that may have changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Affected {
    All,
    NotNull,
    EqualTo(String),
    Containing(String),
    /// Texts of just this length, to which they may have been cut.
    OfLength(usize),
}

#[derive(Debug, Default)]
pub struct Rewrite {
    pub columns: Vec<(ColumnId, Affected)>,
    /// The version that their new clocks must exceed.
    pub above: i64,
}

impl Rewrite {
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn affects(&self, column: &Column, row: Row, memory: &MemoryContext) -> bool {
        let mut of_column = self.columns.iter().filter(|(id, _)| *id == column.id);
        of_column.any(|(_, affected)| affected.includes(column, row, memory))
    }
}

impl Affected {
    fn includes(&self, column: &Column, row: Row, memory: &MemoryContext) -> bool {
        let datum = row.get(column.number);
        let text = || match column.codec.encode(datum, memory) {
            Value::Text(text) => String::from_utf8_lossy(text),
            _ => "".into(),
        };
        match self {
            Self::All => true,
            _ if datum.is_null() => false,
            Self::NotNull => true,
            Self::EqualTo(whole) => text() == *whole,
            Self::Containing(part) => text().contains(part),
            Self::OfLength(length) => {
                let text = text();
                // In the encoding SQL_ASCII, lengths count bytes.
                text.chars().count() == *length || text.len() == *length
            }
        }
    }
}
