//! The tables that list a scope's values for each user.

use cloudsync_error::Result;
use cloudsync_pg::{MemoryContext, Oid, TypedDatum};

use super::write::{announce, lock_part, put};
use super::{Catalog, CatalogChange, ScopeDefinition, TableDefinition};
use crate::store::{MembershipRow, Private};
use crate::typed::Regclass;

pub type MembershipId = i32;

/// Its columns and its condition are in a policy of its table, where PostgreSQL follows DDL for us.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Membership {
    pub id: MembershipId,
    pub relation: Oid,
    pub scope: String,
    /// Whether it was declared with no list of columns.
    pub watches_all_columns: bool,
    /// False for one of release 0.3.0, which told who a write affects. That could be a block list too.
    pub bounds_sweeps: bool,
}

impl Membership {
    pub(super) fn from_row(row: MembershipRow) -> Self {
        let MembershipRow { id, relation, scope, watches_all_columns, bounds_sweeps } = row;
        let (scope, bounds_sweeps) = (scope.to_owned(), bounds_sweeps == Some(true));
        Self { id, relation: relation.0, scope, watches_all_columns, bounds_sweeps }
    }

    pub fn policy_name(&self) -> String {
        format!("cloudsync_membership_{}", self.id)
    }
}

impl Catalog {
    pub fn memberships(&self) -> impl Iterator<Item = &Membership> {
        self.memberships.values()
    }

    pub fn has_same_memberships_as(&self, other: &Self) -> bool {
        self.memberships == other.memberships
    }

    pub fn tracked(&self) -> impl Iterator<Item = &TableDefinition> {
        self.synced().map(|table| &**table).filter(|table| table.is_tracked())
    }

    /// Each column that has this scope, with its table and its place among that table's scopes.
    pub fn scopes_named<'a>(
        &'a self,
        name: &'a str,
    ) -> impl Iterator<Item = (&'a TableDefinition, usize, &'a ScopeDefinition)> {
        self.synced().flat_map(move |table| {
            let scopes = table
                .scopes
                .iter()
                .enumerate()
                .filter(move |(_, it)| it.name == name && !it.is_derived);
            scopes.map(move |(place, scope)| (&**table, place, scope))
        })
    }
}

impl CatalogChange {
    /// For a change that depends on what memberships there are. It takes the
    /// settings' lock, and reads the catalog as it is then.
    pub fn of_access() -> Result<Self> {
        Self::begin()?;
        lock_part(Private::Settings, 0)?;
        Self::begin()
    }

    pub fn put_membership(&mut self, membership: &Membership) -> Result<()> {
        let &Membership { id, relation, ref scope, watches_all_columns, bounds_sweeps } =
            membership;
        let bounds_sweeps = Some(bounds_sweeps);
        let row = MembershipRow {
            id,
            relation: Regclass(relation),
            scope,
            watches_all_columns,
            bounds_sweeps,
        };
        put(TypedDatum::from_i32(id), Some(row), &MemoryContext::new())?;
        self.catalog.memberships.insert(id, membership.clone());
        announce()
    }

    pub fn remove_membership(&mut self, id: MembershipId) -> Result<()> {
        put(TypedDatum::from_i32(id), None::<MembershipRow>, &MemoryContext::new())?;
        self.catalog.memberships.remove(&id);
        announce()
    }
}
