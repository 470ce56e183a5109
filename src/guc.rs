//! The `cloudsync.*` configuration parameters.

use std::ffi::CStr;
use std::time::Duration;

use pgrx::GucContext::{Suset, Userset};
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

const ROWS_CEILING: &CStr = c"cloudsync.buffered_rows_ceiling";
const BYTES_CEILING: &CStr = c"cloudsync.buffered_bytes_ceiling";
const LOG_DURATION: &CStr = c"cloudsync.log_min_window_duration";

/// The parameters that only a superuser may set.
pub const RESTRICTED: [&CStr; 3] = [ROWS_CEILING, BYTES_CEILING, LOG_DURATION];

static DEFAULT_WINDOW_ROWS: GucSetting<i32> = GucSetting::<i32>::new(250_000);
static LOG_MIN_WINDOW_DURATION: GucSetting<i32> = GucSetting::<i32>::new(-1);

static MAX_BUFFERED_ROWS: GucSetting<i32> = GucSetting::<i32>::new(0);
static BUFFERED_ROWS_CEILING: GucSetting<i32> = GucSetting::<i32>::new(0);
// These are floats because an integer parameter could not go above 2 GB.
static MAX_BUFFERED_BYTES: GucSetting<f64> = GucSetting::<f64>::new(0.0);
static BUFFERED_BYTES_CEILING: GucSetting<f64> = GucSetting::<f64>::new(0.0);

/// Registers the parameters, while the library loads.
pub fn define() {
    let about = c"The most rows that one buffering operator may hold.";
    define_row_limit(c"cloudsync.max_buffered_rows", about, &MAX_BUFFERED_ROWS, Userset);
    define_row_limit(ROWS_CEILING, about, &BUFFERED_ROWS_CEILING, Suset);
    define_byte_limit(c"cloudsync.max_buffered_bytes", &MAX_BUFFERED_BYTES, Userset);
    define_byte_limit(BYTES_CEILING, &BUFFERED_BYTES_CEILING, Suset);
    let about = c"Scan budget of a device's download that gives no max_window_rows.";
    define_row_limit(c"cloudsync.default_window_rows", about, &DEFAULT_WINDOW_ROWS, Userset);
    GucRegistry::define_int_guc(
        LOG_DURATION,
        c"Logs each download call that takes at least this long.",
        c"0 logs all, and -1 none.",
        &LOG_MIN_WINDOW_DURATION,
        -1,
        i32::MAX,
        Suset,
        GucFlags::UNIT_MS,
    );
    cloudsync_pg::settings::reserve_prefix(c"cloudsync");
}

const ZERO_IS_NO_LIMIT: &CStr = c"0 means no limit.";

fn define_row_limit(
    name: &'static CStr,
    about: &'static CStr,
    setting: &'static GucSetting<i32>,
    who: GucContext,
) {
    let flags = GucFlags::default();
    GucRegistry::define_int_guc(name, about, ZERO_IS_NO_LIMIT, setting, 0, i32::MAX, who, flags);
}

fn define_byte_limit(name: &'static CStr, setting: &'static GucSetting<f64>, who: GucContext) {
    let about = c"The most bytes that one buffering operator may hold.";
    let flags = GucFlags::UNIT_BYTE;
    GucRegistry::define_float_guc(name, about, ZERO_IS_NO_LIMIT, setting, 0.0, 1e18, who, flags);
}

/// Returns `None` for the value -1, which turns the log off.
pub fn log_min_window_duration() -> Option<Duration> {
    let milliseconds = u64::try_from(LOG_MIN_WINDOW_DURATION.get()).ok()?;
    Some(Duration::from_millis(milliseconds))
}

pub fn default_window_rows() -> Option<u64> {
    count(&DEFAULT_WINDOW_ROWS)
}

/// Reads a limit on rows, for which zero means none.
fn count(setting: &GucSetting<i32>) -> Option<u64> {
    cloudsync_window::limit(Some(setting.get().into()))
}

/// Reads a limit on bytes, for which zero means none. A fraction is rounded up, so that it cannot
/// turn the limit off.
fn size(setting: &GucSetting<f64>) -> Option<u64> {
    cloudsync_window::limit(Some(setting.get().ceil() as i64))
}

/// The user's limit on rows and the superuser's ceiling, each with the name that an error gives.
pub fn buffered_rows() -> [(Option<u64>, &'static str); 2] {
    [
        (count(&MAX_BUFFERED_ROWS), "cloudsync.max_buffered_rows"),
        (count(&BUFFERED_ROWS_CEILING), "cloudsync.buffered_rows_ceiling"),
    ]
}

/// The same for bytes.
pub fn buffered_bytes() -> [(Option<u64>, &'static str); 2] {
    [
        (size(&MAX_BUFFERED_BYTES), "cloudsync.max_buffered_bytes"),
        (size(&BUFFERED_BYTES_CEILING), "cloudsync.buffered_bytes_ceiling"),
    ]
}
