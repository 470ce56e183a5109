//! Type input and output under fixed settings, so that text on the wire does not depend on the
//! connection that wrote or reads it.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys;

use super::missing;

/// The variables behind DateStyle, IntervalStyle, TimeZone and the like. Swapping them directly
/// costs nanoseconds, so it is done for each value and policies never see it.
#[derive(Clone, Copy)]
struct Styles {
    numbers: [c_int; 6],
    time_zone: *mut pg_sys::pg_tz,
    array_nulls: bool,
}

impl Styles {
    fn fixed() -> Self {
        thread_local! {
            // SAFETY: time zones are cached for the life of the backend.
            static UTC: *mut pg_sys::pg_tz = unsafe { pg_sys::pg_tzset_offset(0) };
        }
        let numbers = [
            pg_sys::USE_ISO_DATES as c_int,
            pg_sys::DATEORDER_MDY as c_int,
            pg_sys::INTSTYLE_POSTGRES as c_int,
            1,
            missing::BYTEA_OUTPUT_HEX,
            missing::XMLOPTION_CONTENT,
        ];
        Self { numbers, time_zone: UTC.with(|utc| *utc), array_nulls: true }
    }

    /// Returns those that were in force.
    fn install(self) -> Self {
        let variables = [
            &raw mut pg_sys::DateStyle,
            &raw mut pg_sys::DateOrder,
            &raw mut pg_sys::IntervalStyle,
            &raw mut pg_sys::extra_float_digits,
            &raw mut missing::bytea_output,
            &raw mut missing::xmloption,
        ];
        super::compat::forget_zone_abbreviations();
        // SAFETY: plain variables, given values that their settings could give them.
        unsafe {
            Self {
                numbers: std::array::from_fn(|n| variables[n].replace(self.numbers[n])),
                time_zone: (&raw mut pg_sys::session_timezone).replace(self.time_zone),
                array_nulls: (&raw mut pg_sys::Array_nulls).replace(self.array_nulls),
            }
        }
    }
}

/// Runs `convert` under the fixed settings. `reads_locale` also fixes those that `money` and the
/// `reg` types read, which is slower.
pub(super) fn with_fixed_styles<R>(reads_locale: bool, convert: impl FnOnce() -> R) -> R {
    struct Restore(Styles);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.install();
        }
    }
    let _restore = Restore(Styles::fixed().install());
    if !reads_locale {
        return convert();
    }
    // SAFETY: the setting is a C string.
    let is_fixed = unsafe { CStr::from_ptr(missing::locale_monetary) } == c"C";
    let settings = [(c"search_path", c"pg_catalog"), (c"lc_monetary", c"C")];
    super::settings::with(&settings[..if is_fixed { 1 } else { 2 }], convert)
}
