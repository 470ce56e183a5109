//! Open relations, and what the system catalogs say about them.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

use super::compat::{self, attributes};
use super::memory::Arena;
use super::{encoding, into_oids, missing, pointers};

/// Locks are kept until the transaction ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// The transaction holds one already.
    Held = pg_sys::NoLock as isize,
    Read = pg_sys::AccessShareLock as isize,
    Write = pg_sys::RowExclusiveLock as isize,
    /// Keeps out writers, and others that take it.
    ExcludeWriters = pg_sys::ShareRowExclusiveLock as isize,
    Exclusive = pg_sys::AccessExclusiveLock as isize,
}

/// A column's number in one relation, from 1. Negative numbers are system columns.
pub type AttNum = i16;

#[derive(Debug, Clone)]
pub struct Attribute {
    pub number: AttNum,
    pub name: String,
    pub type_id: Oid,
    pub type_modifier: i32,
    pub not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
}

#[derive(Debug, Clone)]
pub struct Index {
    pub id: Oid,
    /// For a primary key, in the order of its clause.
    pub columns: Vec<AttNum>,
    /// It has no expression, predicate or exclusion constraint.
    pub is_plain: bool,
    pub is_primary: bool,
    /// Or it backs an exclusion constraint.
    pub is_unique: bool,
    pub is_immediate: bool,
    /// It may be read.
    pub is_valid: bool,
    /// It must be written.
    pub is_ready: bool,
}

/// # Safety
/// `name` is null or a C string in the current memory context.
unsafe fn take_name(name: *mut c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!name.is_null()).then(|| unsafe {
        let copy = encoding::string(name);
        pg_sys::pfree(name.cast());
        copy
    })
}

pub fn schema_id(name: &str) -> Option<Oid> {
    // SAFETY: a catalog lookup by C string.
    valid(unsafe { pg_sys::get_namespace_oid(encoding::c_string(name).as_ptr(), true) })
}

/// Finds a relation in a schema, or else on the search path.
pub fn relation_id(schema: Option<Oid>, name: &str) -> Option<Oid> {
    let name = encoding::c_string(name);
    // PostgreSQL would cut a longer name, and find another table.
    if name.count_bytes() >= pg_sys::NAMEDATALEN as usize {
        return None;
    }
    // SAFETY: catalog lookups by C string.
    valid(unsafe {
        match schema {
            Some(schema) => pg_sys::get_relname_relid(name.as_ptr(), schema),
            None => pg_sys::RelnameGetRelid(name.as_ptr()),
        }
    })
}

fn valid(id: Oid) -> Option<Oid> {
    (id != Oid::INVALID).then_some(id)
}

/// The name of a relation's schema, if the relation exists.
pub fn schema_name_of(relation: Oid) -> Option<String> {
    // SAFETY: catalog lookups that return an invalid oid or null for a missing object.
    unsafe { take_name(pg_sys::get_namespace_name(pg_sys::get_rel_namespace(relation))) }
}

pub fn type_name(type_id: Oid) -> String {
    // SAFETY: returns a new C string, or raises an error.
    unsafe { take_name(pg_sys::format_type_be(type_id)) }.unwrap_or_default()
}

/// The top of the partition tree that a relation is in: itself, unless it is a partition.
pub fn partition_root(relation: Oid) -> Oid {
    // SAFETY: catalog lookups; the list is ours.
    unsafe {
        if !pg_sys::get_rel_relispartition(relation) {
            return relation;
        }
        let ancestors = pg_guard_ffi_boundary(|| missing::get_partition_ancestors(relation));
        into_oids(ancestors).last().copied().unwrap_or(relation)
    }
}

/// A partitioned table and all below it, each locked.
pub fn partition_tree(root: Oid, lock: Lock) -> Vec<Oid> {
    // SAFETY: a catalog walk; the list is ours.
    unsafe {
        into_oids(pg_guard_ffi_boundary(|| {
            missing::find_all_inheritors(root, lock as i32, std::ptr::null_mut())
        }))
    }
}

/// Reads the catalogs without a lock.
pub fn is_partitioned(relation: Oid) -> bool {
    // SAFETY: a catalog lookup, which gives zero for a missing relation.
    unsafe { pg_sys::get_rel_relkind(relation) as u8 == pg_sys::RELKIND_PARTITIONED_TABLE }
}

/// Reads the catalogs without a lock.
pub fn column_type(relation: Oid, column: &str) -> Option<Oid> {
    // SAFETY: catalog lookups, which give zero for what is missing.
    valid(unsafe {
        pg_sys::get_atttype(
            relation,
            pg_sys::get_attnum(relation, encoding::c_string(column).as_ptr()),
        )
    })
}

/// Splits `schema.table` as SQL would, folding what is not quoted. `None` if it is malformed.
pub fn split_name(name: &str) -> Option<Vec<String>> {
    let mut text = encoding::c_string(name).into_bytes_with_nul();
    let mut parts = std::ptr::null_mut();
    // SAFETY: it cuts the C string in place, and lists pointers into it.
    unsafe {
        pg_sys::SplitIdentifierString(text.as_mut_ptr().cast(), b'.' as c_char, &mut parts)
            .then(|| pointers(parts).into_iter().map(|part| encoding::string(part)).collect())
    }
}

/// Quotes a name for PostgreSQL or SQLite.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub struct Relation(pub(super) pg_sys::Relation);

impl Relation {
    #[inline]
    pub fn open(id: Oid, lock: Lock) -> Self {
        // SAFETY: raises an error if there is no such relation.
        Self(unsafe { pg_sys::relation_open(id, lock as i32) })
    }

    /// `None` if the relation was dropped, perhaps while this waited for its lock.
    pub fn try_open(id: Oid, lock: Lock) -> Option<Self> {
        // SAFETY: returns null if there is no such relation.
        let relation = unsafe { pg_sys::try_relation_open(id, lock as i32) };
        (!relation.is_null()).then(|| Self(relation))
    }

    #[inline]
    pub(super) fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: an open relation's cache entry stays in place.
        unsafe { &*self.0 }
    }

    pub(super) fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: every cache entry has its pg_class row.
        unsafe { &*self.data().rd_rel }
    }

    pub fn id(&self) -> Oid {
        self.data().rd_id
    }

    pub fn name(&self) -> String {
        // SAFETY: a name is a C string.
        unsafe { encoding::string(self.class().relname.data.as_ptr()) }
    }

    /// Schema and name, quoted for SQL.
    pub fn qualified_name(&self) -> String {
        format!("{}.{}", quote(&schema_name_of(self.id()).unwrap_or_default()), quote(&self.name()))
    }

    /// An ordinary table or a leaf partition, in the heap access method.
    pub fn is_heap_table(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_RELATION
            // SAFETY: returns a static.
            && self.data().rd_tableam == unsafe { pg_sys::GetHeapamTableAmRoutine() }
    }

    pub fn is_partitioned(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    pub fn is_partition(&self) -> bool {
        self.class().relispartition
    }

    /// Neither temporary nor unlogged.
    pub fn is_permanent(&self) -> bool {
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
    }

    /// The planner's last count of its rows, if it has one.
    pub fn estimated_rows(&self) -> Option<f64> {
        Some(f64::from(self.class().reltuples)).filter(|&rows| rows > 0.0)
    }

    /// The columns that are not dropped.
    pub fn attributes(&self) -> Vec<Attribute> {
        // SAFETY: nothing here can rebuild the descriptor, which the lock keeps unchanged.
        let all = unsafe { attributes(self.data().rd_att) };
        let describe = |attribute: &pg_sys::FormData_pg_attribute| Attribute {
            number: attribute.attnum,
            // SAFETY: a name is a C string.
            name: unsafe { encoding::string(attribute.attname.data.as_ptr()) },
            type_id: attribute.atttypid,
            type_modifier: attribute.atttypmod,
            not_null: attribute.attnotnull,
            has_default: attribute.atthasdef || attribute.attidentity != 0,
            is_generated: attribute.attgenerated != 0,
        };
        all.iter().filter(|attribute| !attribute.attisdropped).map(describe).collect()
    }

    pub fn indexes(&self) -> Vec<Index> {
        // SAFETY: the list is ours; the cached pg_index row has `indnkeyatts` keys.
        let describe = |id: Oid| unsafe {
            let row =
                pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as i32, id.into());
            let data = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row.as_mut()?);
            let columns = data.indkey.values.as_slice(data.indnkeyatts as usize).to_vec();
            let is_whole = pg_sys::heap_attisnull(
                row,
                pg_sys::Anum_pg_index_indpred as i32,
                std::ptr::null_mut(),
            );
            let index = Index {
                id,
                is_plain: is_whole && !data.indisexclusion && !columns.contains(&0),
                is_primary: data.indisprimary,
                is_unique: data.indisunique || data.indisexclusion,
                is_immediate: data.indimmediate,
                is_valid: data.indisvalid,
                is_ready: data.indisready,
                columns,
            };
            pg_sys::ReleaseSysCache(row);
            Some(index)
        };
        // SAFETY: the list is ours.
        unsafe { into_oids(pg_sys::RelationGetIndexList(self.0)) }
            .into_iter()
            .filter_map(describe)
            .collect()
    }

    /// Unlike the relation cache's answer, this includes a deferrable key.
    pub fn primary_key(&self) -> Option<Index> {
        self.indexes().into_iter().find(|index| index.is_primary)
    }

    /// For an index: SQL that compares its column `number`, written as `left`, with `right`, by the
    /// index's own equality. Each side comes with its type.
    pub fn equality_sql(&self, number: usize, left: (&str, Oid), right: (&str, Oid)) -> String {
        let (index, [left_sql, right_sql]) =
            (self.data(), [left.0, right.0].map(encoding::c_string));
        // SAFETY: the index's arrays cover its key columns. The rest is what foreign keys do.
        Arena::new().enter(|| unsafe {
            assert!(self.is_btree() && number < (*index.rd_index).indnkeyatts as usize);
            let (family, class_type) =
                (*index.rd_opfamily.add(number), *index.rd_opcintype.add(number));
            let equal = pg_sys::get_opfamily_member(
                family,
                class_type,
                class_type,
                pg_sys::BTEqualStrategyNumber as i16,
            );
            let sql = pg_sys::makeStringInfo();
            pg_sys::generate_operator_clause(
                sql,
                left_sql.as_ptr(),
                left.1,
                equal,
                right_sql.as_ptr(),
                right.1,
            );
            encoding::string((*sql).data)
        })
    }

    pub fn is_btree(&self) -> bool {
        self.class().relam == pg_sys::BTREE_AM_OID
    }

    /// Locks and opens the relations that hold its rows: itself, or its leaf partitions.
    pub fn leaves(&self, lock: Lock) -> Vec<Relation> {
        if !self.is_partitioned() {
            return vec![Relation::open(self.id(), lock)];
        }
        let tree =
            partition_tree(self.id(), lock).into_iter().map(|id| Relation::open(id, Lock::Held));
        tree.filter(|relation| !relation.is_partitioned()).collect()
    }

    fn triggers(&self) -> &[pg_sys::Trigger] {
        // SAFETY: the descriptor is null or has `numtriggers` triggers. Callers do not keep the
        // slice across anything that could rebuild it.
        unsafe {
            let triggers = self.data().trigdesc.as_ref();
            triggers.map_or(&[], |all| {
                std::slice::from_raw_parts(all.triggers, all.numtriggers as usize)
            })
        }
    }

    pub(super) fn trigger(&self, name: &CStr) -> Option<&pg_sys::Trigger> {
        // SAFETY: a trigger's name is a C string.
        self.triggers().iter().find(|trigger| unsafe { CStr::from_ptr(trigger.tgname) } == name)
    }

    /// `None` if it has no trigger of that name.
    pub fn trigger_always_fires(&self, name: &CStr) -> Option<bool> {
        self.trigger(name).map(|trigger| trigger.tgenabled as u8 == pg_sys::TRIGGER_FIRES_ALWAYS)
    }

    pub fn has_before_row_triggers(&self) -> bool {
        // SAFETY: the descriptor is null or valid.
        unsafe { self.data().trigdesc.as_ref() }
            .is_some_and(|all| all.trig_insert_before_row || all.trig_update_before_row)
    }

    /// The columns of a row that its SELECT policies read. Zero stands for the whole row.
    pub fn policy_columns(&self) -> Vec<AttNum> {
        let mut columns = Vec::new();
        // SAFETY: the descriptor is null or lists policies, in whose conditions every variable of
        // the top level is a column of this relation.
        Arena::new().enter(|| unsafe {
            let policies =
                self.data().rd_rsdesc.as_ref().map_or(Vec::new(), |all| pointers(all.policies));
            for policy in policies {
                let pg_sys::RowSecurityPolicy { polcmd, qual, .. } = *policy;
                if matches!(polcmd as u8, b'*' | pg_sys::ACL_SELECT_CHR) {
                    let condition = compat::expand_virtual_columns(qual.cast(), self.0, 1);
                    let variables =
                        pointers::<pg_sys::Var>(pg_sys::pull_vars_of_level(condition, 0));
                    columns.extend(variables.into_iter().map(|variable| (*variable).varattno));
                }
            }
        });
        columns
    }

    /// For each foreign key: its columns, the table that it refers to, and the columns there.
    pub fn foreign_keys(&self) -> Vec<(Vec<AttNum>, Oid, Vec<AttNum>)> {
        // SAFETY: the list belongs to the relation cache, and is copied at once.
        unsafe {
            let keys = pointers::<pg_sys::ForeignKeyCacheInfo>(pg_sys::RelationGetFKeyList(self.0));
            let describe = |key: &pg_sys::ForeignKeyCacheInfo| {
                let count = key.nkeys as usize;
                (key.conkey[..count].to_vec(), key.confrelid, key.confkey[..count].to_vec())
            };
            keys.into_iter().map(|key| describe(&*key)).collect()
        }
    }
}

impl Clone for Relation {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: takes one more reference, which `drop` gives back.
        unsafe { pg_sys::RelationIncrementReferenceCount(self.0) };
        Self(self.0)
    }
}

impl Drop for Relation {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: closes what `open` opened.
        super::release(|| unsafe { pg_sys::relation_close(self.0, Lock::Held as i32) });
    }
}
