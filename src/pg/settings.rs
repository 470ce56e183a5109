//! Configuration parameters.

use std::ffi::CStr;

use pgrx::pg_sys;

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

/// Makes a misspelled `cloudsync.` setting an error.
pub fn reserve_prefix() {
    // SAFETY: takes a C string.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"cloudsync".as_ptr()) };
}
