//! Records local writes in the log.

pub mod buckets;
pub mod bulk;
pub mod describe;
pub mod dropped;
pub mod exempt;
mod record;
mod returning;
pub mod rewrite;
pub mod triggers;

use std::ffi::CStr;
use std::rc::Rc;

use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::trigger::Event;
use cloudsync_pg::{Call, MemoryContext, Relation};

pub use self::record::Backfill;
use self::record::Recorder;
use crate::access::control::images;
use crate::catalog::Algorithm;
use crate::table::Layout;

/// The row trigger on every relation that holds synced rows.
pub const ROW_TRIGGER: &CStr = c"cloudsync_capture";
pub const TRUNCATE_TRIGGER: &CStr = c"cloudsync_truncate";
/// Never fires. Its `WHEN` clause is the table's filter.
pub const FILTER_TRIGGER: &CStr = c"cloudsync_filter";

/// The work of the triggers on synced tables.
#[inline]
pub fn record_event(call: &Call) -> Result<()> {
    let trigger = call.trigger()?;
    let relation = trigger.relation();
    let event = trigger.event();
    // A user may have attached the function under another name, which must not record twice. A dump of
    // release 0.3.0 does so for its memberships.
    let name = if matches!(event, Event::BeforeTruncate) { TRUNCATE_TRIGGER } else { ROW_TRIGGER };
    if !trigger.is_named(name) {
        return Ok(());
    }
    let is_applied = exempt::take_applied(relation.id(), &event);
    if is_applied && !matches!(event, Event::AfterUpdate { .. }) {
        return Ok(());
    }
    let Some(layout) = Layout::of(&relation)? else { return Ok(()) };
    if !is_applied && exempt::is_disabled(&layout.table) {
        return rebucket_unrecorded(event, &relation, &layout);
    }
    if let Event::AfterUpdate { old, new } = event
        && layout.image.differs(old, new)
    {
        images::record_move_out(&layout, old, new)?;
    }
    if is_applied {
        return Ok(());
    }
    if layout.table.algorithm == Algorithm::Gos && !matches!(event, Event::AfterInsert { .. }) {
        let message = format!(
            "rows of the grow-only table \"{}\" cannot be updated or deleted",
            layout.table.name
        );
        return Err(Error::new(SqlState::ERRCODE_RAISE_EXCEPTION, message)
            .hint("Insert a new row, or sync the table with the algorithm cls."));
    }
    let filter =
        describe::filter_of(&layout, || call.condition_of_trigger(&relation, FILTER_TRIGGER))?;
    let mut recorder = Recorder::new(&relation, &layout, filter)?;
    let memory = MemoryContext::new();
    match event {
        Event::AfterInsert { new } => recorder.inserted(new, &memory)?,
        Event::AfterUpdate { old, new } => recorder.updated(old, new, &memory)?,
        Event::AfterDelete { old } => recorder.deleted(old, &memory)?,
        Event::BeforeTruncate => bulk::record_truncate(&relation, &mut recorder)?,
        Event::InsteadOfInsert { .. } | Event::Other => {}
    }
    Ok(())
}

/// While capture is off, a row's earlier changes are still served, so they must be found under its
/// present scope values.
fn rebucket_unrecorded(event: Event, relation: &Relation, layout: &Rc<Layout>) -> Result<()> {
    if layout.scopes.is_empty() {
        return Ok(());
    }
    let mut recorder = Recorder::new(relation, layout, None)?;
    let memory = MemoryContext::new();
    // The row may have shared its old key with another, which has it alone now.
    if let Event::AfterDelete { old } | Event::AfterUpdate { old, .. } = event
        && layout.key_is_deferrable
    {
        recorder.rebucket(old, &memory)?;
    }
    if let Event::AfterInsert { new } | Event::AfterUpdate { new, .. } = event {
        recorder.rebucket(new, &memory)?;
    }
    Ok(())
}
