//! A table's row filter: the condition that a row must meet to be synced.
//!
//! It is kept as the `WHEN` clause of a trigger that never fires. That way PostgreSQL follows
//! renames for it, guards its columns against being dropped, hands it to partitions, and dumps it.

use std::ffi::CStr;

use cloudsync_error::{Error, Result};
use cloudsync_pg::expression::Shape;
use cloudsync_pg::when_clause::WhenClause;
use cloudsync_pg::{MemoryContext, Relation, report};

/// Checks the text of a filter, and creates the trigger that holds it. The trigger would call
/// `function`, so the caller must then disable it.
pub fn store(table: &Relation, trigger: &CStr, function: &str, filter: &str) -> Result<()> {
    let memory = MemoryContext::new();
    let Some(clause) = WhenClause::parse(table, filter, c"filter", &memory) else {
        return Err(Error::bad_argument(
            "the filter is not one expression",
            "Give a condition on the table's columns.",
        ));
    };
    if clause.expression().contains(|part| matches!(part.shape(), Shape::CurrentUser)) {
        report::warn(&Error::bad_argument(
            "the filter reads current_user, which is not always the role that writes",
            "It is the table's owner in backfills, and since PostgreSQL 18 in cascades. Filter on the row alone.",
        ));
    }
    clause.create_trigger(trigger, function);
    Ok(())
}
