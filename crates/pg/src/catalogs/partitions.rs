//! Finds the partition that a row with given values belongs in, as an INSERT would.

use std::collections::BTreeMap;

use pgrx::pg_sys::{self, Datum, Oid};

use crate::catalogs::relation::{Lock, Relation};
use crate::runtime::memory::MemoryContext;
use crate::values::datum::TypedDatum;
use crate::{compat, missing};

/// A partitioned table, which may itself be a partition.
struct Level {
    table: Relation,
    /// For each column of its partition key: which of the router's values it is, and the last type
    /// that was found to fit it.
    key: Vec<(usize, Oid)>,
}

pub struct Router {
    root: Oid,
    /// The columns whose values it is given.
    columns: Vec<String>,
    /// Those that have been met.
    levels: BTreeMap<u32, Level>,
    memory: MemoryContext,
}

impl Router {
    /// Routing panics unless all partition keys consist of these columns, as they do of a primary key's.
    pub fn new(root: &Relation, columns: Vec<String>) -> Self {
        Self { root: root.id(), columns, levels: BTreeMap::new(), memory: MemoryContext::new() }
    }

    /// `None` if no partition takes these values, none of which may be NULL.
    pub fn leaf_for(&mut self, values: &[TypedDatum]) -> Option<Oid> {
        self.memory.reset();
        let mut table = self.root;
        loop {
            let open = || Level::open(table, &self.columns);
            let level = self.levels.entry(table.to_u32()).or_insert_with(open);
            let (partition, is_leaf) = level.partition_for(values, &self.memory)?;
            if is_leaf {
                return Some(partition);
            }
            table = partition;
        }
    }
}

/// # Safety
/// The table is partitioned. Its key lasts for as long as it is open.
unsafe fn key_of(table: &Relation) -> &compat::PartitionKey {
    let table = table.raw();
    // SAFETY: the caller's promise.
    unsafe { &*pg_sys::ffi::pg_guard_ffi_boundary(|| missing::RelationGetPartitionKey(table)) }
}

impl Level {
    fn open(id: Oid, columns: &[String]) -> Self {
        let table = Relation::open(id, Lock::AccessShare);
        assert!(table.is_partitioned());
        let attributes = table.attributes();
        let place_of = |number: &i16| {
            let attribute = attributes.iter().find(|it| it.number == *number);
            let place = attribute.and_then(|it| columns.iter().position(|name| *name == it.name));
            (place.expect("a primary key has all of the partition key"), Oid::INVALID)
        };
        // SAFETY: the table is partitioned, and its key has that many columns.
        let numbers = unsafe {
            let key = key_of(&table);
            std::slice::from_raw_parts(key.partattrs, key.partnatts as usize)
        };
        Self { key: numbers.iter().map(place_of).collect(), table }
    }

    /// It also tells whether the partition is a leaf. This is `get_partition_for_tuple`, which is not exported.
    fn partition_for(
        &mut self,
        values: &[TypedDatum],
        memory: &MemoryContext,
    ) -> Option<(Oid, bool)> {
        let mut datums = [Datum::null(); pg_sys::PARTITION_MAX_KEYS as usize];
        let mut nulls = [false; pg_sys::PARTITION_MAX_KEYS as usize];
        // SAFETY: each value is of a type that its column's function takes. The descriptor of the partitions
        // lasts while the table is open, and has bounds if it has any partition.
        memory.enter(|| unsafe {
            let key = key_of(&self.table);
            for (index, (place, checked_type)) in self.key.iter_mut().enumerate() {
                let value = values[*place];
                assert!(!value.is_null(), "keys are never NULL");
                if value.type_id() != *checked_type {
                    let fits =
                        pg_sys::IsBinaryCoercible(value.type_id(), *key.partopcintype.add(index));
                    assert!(fits, "the value has the partition key's type");
                    *checked_type = value.type_id();
                }
                datums[index] = value.datum();
            }
            let omits_detached = false;
            let partitions = &*pg_sys::RelationGetPartitionDesc(self.table.raw(), omits_detached);
            let bounds = partitions.boundinfo.as_mut()?;
            let (functions, collations, count) =
                (key.partsupfunc, key.partcollation, key.partnatts.into());
            let mut is_equal = false;
            let slot = match key.strategy() {
                b'h' => {
                    let hash = pg_sys::compute_partition_hash_value(
                        count,
                        functions,
                        collations,
                        datums.as_mut_ptr(),
                        nulls.as_mut_ptr(),
                    );
                    Some((hash % bounds.nindexes as u64) as i32)
                }
                b'l' => {
                    let slot = pg_sys::partition_list_bsearch(
                        functions,
                        collations,
                        bounds,
                        datums[0],
                        &mut is_equal,
                    );
                    (slot >= 0 && is_equal).then_some(slot)
                }
                _ => {
                    let below = pg_sys::partition_range_datum_bsearch(
                        functions,
                        collations,
                        bounds,
                        count,
                        datums.as_mut_ptr(),
                        &mut is_equal,
                    );
                    Some(below + 1)
                }
            };
            let own =
                slot.and_then(|slot| usize::try_from(*bounds.indexes.add(slot as usize)).ok());
            let index = own.or(usize::try_from(bounds.default_index).ok())?;
            Some((*partitions.oids.add(index), *partitions.is_leaf.add(index)))
        })
    }
}
