//! Between the database's encoding and the UTF-8 of Rust and of the wire.

use std::ffi::{CStr, CString, c_char, c_int};

use pgrx::pg_sys;

use super::memory::Arena;

const UTF8: c_int = pg_sys::pg_enc::PG_UTF8 as c_int;

thread_local! {
    // SAFETY: reads a variable that is fixed once the backend has a database.
    static DATABASE_IS_UTF8: bool = unsafe { pg_sys::GetDatabaseEncoding() == UTF8 };
}

type Conversion = unsafe fn(*const c_char, c_int, c_int) -> *mut c_char;

#[inline]
fn convert<'a>(text: &'a [u8], arena: &'a Arena, conversion: Conversion) -> &'a [u8] {
    if DATABASE_IS_UTF8.with(|is| *is) || text.is_ascii() {
        return text;
    }
    let len = c_int::try_from(text.len()).expect("no text is longer than 1 GB");
    // SAFETY: both conversions read `len` bytes, and return their input or a new C string.
    unsafe {
        let converted = arena.enter(|| conversion(text.as_ptr().cast(), len, UTF8));
        if converted.cast_const() == text.as_ptr().cast() {
            text
        } else {
            CStr::from_ptr(converted).to_bytes()
        }
    }
}

#[inline]
pub(super) fn to_utf8<'a>(text: &'a [u8], arena: &'a Arena) -> &'a [u8] {
    convert(text, arena, pg_sys::pg_server_to_any)
}

#[inline]
pub(super) fn to_server<'a>(text: &'a str, arena: &'a Arena) -> &'a [u8] {
    convert(text.as_bytes(), arena, pg_sys::pg_any_to_server)
}

/// For names and SQL, which come from PostgreSQL and so hold no NUL.
pub(super) fn c_string(text: &str) -> CString {
    CString::new(to_server(text, &Arena::new())).expect("names and SQL hold no NUL")
}

/// # Safety
/// `text` is a C string.
pub(super) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let bytes = unsafe { CStr::from_ptr(text) }.to_bytes();
    // SQL_ASCII has no conversion, only a check, which a message cut in mid-character would fail.
    // SAFETY: reads a variable.
    if unsafe { pg_sys::GetDatabaseEncoding() } == pg_sys::pg_enc::PG_SQL_ASCII as c_int {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    String::from_utf8_lossy(to_utf8(bytes, &Arena::new())).into_owned()
}

/// For messages, which may quote what a device sent: a character that the database cannot
/// represent must not replace the error that is being reported.
pub(super) fn message(text: &str) -> CString {
    let keep = |c: char| c != '\0' && (c.is_ascii() || DATABASE_IS_UTF8.with(|is| *is));
    let escaped = |c: char| if keep(c) { c.to_string() } else { c.escape_unicode().to_string() };
    CString::new(text.chars().map(escaped).collect::<String>()).expect("NUL was escaped")
}
