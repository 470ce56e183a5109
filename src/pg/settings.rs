//! Configuration parameters.

use std::ffi::CStr;

use pgrx::pg_sys;

use super::memory::Arena;
use super::relation::{Lock, Relation};
use super::scan::TableScan;
use super::snapshot::{Snapshot, View};

/// Under it no user's object can stand in for a built-in one.
pub(super) const SAFE_SEARCH_PATH: (&CStr, &CStr) = (c"search_path", c"pg_catalog, pg_temp");

/// Runs `work` with these settings, as a function's `SET` clause would.
pub(super) fn with<R>(settings: &[(&CStr, &CStr)], work: impl FnOnce() -> R) -> R {
    // SAFETY: the level is closed here, or by the abort after an error.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            let (context, source) =
                (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
            let action = pg_sys::GucAction::GUC_ACTION_SAVE;
            pg_sys::set_config_option(
                name.as_ptr(),
                value.as_ptr(),
                context,
                source,
                action,
                true,
                0,
                false,
            );
        }
        let result = work();
        pg_sys::AtEOXact_GUC(true, level);
        result
    }
}

/// Runs `work` with only the built-in objects on the search path.
pub fn with_safe_search_path<R>(work: impl FnOnce() -> R) -> R {
    with(&[SAFE_SEARCH_PATH], work)
}

/// The planner then hashes only the smallest subqueries.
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

/// Makes a misspelled `cloudsync.` setting an error.
pub fn reserve_prefix() {
    // SAFETY: takes a C string.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"cloudsync".as_ptr()) };
}

/// Whether a connection is loading the library, rather than the server or a parallel worker.
pub fn is_loaded_by_connection() -> bool {
    // SAFETY: reads variables.
    unsafe {
        pg_sys::ParallelWorkerNumber < 0
            && pg_sys::IsTransactionState()
            && pg_sys::MyDatabaseId != pg_sys::Oid::INVALID
    }
}

/// False while `session_preload_libraries` are loaded.
pub fn connection_has_started() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::Mode == pg_sys::ProcessingMode::NormalProcessing }
}

/// Applies the `ALTER DATABASE` and `ALTER ROLE` values of these parameters again. Until a parameter
/// is defined, a client's start-up options can replace its value, and PostgreSQL then discards both.
pub fn reapply_stored(names: &[&CStr]) {
    use pg_sys::GucSource::*;
    const PG_DB_ROLE_SETTING: u32 = 2964;
    let (stored, snapshot, arena) =
        (Relation::open(PG_DB_ROLE_SETTING.into(), Lock::Read), Snapshot::latest(), Arena::new());
    let mut scan = TableScan::new(&stored, View::Of(&snapshot));
    while let Some(row) = scan.next_row() {
        let [database, role] = [1, 2].map(|column| row.get(column).datum.value() as u32);
        let Some(list) = row.get(3).expect_type(pg_sys::TEXTARRAYOID) else { continue };
        // SAFETY: does for these parameters what a connection's start does for all. Each source
        // yields to any that outranks it. The array's elements are `name=value`.
        arena.enter(|| unsafe {
            let is_ours =
                [(database, pg_sys::MyDatabaseId), (role, pg_sys::GetAuthenticatedUserId())]
                    .map(|(stored, ours)| (stored != 0).then_some(stored == ours.to_u32()));
            let source = match is_ours {
                [Some(true), Some(true)] => PGC_S_DATABASE_USER,
                [None, Some(true)] => PGC_S_USER,
                [Some(true), None] => PGC_S_DATABASE,
                [None, None] => PGC_S_GLOBAL,
                _ => return,
            };
            let (mut items, mut count) = Default::default();
            let (list, align) =
                (pg_sys::pg_detoast_datum(list.cast_mut_ptr()).cast(), pg_sys::TYPALIGN_INT as _);
            pg_sys::deconstruct_array(
                list,
                pg_sys::TEXTOID,
                -1,
                false,
                align,
                &mut items,
                std::ptr::null_mut(),
                &mut count,
            );
            for item in
                (0..count as usize).map(|n| pg_sys::text_to_cstring((*items.add(n)).cast_mut_ptr()))
            {
                let (mut name, mut value) = Default::default();
                pg_sys::ParseLongOption(item, &mut name, &mut value);
                if names.contains(&CStr::from_ptr(name)) {
                    pg_sys::SetConfigOption(name, value, pg_sys::GucContext::PGC_SUSET, source);
                }
            }
        });
    }
}
