//! Joins a declared membership to the columns of its table, and records the writes to that table.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cloudsync_crdt::{Bucket, Control, Image, MembershipId, RecheckReason, RowBuckets, TableId};
use cloudsync_error::{Error, Result};
use cloudsync_pg::policy::StoredCondition;
use cloudsync_pg::trigger::Event;
use cloudsync_pg::{
    AttNum, Attribute, Lock, MemoryContext, Oid, Relation, Row, ScanSnapshot, TableScan,
};

use super::{buckets, recheck};
use crate::access::image::ImageShape;
use crate::access::scope::{ScopeColumn, ScopeHasher};
use crate::cache::{self, Cache};
use crate::catalog::{Catalog, Membership, Slot};
use crate::log::{self, Log};
use crate::table::Layout;

pub struct BoundMembership {
    pub declared: Membership,
    pub condition: StoredCondition,
    /// The one that has the scope's value.
    pub column: Attribute,
    /// That column and those that the condition reads, numbered in their order.
    pub image: ImageShape,
    /// The columns that give its entries their buckets. Each slot is an index into those.
    pub bucketed_by: Vec<ScopeColumn>,
    /// The further columns whose change causes a recheck.
    watched: Vec<AttNum>,
    hasher: ScopeHasher,
}

#[derive(Default)]
struct Bound {
    by_id: BTreeMap<MembershipId, Rc<BoundMembership>>,
}

impl cache::Contents for Bound {
    fn forget(&mut self, relation: Oid) {
        self.by_id.retain(|_, bound| bound.declared.relation != relation);
    }
}

thread_local! {
    static BOUND: Cache<Bound> = Cache::default();
}

impl BoundMembership {
    /// `table` is the membership's, and locked.
    pub fn of(declared: &Membership, table: &Relation) -> Result<Rc<Self>> {
        BOUND.with(|cache| {
            cache.get_or_build(
                |all| all.by_id.get(&declared.id).filter(|it| it.declared == *declared).cloned(),
                || Self::build(declared, table).map(Rc::new).ok_or_else(|| broken(declared, table)),
                |all, bound| drop(all.by_id.insert(declared.id, bound)),
            )
        })
    }

    fn build(declared: &Membership, table: &Relation) -> Option<Self> {
        let condition = StoredCondition::find(table, &declared.policy_name())?;
        if !has_only_plain_columns(table, &condition) {
            return None;
        }
        let attributes = table.attributes();
        let attribute = |number: &AttNum| attributes.iter().find(|it| it.number == *number);
        let column = attribute(condition.listed.first()?)?.clone();
        let read: BTreeSet<_> = condition.reads.iter().copied().collect();
        let in_image =
            attributes.iter().filter(|it| it.number == column.number || read.contains(&it.number));

        // A hash that depends on a library or on labels could go out of date unseen.
        let lasting_hashers = read.iter().filter_map(attribute).filter_map(|it| {
            let hasher = ScopeHasher::new(it.type_id, it.collation)?;
            hasher.fingerprint().is_none().then_some((it.number, hasher))
        });
        let bucketed_by = buckets::OF_VALUES.into_iter().zip(lasting_hashers);
        let bucketed_by = bucketed_by.map(|(place, (number, hasher))| ScopeColumn {
            slot: place as Slot,
            number,
            hasher,
        });
        let mut watched = condition.listed.clone();
        if declared.watches_all_columns {
            watched = attributes.iter().filter(|it| !it.is_generated).map(|it| it.number).collect();
        }
        Some(Self {
            declared: declared.clone(),
            image: ImageShape::new((1..).zip(in_image)),
            bucketed_by: bucketed_by.collect(),
            watched,
            hasher: ScopeHasher::new(column.type_id, column.collation)?,
            column,
            condition,
        })
    }

    fn buckets(&self, notices: TableId, row: Row, memory: &MemoryContext) -> RowBuckets {
        let id = self.declared.id;
        let mut buckets = RowBuckets::default();
        buckets[buckets::OF_AUDIENCE] = Some(buckets::of_membership(notices, id));
        for column in &self.bucketed_by {
            let hash = column.hasher.hash(row.get(column.number), memory);
            buckets[usize::from(column.slot)] = Some(buckets::of_value(notices, id, hash));
        }
        buckets
    }

    fn recheck(&self, catalog: &Catalog, row: Row, withdraws: bool) -> Result<()> {
        let value = row.get(self.column.number);
        if value.is_null() {
            return Ok(());
        }
        let memory = MemoryContext::new();
        let hash = self.hasher.hash(value, &memory);
        let mut boundaries = Vec::new();
        for (table, place, _) in catalog.scopes_named(&self.declared.scope) {
            boundaries.extend(log::split_points_of_bucket(place, Bucket::new(table.id, hash))?);
        }
        let notices = catalog.notices_table().id;
        let image = self.image.pack(row, &memory);
        let reason =
            RecheckReason::Membership { id: self.declared.id, image: Image(&image), withdraws };
        recheck::put(notices, reason, self.buckets(notices, row, &memory), boundaries)
    }

    fn record_update(&self, catalog: &Catalog, old: Row, new: Row) -> Result<()> {
        let is_another = self.image.differs(old, new);
        if is_another || self.watched.iter().any(|&number| !old.same_value(new, number)) {
            self.recheck(catalog, old, true)?;
        }
        // Otherwise the replay after the withdrawal is the very one that the new row needs.
        if is_another {
            self.recheck(catalog, new, false)?;
        }
        Ok(())
    }

    fn record_delete(&self, catalog: &Catalog, table: &Relation, old: Row) -> Result<()> {
        self.recheck(catalog, old, true)?;
        let Some(layout) = Layout::of(table)?.filter(|it| it.table.is_tracked()) else {
            return Ok(());
        };
        let memory = MemoryContext::new();
        let notices = catalog.notices_table().id;
        let image = self.image.pack(old, &memory);
        let row = layout.key_of(old, &memory).log_key;
        let membership = self.declared.id;
        let control =
            Control::MembershipDelete { membership, image: Image(&image), row: row.as_bytes() };
        let mut buckets = self.buckets(notices, old, &memory);
        buckets[buckets::OF_KIND] = Some(buckets::of_membership_deletes(notices));
        let key = recheck::key_of_membership(notices, membership, &control.pack());
        Log::open()?.put_control_entry(&key, &control, buckets)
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

/// The work of the triggers on a table that has memberships.
pub fn record_event(table: &Relation, event: &Event) -> Result<()> {
    let catalog = &*Catalog::cached()?;
    for declared in catalog.memberships().filter(|it| it.relation == table.id()) {
        let membership = BoundMembership::of(declared, table)?;
        match *event {
            Event::AfterInsert { new } => membership.recheck(catalog, new, false)?,
            Event::AfterUpdate { old, new } => membership.record_update(catalog, old, new)?,
            Event::AfterDelete { old } => membership.record_delete(catalog, table, old)?,
            Event::BeforeTruncate => {
                let mut scan = TableScan::new(table, ScanSnapshot::Latest);
                while let Some(row) = scan.next_row() {
                    membership.record_delete(catalog, table, row)?;
                }
            }
            Event::InsteadOfInsert { .. } | Event::Other => {}
        }
    }
    Ok(())
}
