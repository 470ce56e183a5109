//! The columns and indexes of the extension's own tables, which `sql/storage.sql` creates.
//! `sql/storage.sql` describes what they hold.

use cloudsync_pg::Oid;
use cloudsync_pg::index::Covers;

use super::Stored;
use crate::typed::{Column, LazyBytes, Record, Regclass, records};

records! {
    read pub struct FormatRow {
        number: i32,
    }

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

    read_write pub struct MembershipRow<'a> {
        id: i32,
        relation: Regclass,
        scope: &'a str,
        watches_all_columns: bool,
        bounds_sweeps: Option<bool>,
    }

    read_write pub struct SchemaRow {
        hash: i64,
        generation: i64,
        is_described: Option<bool>,
        own_hash: Option<i64>,
        adds_notices: Option<bool>,
    }

    read_write pub struct VersionRow<'a> {
        version: i64,
        pruned_below: i64,
        /// Versions of eight bytes each, big-endian.
        in_flight: &'a [u8],
    }

    read_write pub struct EpochRow {
        number: i64,
        writer: i64,
        run: i64,
        intact: i64,
        /// In seconds since 1970.
        began: i64,
        went_back: bool,
    }

    read_write pub struct HealedRow {
        version: i64,
    }

    read_write pub struct TimeRow {
        version: i64,
        /// In seconds since 1970, as is the next.
        earlier_before: i64,
        second: i64,
    }

    read_write pub struct PrunedRow {
        id: i32,
        cl_floor: i64,
        version: i64,
        scanned: i64,
        /// In seconds since 1970.
        before: i64,
    }

    read_write pub struct LogRow<'a> {
        last_position: i64,
        slot: i32,
        key: &'a [u8],
        clocks: &'a [u8],
        texts: Option<LazyBytes<'a>>,
        scope_1: Option<i64>,
        scope_2: Option<i64>,
        scope_3: Option<i64>,
        scope_4: Option<i64>,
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

    read_write pub struct DeviceRow<'a> {
        id: &'a [u8],
        role_name: &'a str,
        subject: Option<&'a str>,
        mark: i64,
        refused_deletes: Option<i64>,
        /// In seconds since 1970.
        last_upload: i64,
        schema_hash: i64,
        /// A `Profile` as JSON.
        profile: Option<&'a str>,
        /// In seconds since 1970.
        oldest_waiting: Option<i64>,
    }

    read_write pub struct RecordRow<'a> {
        id: &'a [u8],
        device: &'a [u8],
        /// In seconds since 1970.
        last_contact: i64,
        /// A `State` as JSON.
        state: &'a str,
    }

    read_write pub struct AnswerRow<'a> {
        id: &'a [u8],
        batch: i64,
        has_passed: bool,
        long_arguments: Option<LazyBytes<'a>>,
    }

    read_write pub struct BatchRow<'a> {
        id: &'a [u8],
        version: Option<i64>,
        /// `Differences` as JSON.
        differences: &'a str,
    }

    read_write pub struct UserRow<'a> {
        id: &'a [u8],
        refusals: u64,
        refused_bytes: u64,
        unknown_delete_bytes: u64,
        /// In days since 1970.
        unknown_deletes_day: i64,
    }

    read_write pub struct RefusalRow<'a> {
        id: &'a [u8],
        /// In seconds since 1970.
        made: i64,
        size: u64,
        /// The id that its missing parent would have here, or its own if it waits for its columns.
        awaits: Option<&'a [u8]>,
        sqlstate: Option<&'a str>,
        message: Option<&'a str>,
        through: i64,
        log_key: &'a [u8],
        sent_key: &'a [u8],
        changes: Option<LazyBytes<'a>>,
        is_overwritten: bool,
    }
}

pub struct Description {
    pub name: &'static str,
    pub columns: &'static [Column],
    /// Only the first is checked for duplicates, so add new ones at the end.
    pub indexes: &'static [IndexDescription],
}

/// A plain, unique B-tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct IndexDescription {
    pub columns: &'static [&'static str],
    pub covers: Covers<&'static str>,
}

const fn index(columns: &'static [&'static str]) -> IndexDescription {
    IndexDescription { columns, covers: Covers::All }
}

/// It leaves out the rows whose first column is NULL.
const fn index_of_values(columns: &'static [&'static str]) -> IndexDescription {
    IndexDescription { columns, covers: Covers::WhereNotNull(columns[0]) }
}

/// The log's indexes besides that on its key.
pub mod log_index {
    use super::{Covers, IndexDescription, index_of_values};

    pub const UNBUCKETED: IndexDescription =
        IndexDescription { columns: &["last_position"], covers: Covers::WhereNull("scope_1") };
    pub const BUCKETED: IndexDescription =
        IndexDescription { columns: &["last_position"], covers: Covers::WhereNotNull("scope_1") };
    pub const BY_SCOPE: [IndexDescription; 4] = [
        index_of_values(&["scope_1", "last_position"]),
        index_of_values(&["scope_2", "last_position"]),
        index_of_values(&["scope_3", "last_position"]),
        index_of_values(&["scope_4", "last_position"]),
    ];
}

/// Ties each table to its name, its rows and its indexes.
macro_rules! private_tables {
    ($($table:ident: $name:literal, $row:ty, $indexes:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Private {
            $($table),*
        }

        impl Private {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$table),*];

            #[inline]
            pub fn description(self) -> Description {
                match self {
                    $(Self::$table => Description { name: $name, columns: <$row>::COLUMNS, indexes: const { $indexes } },)*
                }
            }
        }

        $(impl Stored for $row {
            const TABLE: Private = Private::$table;
        })*
    };
}

private_tables! {
    Format: "format", FormatRow, &[index(&["number"])];
    Site: "site", SiteRow<'_>, &[index(&["id"])];
    Settings: "settings", SettingRow<'_>, &[index(&["key"])];
    Tables: "tables", TableRow<'_>, &[index(&["id"])];
    Schemas: "schemas", SchemaRow, &[index(&["hash"])];
    Versions: "versions", VersionRow<'_>, &[index(&["version"])];
    Log: "log", LogRow<'_>, &[
        index(&["key", "slot"]),
        log_index::UNBUCKETED,
        log_index::BUCKETED,
        log_index::BY_SCOPE[0],
        log_index::BY_SCOPE[1],
        log_index::BY_SCOPE[2],
        log_index::BY_SCOPE[3],
    ];
    Fragments: "fragments", FragmentRow<'_>, &[index(&["value_id", "uploader", "part"])];
    Devices: "devices", DeviceRow<'_>, &[index(&["id"])];
    Refusals: "refusals", RefusalRow<'_>, &[index(&["id"]), index(&["made", "id"]), index_of_values(&["awaits", "id"])];
    Users: "users", UserRow<'_>, &[index(&["id"])];
    Records: "records", RecordRow<'_>, &[index(&["id"])];
    Answers: "answers", AnswerRow<'_>, &[index(&["id"])];
    Batches: "batches", BatchRow<'_>, &[index(&["id"])];
    Epochs: "epochs", EpochRow, &[index(&["number", "writer"])];
    Healed: "healed", HealedRow, &[index(&["version"])];
    Times: "times", TimeRow, &[index(&["version"])];
    Pruned: "pruned", PrunedRow, &[index(&["id"])];
    Memberships: "memberships", MembershipRow<'_>, &[index(&["id"])];
}
