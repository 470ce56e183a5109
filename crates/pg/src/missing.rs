//! Declarations that pgrx's bindings lack, or have only with a guard. An error leaves these by
//! `longjmp`, so a caller either uses `pg_guard_ffi_boundary` or has no destructors on its frames.

use std::ffi::{c_char, c_int, c_long, c_void};

use pgrx::pg_sys::{
    Datum, ErrorData, ExecScanAccessMtd, ExecScanRecheckMtd, HeapTuple, IndexScanDesc, ItemPointer,
    LOCKMODE, List, LogicalTapeSet, MemoryContext, MemoryContextCallback, Node, Oid, ParseState,
    QueryDesc, Relation, ScanDirection, ScanState, TupleTableSlot, Tuplestorestate,
};

unsafe extern "C-unwind" {
    pub static mut bytea_output: c_int;
    pub static mut xmloption: c_int;
    pub static mut locale_monetary: *mut c_char;

    pub fn prepare_sql_fn_parse_info(
        function: HeapTuple,
        call: *mut Node,
        collation: Oid,
    ) -> *mut c_void;
    pub fn sql_fn_parser_setup(parser: *mut ParseState, parse_info: *mut c_void);

    // pgrx has these, guarded.
    pub fn CheckDeadLockAlert();
    pub fn geterrcode() -> c_int;
    pub fn ThrowErrorData(error: *mut ErrorData);
    pub fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    pub fn MemoryContextRegisterResetCallback(
        context: MemoryContext,
        callback: *mut MemoryContextCallback,
    );
    pub fn ExecScan(
        node: *mut ScanState,
        next_row: ExecScanAccessMtd,
        recheck: ExecScanRecheckMtd,
    ) -> *mut TupleTableSlot;
    pub fn slot_getsomeattrs_int(slot: *mut TupleTableSlot, columns: c_int);
    pub fn index_getnext_tid(scan: IndexScanDesc, direction: ScanDirection::Type) -> ItemPointer;
    pub fn index_fetch_heap(scan: IndexScanDesc, slot: *mut TupleTableSlot) -> bool;
    pub fn tuplestore_tuple_count(store: *mut Tuplestorestate) -> i64;
    pub fn LogicalTapeSetBlocks(tapes: *mut LogicalTapeSet) -> c_long;
    pub fn MemoryContextMemAllocated(context: MemoryContext, with_children: bool) -> usize;

    pub fn errstart(level: c_int, domain: *const c_char) -> bool;
    pub fn errcode(sqlstate: c_int) -> c_int;
    pub fn errmsg_internal(format: *const c_char, ...) -> c_int;
    pub fn errdetail_internal(format: *const c_char, ...) -> c_int;
    pub fn errhint(format: *const c_char, ...) -> c_int;
    pub fn errfinish(file: *const c_char, line: c_int, function: *const c_char);

    pub fn datumIsEqual(a: Datum, b: Datum, by_value: bool, length: c_int) -> bool;
    pub fn datum_image_eq(a: Datum, b: Datum, by_value: bool, length: c_int) -> bool;
    pub fn find_all_inheritors(parent: Oid, lock: LOCKMODE, parents: *mut *mut List) -> *mut List;
    pub fn get_partition_ancestors(relation: Oid) -> *mut List;
    pub fn RelationGetPartitionKey(table: Relation) -> *mut super::compat::PartitionKey;
    pub fn RegisterTimeout(timeout: c_int, handler: unsafe extern "C-unwind" fn()) -> c_int;
    pub fn enable_timeout_every(timeout: c_int, first: i64, interval_ms: c_int);
    pub fn disable_timeout(timeout: c_int, keeps_indicator: bool);
    pub fn get_timeout_active(timeout: c_int) -> bool;
    pub fn get_timeout_start_time(timeout: c_int) -> i64;
}

pub const BYTEA_OUTPUT_HEX: c_int = 1;
pub const XMLOPTION_CONTENT: c_int = 1;
pub const DEADLOCK_TIMEOUT: c_int = 1;
/// `USER_TIMEOUT` differs between versions, and any number from it on asks for a free timer.
pub const ANY_USER_TIMEOUT: c_int = c_int::MAX;

// System catalogs, and their indexes.
pub const PG_POLICY: Oid = Oid::from_u32(3256);
pub const PG_POLICY_POLRELID_POLNAME_INDEX: u32 = 3258;
pub const PG_REWRITE: Oid = Oid::from_u32(2618);
pub const PG_REWRITE_REL_RULENAME_INDEX: u32 = 2693;
pub const PG_INHERITS: Oid = Oid::from_u32(2611);
pub const PG_INHERITS_PARENT_INDEX: u32 = 2187;
pub const PG_CAST: Oid = Oid::from_u32(2605);
pub const PG_CAST_OID_INDEX: u32 = 2660;
pub const PG_AUTH_MEMBERS: Oid = Oid::from_u32(1261);
pub const PG_AUTH_MEMBERS_MEMBER_ROLE_INDEX: u32 = 2695;
