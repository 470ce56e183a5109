//! Finds the definitions that have changed since a snapshot was taken.
//!
//! PostgreSQL reads rows under a snapshot, but policies, privileges, views and functions as they are
//! now. Here a definition counts as changed if the snapshot sees other catalog rows for it than a
//! new one would, whatever command changed them. The transaction's own changes do not count.
//! Nothing is looked up unless a message has said that something of the kind has changed.

use pgrx::pg_sys::{self, Oid};

use crate::catalogs::invalidation::{self, Topic};
use crate::catalogs::relation::{Lock, Relation};
use crate::missing;
use crate::storage::row::Row;
use crate::storage::scan::{Compare, IndexScan};
use crate::storage::snapshot::{ScanSnapshot, Snapshot};
use crate::storage::xact;
use crate::values::datum::TypedDatum;

/// A system catalog, and one of its indexes that starts with an oid.
#[derive(Clone, Copy)]
struct SystemCatalog(Oid, u32);

const CLASS: SystemCatalog = SystemCatalog(pg_sys::RelationRelationId, pg_sys::ClassOidIndexId);
const ATTRIBUTES_BY_RELATION: SystemCatalog =
    SystemCatalog(pg_sys::AttributeRelationId, pg_sys::AttributeRelidNumIndexId);
const POLICIES_BY_RELATION: SystemCatalog =
    SystemCatalog(missing::PG_POLICY, missing::PG_POLICY_POLRELID_POLNAME_INDEX);
const RULES_BY_RELATION: SystemCatalog =
    SystemCatalog(missing::PG_REWRITE, missing::PG_REWRITE_REL_RULENAME_INDEX);
const CHILDREN_BY_PARENT: SystemCatalog =
    SystemCatalog(missing::PG_INHERITS, missing::PG_INHERITS_PARENT_INDEX);
const FUNCTIONS: SystemCatalog =
    SystemCatalog(pg_sys::ProcedureRelationId, pg_sys::ProcedureOidIndexId);
const OPERATORS: SystemCatalog =
    SystemCatalog(pg_sys::OperatorRelationId, pg_sys::OperatorOidIndexId);
const CASTS: SystemCatalog = SystemCatalog(missing::PG_CAST, missing::PG_CAST_OID_INDEX);
const ENUM_LABELS: SystemCatalog = SystemCatalog(pg_sys::EnumRelationId, pg_sys::EnumOidIndexId);
const SCHEMAS: SystemCatalog =
    SystemCatalog(pg_sys::NamespaceRelationId, pg_sys::NamespaceOidIndexId);
const ROLES: SystemCatalog = SystemCatalog(pg_sys::AuthIdRelationId, pg_sys::AuthIdOidIndexId);
const MEMBERSHIPS_BY_MEMBER: SystemCatalog =
    SystemCatalog(missing::PG_AUTH_MEMBERS, missing::PG_AUTH_MEMBERS_MEMBER_ROLE_INDEX);

/// The columns of `pg_class` that bear on what a query of the relation returns.
const DEFINING_CLASS_COLUMNS: [&str; 9] = [
    "relname",
    "relnamespace",
    "relkind",
    "relfilenode",
    "relowner",
    "relacl",
    "reloptions",
    "relrowsecurity",
    "relforcerowsecurity",
];

/// The rows of a catalog whose indexed oid compares in this way.
#[derive(Clone, Copy)]
struct CatalogRows {
    catalog: SystemCatalog,
    compare: Compare,
    bound: Oid,
}

impl SystemCatalog {
    fn of(self, object: Oid) -> CatalogRows {
        CatalogRows { catalog: self, compare: Compare::Equal, bound: object }
    }

    fn made_by_users(self) -> CatalogRows {
        CatalogRows { bound: pg_sys::FirstNormalObjectId.into(), ..self.all() }
    }

    fn all(self) -> CatalogRows {
        CatalogRows { catalog: self, compare: Compare::AtLeast, bound: Oid::INVALID }
    }
}

impl CatalogRows {
    /// Whether `snapshot` sees one of them that meets `condition`, which also gets the catalog.
    fn any(self, snapshot: &Snapshot, condition: impl Fn(&Relation, Row) -> bool) -> bool {
        let CatalogRows { catalog: SystemCatalog(table, index), compare, bound } = self;
        let table = Relation::open(table, Lock::AccessShare);
        let mut scan =
            IndexScan::new(&table, index.into(), ScanSnapshot::Of(snapshot), &[(0, compare)]);
        scan.seek(&[TypedDatum::from_oid(bound)]);
        while let Some(row) = scan.next_row() {
            if condition(&table, row) {
                return true;
            }
        }
        false
    }
}

/// The catalogs at two moments, both without this transaction's own changes.
struct ThenAndNow {
    then: Snapshot,
    now: Snapshot,
}

impl ThenAndNow {
    fn new(then: &Snapshot) -> Self {
        Self { then: then.without_own_writes(), now: Snapshot::latest().without_own_writes() }
    }

    fn any_replaced(&self, rows: CatalogRows, matters: impl Fn(&Relation, Row) -> bool) -> bool {
        rows.any(&self.then, |catalog, row| !self.now.sees(catalog, row) && matters(catalog, row))
    }

    fn any_added(&self, rows: CatalogRows, matters: impl Fn(&Relation, Row) -> bool) -> bool {
        rows.any(&self.now, |catalog, row| !self.then.sees(catalog, row) && matters(catalog, row))
    }

    fn differ(&self, rows: CatalogRows, matters: impl Fn(&Relation, Row) -> bool + Copy) -> bool {
        self.any_replaced(rows, matters) || self.any_added(rows, matters)
    }

    /// Routine work, such as refreshing a materialized view, replaces a relation's row in `pg_class`
    /// and changes nothing that a query depends on. So here the values are compared.
    fn class_differs(&self, relation: Oid) -> bool {
        let class = CLASS.of(relation);
        let is_alike = |catalog: &Relation, then: Row, now: Row| {
            let mut columns = catalog.attributes();
            columns.retain(|column| DEFINING_CLASS_COLUMNS.contains(&column.name.as_str()));
            columns.iter().all(|column| then.same_value(now, column.number))
        };
        let is_alike_now = |catalog: &Relation, then: Row| {
            class.any(&self.now, |_, now| is_alike(catalog, then, now))
        };
        self.differ(class, |_, _| true) && !class.any(&self.then, is_alike_now)
    }

    /// Dropping a schema does not count. What was in it shows as changed by itself.
    fn any_schema_altered(&self) -> bool {
        let still_exists = |catalog: &Relation, row: Row| {
            oid_in(catalog, row, "oid").is_some_and(|id| SCHEMAS.of(id).any(&self.now, |_, _| true))
        };
        self.any_replaced(SCHEMAS.all(), still_exists)
    }
}

fn oid_in(catalog: &Relation, row: Row, column: &str) -> Option<Oid> {
    let attribute = catalog.attributes().into_iter().find(|attribute| attribute.name == column)?;
    row.get(attribute.number).oid()
}

/// Whether the current user is the role in that column, or a member of it.
fn concerns_user(column: &str) -> impl Fn(&Relation, Row) -> bool {
    move |catalog, row| {
        // SAFETY: a catalog lookup, which takes any oid.
        let is_member =
            |role| unsafe { pg_sys::is_member_of_role_nosuper(pg_sys::GetUserId(), role) };
        oid_in(catalog, row, column).is_some_and(is_member)
    }
}

/// Whether a function or operator is outside the temporary schemas, and so can be in a policy.
fn is_permanent(schema_column: &str) -> impl Fn(&Relation, Row) -> bool + Copy {
    move |catalog, row| {
        // SAFETY: a catalog lookup, which takes any oid.
        let is_temporary = |schema| unsafe { pg_sys::isAnyTempNamespace(schema) };
        !oid_in(catalog, row, schema_column).is_some_and(is_temporary)
    }
}

/// A snapshot that was imported from another transaction can be older than any message to this one.
fn may_have_missed(topic: Topic) -> bool {
    xact::isolation_uses_xact_snapshot() || invalidation::heard_in_this_transaction(topic)
}

impl Snapshot {
    /// Whether no relation that this transaction has locked can have changed since it was taken.
    pub fn is_newer_than_all_relations(&self) -> bool {
        !may_have_missed(Topic::Relations)
    }

    /// Whether a locked relation has since been made or rewritten, or has had its columns,
    /// privileges, policies, query or children changed.
    pub fn predates_definition_of(&self, relation: Oid) -> bool {
        if !may_have_missed(Topic::Relations) {
            return false;
        }
        let catalogs = ThenAndNow::new(self);
        let parts =
            [ATTRIBUTES_BY_RELATION, POLICIES_BY_RELATION, RULES_BY_RELATION, CHILDREN_BY_PARENT];
        catalogs.class_differs(relation)
            || parts.iter().any(|part| catalogs.differ(part.of(relation), |_, _| true))
    }

    /// Whether a locked table has been rewritten or truncated since this was taken. Its rows are
    /// then gone, frozen or stamped with the rewriter's id, and this snapshot would misjudge them.
    /// A table that it does not know held no rows for it to misjudge.
    pub fn predates_rewrite_of(&self, table: &Relation) -> bool {
        let has_other_file = |catalog: &Relation, row: Row| {
            oid_in(catalog, row, "relfilenode") != Some(table.class().relfilenode)
        };
        may_have_missed(Topic::Relations) && CLASS.of(table.id()).any(self, has_other_file)
    }

    /// Whether any of the users' functions, operators or casts has changed since. No lock tells
    /// which of them a function's body has used.
    pub fn predates_any_code(&self) -> bool {
        if !may_have_missed(Topic::Code) {
            return false;
        }
        let catalogs = ThenAndNow::new(self);
        catalogs.differ(FUNCTIONS.made_by_users(), is_permanent("pronamespace"))
            || catalogs.differ(OPERATORS.made_by_users(), is_permanent("oprnamespace"))
            || catalogs.differ(CASTS.made_by_users(), |_, _| true)
    }

    /// Whether the current user's roles, a schema or an enum's label has changed since.
    pub fn predates_roles_or_names(&self) -> bool {
        if !may_have_missed(Topic::Names) {
            return false;
        }
        let catalogs = ThenAndNow::new(self);
        catalogs.any_replaced(ROLES.all(), concerns_user("oid"))
            || catalogs.any_replaced(MEMBERSHIPS_BY_MEMBER.all(), concerns_user("member"))
            || catalogs.any_added(MEMBERSHIPS_BY_MEMBER.all(), concerns_user("member"))
            || catalogs.any_schema_altered()
            || catalogs.any_replaced(ENUM_LABELS.all(), |_, _| true)
    }

    /// Whether this backend would run another definition of the function than the snapshot sees.
    /// It needs no message, which a transaction sends only a moment after its commit has shown.
    pub fn disagrees_on_function(&self, function: Oid) -> bool {
        // SAFETY: the cached row, if there is one, is read before it is released.
        let writer = unsafe {
            let cache = pg_sys::SysCacheIdentifier::PROCOID as i32;
            let cached = pg_sys::SearchSysCache1(cache, function.into());
            if cached.is_null() {
                return true;
            }
            let writer = (*(*cached).t_data).t_choice.t_heap.t_xmin;
            pg_sys::ReleaseSysCache(cached);
            writer
        };
        let is_cached = |_: &Relation, row: Row| row.raw_inserter() == writer;
        !xact::is_own(writer) && !FUNCTIONS.of(function).any(self, is_cached)
    }
}
