//! Creates and drops the triggers on synced tables, with the caller's rights.

use std::cell::Cell;
use std::ffi::CStr;

use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::trigger::{ExtensionFunction, Timing};
use cloudsync_pg::{Lock, Oid, Relation, spi};

use super::{FILTER_TRIGGER, ROW_TRIGGER, TRUNCATE_TRIGGER};
use crate::filter;
use crate::typed::query;

const CAPTURE_FUNCTION: ExtensionFunction =
    ExtensionFunction { extension: c"cloudsync", name: c"cloudsync_capture" };

/// One of the triggers that record a table's writes.
struct CaptureTrigger {
    trigger: &'static CStr,
    timing: Timing,
    /// The timing, as CREATE TRIGGER spells it before and after the table's name.
    when: &'static str,
    each: &'static str,
}

const CAPTURE_TRIGGERS: [CaptureTrigger; 2] = [
    CaptureTrigger {
        trigger: ROW_TRIGGER,
        timing: Timing::AfterEachRow,
        when: "AFTER INSERT OR UPDATE OR DELETE",
        each: "ROW",
    },
    CaptureTrigger {
        trigger: TRUNCATE_TRIGGER,
        timing: Timing::BeforeTruncate,
        when: "BEFORE TRUNCATE",
        each: "STATEMENT",
    },
];

thread_local! {
    static IN_OWN_DDL: Cell<bool> = const { Cell::new(false) };
}

/// Whether the command that fired an event trigger is one of this module's.
pub fn is_own_ddl() -> bool {
    IN_OWN_DDL.get()
}

/// Runs a command that our event triggers should ignore.
pub fn run(sql: &str) {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_OWN_DDL.set(self.0);
        }
    }
    let _restore = Restore(IN_OWN_DDL.replace(true));
    spi::execute(sql);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TriggerState {
    Missing,
    /// It is disabled, or depends on `session_replication_role`.
    NotAlwaysFiring,
    AlwaysFiring,
}

/// Returns the table's qualified name and the state of its trigger, or `None` if the table is gone.
/// The table is closed again, since ALTER TABLE refuses one that this backend has open.
fn inspect(table: Oid, trigger: &CStr) -> Option<(String, TriggerState)> {
    let table = Relation::try_open(table, Lock::AccessShare)?;
    let state = match table.trigger_always_fires(trigger) {
        None => TriggerState::Missing,
        Some(false) => TriggerState::NotAlwaysFiring,
        Some(true) => TriggerState::AlwaysFiring,
    };
    Some((table.qualified_name(), state))
}

/// What [`install`] does about a trigger that the table lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfMissing {
    Create,
    /// A restore may be about to create it.
    Skip,
}

/// One of our functions, qualified with the schema that the extension is in now.
pub fn qualified(function: &str) -> Result<String> {
    let sql = "SELECT extnamespace::regnamespace::text AS text FROM pg_extension WHERE extname = 'cloudsync'";
    Ok(format!("{}.{function}", query::texts(sql, &[])?.concat()))
}

/// Gives a table or leaf partition its triggers. They go on leaves rather than on a partitioned
/// root, since only there does a parallel restore create them after loading the rows.
///
/// They are set to ENABLE ALWAYS, or the writes of a logical replication worker would be lost.
pub fn install(leaf: Oid, if_missing: IfMissing) -> Result<()> {
    for CaptureTrigger { trigger, timing, when, each } in CAPTURE_TRIGGERS {
        let Some((table, state)) = inspect(leaf, trigger) else { continue };
        let name = trigger.to_string_lossy();
        if state != TriggerState::Missing
            && !Relation::open(leaf, Lock::NoLock).trigger_calls(trigger, timing, CAPTURE_FUNCTION)
        {
            let message = format!("table {table} has a trigger {name} that is not the extension's");
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message)
                .hint("Drop or rename that trigger."));
        }
        match state {
            TriggerState::AlwaysFiring => continue,
            TriggerState::Missing if if_missing == IfMissing::Skip => continue,
            TriggerState::Missing => run(&format!(
                "CREATE TRIGGER {name} {when} ON {table} FOR EACH {each} EXECUTE FUNCTION {}",
                qualified("cloudsync_capture()")?
            )),
            TriggerState::NotAlwaysFiring => {}
        }
        run(&format!("ALTER TABLE ONLY {table} ENABLE ALWAYS TRIGGER {name}"));
    }
    Ok(())
}

fn drop_trigger(table: Oid, trigger: &CStr) {
    if let Some((table, state)) = inspect(table, trigger)
        && state != TriggerState::Missing
    {
        run(&format!("DROP TRIGGER {} ON {table}", trigger.to_string_lossy()));
    }
}

pub fn uninstall(leaf: Oid) {
    for CaptureTrigger { trigger, .. } in CAPTURE_TRIGGERS {
        drop_trigger(leaf, trigger);
    }
}

/// Whose rights parse a filter.
#[derive(Clone, Copy)]
pub enum WrittenBy {
    Caller,
    /// The filter was found in a table, and the caller may be a superuser. It is parsed with the
    /// rights of the synced table's owner.
    Unknown,
}

/// Makes `filter` the condition that capture evaluates. It is kept as the `WHEN` clause of a
/// disabled trigger, so that PostgreSQL tracks its dependencies and dumps it.
pub fn set_filter(root: Oid, filter: Option<&str>, written_by: WrittenBy) -> Result<()> {
    drop_trigger(root, FILTER_TRIGGER);
    let Some(filter) = filter else { return Ok(()) };
    let table = Relation::open(root, Lock::NoLock);
    let function = qualified("cloudsync_capture()")?;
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
