//! The `cloudsync.*` configuration parameters.

use std::ffi::CStr;
use std::time::Duration;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

const ROWS_CEILING: &CStr = c"cloudsync.buffered_rows_ceiling";
const BYTES_CEILING: &CStr = c"cloudsync.buffered_bytes_ceiling";
const LOG_DURATION: &CStr = c"cloudsync.log_min_window_duration";

/// Those that only a superuser may set.
pub const RESTRICTED: [&CStr; 3] = [ROWS_CEILING, BYTES_CEILING, LOG_DURATION];

static DEFAULT_WINDOW_ROWS: GucSetting<i32> = GucSetting::<i32>::new(250_000);
static LOG_MIN_WINDOW_DURATION: GucSetting<i32> = GucSetting::<i32>::new(-1);

static MAX_BUFFERED_ROWS: GucSetting<i32> = GucSetting::<i32>::new(0);
static BUFFERED_ROWS_CEILING: GucSetting<i32> = GucSetting::<i32>::new(0);
// An integer parameter would end at 2 GB.
static MAX_BUFFERED_BYTES: GucSetting<f64> = GucSetting::<f64>::new(0.0);
static BUFFERED_BYTES_CEILING: GucSetting<f64> = GucSetting::<f64>::new(0.0);

pub fn define() {
    for (name, setting, context) in [
        (c"cloudsync.max_buffered_rows", &MAX_BUFFERED_ROWS, GucContext::Userset),
        (ROWS_CEILING, &BUFFERED_ROWS_CEILING, GucContext::Suset),
    ] {
        let purpose = c"The most rows that one buffering operator may hold.";
        GucRegistry::define_int_guc(
            name,
            purpose,
            c"0 means no limit.",
            setting,
            0,
            i32::MAX,
            context,
            GucFlags::default(),
        );
    }
    for (name, setting, context) in [
        (c"cloudsync.max_buffered_bytes", &MAX_BUFFERED_BYTES, GucContext::Userset),
        (BYTES_CEILING, &BUFFERED_BYTES_CEILING, GucContext::Suset),
    ] {
        let purpose = c"The most bytes that one buffering operator may hold.";
        GucRegistry::define_float_guc(
            name,
            purpose,
            c"0 means no limit.",
            setting,
            0.0,
            1e18,
            context,
            GucFlags::UNIT_BYTE,
        );
    }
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
    GucRegistry::define_int_guc(
        LOG_DURATION,
        c"Logs each download call that takes at least this long.",
        c"0 logs all, and -1 none.",
        &LOG_MIN_WINDOW_DURATION,
        -1,
        i32::MAX,
        GucContext::Suset,
        GucFlags::UNIT_MS,
    );
    crate::pg::settings::reserve_prefix();
}

pub fn log_min_window_duration() -> Option<Duration> {
    LOG_MIN_WINDOW_DURATION.get().try_into().ok().map(Duration::from_millis)
}

pub fn default_window_rows() -> Option<u64> {
    count(&DEFAULT_WINDOW_ROWS)
}

fn count(setting: &GucSetting<i32>) -> Option<u64> {
    cloudsync_window::limit(Some(setting.get().into()))
}

fn size(setting: &GucSetting<f64>) -> Option<u64> {
    cloudsync_window::limit(Some(setting.get().ceil() as i64))
}

/// Each limit, with its name.
pub fn buffered_rows() -> [(Option<u64>, &'static str); 2] {
    [
        (count(&MAX_BUFFERED_ROWS), "cloudsync.max_buffered_rows"),
        (count(&BUFFERED_ROWS_CEILING), "cloudsync.buffered_rows_ceiling"),
    ]
}

pub fn buffered_bytes() -> [(Option<u64>, &'static str); 2] {
    [
        (size(&MAX_BUFFERED_BYTES), "cloudsync.max_buffered_bytes"),
        (size(&BUFFERED_BYTES_CEILING), "cloudsync.buffered_bytes_ceiling"),
    ]
}
