//! Says what would confine the current user's policies on a table, or what prevents that.

use std::collections::BTreeSet;

use cloudsync_crdt::MAX_SCOPES;
use cloudsync_error::Result;
use cloudsync_pg::lookup::quote_literal;
use cloudsync_pg::policy::{Rule, Term};
use cloudsync_pg::{AttNum, MemoryContext, Relation, Snapshot, TypedDatum};

use super::confine::attempt;
use super::search::Search;
use super::{Reason, ScopeColumn, ScopeHasher};
use crate::catalog::{Catalog, TableDefinition};
use crate::typed::{Regclass, query, records};

/// For policies that [`confine`](crate::access::scope::confine) has found not to be confined: the statements that
/// would change that, or else the obstacle.
pub fn advise(
    root: &Relation,
    table: &TableDefinition,
    scopes: &[ScopeColumn],
    snapshot: &Snapshot,
    max_values: usize,
) -> Result<String> {
    let proposed = &possible_scopes(root, scopes);
    let outcome = attempt(|| {
        let memory = MemoryContext::new();
        let Some((policies, dependencies)) = Term::of_rule(root, Rule::Policies, snapshot, &memory)
        else {
            return Ok(Reason::NoPolicy.to_string());
        };
        let mut search = Search { scopes, proposed, snapshot, max_values, dependencies };
        match search.values_of(&policies) {
            Ok(mut found) => {
                found.columns.retain(|column| proposed.iter().any(|(number, _)| number == column));
                statements(root, table, &found.columns)
            }
            Err(obstacle) => Ok(match obstacle.term {
                Some(term) => format!("{}: {}", obstacle.reason, term.to_sql()),
                None => obstacle.reason.to_string(),
            }),
        }
    });
    outcome?.unwrap_or_else(|reason| Ok(reason.to_string()))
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
fn statements(
    root: &Relation,
    table: &TableDefinition,
    columns: &BTreeSet<AttNum>,
) -> Result<String> {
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
                lines.push(match shared_name(root, attribute.number)? {
                    Some(name) if name != attribute.name => {
                        format!("{call}, {});", quote_literal(&name))
                    }
                    _ => format!("{call});"),
                });
                added.push(format!("\"{}\"", attribute.name));
            }
        }
    }
    if table.scopes.len() + added.len() > MAX_SCOPES {
        return Ok(format!(
            "scopes on {} would confine them, but a table has at most {MAX_SCOPES}",
            added.join(", ")
        ));
    }
    Ok(lines.join("\n"))
}

/// A membership reaches only the scopes that have its name, so both ends of a foreign key need the same one.
/// That is the other end's if it is a scope already, and otherwise that of the referring column.
fn shared_name(table: &Relation, column: AttNum) -> Result<Option<String>> {
    records! {
        read struct OtherEnd {
            relation: Regclass,
            name: String,
            refers: bool,
        }
    }
    let sql = "SELECT attrelid::regclass AS relation, attname::text AS name, refers
               FROM pg_constraint, unnest(conkey, confkey) pair (child, parent), LATERAL (
                   SELECT conrelid, child, true WHERE (confrelid, parent) = ($1, $2)
                   UNION ALL SELECT confrelid, parent, false WHERE (conrelid, child) = ($1, $2)
               ) other (attrelid, attnum, refers) JOIN pg_attribute USING (attrelid, attnum)
               WHERE contype = 'f' AND $1 IN (conrelid, confrelid)
               ORDER BY attrelid = $1, conname, attrelid";
    let arguments = [TypedDatum::from_oid(table.id()), TypedDatum::from_i16(column)];
    let mut ends = query::all::<OtherEnd>(sql, &arguments)?;
    let catalog = Catalog::current()?;
    ends.retain(|end| catalog.table_of(end.relation.0).is_some());
    let scope_at = |end: &OtherEnd| {
        let other = catalog.table_of(end.relation.0)?;
        Some(other.scope_on(other.column_named(end.name.as_bytes())?.id)?.name.clone())
    };
    Ok(ends.iter().find_map(scope_at).or_else(|| {
        // A column that refers to one and is referred to by others is a link of a chain, and keeps its own name.
        let is_only_referred_to = ends.iter().all(|end| end.refers);
        ends.first().filter(|_| is_only_referred_to).map(|end| end.name.clone())
    }))
}
