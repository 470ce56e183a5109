//! Open relations, and what the system catalogs say about them.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use crate::catalogs::lookup::{all_inheritors, quote, schema_name_of};
use crate::compat::{self, attributes};
use crate::pointers;
use crate::runtime::memory::MemoryContext;
use crate::runtime::resource_scope::ResourceScope;
use crate::values::encoding;

/// Locks are kept until the transaction ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// The transaction holds a lock of some mode already. Opening the relation asserts that.
    NoLock = pg_sys::NoLock as isize,
    AccessShare = pg_sys::AccessShareLock as isize,
    RowExclusive = pg_sys::RowExclusiveLock as isize,
    /// Keeps out writers, and others that take it.
    ShareRowExclusive = pg_sys::ShareRowExclusiveLock as isize,
    AccessExclusive = pg_sys::AccessExclusiveLock as isize,
}

/// A column's number in one relation, from 1. Negative numbers are system columns.
pub type AttNum = i16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attribute {
    pub number: AttNum,
    pub name: String,
    pub type_id: Oid,
    pub type_modifier: i32,
    /// It is invalid if the type has none.
    pub collation: Oid,
    pub not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
    /// Whether it is `GENERATED ALWAYS AS IDENTITY`.
    pub is_always_identity: bool,
}

/// A foreign key, as the table that has it sees it.
pub struct ForeignKey {
    pub columns: Vec<AttNum>,
    /// The table that it refers to.
    pub parent: Oid,
    /// The parent's column for each of `columns`.
    pub parent_columns: Vec<AttNum>,
}

/// An open table, index or view. It can be used until the scope that opened it ends.
pub struct Relation {
    raw: pg_sys::Relation,
    scope: ResourceScope,
}

/// Without a lock, another backend could change or drop the relation while it is being opened or read.
#[inline]
fn check_claim(id: Oid, lock: Lock) {
    if lock == Lock::NoLock {
        let modes = pg_sys::AccessShareLock..=pg_sys::AccessExclusiveLock;
        assert!(is_locked_in(id, modes), "the relation is not locked");
    }
}

/// Whether this backend holds a lock in any of these modes on a relation of its own database.
pub(crate) fn is_locked_in(relation: Oid, modes: impl IntoIterator<Item = u32>) -> bool {
    // SAFETY: reads a variable.
    let database = unsafe { pg_sys::MyDatabaseId };
    let tag = pg_sys::LOCKTAG {
        locktag_field1: database.to_u32(),
        locktag_field2: relation.to_u32(),
        locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    };
    modes.into_iter().any(|mode| compat::holds_lock(&tag, mode as i32))
}

impl Relation {
    /// It raises an error if there is no such relation.
    #[inline]
    pub fn open(id: Oid, lock: Lock) -> Self {
        check_claim(id, lock);
        // SAFETY: the function returns an open relation, which is locked.
        unsafe { Self::from_raw(pg_sys::relation_open(id, lock as i32)) }
    }

    /// Returns `None` if the relation was dropped, perhaps while this waited for its lock.
    pub fn try_open(id: Oid, lock: Lock) -> Option<Self> {
        check_claim(id, lock);
        // SAFETY: the function returns null, or an open relation that is locked.
        unsafe {
            let raw = pg_sys::try_relation_open(id, lock as i32);
            (!raw.is_null()).then(|| Self::from_raw(raw))
        }
    }

    /// # Safety
    /// The relation stays open and locked while the result is used. Unless the caller has opened
    /// it in the present scope, the result is not dropped.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: pg_sys::Relation) -> Self {
        Self { raw, scope: ResourceScope::current() }
    }

    /// Whether this backend holds that lock or a stronger one. It looks only in the backend's own
    /// table of locks.
    pub(crate) fn is_locked_at_least(&self, lock: Lock) -> bool {
        let or_stronger = true;
        // SAFETY: the relation is open.
        unsafe { pg_sys::CheckRelationLockedByMe(self.raw(), lock as i32, or_stronger) }
    }

    #[inline]
    pub(crate) fn raw(&self) -> pg_sys::Relation {
        self.scope.assert_open();
        self.raw
    }

    #[inline]
    pub(crate) fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: an open relation's cache entry stays in place.
        unsafe { &*self.raw() }
    }

    pub(crate) fn class(&self) -> &pg_sys::FormData_pg_class {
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

    /// Whether it is an ordinary table or a leaf partition, in the heap access method.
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

    pub fn has_row_security(&self) -> bool {
        self.class().relrowsecurity
    }

    /// Whether it is neither temporary nor unlogged.
    pub fn is_permanent(&self) -> bool {
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
    }

    /// The planner's last count of its rows, if it has one.
    pub fn estimated_rows(&self) -> Option<f64> {
        let rows = f64::from(self.class().reltuples);
        if rows > 0.0 { Some(rows) } else { None }
    }

    /// How many pages a heap table has. It cannot shrink while it is locked.
    pub fn pages(&self) -> u32 {
        assert!(self.is_heap_table());
        // SAFETY: such a table has storage.
        unsafe {
            pg_sys::RelationGetNumberOfBlocksInFork(self.raw(), pg_sys::ForkNumber::MAIN_FORKNUM)
        }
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
            collation: attribute.attcollation,
            not_null: attribute.attnotnull,
            has_default: attribute.atthasdef || attribute.attidentity != 0,
            is_generated: attribute.attgenerated != 0,
            is_always_identity: attribute.attidentity as u8 == pg_sys::ATTRIBUTE_IDENTITY_ALWAYS,
        };
        all.iter().filter(|attribute| !attribute.attisdropped).map(describe).collect()
    }

    /// Locks and opens the relations that hold its rows: itself, or its leaf partitions.
    pub fn leaves(&self, lock: Lock) -> Vec<Relation> {
        if !self.is_partitioned() {
            // An open relation is locked, so there is nothing to check.
            let itself =
                if lock == Lock::NoLock { self.clone() } else { Self::open(self.id(), lock) };
            return vec![itself];
        }
        let mut leaves = Vec::new();
        for id in all_inheritors(self.id(), lock as pg_sys::LOCKMODE) {
            let relation = Self::open(id, Lock::NoLock);
            if !relation.is_partitioned() {
                leaves.push(relation);
            }
        }
        leaves
    }

    /// # Safety
    /// The result is not used after anything that could rebuild the relation's cache entry, such as
    /// taking a lock or reading a catalog.
    unsafe fn triggers(&self) -> &[pg_sys::Trigger] {
        // SAFETY: the descriptor is null or has `numtriggers` triggers.
        unsafe {
            match self.data().trigdesc.as_ref() {
                Some(all) => std::slice::from_raw_parts(all.triggers, all.numtriggers as usize),
                None => &[],
            }
        }
    }

    /// # Safety
    /// As for [`triggers`](Self::triggers).
    pub(crate) unsafe fn trigger(&self, name: &CStr) -> Option<&pg_sys::Trigger> {
        // SAFETY: the caller's promise. A trigger's name is a C string.
        unsafe { self.triggers().iter().find(|trigger| CStr::from_ptr(trigger.tgname) == name) }
    }

    /// Whether the trigger is set to `ENABLE ALWAYS`. Returns `None` if there is no such trigger.
    pub fn trigger_always_fires(&self, name: &CStr) -> Option<bool> {
        // SAFETY: the trigger is read at once.
        let enabled = unsafe { self.trigger(name) }?.tgenabled;
        Some(enabled as u8 == pg_sys::TRIGGER_FIRES_ALWAYS)
    }

    /// The name of one of its AFTER ROW triggers, if it has any.
    #[inline]
    pub fn after_row_trigger(&self) -> Option<String> {
        let timing = pg_sys::TRIGGER_TYPE_ROW | pg_sys::TRIGGER_TYPE_TIMING_MASK;
        let is_after_row =
            |it: &&pg_sys::Trigger| it.tgtype as u32 & timing == pg_sys::TRIGGER_TYPE_ROW;
        // SAFETY: a trigger's name is a C string. It is copied before it is converted, since a
        // conversion may read the catalogs.
        unsafe {
            let trigger = self.triggers().iter().find(is_after_row)?;
            let name = CStr::from_ptr(trigger.tgname).to_owned();
            Some(encoding::string(name.as_ptr()))
        }
    }

    /// Every deferrable constraint is checked by one.
    pub fn has_deferrable_trigger(&self) -> bool {
        // SAFETY: the triggers are read at once.
        unsafe { self.triggers() }.iter().any(|trigger| trigger.tgdeferrable)
    }

    pub fn has_before_delete_triggers(&self) -> bool {
        // SAFETY: the descriptor is null or valid.
        unsafe { self.data().trigdesc.as_ref() }.is_some_and(|all| all.trig_delete_before_row)
    }

    /// On INSERT or UPDATE.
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
        MemoryContext::new().enter(|| unsafe {
            let Some(security) = self.data().rd_rsdesc.as_ref() else { return };
            for policy in pointers(security.policies) {
                let pg_sys::RowSecurityPolicy { polcmd, qual, .. } = *policy;
                if matches!(polcmd as u8, b'*' | pg_sys::ACL_SELECT_CHR) {
                    let condition = compat::expand_virtual_columns(qual.cast(), self.raw(), 1);
                    let variables =
                        pointers::<pg_sys::Var>(pg_sys::pull_vars_of_level(condition, 0));
                    columns.extend(variables.into_iter().map(|variable| (*variable).varattno));
                }
            }
        });
        columns
    }

    /// Its foreign keys, apart from any that are `NOT ENFORCED`.
    pub fn foreign_keys(&self) -> Vec<ForeignKey> {
        let mut keys = Vec::new();
        // SAFETY: the list belongs to the relation cache, and is copied at once.
        unsafe {
            for key in
                pointers::<pg_sys::ForeignKeyCacheInfo>(pg_sys::RelationGetFKeyList(self.raw()))
            {
                let key = &*key;
                if !compat::is_enforced(key) {
                    continue;
                }
                let count = key.nkeys as usize;
                keys.push(ForeignKey {
                    columns: key.conkey[..count].to_vec(),
                    parent: key.confrelid,
                    parent_columns: key.confkey[..count].to_vec(),
                });
            }
        }
        keys
    }
}

impl Clone for Relation {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: takes one more reference, which `drop` gives back.
        unsafe { pg_sys::RelationIncrementReferenceCount(self.raw()) };
        // The new reference belongs to the present scope's resource owner.
        Self { raw: self.raw, scope: ResourceScope::current() }
    }
}

impl Drop for Relation {
    #[inline]
    fn drop(&mut self) {
        let lock_to_release = pg_sys::NoLock as i32;
        // SAFETY: closes what `open` opened.
        self.scope.release(|| unsafe { pg_sys::relation_close(self.raw, lock_to_release) });
    }
}
