//! The functions that PostgreSQL calls on writes and on DDL.

use cloudsync_error::Result;
use cloudsync_pg::{Call, TypedDatum, xact};

use super::export::sql_functions;
use crate::ddl::{self, Firing};
use crate::typed::function::{EventTriggerResult, TriggerResult};
use crate::{capture, catalog};

sql_functions!(
    cloudsync_capture => capture [in_any_format],
    cloudsync_announce => announce [in_any_format],
    cloudsync_discard_replicated => discard_replicated [in_any_format],
    cloudsync_before_drop => before_drop [in_any_format],
    cloudsync_after_ddl => after_ddl [in_any_format],
    cloudsync_after_drop => after_drop [in_any_format],
);

#[inline]
fn capture(call: &Call, (): ()) -> Result<TriggerResult<'_>> {
    capture::record_event(call)?;
    Ok(TriggerResult(TypedDatum::null()))
}

/// SQL has written one of the catalog's tables, as a restore does.
fn announce(call: &Call, (): ()) -> Result<TriggerResult<'_>> {
    call.trigger()?;
    catalog::announce()?;
    Ok(TriggerResult(TypedDatum::null()))
}

/// Keeps another database's history out of the private tables. A restore may run under
/// `session_replication_role = replica` too, and its rows must stay.
fn discard_replicated(call: &Call, (): ()) -> Result<TriggerResult<'_>> {
    let trigger = call.trigger()?;
    Ok(TriggerResult(if xact::is_subscription_worker() {
        TypedDatum::null()
    } else {
        trigger.row_as_it_is()
    }))
}

fn before_drop(call: &Call, (): ()) -> Result<EventTriggerResult> {
    ddl::prepare_for_drop(call)?;
    Ok(EventTriggerResult)
}

fn after_ddl(call: &Call, (): ()) -> Result<EventTriggerResult> {
    ddl::follow_command(call, Firing::AfterCommand)?;
    Ok(EventTriggerResult)
}

fn after_drop(call: &Call, (): ()) -> Result<EventTriggerResult> {
    ddl::follow_command(call, Firing::AfterDrop)?;
    Ok(EventTriggerResult)
}
