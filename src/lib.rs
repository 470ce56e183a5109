//! Sync between PostgreSQL and sqlite-sync devices. `docs/architecture.md` maps the modules.

#[cfg(not(panic = "unwind"))]
compile_error!("PostgreSQL's errors cross Rust frames as panics, which must unwind");

mod access;
mod admin;
mod adopt;
mod api;
mod cache;
mod capture;
mod catalog;
mod codec;
mod ddl;
mod device;
mod device_script;
mod diagnose;
mod download;
mod execution_budget;
mod filter;
mod guc;
mod log;
mod progress;
mod store;
mod table;
mod typed;
mod upload;

cloudsync_pg::extension_module! {
    on_load: crate::on_load,
    sql: ("../sql/storage.sql", name = "storage", bootstrap),
    sql: ("../sql/functions.sql", name = "functions", requires = ["storage"]),
}

/// Runs when a backend, or the postmaster, loads the library.
fn on_load() {
    cloudsync_host::install(cloudsync_host::Hooks {
        check_for_interrupts: cloudsync_pg::check_for_interrupts,
        out_of_memory: cloudsync_pg::allocator::out_of_memory,
    });
    guc::define();
    catalog::on_new_meaning(access::control::catch_up::for_everybody);
    cloudsync_pg::invalidation::listen();
    cloudsync_pg::executor::install_hook(cloudsync_pg::executor::StartCallback {
        is_wanted: || {
            execution_budget::Budget::current().is_set() || diagnose::index_advice::is_observing()
        },
        on_start: |query| {
            execution_budget::enforce(query);
            diagnose::index_advice::note_scans(query);
        },
    });
    if cloudsync_pg::settings::is_loaded_by_connection() {
        cloudsync_pg::settings::reapply_stored(&guc::RESTRICTED);
        if cloudsync_pg::settings::connection_has_started() {
            execution_budget::note_late_load();
        }
    }
}

#[cfg(any(test, feature = "pg_test"))]
#[path = "../pg_test/in_server.rs"]
mod in_server;

/// `cargo pgrx test` looks for this module.
#[cfg(test)]
mod pg_test {
    pub fn setup(_options: Vec<&str>) {}

    pub fn postgresql_conf_options() -> Vec<&'static str> {
        Vec::new()
    }
}
