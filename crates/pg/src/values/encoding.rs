//! Converts text between the database's encoding and Rust's UTF-8.

use std::ffi::{CStr, CString, c_char, c_int};

use pgrx::pg_sys;

use crate::runtime::memory::MemoryContext;

const UTF8: c_int = pg_sys::pg_enc::PG_UTF8 as c_int;

thread_local! {
    // SAFETY: reads a variable that is fixed once the backend has a database.
    static DATABASE_IS_UTF8: bool = unsafe { pg_sys::GetDatabaseEncoding() == UTF8 };
}

#[inline]
fn database_is_utf8() -> bool {
    DATABASE_IS_UTF8.with(|is_utf8| *is_utf8)
}

type Conversion = unsafe fn(*const c_char, c_int, c_int) -> *mut c_char;

/// Most text needs no conversion and is returned as it is. The rest is copied to `memory`.
#[inline]
fn convert<'a>(text: &'a [u8], memory: &'a MemoryContext, conversion: Conversion) -> &'a [u8] {
    if database_is_utf8() || text.is_ascii() {
        return text;
    }
    let len = c_int::try_from(text.len()).expect("no text is longer than 1 GB");
    // SAFETY: both conversions read `len` bytes, and return their input or a new C string.
    unsafe {
        let converted = memory.enter(|| conversion(text.as_ptr().cast(), len, UTF8));
        if converted.cast_const() == text.as_ptr().cast() {
            text
        } else {
            CStr::from_ptr(converted).to_bytes()
        }
    }
}

#[inline]
pub(crate) fn to_utf8<'a>(text: &'a [u8], memory: &'a MemoryContext) -> &'a [u8] {
    convert(text, memory, pg_sys::pg_server_to_any)
}

#[inline]
pub(crate) fn to_server<'a>(text: &'a str, memory: &'a MemoryContext) -> &'a [u8] {
    convert(text.as_bytes(), memory, pg_sys::pg_any_to_server)
}

/// A name or SQL in the database's encoding. It panics on a NUL, which no text that came from
/// PostgreSQL has.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(to_server(text, &MemoryContext::new())).expect("names and SQL hold no NUL")
}

/// Copies a C string that is in the database's encoding.
///
/// # Safety
/// `text` is a C string.
pub(crate) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let bytes = unsafe { CStr::from_ptr(text) }.to_bytes();
    // SAFETY: reads a variable.
    let encoding = unsafe { pg_sys::GetDatabaseEncoding() };
    // From SQL_ASCII PostgreSQL converts nothing, and only checks that the bytes are UTF-8. A
    // message that was cut in the middle of a character would fail that check.
    if encoding == pg_sys::pg_enc::PG_SQL_ASCII as c_int {
        return String::from_utf8_lossy(bytes).into_owned();
    }
    String::from_utf8_lossy(to_utf8(bytes, &MemoryContext::new())).into_owned()
}

/// The text of an error or a notice, which may quote what a client sent. Converting a character
/// that the database cannot represent would raise an error in place of the one that is being
/// reported. So unless the database is in UTF-8, every character outside ASCII is escaped.
pub(crate) fn message(text: &str) -> CString {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character != '\0' && (character.is_ascii() || database_is_utf8()) {
            escaped.push(character);
        } else {
            escaped.extend(character.escape_unicode());
        }
    }
    CString::new(escaped).expect("NUL was escaped")
}
