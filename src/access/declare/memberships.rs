//! Declares and removes memberships, and checks that each can do its work.

use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_pg::lookup::{self, quote};
use cloudsync_pg::policy::StoredCondition;
use cloudsync_pg::{Attribute, Lock, MemoryContext, Oid, Relation, TypedDatum, acl, report};

use crate::access::membership::{BoundMembership, has_only_plain_columns};
use crate::access::scope::ScopeHasher;
use crate::capture::triggers;
use crate::catalog::{Catalog, CatalogChange, Membership, TableDefinition};
use crate::table::{Layout, names};
use crate::typed::{query, records};

records! {
    read pub struct Declaration<'a> {
        table_name: &'a str,
        column_name: &'a str,
        scope: &'a str,
        /// `None` removes the membership.
        member: Option<&'a str>,
        /// They are only stored.
        columns: Option<Vec<String>>,
    }
}

/// A membership is known by its table, its column and its scope.
pub fn set(declaration: &Declaration) -> Result<()> {
    let name = declaration.table_name;
    let catalog = Catalog::current()?;
    let synced = || names::find_synced(&catalog, name)?.relation;
    let relation = names::find_relation(&catalog, name).or_else(synced);
    let relation = relation.ok_or_else(|| names::no_such_table(name))?;
    let table = names::lock_owned(relation, name, Lock::AccessExclusive)?;
    let mut change = CatalogChange::of_access()?;
    let column = names::require_column(&table, declaration.column_name)?;
    let earlier = find(&change.catalog, &table, &column, declaration.scope);
    let Some(member) = declaration.member else {
        drop(table);
        return earlier.map_or(Ok(()), |membership| remove(&mut change, &membership));
    };

    check_table(&table)?;
    for (opened, ..) in change.catalog.scopes_named(declaration.scope) {
        require_say_over(required(opened.relation)?, declaration.scope)?;
    }
    check_scope(&change.catalog, declaration.scope, &table, &column)?;
    let last_id = change.catalog.memberships().last().map_or(0, |last| last.id);
    let membership = Membership {
        id: earlier.as_ref().map_or(last_id + 1, |earlier| earlier.id),
        relation,
        scope: declaration.scope.to_owned(),
        watches_all_columns: declaration.columns.is_none(),
        bounds_sweeps: true,
    };
    let mut listed = vec![column.name];
    for name in declaration.columns.iter().flatten() {
        listed.push(names::require_column(&table, name)?.name);
    }
    let command = StoredCondition::sql(&table, &membership.policy_name(), member, &listed);
    let command = command.ok_or_else(|| {
        let hint = "Give a condition on the table's columns, as for a policy.";
        Error::bad_argument("the membership's condition is not one expression", hint)
    })?;
    drop(table);

    drop_policy(&membership);
    report::subtransaction(|| {
        triggers::run(&command);
        Ok(())
    })
    .map_err(|error| error.during("the membership's condition does not compile"))?;
    change.put_membership(&membership)?;
    let table = Relation::open(relation, Lock::NoLock);
    let condition = required(StoredCondition::find(&table, &membership.policy_name()))?;
    check_columns(&table, &condition)?;
    check_lasts(&table, &membership)
}

/// One that has lost its policy is taken to be on any column.
fn find(
    catalog: &Catalog,
    table: &Relation,
    column: &Attribute,
    scope: &str,
) -> Option<Membership> {
    let is_meant = |membership: &&Membership| {
        membership.relation == table.id()
            && membership.scope == scope
            && StoredCondition::find(table, &membership.policy_name())
                .is_none_or(|it| it.listed.first() == Some(&column.number))
    };
    catalog.memberships().find(is_meant).cloned()
}

fn drop_policy(membership: &Membership) {
    let name = membership.policy_name();
    let table = Relation::open(membership.relation, Lock::NoLock);
    if StoredCondition::find(&table, &name).is_some() {
        let command = format!("DROP POLICY {} ON {}", quote(&name), table.qualified_name());
        drop(table);
        triggers::run(&command);
    }
}

fn remove(change: &mut CatalogChange, membership: &Membership) -> Result<()> {
    drop_policy(membership);
    change.remove_membership(membership.id)
}

fn unsuitable(table: &Relation, why: &str, hint: &str) -> Error {
    Error::unsupported(format!("table \"{}\" cannot have a membership: {why}", table.name()), hint)
}

/// Refuses a table that a scan of its own pages may not read whole, on a standby too.
pub fn check_table(table: &Relation) -> Result<()> {
    let family =
        "SELECT 'related' AS text FROM pg_inherits WHERE $1 IN (inhrelid, inhparent) LIMIT 1";
    if table.is_partitioned()
        || !query::texts(family, &[TypedDatum::from_oid(table.id())])?.is_empty()
    {
        let why = "it takes part in partitioning or inheritance";
        return Err(unsuitable(table, why, "Keep memberships in a plain table."));
    }
    if !table.is_heap_table() {
        return Err(unsuitable(table, "it is not an ordinary table", "Name the table under it."));
    }
    if !table.is_permanent() {
        let hint = "A standby could not read it. Keep it logged.";
        return Err(unsuitable(table, "it is temporary or unlogged", hint));
    }
    Ok(())
}

fn check_columns(table: &Relation, condition: &StoredCondition) -> Result<()> {
    if has_only_plain_columns(table, condition) {
        return Ok(());
    }
    let why = "it reads the whole row, a system column or a generated column";
    Err(unsuitable(table, why, "Name ordinary columns, one by one."))
}

/// The end of a session would drop the membership's policy, and no event trigger would fire.
fn check_lasts(table: &Relation, membership: &Membership) -> Result<()> {
    let sql = "SELECT it.identity AS text FROM pg_policy p, pg_depend, pg_identify_object(refclassid, refobjid, 0) it
               WHERE polrelid = $1 AND polname = $2 AND classid = p.tableoid AND objid = p.oid
                   AND it.schema ~ '^pg_temp(_|$)'";
    let memory = MemoryContext::new();
    let arguments = [
        TypedDatum::from_oid(table.id()),
        TypedDatum::from_text(&membership.policy_name(), &memory),
    ];
    let Some(object) = query::texts(sql, &arguments)?.pop() else { return Ok(()) };
    Err(unsuitable(
        table,
        &format!("its condition needs {object}, which is temporary"),
        "Use permanent objects.",
    ))
}

/// A membership has its scope's readers run its condition, and decides which rows they are asked about.
/// So whoever ties it to a table with that scope must own both.
pub fn require_say_over(other_table: Oid, scope: &str) -> Result<()> {
    if acl::owns_relation(other_table) || acl::owns_database() {
        return Ok(());
    }
    let name = Relation::open(other_table, Lock::AccessShare).name();
    Err(Error::denied(
        format!("must be owner of table \"{name}\", which has a part in scope \"{scope}\""),
        "Call this as the owner of both tables or of the database, or give the scope another name.",
    ))
}

fn check_scope(catalog: &Catalog, scope: &str, table: &Relation, column: &Attribute) -> Result<()> {
    let cannot_compare = |table: &str, column: &Attribute| {
        let type_name = lookup::type_name(column.type_id);
        Error::unsupported(
            format!(
                "a membership cannot open scope \"{scope}\": column \"{}\" of table \"{table}\", of type {type_name}, cannot be matched with its values",
                column.name
            ),
            "Use integers, uuid, text with a deterministic collation, an enum or bytea, and the same in every table.",
        )
    };
    let hasher =
        ScopeHasher::new(column.type_id, column.collation).filter(ScopeHasher::has_one_spelling);
    let hasher = hasher.ok_or_else(|| cannot_compare(&table.name(), column))?;
    if catalog.scopes_named(scope).next().is_none() {
        let message = format!(
            "no table has the scope \"{scope}\", which a membership of table \"{}\" opens",
            table.name()
        );
        return Err(Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, message)
            .hint("A membership needs a table with its scope. See cloudsync_set_scope."));
    }
    for (other, place, definition) in catalog.scopes_named(scope) {
        let Some(root) = other.relation.and_then(|id| Relation::try_open(id, Lock::AccessShare))
        else {
            continue;
        };
        let bound = &Layout::of_synced(&root)?.scopes[place];
        if !bound.hasher.has_one_spelling() || definition.form != hasher.form_name() {
            let attribute = root.attributes().into_iter().find(|it| it.number == bound.number);
            return Err(cannot_compare(&other.name, &required(attribute)?));
        }
    }
    Ok(())
}

/// After a table's scopes have changed, checks the memberships of those that `table` names.
pub fn check_scopes_of(catalog: &Catalog, table: &TableDefinition) -> Result<()> {
    for membership in catalog.memberships() {
        if table.has_scope_named(&membership.scope)
            && let Some(bound) = BoundMembership::of(membership)?
        {
            check_scope(catalog, &membership.scope, &bound.table, &bound.column)?;
        }
    }
    Ok(())
}
