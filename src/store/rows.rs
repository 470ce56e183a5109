//! The columns and indexes of the extension's own tables, which `sql/storage.sql` creates.
//! `docs/architecture.md` describes what they hold.

use super::Stored;
use crate::pg::Oid;
use crate::typed::{Column, LazyBytes, Record, Regclass, records};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Private {
    Site,
    Settings,
    Tables,
    Schemas,
    Versions,
    Log,
    Fragments,
}

records! {
    read_write pub struct SiteRow<'a> {
        id: &'a [u8],
    }

    read_write pub struct SettingRow<'a> {
        key: &'a str,
        value: &'a str,
    }

    read_write pub struct TableRow<'a> {
        id: i32,
        relation: Option<Regclass>,
        partitions: Vec<Oid>,
        /// A `TableDefinition` as JSON.
        definition: &'a str,
    }

    read_write pub struct SchemaRow {
        hash: i64,
        generation: i64,
    }

    read_write pub struct VersionRow<'a> {
        version: i64,
        pruned_below: i64,
        /// Versions of eight bytes each, big-endian.
        in_flight: &'a [u8],
    }

    read_write pub struct LogRow<'a> {
        last_position: i64,
        slot: i32,
        key: &'a [u8],
        clocks: &'a [u8],
        texts: Option<LazyBytes<'a>>,
    }

    read_write pub struct FragmentRow<'a> {
        value_id: &'a [u8],
        uploader: &'a str,
        part: i32,
        parts: i32,
        size: u64,
        /// In seconds since 1970.
        received: i64,
        piece: LazyBytes<'a>,
    }
}

pub struct Description {
    pub name: &'static str,
    pub columns: &'static [Column],
    /// The columns of each index, which must be a plain, unique B-tree. Only the first is checked
    /// for duplicates, so add new ones at the end. A scan picks an index by its first column.
    pub indexes: &'static [&'static [&'static str]],
}

/// Ties each table to its name, its rows and its indexes.
macro_rules! private_tables {
    ($($table:ident: $name:literal, $row:ty, $indexes:expr;)*) => {
        impl Private {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$table),*];

            #[inline]
            pub fn description(self) -> Description {
                match self {
                    $(Self::$table => Description { name: $name, columns: <$row>::COLUMNS, indexes: $indexes },)*
                }
            }
        }

        $(impl Stored for $row {
            const TABLE: Private = Private::$table;
        })*
    };
}

private_tables! {
    Site: "site", SiteRow<'_>, &[&["id"]];
    Settings: "settings", SettingRow<'_>, &[&["key"]];
    Tables: "tables", TableRow<'_>, &[&["id"]];
    Schemas: "schemas", SchemaRow, &[&["hash"]];
    Versions: "versions", VersionRow<'_>, &[&["version"]];
    Log: "log", LogRow<'_>, &[&["key", "slot"], &["last_position"]];
    Fragments: "fragments", FragmentRow<'_>, &[&["value_id", "uploader", "part"]];
}
