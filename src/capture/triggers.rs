//! Creates and drops the triggers on synced tables, with the caller's rights.

use std::cell::Cell;
use std::ffi::CStr;

use super::{FILTER_TRIGGER, ROW_TRIGGER, TRUNCATE_TRIGGER};
use crate::error::{Error, Result, SqlState};
use crate::filter;
use crate::pg::Oid;
use crate::pg::catalogs::relation::{Lock, Relation};
use crate::pg::query::spi;
use crate::pg::runtime::trigger::{ExtensionFunction, Timing};

const CAPTURE_FUNCTION: ExtensionFunction =
    ExtensionFunction { extension: c"cloudsync", name: c"cloudsync_capture" };

thread_local! {
    static IN_OWN_DDL: Cell<bool> = const { Cell::new(false) };
}

/// Whether the command that fired an event trigger is one of this module's.
pub fn is_own_ddl() -> bool {
    IN_OWN_DDL.get()
}

fn run(sql: &str) {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_OWN_DDL.set(self.0);
        }
    }
    let _restore = Restore(IN_OWN_DDL.replace(true));
    spi::execute(sql);
}

/// The table's name, and whether it has the trigger firing always. ALTER TABLE needs it closed.
fn inspect(table: Oid, trigger: &CStr) -> Option<(String, Option<bool>)> {
    let table = Relation::try_open(table, Lock::Read)?;
    Some((table.qualified_name(), table.trigger_always_fires(trigger)))
}

fn function() -> Result<String> {
    let sql = "SELECT extnamespace::regnamespace::text AS text FROM pg_extension WHERE extname = 'cloudsync'";
    Ok(format!("{}.cloudsync_capture()", crate::typed::query::texts(sql, &[])?.concat()))
}

/// Gives a table or leaf partition its triggers. They go on leaves rather than on a partitioned
/// root, since only there does a parallel restore create them after loading the rows.
///
/// They fire always, or a logical replication worker's writes would be lost.
pub fn install(leaf: Oid, create_missing: bool) -> Result<()> {
    let events = [
        (ROW_TRIGGER, Timing::AfterEachRow, "AFTER INSERT OR UPDATE OR DELETE", "ROW"),
        (TRUNCATE_TRIGGER, Timing::BeforeTruncate, "BEFORE TRUNCATE", "STATEMENT"),
    ];
    for (trigger, timing, when, each) in events {
        let Some((table, fires_always)) = inspect(leaf, trigger) else { continue };
        let name = trigger.to_string_lossy();
        if fires_always.is_some()
            && !Relation::open(leaf, Lock::Held).trigger_calls(trigger, timing, CAPTURE_FUNCTION)
        {
            let message = format!("table {table} has a trigger {name} that is not the extension's");
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message)
                .hint("Drop or rename that trigger."));
        }
        match fires_always {
            Some(true) => continue,
            None if !create_missing => continue,
            None => run(&format!(
                "CREATE TRIGGER {name} {when} ON {table} FOR EACH {each} EXECUTE FUNCTION {}",
                function()?
            )),
            Some(false) => {}
        }
        run(&format!("ALTER TABLE ONLY {table} ENABLE ALWAYS TRIGGER {name}"));
    }
    Ok(())
}

fn drop_trigger(table: Oid, trigger: &CStr) {
    if let Some((table, Some(_))) = inspect(table, trigger) {
        run(&format!("DROP TRIGGER {} ON {table}", trigger.to_string_lossy()));
    }
}

pub fn uninstall(leaf: Oid) {
    drop_trigger(leaf, ROW_TRIGGER);
    drop_trigger(leaf, TRUNCATE_TRIGGER);
}

/// Whose rights parse a filter.
#[derive(Clone, Copy)]
pub enum WrittenBy {
    Caller,
    /// It was found in a table, and the caller may be a superuser.
    Unknown,
}

/// Makes `filter` the condition that capture evaluates.
pub fn set_filter(root: Oid, filter: Option<&str>, written_by: WrittenBy) -> Result<()> {
    drop_trigger(root, FILTER_TRIGGER);
    let Some(filter) = filter else { return Ok(()) };
    let (table, function) = (Relation::open(root, Lock::Held), function()?);
    let store = || filter::store(&table, FILTER_TRIGGER, &function, filter);
    match written_by {
        WrittenBy::Caller => store()?,
        WrittenBy::Unknown => table.as_owner(store)?,
    }
    let name = table.qualified_name();
    drop(table);
    run(&format!("ALTER TABLE {name} DISABLE TRIGGER {}", FILTER_TRIGGER.to_string_lossy()));
    Ok(())
}
