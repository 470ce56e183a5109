//! Joins a declared membership to the columns of its table.

use cloudsync_error::{Error, Result};
use cloudsync_pg::policy::StoredCondition;
use cloudsync_pg::{AttNum, Attribute, Lock, Relation};

use crate::catalog::Membership;

pub struct BoundMembership {
    pub table: Relation,
    pub condition: StoredCondition,
    /// The one that has the scope's values.
    pub column: Attribute,
}

impl BoundMembership {
    /// Locks its table. `None` if that has been dropped.
    pub fn of(declared: &Membership) -> Result<Option<Self>> {
        let Some(table) = Relation::try_open(declared.relation, Lock::AccessShare) else {
            return Ok(None);
        };
        let condition = StoredCondition::find(&table, &declared.policy_name())
            .filter(|condition| has_only_plain_columns(&table, condition));
        let number = condition.as_ref().and_then(|condition| condition.listed.first());
        let column = table.attributes().into_iter().find(|it| Some(&it.number) == number);
        let (condition, column) = condition.zip(column).ok_or_else(|| broken(declared, &table))?;
        Ok(Some(Self { table, condition, column }))
    }
}

/// Whether it names no system or generated column, and not the whole row.
pub fn has_only_plain_columns(table: &Relation, condition: &StoredCondition) -> bool {
    let attributes = table.attributes();
    let is_plain =
        |number: &AttNum| attributes.iter().any(|it| it.number == *number && !it.is_generated);
    condition.reads.iter().chain(&condition.listed).all(is_plain)
}

fn broken(declared: &Membership, table: &Relation) -> Error {
    Error::wrong_state(
        format!(
            "table \"{}\" has lost the policy {} of its membership",
            table.name(),
            declared.policy_name()
        ),
        "If a restore is running, wait for its end. Otherwise call cloudsync_set_membership again.",
    )
}

/// The names of the column with the scope's value, and of the further ones that were declared.
pub fn listed_columns(declared: &Membership) -> Vec<String> {
    let Some(table) = Relation::try_open(declared.relation, Lock::AccessShare) else {
        return Vec::new();
    };
    let attributes = table.attributes();
    let condition = StoredCondition::find(&table, &declared.policy_name());
    let listed = condition.iter().flat_map(|condition| &condition.listed);
    let found = listed.filter_map(|number| attributes.iter().find(|it| it.number == *number));
    found.map(|attribute| attribute.name.clone()).collect()
}
