//! What a download calls a table and its columns. A device on an old schema has other names, and
//! lacks some.

use crate::catalog::Generation;
use crate::device::profile::Profile;
use crate::table::{Column, Layout};

pub enum SentAs {
    /// With A to Z in lower case.
    Column(Vec<u8>),
    /// The same, for a block column whose text the device does not cut into blocks.
    WholeText(Vec<u8>),
    /// The reader gets no column that every row has a clock for, and must hear of each row all the same.
    Sentinel,
    Nothing,
}

pub struct Names {
    pub table: Vec<u8>,
    /// By index into the layout's columns.
    pub columns: Vec<SentAs>,
    /// Whether the table spells zones in keys and foreign keys as PostgreSQL does, and the device does not.
    pub adds_zone_minutes: bool,
}

impl Names {
    /// `may_read` tells for each of the layout's columns whether the user may. A reader without a
    /// `profile` is taken to have blocks.
    pub fn new(
        table: &str,
        layout: &Layout,
        may_read: &[bool],
        generation: Generation,
        profile: Option<&Profile>,
    ) -> Self {
        let definition = &layout.table;
        let name_of = |column: &Column, may_read: bool| {
            let past = definition.column_in(column.id, generation).filter(|_| may_read);
            past.map(|past| past.name.as_bytes().to_ascii_lowercase())
        };
        let tells_of_every_row = |(column, &may_read): (&Column, &bool)| {
            name_of(column, may_read).is_some()
                && definition.column(column.id).is_some_and(|it| !it.is_sparse && !it.is_block)
        };
        let needs_sentinels = !layout.columns.iter().zip(may_read).any(tells_of_every_row);
        let lacks_blocks = |id| {
            let column = definition.column(id).filter(|column| column.is_block);
            profile
                .zip(column)
                .is_some_and(|(it, column)| !it.has_blocks_for(definition.id, column))
        };
        let sent_as = |(column, &may_read): (&Column, &bool)| match name_of(column, may_read) {
            Some(name) if lacks_blocks(column.id) => SentAs::WholeText(name),
            Some(name) => SentAs::Column(name),
            None if needs_sentinels => SentAs::Sentinel,
            None => SentAs::Nothing,
        };
        let columns = layout.columns.iter().zip(may_read).map(sent_as).collect();
        Self { table: table.as_bytes().to_vec(), columns, adds_zone_minutes: false }
    }

    pub fn has_whole_text(&self) -> bool {
        self.columns.iter().any(|it| matches!(it, SentAs::WholeText(_)))
    }
}
