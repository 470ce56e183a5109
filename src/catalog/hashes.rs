//! The hashes under which devices know one schema.
//!
//! The database's own hash is of the tables as sqlite-sync would declare them. The set-up script departs
//! from that: it may add the table of notices, reorder a key, and declare a wide `numeric` without a type.
//! Its devices compute another hash, which stands for the same tables and columns.

use cloudsync_wire::schema_hash::{Column, schema_hash};

use super::{Catalog, ColumnDefinition, Generation, TableDefinition};

/// A hash that this database has had.
#[derive(Debug, Clone, Copy)]
pub(super) struct KnownHash {
    /// The last that had it.
    pub generation: Generation,
    /// Whether the catalog can tell its tables and columns. Release 0.2.0 did not keep enough for
    /// that, and nor did sqlite-sync.
    pub is_described: bool,
    /// `None` unless only this release's scripts lead to it.
    pub setup: Option<Setup>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Setup {
    /// The database's own hash of that schema.
    pub own_hash: u64,
    pub adds_notices: bool,
}

fn hash_of<'t>(
    tables: impl Iterator<Item = &'t TableDefinition>,
    columns_of: fn(&TableDefinition) -> Vec<&ColumnDefinition>,
    class_of: for<'c> fn(&TableDefinition, &'c ColumnDefinition) -> &'c str,
) -> u64 {
    schema_hash(tables.map(|table| {
        let columns = columns_of(table).into_iter().map(|column| Column {
            name: &column.name,
            class: class_of(table, column),
            is_key: table.key.contains(&column.id),
        });
        (table.name.as_str(), columns.collect())
    }))
}

impl Catalog {
    pub(super) fn compute_hash(&self) -> u64 {
        hash_of(self.with_notices(false), |it| it.columns.iter().collect(), |_, it| &it.class)
    }

    /// The tables of the schema, and that of notices if it is to be added.
    fn with_notices(&self, adds: bool) -> impl Iterator<Item = &TableDefinition> {
        self.all_tables()
            .filter(move |it| it.is_in_schema() || adds && it.id == self.notices_table().id)
    }

    /// Those that the set-up script makes.
    pub fn tables_to_set_up(&self) -> impl Iterator<Item = &TableDefinition> {
        self.with_notices(self.sets_up_notices())
    }

    /// The hash that a device computes from them.
    pub fn setup_hash(&self) -> u64 {
        self.setup_hash_with(self.sets_up_notices())
    }

    fn setup_hash_with(&self, adds_notices: bool) -> u64 {
        let in_order = TableDefinition::columns_in_device_order;
        hash_of(self.with_notices(adds_notices), in_order, TableDefinition::class_in_script)
    }

    /// Each hash that a device with the present tables can have, whatever the settings are. Where two are
    /// equal, the later one counts.
    pub(super) fn present_hashes(&self) -> [(u64, KnownHash); 4] {
        let own_hash = self.compute_hash();
        let known = |setup| KnownHash { generation: self.generation, is_described: true, setup };
        let set_up = |adds_notices| {
            (self.setup_hash_with(adds_notices), known(Some(Setup { own_hash, adds_notices })))
        };
        let in_order = TableDefinition::columns_in_device_order;
        let of_0_3_0_script = hash_of(self.with_notices(false), in_order, |_, it| &it.class);
        [set_up(true), set_up(false), (of_0_3_0_script, known(None)), (own_hash, known(None))]
    }

    /// The database's own hash of the schema that a device from this release's scripts has. `None` for any
    /// other hash.
    pub fn own_hash_behind(&self, hash: u64) -> Option<u64> {
        Some(self.known_hashes.get(&hash)?.setup?.own_hash)
    }

    /// The reverse. It is the hash itself if the scripts have led to no other.
    pub fn setup_hash_of(&self, own_hash: u64) -> u64 {
        if own_hash == self.schema_hash {
            return self.setup_hash();
        }
        let suits = |setup: Setup| {
            setup.own_hash == own_hash && (self.sets_up_notices() || !setup.adds_notices)
        };
        let suitable = self.known_hashes.iter().filter(|(_, known)| known.setup.is_some_and(suits));
        let newest =
            suitable.max_by_key(|(_, it)| (it.generation, it.setup.map(|it| it.adds_notices)));
        newest.map_or(own_hash, |(&hash, _)| hash)
    }
}
