//! What is stored about one synced table. Columns go by name and by an id of ours, since attribute
//! numbers do not survive a dump.

use std::collections::{BTreeMap, BTreeSet};

use cloudsync_crdt::{ColumnId, TableId};
use cloudsync_error::{Error, Result};
use cloudsync_pg::Oid;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Counts changes to the catalog. Each schema hash is stored with the last generation that had it.
pub type Generation = i64;

pub const DEFAULT_DELIMITER: &str = "\n";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    /// Causal-length set.
    #[default]
    Cls,
    /// Grow-only set.
    Gos,
}

impl Algorithm {
    pub fn from_name(name: &str) -> Result<Self> {
        let hint = "Use cls or gos.";
        match name.to_ascii_lowercase().as_str() {
            "cls" | "causallengthset" => Ok(Self::Cls),
            "gos" | "growonlyset" => Ok(Self::Gos),
            "dws" | "deletewinsset" | "aws" | "addwinsset" => {
                Err(Error::unsupported(format!("algorithm \"{name}\" is not yet supported"), hint))
            }
            _ => Err(Error::bad_argument(format!("unknown algorithm \"{name}\""), hint)),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cls => "cls",
            Self::Gos => "gos",
        }
    }
}

fn is_zero(generation: &Generation) -> bool {
    *generation == 0
}

/// What a definition is of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Table,
    /// The devices' table of notices, which the server does not have.
    Notices,
    /// The same, while it is not in the database's own schema.
    #[serde(rename = "former_notices")]
    OptionalNotices,
}

impl Kind {
    fn is_table(&self) -> bool {
        *self == Self::Table
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub id: ColumnId,
    pub name: String,
    /// The SQLite type that the schema hash gives it, such as `text` or `integer`.
    pub class: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_block: bool,
    /// Whether it was synced whole before. Devices from that time have no blocks for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_whole: bool,
    /// Whether it was added with no default. A row then has no clock for it, and NULL, until it is written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sparse: bool,
    /// The first generation that had it, or zero if its table has always had it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub since: Generation,
    /// Whether it holds numbers that are sent as their digits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sent_as_text: bool,
    /// Whether it holds arrays that are sent as JSON.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sent_as_json: bool,
    /// The generation since which it has been a `numeric` with more digits than a double keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wide_since: Option<Generation>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
}

impl ColumnDefinition {
    /// `None` unless it is a block column.
    pub fn delimiter(&self) -> Option<&str> {
        if !self.is_block {
            return None;
        }
        Some(self.settings.get("delimiter").map_or(DEFAULT_DELIMITER, String::as_str))
    }
}

/// Tells a table's scopes apart, and orders them. It is below [`cloudsync_crdt::MAX_SCOPES`].
pub type Slot = u8;

/// A column under whose values the log buckets the table's entries.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScopeDefinition {
    /// It stays the same until the scope is cleared.
    pub slot: Slot,
    pub column: ColumnId,
    /// Columns of several tables can share it.
    pub name: String,
    /// The normal form in which the values are hashed, such as `number` or `citext`.
    pub form: String,
    /// Stands for the library, locale or labels that the normal form had when the scope was set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// Whether it comes of the policies alone, and so gives way to other scopes and to DDL.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_derived: bool,
}

/// What the images of a tracked table's rows hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracking {
    /// The scope columns and those that policies read, which need not be synced. So each has an id
    /// of its own, and gets a new one when its old values cease to count.
    pub columns: BTreeMap<ColumnId, String>,
    pub read_by_policies: BTreeSet<ColumnId>,
}

/// A name that devices on an older schema still use.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerName {
    pub name: String,
    /// `None` for a name of the table itself.
    pub column: Option<ColumnId>,
    /// The last generation in which the name meant this.
    pub until: Generation,
    /// The `since` that the table or column had then.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub since: Generation,
    /// The column's class then. A change of class alone also leaves a former name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub class: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDefinition {
    #[serde(skip)]
    pub id: TableId,
    /// `None` once the table is dropped or no longer synced.
    #[serde(skip)]
    pub relation: Option<Oid>,
    /// The leaves whose rows are recorded, if it is partitioned.
    #[serde(skip)]
    pub partitions: Vec<Oid>,
    pub name: String,
    #[serde(default, skip_serializing_if = "Kind::is_table")]
    pub kind: Kind,
    /// The generation since which devices have had it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub since: Generation,
    /// Whether it has ceased to be synced because its table went on under another key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_rekeyed: bool,
    /// False for a table from sqlite-sync or from a release before 0.4.0. Its histories are stored under
    /// keys as PostgreSQL prints them, and some of its devices hold those.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spells_keys_for_sqlite: bool,
    /// An even number above the causal lengths that devices may hold of an earlier table with its name.
    /// The rows that this database writes count on from it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cl_floor: i64,
    pub algorithm: Algorithm,
    /// The `init_flags` that it was accepted with.
    pub flags: i32,
    /// In declared order, key columns included and generated ones left out.
    pub columns: Vec<ColumnDefinition>,
    /// The columns whose `sync` is off, in declared order. They are not among `columns`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub server_only: Vec<ColumnDefinition>,
    /// In the order of the `PRIMARY KEY` clause.
    pub key: Vec<ColumnId>,
    pub last_column_id: ColumnId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<FormerName>,
    /// The highest version that each column had when it ceased to be synced.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub last_versions: BTreeMap<ColumnId, i64>,
    /// The filter's text as it was given. The condition in force is the `WHEN` clause of the
    /// table's filter trigger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    /// In the order of their slots.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<ScopeDefinition>,
    /// Whether its older entries may lack the buckets of its present scopes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unfiled: bool,
    /// Whether its owner has turned tracking off.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_untracked: bool,
    /// `None` if so, and for a table from an earlier release until DDL or maintenance has reached it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tracking: Option<Tracking>,
}

/// Picks the table or column that a device means by a name, which several may have held in turn.
/// `former` lists the earlier holders, each with the last generation in which it had the name.
///
/// If the device's generation is known, this is the first holder that kept the name until then or
/// later. Otherwise it is the present holder, or failing that the last one.
pub fn meaning<T: Copy>(
    current: Option<T>,
    former: impl Iterator<Item = (Generation, T)>,
    generation: Option<Generation>,
) -> Option<T> {
    let mut former: Vec<_> = former.collect();
    former.sort_by_key(|&(until, _)| until);
    if let Some(generation) = generation {
        for &(until, holder) in &former {
            if until >= generation {
                return Some(holder);
            }
        }
    }
    let last_holder = former.last().map(|&(_, holder)| holder);
    current.or(last_holder)
}

impl TableDefinition {
    pub fn column(&self, id: ColumnId) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// A column with an id that no other has had. It is not added to the table.
    pub fn new_column(&mut self, name: &str) -> ColumnDefinition {
        self.last_column_id += 1;
        ColumnDefinition { id: self.last_column_id, name: name.to_owned(), ..Default::default() }
    }

    pub fn server_only_column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.server_only.iter().find(|column| column.name == name)
    }

    pub fn has_scope_named(&self, name: &str) -> bool {
        self.scopes.iter().any(|scope| scope.name == name && !scope.is_derived)
    }

    pub fn scope_on(&self, column: ColumnId) -> Option<&ScopeDefinition> {
        self.scopes.iter().find(|scope| scope.column == column)
    }

    pub fn has_blocks(&self) -> bool {
        self.columns.iter().any(|column| column.is_block)
    }

    pub fn is_tracked(&self) -> bool {
        self.relation.is_some() && !self.is_untracked
    }

    /// The id under which images hold a column. One that they are not yet known to hold goes by its own.
    pub fn id_in_images(&self, name: &str) -> ColumnId {
        const FIRST_OF_GENERATED_COLUMNS: ColumnId = 1 << 30;
        let mut in_images = self.tracking.iter().flat_map(|tracking| &tracking.columns);
        let own = || self.columns.iter().chain(&self.server_only).find(|it| it.name == name);
        let of_name = || {
            let digest = Sha256::digest(name);
            FIRST_OF_GENERATED_COLUMNS
                | ColumnId::from_be_bytes([0, digest[0], digest[1], digest[2]])
        };
        let known = in_images.find(|(_, known)| *known == name).map(|(&id, _)| id);
        known.or_else(|| own().map(|column| column.id)).unwrap_or_else(of_name)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &ColumnDefinition> {
        self.key.iter().filter_map(|&id| self.column(id))
    }

    /// Those outside the key, in declared order.
    pub fn other_columns(&self) -> impl Iterator<Item = &ColumnDefinition> {
        self.columns.iter().filter(|column| !self.key.contains(&column.id))
    }

    /// The columns as the set-up script declares them: the key's columns change places with each
    /// other until they are in the key's order. A device with any other order reads keys in one order
    /// and writes them in the other.
    pub fn columns_in_device_order(&self) -> Vec<&ColumnDefinition> {
        let mut key = self.key_columns();
        let mut columns = Vec::new();
        for column in &self.columns {
            let part = if self.key.contains(&column.id) { key.next() } else { None };
            columns.push(part.unwrap_or(column));
        }
        columns
    }

    /// The class of the type that the set-up script declares. SQLite would round a wide `numeric` in a
    /// NUMERIC column, and converts nothing in a BLOB column.
    pub fn class_in_script<'c>(&self, column: &'c ColumnDefinition) -> &'c str {
        let is_wide = column.class == "numeric" && column.wide_since.is_some();
        if is_wide && !self.key.contains(&column.id) { "blob" } else { &column.class }
    }

    /// The relations that hold its rows.
    pub fn leaves(&self) -> Vec<Oid> {
        match self.relation {
            Some(relation) if !cloudsync_pg::lookup::is_partitioned(relation) => {
                vec![relation]
            }
            _ => self.partitions.clone(),
        }
    }

    /// Devices match names without regard to ASCII case.
    pub fn column_named(&self, name: &[u8]) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.name.as_bytes().eq_ignore_ascii_case(name))
    }

    pub fn former_names_like<'a>(&'a self, name: &'a [u8]) -> impl Iterator<Item = &'a FormerName> {
        self.former_names
            .iter()
            .filter(move |former| former.name.as_bytes().eq_ignore_ascii_case(name))
    }

    /// The column that a device of that generation means. It may since have been dropped.
    pub fn column_meant(&self, name: &[u8], generation: Option<Generation>) -> Option<ColumnId> {
        let former =
            self.former_names_like(name).filter_map(|former| Some((former.until, former.column?)));
        meaning(self.column_named(name).map(|column| column.id), former, generation)
    }

    /// Whether devices have it.
    pub fn is_in_schema(&self) -> bool {
        self.relation.is_some() || self.kind == Kind::Notices
    }

    /// Whether devices gain a table when this definition replaces `earlier`.
    pub(super) fn joins_schema(&self, earlier: Option<&Self>) -> bool {
        self.is_in_schema() && !earlier.is_some_and(Self::is_in_schema)
    }

    /// Dates what this definition has and `old` had not.
    pub fn note_additions_to(&mut self, old: Option<&Self>, generation: Generation) {
        self.since = old.filter(|old| old.is_in_schema()).map_or(generation, |old| old.since);
        let Some(old) = old else { return };
        for column in &mut self.columns {
            let known = old.column(column.id);
            column.since = known.map_or(generation, |known| known.since);
            let wide_since = known.and_then(|known| known.wide_since);
            column.wide_since = wide_since.or(column.wide_since.map(|_| generation));
            column.was_whole |= column.is_block && known.is_some_and(|known| !known.is_block);
        }
    }

    /// Adds to the former names each name that `old` had and this definition no longer has.
    pub fn remember_names_of(&mut self, old: &Self, until: Generation) {
        if old.is_in_schema() && (!self.is_in_schema() || self.name != old.name) {
            self.former_names.push(FormerName {
                name: old.name.clone(),
                column: None,
                until,
                since: old.since,
                class: String::new(),
            });
        }
        for column in &old.columns {
            let now = self.column(column.id);
            if now.is_none_or(|now| now.name != column.name || now.class != column.class) {
                self.former_names.push(FormerName {
                    name: column.name.clone(),
                    column: Some(column.id),
                    until,
                    since: column.since,
                    class: column.class.clone(),
                });
            }
        }
    }
}
