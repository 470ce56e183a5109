//! Which devices have notices. Those are rows of a table that only devices have, so a device's schema
//! hash tells.
//!
//! By default the set-up script adds that table to the database's schema. The setting `on` makes it part
//! of that schema, for devices that are set up in any way, and `off` leaves it out everywhere.

use cloudsync_crdt::TableId;

use super::{Catalog, ColumnDefinition, Kind, REFUSED_TABLE, TableDefinition, settings};

pub const TABLE: &str = "cloudsync_notices";

/// Each with its class, in the order of a notice's key.
pub const COLUMNS: [(&str, &str); 8] = [
    ("position", "integer"),
    ("kind", "text"),
    ("tbl", "text"),
    ("pk", "blob"),
    ("mark", "integer"),
    ("through", "integer"),
    ("sqlstate", "text"),
    ("message", "text"),
];

pub fn definition(id: TableId, kind: Kind) -> TableDefinition {
    let mut table = TableDefinition { id, name: TABLE.to_owned(), kind, ..Default::default() };
    for (name, class) in COLUMNS {
        let column = ColumnDefinition { class: class.to_owned(), ..table.new_column(name) };
        table.key.push(column.id);
        table.columns.push(column);
    }
    table
}

impl Catalog {
    pub fn notices_table(&self) -> &TableDefinition {
        self.all_tables()
            .find(|it| it.kind != Kind::Table)
            .expect("every catalog is loaded with it")
    }

    /// Whether devices from the set-up script have notices.
    pub fn sets_up_notices(&self) -> bool {
        let is_taken = |name: &str| self.table_named(name.as_bytes()).is_some();
        self.switch(settings::NOTICES)
            .unwrap_or_else(|| !is_taken(TABLE) && !is_taken(REFUSED_TABLE))
    }

    /// Whether a device with that hash has their table, be they off or not.
    pub fn has_table_of_notices(&self, hash: u64) -> bool {
        self.known_hashes.get(&hash).is_some_and(|known| {
            known.setup.is_some_and(|it| it.adds_notices)
                || self.notices_table().name_in(known.generation).is_some()
        })
    }

    /// The id that they are logged under, if a device with that hash gets them.
    pub fn notices_for(&self, hash: u64) -> Option<TableId> {
        let is_off = self.switch(settings::NOTICES) == Some(false);
        (!is_off && self.has_table_of_notices(hash)).then(|| self.notices_table().id)
    }
}
