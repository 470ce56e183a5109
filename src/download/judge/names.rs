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
    /// The device has no column of the table but its key, and must hear of the row all the same.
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
        let has_only_its_key = definition.shares_only_its_key_with(generation);
        let lacks_blocks = |id| {
            let column = definition.column(id).filter(|column| column.is_block);
            profile
                .zip(column)
                .is_some_and(|(it, column)| !it.has_blocks_for(definition.id, column))
        };
        let sent_as = |(column, &may_read): (&Column, &bool)| {
            let past = definition.column_in(column.id, generation);
            match past.map(|past| past.name.as_bytes().to_ascii_lowercase()) {
                _ if !may_read => SentAs::Nothing,
                Some(name) if lacks_blocks(column.id) => SentAs::WholeText(name),
                Some(name) => SentAs::Column(name),
                None if has_only_its_key => SentAs::Sentinel,
                None => SentAs::Nothing,
            }
        };
        let columns = layout.columns.iter().zip(may_read).map(sent_as).collect();
        Self { table: table.as_bytes().to_vec(), columns, adds_zone_minutes: false }
    }

    pub fn has_whole_text(&self) -> bool {
        self.columns.iter().any(|it| matches!(it, SentAs::WholeText(_)))
    }
}
