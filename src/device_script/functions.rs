//! Recognises the functions that a default calls.

use cloudsync_error::Result;
use cloudsync_pg::{Oid, TypedDatum};

use crate::typed::query;

/// The C function behind a SQL function, or an empty text if it is in another language. That tells
/// what it does whatever it is called, since only a superuser can declare such a function.
pub(super) fn c_symbol(function: Oid) -> Result<String> {
    let sql = "SELECT prosrc AS text FROM pg_proc p JOIN pg_language l ON l.oid = prolang \
               WHERE p.oid = $1 AND lanname IN ('internal', 'c')";
    Ok(query::texts(sql, &[TypedDatum::from_oid(function)])?.concat())
}
