//! Declares and removes memberships, and checks that each can do its work.

use cloudsync_error::{Error, Result, SqlState, required};
use cloudsync_pg::lookup::{self, quote};
use cloudsync_pg::policy::StoredCondition;
use cloudsync_pg::{
    AttNum, Attribute, Lock, MemoryContext, Oid, Relation, TypedDatum, acl, report,
};

use crate::access::record::membership::{BoundMembership, has_only_plain_columns};
use crate::access::record::recheck;
use crate::access::scope::ScopeHasher;
use crate::capture::triggers::{self, IfMissing, Purpose};
use crate::catalog::{Catalog, CatalogChange, Membership, TableDefinition};
use crate::device::state;
use crate::table::{Layout, names};
use crate::typed::{query, records};

records! {
    read pub struct Declaration<'a> {
        table_name: &'a str,
        column_name: &'a str,
        scope: &'a str,
        /// `None` removes the membership.
        member: Option<&'a str>,
        /// The further ones that its condition reads. `None` stands for all.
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
        return earlier.map_or(Ok(()), |(membership, _)| remove(&mut change, &membership));
    };

    super::require_notices(&change.catalog, "a membership")?;
    check_table(&table)?;
    for (opened, ..) in change.catalog.scopes_named(declaration.scope) {
        require_say_over(required(opened.relation)?, declaration.scope)?;
    }
    check_scope(&change.catalog, declaration.scope, &table, &column)?;
    let last_id = change.catalog.memberships().last().map_or(0, |last| last.id);
    let membership = Membership {
        id: earlier.as_ref().map_or(last_id + 1, |(earlier, _)| earlier.id),
        relation,
        scope: declaration.scope.to_owned(),
        watches_all_columns: declaration.columns.is_none(),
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
    triggers::install(relation, Purpose::Memberships, IfMissing::Create)?;
    change.put_membership(&membership)?;
    let table = Relation::open(relation, Lock::NoLock);
    let condition = required(StoredCondition::find(&table, &membership.policy_name()))?;
    check_columns(&table, &condition)?;
    check_lasts(&table, &membership)?;
    if earlier.is_some_and(|(_, read)| read != Some(columns_read(&condition))) {
        recheck::replace_those_of(&membership)?;
    }
    if change.catalog.tracked().next().is_some() {
        advise_of_earlier_writes("this membership")?;
    }
    Ok(())
}

/// For when a membership starts to reach a tracked table.
pub fn advise_of_earlier_writes(to: &str) -> Result<()> {
    if state::any_is_known()? {
        report::advise(
            format!("devices may have missed the earlier writes to {to}"),
            "If users have gained or lost rows by them, call cloudsync_recheck.",
        );
    }
    Ok(())
}

fn columns_read(condition: &StoredCondition) -> Vec<AttNum> {
    let mut columns = condition.reads.clone();
    columns.sort_unstable();
    columns.dedup();
    columns
}

/// It comes with the columns that its condition reads, unless it has lost its policy.
fn find(
    catalog: &Catalog,
    table: &Relation,
    column: &Attribute,
    scope: &str,
) -> Option<(Membership, Option<Vec<AttNum>>)> {
    let mut candidates =
        catalog.memberships().filter(|it| it.relation == table.id() && it.scope == scope);
    candidates.find_map(|membership| {
        let condition = StoredCondition::find(table, &membership.policy_name());
        let is_meant =
            condition.as_ref().is_none_or(|it| it.listed.first() == Some(&column.number));
        is_meant.then(|| (membership.clone(), condition.as_ref().map(columns_read)))
    })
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
    forget(change, membership)?;
    if change.catalog.memberships().all(|other| other.relation != membership.relation) {
        triggers::uninstall(membership.relation, Purpose::Memberships);
    }
    Ok(())
}

/// This is all that is left to do if its table has been dropped.
pub fn forget(change: &mut CatalogChange, membership: &Membership) -> Result<()> {
    change.remove_membership(membership.id)?;
    recheck::replace_those_of(membership)
}

fn unsuitable(table: &Relation, why: &str, hint: &str) -> Error {
    Error::unsupported(format!("table \"{}\" cannot have a membership: {why}", table.name()), hint)
}

/// Refuses a table whose rows could come and go without firing its own triggers.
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
        let hint = "Its rows could vanish unrecorded. Keep it logged.";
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

/// A membership has its scope's readers run its condition and withdraw rows, and shows how many rows lie
/// under a value. So whoever ties it to a table with that scope must own both.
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
                "a membership cannot open scope \"{scope}\": devices could not compare column \"{}\" of table \"{table}\", of type {type_name}, with its values",
                column.name
            ),
            "Use integers, uuid, text with a deterministic collation, an enum or bytea, and the same in every table.",
        )
    };
    let hasher =
        ScopeHasher::new(column.type_id, column.collation).filter(ScopeHasher::suits_devices);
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
        if !bound.hasher.suits_devices() || definition.form != hasher.form_name() {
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
            && let Some(relation) = Relation::try_open(membership.relation, Lock::AccessShare)
        {
            let column = &BoundMembership::of(membership, &relation)?.column;
            check_scope(catalog, &membership.scope, &relation, column)?;
        }
    }
    Ok(())
}

/// Follows DDL on a type, after which the old values of some columns read differently.
pub fn follow_types(is_altered: impl Fn(Oid) -> bool) -> Result<()> {
    for membership in Catalog::current()?.memberships() {
        let Some(table) = Relation::try_open(membership.relation, Lock::AccessShare) else {
            continue;
        };
        let bound = BoundMembership::of(membership, &table)?;
        let is_in_image =
            |attribute: &&Attribute| bound.image.numbers().any(|it| it == attribute.number);
        if table.attributes().iter().filter(is_in_image).any(|it| is_altered(it.type_id)) {
            Relation::open(membership.relation, Lock::ShareRowExclusive);
            recheck::replace_those_of(membership)?;
        }
    }
    Ok(())
}
