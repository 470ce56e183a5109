//! Refuses DDL that would let a synced table's rows change without a record, or break a membership.

use std::ffi::CStr;

use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::ddl::{Command, is_locked_for_ddl};
use cloudsync_pg::policy::StoredCondition;
use cloudsync_pg::{Lock, Oid, Relation};

use super::eligibility;
use crate::access::declare::memberships;
use crate::capture::triggers::{self, IfMissing};
use crate::capture::{FILTER_TRIGGER, ROW_TRIGGER, TRUNCATE_TRIGGER};
use crate::catalog::{Membership, TableDefinition};

/// Which of our event triggers is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Firing {
    /// The one on `ddl_command_end`.
    AfterCommand,
    /// The one on `sql_drop`.
    AfterDrop,
}

/// Keeps our triggers in force on whichever of the table's relations the command has locked.
pub fn keep_triggers(table: &TableDefinition, command: &Command, firing: Firing) -> Result<()> {
    let leaves = table.leaves();
    for &leaf in &leaves {
        check_trigger(table, leaf, ROW_TRIGGER, command, firing)?;
        check_trigger(table, leaf, TRUNCATE_TRIGGER, command, firing)?;
    }
    if table.filter.is_some() {
        for &relation in table.relation.iter().chain(&table.partitions) {
            check_trigger(table, relation, FILTER_TRIGGER, command, firing)?;
        }
    }
    // People run DISABLE TRIGGER ALL to skip constraints. That must not lose changes, so our
    // triggers are enabled again.
    for leaf in leaves {
        if is_locked_for_ddl(leaf) {
            triggers::install(leaf, IfMissing::Skip)?;
        }
    }
    Ok(())
}

/// Fails if the command has dropped, renamed or replaced the trigger, or made its relation unfit.
fn check_trigger(
    table: &TableDefinition,
    relation: Oid,
    trigger: &CStr,
    command: &Command,
    firing: Firing,
) -> Result<()> {
    if !is_locked_for_ddl(relation) {
        return Ok(());
    }
    let Some(relation) = Relation::try_open(relation, Lock::AccessShare) else { return Ok(()) };
    eligibility::check_storage(&relation)?;
    if has_lost_trigger(&relation, trigger, command, firing) {
        let name = trigger.to_string_lossy();
        let message = format!("synced table \"{}\" needs its trigger {name}", table.name);
        let hint =
            "Call cloudsync_clear_filter to remove a filter, or cloudsync_cleanup to stop syncing.";
        return Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message).hint(hint));
    }
    Ok(())
}

fn has_lost_trigger(table: &Relation, trigger: &CStr, command: &Command, firing: Firing) -> bool {
    // After any other command, a missing trigger is one that a restore has yet to create.
    let may_have_removed = firing == Firing::AfterDrop || command.renamed_trigger.is_some();
    let is_gone = may_have_removed && table.trigger_always_fires(trigger).is_none();
    is_gone || command.replaced_trigger.as_deref() == trigger.to_str().ok()
}

/// Keeps a membership's policy in force, on a table that the command has locked.
pub fn keep_membership(membership: &Membership, command: &Command, firing: Firing) -> Result<()> {
    let table = Relation::open(membership.relation, Lock::AccessShare);
    memberships::check_table(&table)?;
    let name = &membership.policy_name();
    let may_have_removed =
        firing == Firing::AfterDrop || command.renamed_policy.as_ref() == Some(name);
    let is_gone = may_have_removed && StoredCondition::find(&table, name).is_none();
    if !is_gone && command.altered_policy.as_ref() != Some(name) {
        return Ok(());
    }
    let message = format!(
        "the membership of table \"{}\" needs its policy {name} as it is, with all that it reads",
        table.name()
    );
    Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
        .hint("Change it with cloudsync_set_membership. A NULL condition removes it."))
}
