//! What PostgreSQL and `cargo pgrx` look for in the library.

/// Declares the library's magic block, its `_PG_init`, and the files of its installation script.
/// The crate's root invokes it once. Each `sql` entry holds the arguments of pgrx's
/// `extension_sql_file!`, with a path that is relative to the invoking file.
#[macro_export]
macro_rules! extension_module {
    (on_load: $on_load:path, $(sql: ($($file:tt)+),)+) => {
        #[allow(unsafe_code)]
        mod extension_module {
            pgrx::pg_module_magic!(name, version);

            $(pgrx::extension_sql_file!($($file)+);)+

            #[pgrx::pg_guard]
            pub extern "C-unwind" fn _PG_init() {
                $crate::resource_scope::run($on_load);
            }
        }
    };
}
