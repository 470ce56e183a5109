//! The `cloudsync.*` configuration parameters.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

static DEFAULT_WINDOW_ROWS: GucSetting<i32> = GucSetting::<i32>::new(250_000);

pub fn define() {
    GucRegistry::define_int_guc(
        c"cloudsync.default_window_rows",
        c"Scan budget of a window that gives max_window_bytes but no max_window_rows.",
        c"0 means none.",
        &DEFAULT_WINDOW_ROWS,
        0,
        i32::MAX,
        GucContext::Userset,
        GucFlags::default(),
    );
    crate::pg::settings::reserve_prefix();
}

pub fn default_window_rows() -> Option<u64> {
    cloudsync_window::limit(Some(DEFAULT_WINDOW_ROWS.get().into()))
}
