//! Reads and sets configuration parameters.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, GucSource, Oid};

use crate::catalogs::relation::{AttNum, Lock, Relation};
use crate::runtime::memory::MemoryContext;
use crate::storage::scan::TableScan;
use crate::storage::snapshot::{ScanSnapshot, Snapshot};

/// Under this search path no user's object can stand in for a built-in one.
pub(crate) const SAFE_SEARCH_PATH: (&CStr, &CStr) = (c"search_path", c"pg_catalog, pg_temp");

/// Runs `work` with these settings, as a function's `SET` clause would.
pub(crate) fn with<R>(settings: &[(&CStr, &CStr)], work: impl FnOnce() -> R) -> R {
    let changes_value = true;
    let default_error_level = 0;
    let is_reload = false;
    // SAFETY: the level is closed here, or by the abort after an error.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            pg_sys::set_config_option(
                name.as_ptr(),
                value.as_ptr(),
                pg_sys::GucContext::PGC_USERSET,
                GucSource::PGC_S_SESSION,
                pg_sys::GucAction::GUC_ACTION_SAVE,
                changes_value,
                default_error_level,
                is_reload,
            );
        }
        let result = work();
        let is_commit = true;
        pg_sys::AtEOXact_GUC(is_commit, level);
        result
    }
}

/// The present value of a custom parameter, if it has one.
pub fn custom(name: &CStr) -> Option<String> {
    let missing_ok = true;
    let restricts_privileged = true;
    // SAFETY: it returns null or a C string, which is copied before anything can change it.
    unsafe {
        let value = pg_sys::GetConfigOption(name.as_ptr(), missing_ok, restricts_privileged);
        (!value.is_null()).then(|| crate::values::encoding::string(value))
    }
}

/// Whether the client has given a value to a parameter that no module defines, such as `app.user_id`.
pub fn has_any_custom() -> bool {
    // SAFETY: such a parameter is a string, whose variable holds null or a C string.
    let is_one = |&parameter: &*mut pg_sys::config_generic| unsafe {
        (*parameter).flags & pg_sys::GUC_CUSTOM_PLACEHOLDER as i32 != 0
            && (*parameter).source >= pg_sys::GucSource::PGC_S_USER
            && (*(*parameter.cast::<pg_sys::config_string>()).variable)
                .as_ref()
                .is_some_and(|&first| first != 0)
    };
    crate::MemoryContext::new().enter(|| crate::compat::all_parameters().iter().any(is_one))
}

/// Whether the session is set as a dump's script sets it.
pub fn is_like_a_restore() -> bool {
    // SAFETY: reads variables.
    unsafe { !pg_sys::check_function_bodies && !pg_sys::row_security }
}

/// Runs `work` with only the built-in objects on the search path.
pub fn with_safe_search_path<R>(work: impl FnOnce() -> R) -> R {
    with(&[SAFE_SEARCH_PATH], work)
}

/// Runs `plan` with the lowest `work_mem`, under which the planner hashes only the smallest
/// subqueries.
pub fn with_least_memory<R>(plan: impl FnOnce() -> R) -> R {
    with(&[(c"work_mem", c"64kB"), (c"hash_mem_multiplier", c"1")], plan)
}

/// The bytes that a sort or a hash table may use before it spills to disk.
#[inline]
pub fn work_mem() -> u64 {
    // SAFETY: reads a variable.
    let kilobytes = unsafe { pg_sys::work_mem };
    kilobytes as u64 * 1024
}

/// Makes it an error to set a parameter with this prefix that has not been defined, so that a
/// misspelling is noticed.
pub fn reserve_prefix(prefix: &CStr) {
    // SAFETY: the function copies the C string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) };
}

/// Whether a connection is loading the library, rather than the server or a parallel worker.
pub fn is_loaded_by_connection() -> bool {
    // SAFETY: reads variables.
    unsafe {
        pg_sys::ParallelWorkerNumber < 0
            && pg_sys::IsTransactionState()
            && pg_sys::MyDatabaseId != Oid::INVALID
    }
}

/// Whether the connection is ready for statements. It is not yet while it loads
/// `session_preload_libraries`.
pub fn connection_has_started() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::Mode == pg_sys::ProcessingMode::NormalProcessing }
}

/// The oid of the catalog that holds the values of `ALTER DATABASE ... SET` and `ALTER ROLE ...
/// SET`.
const PG_DB_ROLE_SETTING: u32 = 2964;
const SETDATABASE: AttNum = 1;
const SETROLE: AttNum = 2;
const SETCONFIG: AttNum = 3;

/// Applies the `ALTER DATABASE` and `ALTER ROLE` values of these parameters again.
///
/// Until a parameter is defined, PostgreSQL does not know that only a superuser may set it, so a
/// client's start-up options can replace the stored value. When the library then defines it, the
/// client's value is refused, but the stored one does not come back.
pub fn reapply_stored(names: &[&CStr]) {
    let stored = Relation::open(PG_DB_ROLE_SETTING.into(), Lock::AccessShare);
    let snapshot = Snapshot::latest();
    let memory = MemoryContext::new();
    let mut scan = TableScan::new(&stored, ScanSnapshot::Of(&snapshot));
    // The order of the rows does not matter, as each source yields to any that outranks it.
    while let Some(row) = scan.next_row() {
        let database = row.get(SETDATABASE).oid().unwrap_or(Oid::INVALID);
        let role = row.get(SETROLE).oid().unwrap_or(Oid::INVALID);
        let Some(source) = source_for(database, role) else { continue };
        let Some(assignments) = row.get(SETCONFIG).expect_type(pg_sys::TEXTARRAYOID) else {
            continue;
        };
        // SAFETY: the column holds such an array.
        memory.enter(|| unsafe { apply_assignments(assignments, names, source) });
    }
}

/// The rank of a stored value, or `None` if it is not for this connection. An invalid oid stands
/// for every database, or for every role.
fn source_for(database: Oid, role: Oid) -> Option<GucSource::Type> {
    // SAFETY: reads a variable.
    let our_database = unsafe { pg_sys::MyDatabaseId };
    // SAFETY: reads a variable, which is set before a connection loads any library.
    let our_role = unsafe { pg_sys::GetAuthenticatedUserId() };
    match (database, role) {
        (Oid::INVALID, Oid::INVALID) => Some(GucSource::PGC_S_GLOBAL),
        (_, Oid::INVALID) if database == our_database => Some(GucSource::PGC_S_DATABASE),
        (Oid::INVALID, _) if role == our_role => Some(GucSource::PGC_S_USER),
        _ if database == our_database && role == our_role => Some(GucSource::PGC_S_DATABASE_USER),
        _ => None,
    }
}

/// Does for the parameters in `names` what the start of a connection does for all.
///
/// # Safety
/// `assignments` is a `text[]` whose elements are `name=value`.
unsafe fn apply_assignments(assignments: Datum, names: &[&CStr], source: GucSource::Type) {
    let mut items = null_mut();
    let mut count = 0;
    let variable_length = -1;
    let by_value = false;
    // SAFETY: the elements are described as `text` is, and `count` of them are returned.
    unsafe {
        pg_sys::deconstruct_array(
            pg_sys::pg_detoast_datum(assignments.cast_mut_ptr()).cast(),
            pg_sys::TEXTOID,
            variable_length,
            by_value,
            pg_sys::TYPALIGN_INT as _,
            &mut items,
            null_mut(),
            &mut count,
        );
        for index in 0..count as usize {
            let assignment = pg_sys::text_to_cstring((*items.add(index)).cast_mut_ptr());
            let mut name = null_mut();
            let mut value = null_mut();
            pg_sys::ParseLongOption(assignment, &mut name, &mut value);
            if names.contains(&CStr::from_ptr(name)) {
                pg_sys::SetConfigOption(name, value, pg_sys::GucContext::PGC_SUSET, source);
            }
        }
    }
}
