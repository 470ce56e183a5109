//! What PostgreSQL and `cargo pgrx` look for in the library.

use pgrx::{extension_sql_file, pg_guard};

pgrx::pg_module_magic!(name, version);

extension_sql_file!("../../../sql/storage.sql", name = "storage", bootstrap);
extension_sql_file!("../../../sql/functions.sql", name = "functions", requires = ["storage"]);

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    crate::on_load();
}
