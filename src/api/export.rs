//! Exports Rust functions as the symbols that `sql/functions.sql` names.

use cloudsync_error::Result;

use crate::catalog::Catalog;

/// Exports each `fn(&Call, Arguments) -> Result<Returned>` under its symbol, and lists their
/// signatures for the test.
///
/// A function fails while the extension awaits `ALTER EXTENSION cloudsync UPDATE`, unless it is
/// marked `[in_any_format]`. That is for those which an app's writes and DDL may call.
macro_rules! sql_functions {
    ($($symbol:ident => $body:path $([$mark:ident])?),+ $(,)?) => {
        cloudsync_pg::export_function!($($symbol => |call| {
            $crate::api::export::sql_functions!(@check $($mark)?);
            $crate::typed::function::invoke(call, $body)
        }),+);

        #[cfg(any(test, feature = "pg_test"))]
        pub(super) fn signatures() -> Vec<$crate::typed::function::Signature> {
            vec![$($crate::typed::function::Signature::of(stringify!($symbol), $body)),+]
        }
    };
    (@check) => { $crate::api::export::require_library_format()? };
    (@check in_any_format) => {};
}
pub(super) use sql_functions;

pub(super) fn require_library_format() -> Result<()> {
    Catalog::current()?.require_library_format()
}
