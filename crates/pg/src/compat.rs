//! What differs between PostgreSQL 15, 16, 17 and 18. No other file asks which one it is built for.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, AclResult::ACLCHECK_OK, Node, Oid, TM_Result};

/// Whether the role owns the object, which is a table or a database, as `class` says.
pub(super) fn owns(role: Oid, class: Oid, object: Oid) -> bool {
    // SAFETY: catalog lookups, which raise an error for a missing object.
    unsafe {
        cfg_select! {
            feature = "pg15" => match class {
                pg_sys::RelationRelationId => pg_sys::pg_class_ownercheck(object, role),
                _ => pg_sys::pg_database_ownercheck(object, role),
            },
            _ => pg_sys::object_ownercheck(class, object, role),
        }
    }
}

pub(super) fn may_use_schema(role: Oid, schema: Oid) -> bool {
    let usage = pg_sys::ACL_USAGE as pg_sys::AclMode;
    // SAFETY: a catalog lookup.
    let result = unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::pg_namespace_aclcheck(schema, role, usage),
            _ => pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, role, usage),
        }
    };
    result == ACLCHECK_OK
}

/// Whether this backend holds exactly that lock.
pub(super) fn holds_lock(tag: &pg_sys::LOCKTAG, mode: pg_sys::LOCKMODE) -> bool {
    // SAFETY: looks the tag up in this backend's own table of locks.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => pg_sys::LockHeldByMe(tag, mode),
            _ => {
                let or_stronger = false;
                pg_sys::LockHeldByMe(tag, mode, or_stronger)
            }
        }
    }
}

/// # Safety
/// `descriptor` stays valid during `'a`.
#[inline]
pub(super) unsafe fn attributes<'a>(
    descriptor: pg_sys::TupleDesc,
) -> &'a [pg_sys::FormData_pg_attribute] {
    // SAFETY: a descriptor ends in `natts` attributes. Since 18 as many compact ones precede them.
    unsafe {
        let count = (*descriptor).natts as usize;
        let first = cfg_select! {
            feature = "pg18" => (*descriptor).compact_attrs.as_ptr().add(count).cast(),
            _ => (*descriptor).attrs.as_ptr(),
        };
        std::slice::from_raw_parts(first, count)
    }
}

/// # Safety
/// `index` is an index of `table`, and both stay open, and the snapshot valid, until the scan ends.
pub(super) unsafe fn begin_index_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    keys: i32,
) -> pg_sys::IndexScanDesc {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::index_beginscan(table, index, snapshot, null_mut(), keys, 0),
            _ => pg_sys::index_beginscan(table, index, snapshot, keys, 0),
        }
    }
}

/// Waits for any other writer of the tuple. It leaves the indexes to the caller.
///
/// # Safety
/// `old` is a tuple of the heap table, which is locked for writing, and `new` fits that table.
pub(super) unsafe fn update_tuple(
    table: pg_sys::Relation,
    old: &mut pg_sys::ItemPointerData,
    new: pg_sys::HeapTuple,
    command: pg_sys::CommandId,
) -> TM_Result::Type {
    let crosscheck = null_mut();
    let waits = true;
    let failure = &mut Default::default();
    let lock = &mut 0;
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::heap_update(table, old, new, command, crosscheck, waits, failure, lock),
            _ => pg_sys::heap_update(table, old, new, command, crosscheck, waits, failure, lock, &mut 0),
        }
    }
}

/// Moves what the parser has gathered of a query's tables into the query.
///
/// # Safety
/// `parser` is valid.
pub(super) unsafe fn take_tables(query: &mut pg_sys::Query, parser: *mut pg_sys::ParseState) {
    // SAFETY: the caller's promise.
    let parser = unsafe { &*parser };
    query.rtable = parser.p_rtable;
    #[cfg(not(feature = "pg15"))]
    {
        query.rteperminfos = parser.p_rteperminfos;
    }
}

/// Has the executor check that role's privileges on a query's only table, as for a view's owner.
///
/// # Safety
/// The query has one table.
pub(super) unsafe fn check_privileges_of(role: Oid, query: &mut pg_sys::Query) {
    // SAFETY: the caller's promise.
    unsafe {
        let entry = crate::pointers::<pg_sys::RangeTblEntry>(query.rtable)[0];
        cfg_select! {
            feature = "pg15" => { (*entry).checkAsUser = role; }
            _ => { (*pg_sys::getRTEPermissionInfo(query.rteperminfos, entry)).checkAsUser = role; }
        }
    }
}

/// For a query whose only table is about to be replaced. Its subqueries keep their checks.
///
/// # Safety
/// The query has one table.
pub(super) unsafe fn drop_privilege_check(query: &mut pg_sys::Query) {
    // SAFETY: the caller's promise.
    let entry = unsafe { &mut *crate::pointers::<pg_sys::RangeTblEntry>(query.rtable)[0] };
    cfg_select! {
        feature = "pg15" => { entry.requiredPerms = 0; }
        _ => {
            entry.perminfoindex = 0;
            query.rteperminfos = null_mut();
        }
    }
}

/// Replaces the virtual generated columns of 18, which a stored row holds as NULL, by their
/// expressions. `number` is the table's in the expression's variables.
///
/// # Safety
/// `expression` is null, an expression or a list of them, and `table` is open.
#[cfg_attr(not(feature = "pg18"), expect(unused_variables))]
pub(super) unsafe fn expand_virtual_columns(
    expression: *mut Node,
    table: pg_sys::Relation,
    number: i32,
) -> *mut Node {
    cfg_select! {
        feature = "pg18" => {
            // SAFETY: the caller's promise. It changes a copy.
            unsafe { pg_sys::expand_generated_columns_in_expr(expression, table, number) }
        }
        _ => { expression }
    }
}

/// A server process as the statistics show it, counted from 1.
///
/// # Safety
/// The result is not used once the statistics' snapshot is cleared.
pub(super) unsafe fn backend_status<'a>(number: i32) -> Option<&'a pg_sys::LocalPgBackendStatus> {
    // SAFETY: both return null for a number that is out of range.
    unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::pgstat_fetch_stat_local_beentry(number).as_ref(),
            _ => pg_sys::pgstat_get_local_beentry_by_index(number).as_ref(),
        }
    }
}

/// Since 16 an aggregate with `ORDER BY` or `DISTINCT` may get its input in order.
pub(super) fn sorts_its_input(call: &pg_sys::Aggref) -> bool {
    let is_presorted = cfg_select! {
        feature = "pg15" => false,
        _ => call.aggpresorted,
    };
    !(is_presorted || (call.aggorder.is_null() && call.aggdistinct.is_null()))
}

/// 18 reads a zone's abbreviation by the session's zone, and remembers what it found.
#[inline]
pub(super) fn forget_zone_abbreviations() {
    #[cfg(feature = "pg18")]
    {
        // pgrx's guard must not run while a panic unwinds, as this may.
        unsafe extern "C" {
            fn ClearTimeZoneAbbrevCache();
        }
        // SAFETY: it zeroes a static array, and cannot fail.
        unsafe { ClearTimeZoneAbbrevCache() };
    }
}

/// Since 18 a foreign key can be `NOT ENFORCED`.
#[cfg_attr(not(feature = "pg18"), expect(unused_variables))]
pub(super) fn is_enforced(key: &pg_sys::ForeignKeyCacheInfo) -> bool {
    cfg_select! {
        feature = "pg18" => key.conenforced,
        _ => true,
    }
}

/// Whether the step is an `ALTER COLUMN ... SET EXPRESSION`, which came with 17.
#[cfg_attr(any(feature = "pg15", feature = "pg16"), expect(unused_variables))]
pub(super) fn sets_expression(step: pg_sys::AlterTableType::Type) -> bool {
    cfg_select! {
        any(feature = "pg15", feature = "pg16") => false,
        _ => step == pg_sys::AlterTableType::AT_SetExpression,
    }
}

/// The start of `PartitionKeyData`, which pgrx's bindings leave opaque.
#[repr(C)]
pub(super) struct PartitionKey {
    #[cfg(feature = "pg15")]
    strategy: u8,
    #[cfg(not(feature = "pg15"))]
    strategy: u32,
    pub partnatts: i16,
    pub partattrs: *mut i16,
    partexprs: *mut pg_sys::List,
    partopfamily: *mut Oid,
    pub partopcintype: *mut Oid,
    pub partsupfunc: *mut pg_sys::FmgrInfo,
    pub partcollation: *mut Oid,
}

impl PartitionKey {
    /// The first letter of `list`, `range` or `hash`.
    pub fn strategy(&self) -> u8 {
        cfg_select! {
            feature = "pg15" => self.strategy,
            _ => self.strategy as u8,
        }
    }
}

/// The key for sorting by `column` with `operator`, as a list of one. It is empty if the query has no use
/// for it.
///
/// # Safety
/// `column` is one of the scan's, which `root` is planning.
pub(super) unsafe fn sort_key(
    root: *mut pg_sys::PlannerInfo,
    scan: &pg_sys::RelOptInfo,
    column: *mut pg_sys::Expr,
    operator: Oid,
) -> *mut pg_sys::List {
    let creates = false;
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::build_expression_pathkey(root, column, null_mut(), operator, scan.relids, creates),
            _ => pg_sys::build_expression_pathkey(root, column, operator, scan.relids, creates),
        }
    }
}

/// Where the server counts the transactions and subtransactions that have ended.
pub(super) fn completion_count() -> *const u64 {
    // SAFETY: the pointer is set once shared memory exists, before any backend starts.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => &raw const (*pg_sys::ShmemVariableCache).xactCompletionCount,
            _ => &raw const (*pg_sys::TransamVariables).xactCompletionCount,
        }
    }
}

/// Every configuration parameter. They last until one is added.
pub fn all_parameters() -> Vec<*mut pg_sys::config_generic> {
    // SAFETY: the array has that many entries.
    unsafe {
        let (first, count) = cfg_select! {
            feature = "pg15" => (pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions()),
            _ => {{
                let mut count = 0;
                (pg_sys::get_guc_variables(&mut count), count)
            }}
        };
        std::slice::from_raw_parts(first, count as usize).to_vec()
    }
}

pub(super) fn may_execute(role: Oid, function: Oid) -> bool {
    let execute = pg_sys::ACL_EXECUTE as pg_sys::AclMode;
    // SAFETY: a catalog lookup.
    let result = unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::pg_proc_aclcheck(function, role, execute),
            _ => pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, role, execute),
        }
    };
    result == ACLCHECK_OK
}

type Mutator =
    unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut std::ffi::c_void) -> *mut pg_sys::Node;

/// PostgreSQL 15 declares a mutator without its parameters.
#[cfg(feature = "pg15")]
fn untyped(mutator: Mutator) -> Option<unsafe extern "C-unwind" fn() -> *mut pg_sys::Node> {
    // SAFETY: PostgreSQL calls it with the two that it has.
    Some(unsafe {
        std::mem::transmute::<Mutator, unsafe extern "C-unwind" fn() -> *mut pg_sys::Node>(mutator)
    })
}

/// # Safety
/// As for `expression_tree_mutator`.
pub(super) unsafe fn mutate_expression(
    node: *mut pg_sys::Node,
    mutator: Mutator,
    context: *mut std::ffi::c_void,
) -> *mut pg_sys::Node {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::expression_tree_mutator(node, untyped(mutator), context),
            _ => pg_sys::expression_tree_mutator_impl(node, Some(mutator), context),
        }
    }
}

/// # Safety
/// As for `query_tree_mutator`.
pub(super) unsafe fn mutate_query(
    query: *mut pg_sys::Query,
    mutator: Mutator,
    context: *mut std::ffi::c_void,
) -> *mut pg_sys::Query {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::query_tree_mutator(query, untyped(mutator), context, 0),
            _ => pg_sys::query_tree_mutator_impl(query, Some(mutator), context, 0),
        }
    }
}
