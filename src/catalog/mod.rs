//! The synced tables, the memberships, the site id, the settings and the schema hashes, as last
//! committed.

mod change;
mod definition;
mod format;
mod hashes;
mod load;
mod memberships;
pub mod notices;
pub mod old_schemas;
mod schemas;
pub mod settings;
mod stored;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use cloudsync_crdt::{Author, TableId};
use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::{Compare, Oid, ScanSnapshot, Snapshot, Tid, TypedDatum, invalidation};
use cloudsync_wire::SiteId;

pub use self::change::CatalogChange;
pub use self::definition::{
    Algorithm, ColumnDefinition, Generation, Kind, ScopeDefinition, Slot, TableDefinition, Tracking,
};
use self::format::Format;
use self::hashes::KnownHash;
pub use self::memberships::Membership;
use self::memberships::MembershipId;
pub use self::old_schemas::Schema;
pub use self::schemas::on_new_meaning;
pub use self::write::announce;
use crate::cache::{self, Cache};
use crate::store::Private;

/// The table that a device with notices copies its refused rows into.
pub const REFUSED_TABLE: &str = "cloudsync_refused";
/// The rows that a device has yet to remove: as its app sees them, and as they are stored.
pub const PENDING_VIEW: &str = "cloudsync_pending";
pub const PENDING_LIST: &str = "cloudsync_pending_list";
/// The rows that a recheck has found to be still visible.
pub const KEPT_LIST: &str = "cloudsync_kept_list";
/// The view through which a notice reaches the triggers of each table.
pub const NOTICE_VIEW: &str = "cloudsync_arriving_notice";

/// A device finds its version with one compound SELECT, of which SQLite allows 500 terms. One is for a
/// setting, and one is kept for the table of notices, so that they can always be turned on.
const MAX_TABLES: usize = 498;

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    /// `None` until the first table is initialised.
    site: Option<SiteId>,
    settings: BTreeMap<String, String>,
    /// Those that are no longer synced too, for the names that they had.
    tables: BTreeMap<TableId, Rc<TableDefinition>>,
    memberships: BTreeMap<MembershipId, Membership>,
    /// Where the definitions and memberships were read from, which any change to one moves.
    stored_at: [Vec<Tid>; 2],
    known_hashes: HashMap<u64, KnownHash>,
    pub generation: Generation,
    pub schema_hash: u64,
    format: Format,
    /// The private table on which every change to the catalog is announced.
    pub announced_on: Oid,
}

#[derive(Default)]
struct Loaded(Option<Rc<Catalog>>);

impl cache::Contents for Loaded {
    fn forget(&mut self, relation: Oid) {
        self.0.take_if(|catalog| catalog.announced_on == relation);
    }
}

thread_local! {
    static LOADED: Cache<Loaded> = Cache::default();
}

impl Catalog {
    /// As of the last lock that this backend took.
    pub fn cached() -> Result<Rc<Self>> {
        LOADED.with(|cache| {
            cache.get_or_build(
                |loaded| loaded.0.clone(),
                Self::load,
                |loaded, catalog| loaded.0 = Some(catalog),
            )
        })
    }

    pub fn current() -> Result<Rc<Self>> {
        invalidation::catch_up();
        Self::cached()
    }

    /// The same, for what makes no sense before the first `cloudsync_init`.
    pub fn initialised() -> Result<Rc<Self>> {
        let catalog = Self::current()?;
        match catalog.site {
            Some(_) => Ok(catalog),
            None => Err(Error::wrong_state("no table is synced yet", "Call cloudsync_init first.")),
        }
    }

    /// Goes on to the next generation, in which a table is added or replaced.
    fn advance(&mut self, mut table: TableDefinition) -> Rc<TableDefinition> {
        if let Some(old) = self.tables.get(&table.id) {
            table.remember_names_of(old, self.generation);
        }
        table.note_additions_to(self.tables.get(&table.id).map(|old| &**old), self.generation + 1);
        let table = Rc::new(table);
        self.tables.insert(table.id, table.clone());
        self.generation += 1;
        self.schema_hash = self.compute_hash();
        table
    }

    fn refuse_namesake_of(&self, table: &TableDefinition) -> Result<()> {
        let is_reserved =
            |it: &TableDefinition| it.is_in_schema() && it.name.eq_ignore_ascii_case(REFUSED_TABLE);
        let is_notices = |it: &TableDefinition| it.kind == Kind::Notices;
        let meets_notices = self.in_schema().any(|other| {
            is_reserved(table) && is_notices(other) || is_notices(table) && is_reserved(other)
        });
        let mut helpers = [PENDING_VIEW, PENDING_LIST, KEPT_LIST, NOTICE_VIEW].into_iter();
        let helper = helpers.find(|it| table.is_in_schema() && table.name.eq_ignore_ascii_case(it));
        if let Some(name) = meets_notices.then_some(REFUSED_TABLE).or(helper) {
            let message = format!("devices need the name {name} for notices");
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message)
                .hint("Rename the table that has it."));
        }
        let is_namesake = |other: &&Rc<TableDefinition>| {
            other.id != table.id && other.name.eq_ignore_ascii_case(&table.name)
        };
        match self.in_schema().find(is_namesake) {
            Some(other) if table.is_in_schema() => {
                let message = format!(
                    "devices could not tell \"{}\" from the synced table \"{}\"",
                    table.name, other.name
                );
                Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message)
                    .hint("Devices have no schemas and ignore case. Rename one of the tables."))
            }
            _ => Ok(()),
        }
    }

    /// For a change that has added a table. An earlier release may have synced more than the limit,
    /// and those must still follow DDL.
    fn refuse_too_many_tables(&self) -> Result<()> {
        if self.synced().count() <= MAX_TABLES {
            return Ok(());
        }
        Err(Error::over_limit(
            format!("a device cannot sync more than {MAX_TABLES} tables"),
            "Stop syncing another table with cloudsync_cleanup. A partitioned table counts as one.",
        ))
    }

    pub fn is_initialised(&self) -> bool {
        self.site.is_some()
    }

    /// Sixteen zero bytes until the first table is initialised.
    pub fn site(&self) -> &SiteId {
        self.site.as_ref().unwrap_or(&[0; 16])
    }

    pub fn author(&self, site: &SiteId) -> Author {
        (site != self.site()).then_some(*site)
    }

    pub fn synced(&self) -> impl Iterator<Item = &Rc<TableDefinition>> {
        self.tables.values().filter(|table| table.relation.is_some())
    }

    /// The tables that devices have: the synced ones, and that of notices.
    pub fn in_schema(&self) -> impl Iterator<Item = &Rc<TableDefinition>> {
        self.tables.values().filter(|table| table.is_in_schema())
    }

    /// Whether the definition that this backend sees is one that `snapshot` does not.
    pub fn is_newer_than(id: TableId, snapshot: &Snapshot) -> Result<bool> {
        let tables = Private::Tables.read()?;
        let mut scan = tables.scan(ScanSnapshot::Latest, &[("id", Compare::Equal)]);
        let row = scan.seek(&[TypedDatum::from_i32(id)]).next_row();
        Ok(row.is_none_or(|row| !snapshot.sees(&tables.table, row)))
    }

    /// Whether `snapshot` sees exactly these definitions. It can be older than they are, and for a
    /// moment after another transaction's commit it can also be newer.
    pub fn is_as_seen_by(&self, snapshot: &Snapshot) -> Result<bool> {
        Ok(stored::places_of_definitions(snapshot)? == self.stored_at)
    }

    /// It may be one that is no longer synced.
    pub fn table(&self, id: TableId) -> Option<&Rc<TableDefinition>> {
        self.tables.get(&id)
    }

    pub fn table_of(&self, relation: Oid) -> Option<&Rc<TableDefinition>> {
        self.synced().find(|table| table.relation == Some(relation))
    }

    /// Devices match names without regard to ASCII case.
    pub fn table_named(&self, name: &[u8]) -> Option<&Rc<TableDefinition>> {
        self.synced().find(|table| table.name.as_bytes().eq_ignore_ascii_case(name))
    }

    /// The table that a device of that generation means. It may no longer be synced.
    pub fn table_meant(
        &self,
        name: &[u8],
        generation: Option<Generation>,
    ) -> Option<&Rc<TableDefinition>> {
        let former = self.tables.values().flat_map(|table| {
            let names = table.former_names_like(name).filter(|former| former.column.is_none());
            names.map(move |former| (former.until, table))
        });
        definition::meaning(self.table_named(name), former, generation)
    }

    /// `None` for a hash that this database never had.
    pub fn generation_of(&self, hash: u64) -> Option<Generation> {
        self.known_hashes.get(&hash).map(|known| known.generation)
    }
}
