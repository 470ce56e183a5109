//! Says what would confine the current user's policies on a table, or what prevents that.

use std::collections::BTreeSet;

use cloudsync_crdt::MAX_SCOPES;
use cloudsync_error::Result;
use cloudsync_pg::lookup::quote_literal;
use cloudsync_pg::policy::{Memo, Rule, Term};
use cloudsync_pg::{AttNum, MemoryContext, Relation};

use super::confine::attempt;
use super::search::{Search, max_cost_for};
use super::{Reason, ScopeColumn, ScopeHasher};
use crate::catalog::TableDefinition;

/// For policies that [`confine`](crate::access::scope::confine) has found not to be confined: the statements that
/// would change that, or else the obstacle.
pub fn advise(
    root: &Relation,
    table: &TableDefinition,
    scopes: &[ScopeColumn],
    memo: &Memo,
    max_values: usize,
) -> Result<String> {
    let proposed = &possible_scopes(root, scopes);
    let outcome = attempt(|| {
        let memory = MemoryContext::new();
        let Some((policies, dependencies)) = Term::of_rule(root, Rule::Policies, memo, &memory)
        else {
            return Reason::NoPolicy.to_string();
        };
        let max_cost = max_cost_for(u64::MAX);
        let mut search = Search { scopes, proposed, memo, max_values, max_cost, dependencies };
        match search.values_of(&policies) {
            Ok(mut found) => {
                found.columns.retain(|column| proposed.iter().any(|(number, _)| number == column));
                statements(root, table, &found.columns)
            }
            Err(obstacle) => match obstacle.term {
                Some(term) => format!("{}: {}", obstacle.reason, term.to_sql()),
                None => obstacle.reason.to_string(),
            },
        }
    });
    Ok(outcome?.unwrap_or_else(|reason| reason.to_string()))
}

/// The columns on which setting a scope would succeed, and change something.
fn possible_scopes(root: &Relation, scopes: &[ScopeColumn]) -> Vec<(AttNum, ScopeHasher)> {
    let mut possible = Vec::new();
    for attribute in root.attributes() {
        let scope = scopes.iter().find(|scope| scope.number == attribute.number);
        if attribute.is_generated || scope.is_some_and(|scope| !scope.hasher.is_outdated()) {
            continue;
        }
        if let Some(hasher) = ScopeHasher::new(attribute.type_id, attribute.collation) {
            possible.push((attribute.number, hasher));
        }
    }
    possible
}

/// The calls that set a scope on each of the columns, one to a line.
fn statements(root: &Relation, table: &TableDefinition, columns: &BTreeSet<AttNum>) -> String {
    let mut lines = Vec::new();
    let mut added = Vec::new();
    for attribute in root.attributes() {
        if !columns.contains(&attribute.number) {
            continue;
        }
        let call = format!(
            "SELECT cloudsync_set_scope({}, {}",
            quote_literal(&table.name),
            quote_literal(&attribute.name)
        );
        let column = table.column_named(attribute.name.as_bytes());
        match column.and_then(|column| table.scope_on(column.id)) {
            Some(scope) => {
                let name = quote_literal(&scope.name);
                lines.push(format!("{call}, {name}); -- {}", Reason::Outdated));
            }
            None => {
                lines.push(format!("{call});"));
                added.push(format!("\"{}\"", attribute.name));
            }
        }
    }
    if table.scopes.len() + added.len() > MAX_SCOPES {
        return format!(
            "scopes on {} would confine them, but a table has at most {MAX_SCOPES}",
            added.join(", ")
        );
    }
    lines.join("\n")
}
