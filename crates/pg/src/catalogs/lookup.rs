//! Names and oids in the system catalogs.

use std::ffi::c_char;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

use crate::runtime::memory::MemoryContext;
use crate::values::encoding;
use crate::{into_oids, missing, pointers};

/// Copies a name, and frees it.
///
/// # Safety
/// `name` is null or a C string in the current memory context.
unsafe fn take_name(name: *mut c_char) -> Option<String> {
    if name.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let copy = encoding::string(name);
        pg_sys::pfree(name.cast());
        Some(copy)
    }
}

pub fn schema_id(name: &str) -> Option<Oid> {
    let missing_ok = true;
    // SAFETY: a catalog lookup by C string.
    valid(unsafe { pg_sys::get_namespace_oid(encoding::c_string(name).as_ptr(), missing_ok) })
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

/// Lists a partitioned table and its partitions at every level. They are not locked, so any of them
/// may be dropped at any moment.
pub fn partition_tree_unlocked(root: Oid) -> Vec<Oid> {
    all_inheritors(root, pg_sys::NoLock as pg_sys::LOCKMODE)
}

pub(super) fn all_inheritors(root: Oid, lock: pg_sys::LOCKMODE) -> Vec<Oid> {
    let parent_counts = std::ptr::null_mut();
    // SAFETY: this walks the catalogs, and returns a new list.
    unsafe {
        into_oids(pg_guard_ffi_boundary(|| missing::find_all_inheritors(root, lock, parent_counts)))
    }
}

/// Reads the catalogs without a lock.
pub fn exists(relation: Oid) -> bool {
    // SAFETY: a catalog lookup, which gives zero for a missing relation.
    unsafe { pg_sys::get_rel_relkind(relation) != 0 }
}

/// Reads the catalogs without a lock.
pub fn is_partitioned(relation: Oid) -> bool {
    // SAFETY: a catalog lookup, which gives zero for a missing relation.
    unsafe { pg_sys::get_rel_relkind(relation) as u8 == pg_sys::RELKIND_PARTITIONED_TABLE }
}

/// Reads the catalogs without a lock, and is false for a missing relation.
pub fn has_row_security(relation: Oid) -> bool {
    let cache = pg_sys::SysCacheIdentifier::RELOID as i32;
    // SAFETY: the cached pg_class row is read before its release.
    unsafe {
        let Some(row) = pg_sys::SearchSysCache1(cache, relation.into()).as_mut() else {
            return false;
        };
        let is_on =
            (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(row)).relrowsecurity;
        pg_sys::ReleaseSysCache(row);
        is_on
    }
}

/// A table, view or sequence that did not come with PostgreSQL. Reads the catalogs without a lock.
pub fn is_users_relation(relation: Oid) -> bool {
    // SAFETY: a catalog lookup, which gives zero for a missing relation.
    let kind = unsafe { pg_sys::get_rel_relkind(relation) } as u8;
    relation.to_u32() >= pg_sys::FirstNormalObjectId
        && !matches!(kind, pg_sys::RELKIND_INDEX | pg_sys::RELKIND_PARTITIONED_INDEX)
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
        if !pg_sys::SplitIdentifierString(text.as_mut_ptr().cast(), b'.' as c_char, &mut parts) {
            return None;
        }
        Some(pointers(parts).into_iter().map(|part| encoding::string(part)).collect())
    }
}

/// Quotes a name as standard SQL does, whether or not it needs that.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes text as a constant of SQL, which means the same under any settings.
pub fn quote_literal(text: &str) -> String {
    let text = encoding::c_string(text);
    // SAFETY: it takes a C string, and returns a new one.
    unsafe { take_name(pg_sys::quote_literal_cstr(text.as_ptr())) }.unwrap_or_default()
}

/// Schema and name of a locked relation, quoted only where PostgreSQL needs it.
pub fn sql_name(relation: Oid) -> String {
    // SAFETY: catalog lookups, which give C strings or null. The schema may be null.
    MemoryContext::new().enter(|| unsafe {
        let schema = pg_sys::get_namespace_name(pg_sys::get_rel_namespace(relation));
        let name = pg_sys::get_rel_name(relation);
        assert!(!name.is_null(), "the relation is locked");
        encoding::string(pg_sys::quote_qualified_identifier(schema, name))
    })
}
