//! Runs type input and output under fixed settings, so that a value's text does not depend on the
//! connection that writes or reads it.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, Oid};

use crate::runtime::settings;
use crate::{compat, missing};

/// Which settings are fixed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fixed {
    /// DateStyle, IntervalStyle, TimeZone and the like. This costs only nanoseconds, so it can be
    /// done around each value, and other code such as a policy never sees it.
    Styles,
    /// Those, and also `lc_monetary` and `search_path`. This is much slower.
    StylesAndLocale,
}

/// Whether the text of a type depends on `lc_monetary` or `search_path`, and so needs
/// [`Fixed::StylesAndLocale`]. This does not look into arrays or other containers.
pub fn reads_locale(type_id: Oid) -> bool {
    match type_id {
        pg_sys::MONEYOID => true,
        // These print a schema only where the search path needs one.
        pg_sys::REGCLASSOID
        | pg_sys::REGTYPEOID
        | pg_sys::REGPROCOID
        | pg_sys::REGPROCEDUREOID
        | pg_sys::REGOPEROID
        | pg_sys::REGOPERATOROID
        | pg_sys::REGCONFIGOID
        | pg_sys::REGDICTIONARYOID
        | pg_sys::REGCOLLATIONOID => true,
        // An anonymous record may hold any of them.
        pg_sys::RECORDOID => true,
        _ => false,
    }
}

/// The C variables behind the style settings. They are swapped directly, which is far cheaper than
/// setting the parameters.
#[derive(Clone, Copy)]
struct Styles {
    date_style: c_int,
    date_order: c_int,
    interval_style: c_int,
    extra_float_digits: c_int,
    bytea_output: c_int,
    xml_option: c_int,
    time_zone: *mut pg_sys::pg_tz,
    array_nulls: bool,
}

impl Styles {
    fn fixed() -> Self {
        thread_local! {
            // SAFETY: time zones are cached for the life of the backend.
            static UTC: *mut pg_sys::pg_tz = unsafe { pg_sys::pg_tzset_offset(0) };
        }
        Self {
            date_style: pg_sys::USE_ISO_DATES as c_int,
            date_order: pg_sys::DATEORDER_MDY as c_int,
            interval_style: pg_sys::INTSTYLE_POSTGRES as c_int,
            // Any positive number asks for the shortest digits that give the float back.
            extra_float_digits: 1,
            bytea_output: missing::BYTEA_OUTPUT_HEX,
            xml_option: missing::XMLOPTION_CONTENT,
            time_zone: UTC.with(|utc| *utc),
            array_nulls: true,
        }
    }

    /// Puts these in force, and returns those that were.
    fn install(self) -> Self {
        use std::ptr::replace;
        compat::forget_zone_abbreviations();
        // SAFETY: these are plain variables, and each is given a value that its setting could give
        // it.
        unsafe {
            Self {
                date_style: replace(&raw mut pg_sys::DateStyle, self.date_style),
                date_order: replace(&raw mut pg_sys::DateOrder, self.date_order),
                interval_style: replace(&raw mut pg_sys::IntervalStyle, self.interval_style),
                extra_float_digits: replace(
                    &raw mut pg_sys::extra_float_digits,
                    self.extra_float_digits,
                ),
                bytea_output: replace(&raw mut missing::bytea_output, self.bytea_output),
                xml_option: replace(&raw mut missing::xmloption, self.xml_option),
                time_zone: replace(&raw mut pg_sys::session_timezone, self.time_zone),
                array_nulls: replace(&raw mut pg_sys::Array_nulls, self.array_nulls),
            }
        }
    }
}

/// Runs `convert` under the fixed settings, and then restores the connection's own.
pub(crate) fn with_fixed<R>(fixed: Fixed, convert: impl FnOnce() -> R) -> R {
    /// An abort does not know of the swapped variables, so this restores them after an error too.
    struct Restore(Styles);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.install();
        }
    }
    let _restore = Restore(Styles::fixed().install());
    if fixed == Fixed::Styles {
        return convert();
    }
    let search_path = (c"search_path", c"pg_catalog");
    // SAFETY: the setting is a C string.
    let monetary_locale = unsafe { CStr::from_ptr(missing::locale_monetary) };
    // Setting a locale is slow even if it stays the same.
    if monetary_locale == c"C" {
        settings::with(&[search_path], convert)
    } else {
        settings::with(&[search_path, (c"lc_monetary", c"C")], convert)
    }
}
