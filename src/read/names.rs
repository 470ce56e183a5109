//! What a download calls a table and its columns. A device on an old schema has other names, and
//! lacks some.

use crate::catalog::Generation;
use crate::table::{Column, Layout};

pub(super) enum SentAs {
    /// With A to Z in lower case.
    Column(Vec<u8>),
    /// The device has no column of the table but its key, and must hear of the row all the same.
    Sentinel,
    Nothing,
}

pub(super) struct Names {
    pub table: Vec<u8>,
    /// By index into the layout's columns.
    pub columns: Vec<SentAs>,
}

impl Names {
    /// `may_read` tells for each of the layout's columns whether the user may.
    pub fn new(table: &str, layout: &Layout, may_read: &[bool], generation: Generation) -> Self {
        let has_only_its_key = layout.table.shares_only_its_key_with(generation);
        let sent_as =
            |(column, &may_read): (&Column, _)| match layout.table.column_in(column.id, generation)
            {
                Some(past) if may_read => SentAs::Column(past.name.as_bytes().to_ascii_lowercase()),
                None if may_read && has_only_its_key => SentAs::Sentinel,
                _ => SentAs::Nothing,
            };
        let columns = layout.columns.iter().zip(may_read).map(sent_as).collect();
        Self { table: table.as_bytes().to_vec(), columns }
    }
}
