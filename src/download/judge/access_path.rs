//! Chooses a call's access path through the log: by the reader's scope values if that is sure to meet all
//! that they may see and is worth it, and otherwise the plain walk.

use cloudsync_crdt::{Bucket, TableId};
use cloudsync_error::Result;
use cloudsync_pg::policy::Rule;

use super::freshness::Halt;
use super::reader::Reader;
use super::recipient::Recipient;
use crate::access::record::buckets;
use crate::access::scope::{self, Confinement};
use crate::access::visibility::Visibility;
use crate::catalog::Membership;
use crate::device::User;
use crate::download::scan::bucket_merge::ScopeBucket;
use crate::download::scan::entries::{AccessPath, Span};
use crate::log::Part;
use crate::log::{BucketList, LogScan, Stepping};

/// The plain walk passes about this many entries in the time of one probe.
const ENTRIES_PER_PROBE: u64 = 8;
/// Probes may take this share of a call's budget, so that the rest always gets it further.
const BUDGET_PER_PROBE: u64 = 4;
/// Bounds the memory of a call that has no budget.
const MAX_PROBES: u64 = 50_000;

/// How many probes a call can afford, and how many its span is long enough to repay.
struct Allowance<'s> {
    spent: u64,
    most: u64,
    /// The entries that probes would spare the call. They are counted only as far as is needed.
    bucketed: LogScan<'s>,
    counted: u64,
}

impl Allowance<'_> {
    fn covers(&mut self, probes: u64) -> bool {
        let total = self.spent + probes;
        while total <= self.most && self.counted < total * ENTRIES_PER_PROBE {
            if self.bucketed.next_position().is_none() {
                return false;
            }
            self.counted += 1;
        }
        total <= self.most
    }

    fn spend(&mut self, probes: u64) -> bool {
        let is_covered = self.covers(probes);
        self.spent += probes;
        is_covered
    }
}

/// What the user may see of a table with scopes.
enum Reach {
    /// At most the rows in these buckets.
    Buckets(Vec<ScopeBucket>),
    Anything,
}

/// The path for `span`, in a call that may scan `budget` changes. Choose it before judging any row.
pub fn choose<'s>(
    reader: &mut Reader<'s>,
    span: Span,
    budget: u64,
) -> Result<AccessPath<'s>, Halt> {
    let snapshot = reader.log_snapshot;
    let Some((buckets, probes)) = buckets_to_read(reader, span, budget)? else {
        return Ok(AccessPath::plain(snapshot));
    };
    let mut path = AccessPath::by_buckets(snapshot, &buckets, span, budget)?;
    path.probes = probes;
    Ok(path)
}

/// Also returns how many probes they take. `None` stands for the plain walk.
fn buckets_to_read(
    reader: &mut Reader,
    span: Span,
    budget: u64,
) -> Result<Option<(Vec<ScopeBucket>, u64)>, Halt> {
    let catalog = reader.catalog;
    let snapshot = reader.log_snapshot;
    let tables: Vec<_> = catalog.synced().filter(|table| !table.scopes.is_empty()).collect();
    if tables.is_empty() {
        return Ok(None);
    }
    let bucketed =
        LogScan::of_part(snapshot, Part::Bucketed, span.from..=span.end(), Stepping::Short)?;
    let most = MAX_PROBES.min(budget / BUDGET_PER_PROBE);
    let mut allowance = Allowance { spent: 0, most, bucketed, counted: 0 };
    // The log is bucketed by the scopes that the snapshot sees, which the catalog must therefore have.
    if !allowance.covers(most.min(tables.len() as u64).max(1))
        || !catalog.is_as_seen_by(snapshot)?
    {
        return Ok(None);
    }

    let mut buckets = buckets_of_device(reader);
    if !allowance.spend(buckets.len() as u64) {
        return Ok(None);
    }
    // These two are not charged, so that a database without catch-ups has the same windows.
    if let Some(&device) = reader.recipient.device() {
        let audiences = [Some(device), None];
        buckets.extend(audiences.map(|it| (buckets::OF_AUDIENCE, buckets::of_catch_ups(it))));
    }
    let mut read_whole = Vec::new();
    for table in &tables {
        let max_values = most - allowance.spent;
        match unless_too_old(reader, |reader| confine_table(reader, table.id, max_values))? {
            Some(Reach::Buckets(own)) if allowance.spend(own.len() as u64) => buckets.extend(own),
            Some(Reach::Anything) => read_whole.push(table.id),
            _ => return Ok(None),
        }
    }
    if read_whole.len() == tables.len() {
        return Ok(None);
    }
    for membership in catalog.memberships() {
        let max_values = most - allowance.spent;
        match unless_too_old(reader, |reader| confine_membership(reader, membership, max_values))? {
            Some(own) if allowance.spend(own.len() as u64) => buckets.extend(own),
            _ => return Ok(None),
        }
    }
    for table in read_whole {
        for bucket in BucketList::new(snapshot, table)? {
            // One probe has found the bucket, and another will read it.
            if !allowance.spend(2) {
                return Ok(None);
            }
            buckets.push((0, bucket));
        }
    }
    Ok(Some((buckets, allowance.spent)))
}

/// Those of its own control entries, and of the rechecks that an owner may have ordered for it.
fn buckets_of_device(reader: &Reader) -> Vec<ScopeBucket> {
    let mut own = Vec::new();
    if let Recipient::WithNotices { device, notices } = reader.recipient {
        own.push((0, device.bucket(notices)));
    }
    if reader.recipient.device().is_some() && reader.catalog.tracked().next().is_some() {
        let notices = reader.catalog.notices_table().id;
        let user = User::current();
        let subjects = user.names().map(Some).chain([None]);
        own.extend(subjects.map(|it| (buckets::OF_AUDIENCE, buckets::of_orders(notices, it))));
    }
    own
}

/// `None` if the snapshot is too old to tell. That need not stop the plain walk, which may never
/// come to this table.
fn unless_too_old<T>(
    reader: &mut Reader,
    confine: impl FnOnce(&mut Reader) -> Result<T, Halt>,
) -> Result<Option<T>, Halt> {
    reader.unless_it_waits(|reader| match confine(reader) {
        Err(Halt::StaleSnapshot) => Ok(None),
        reach => reach.map(Some),
    })
}

fn confine_table(reader: &mut Reader, id: TableId, max_values: u64) -> Result<Reach, Halt> {
    let Some((root, layout)) = reader.lock_layout(id)?.filter(|_| reader.name_of(id).is_some())
    else {
        return Ok(Reach::Buckets(Vec::new()));
    };
    if !Visibility::may_read_key(&root, &layout) {
        if reader.freshness.has_changed(&root, None) {
            return Err(Halt::StaleSnapshot);
        }
        reader.warn_of_missing_privileges(&layout, None);
        return Ok(Reach::Buckets(Vec::new()));
    }
    let confinement = scope::confine(
        &root,
        Rule::Policies,
        &layout.scopes,
        reader.policy_snapshot,
        max_values as usize,
    )?;
    let Confinement::Values(values, dependencies) = confinement else {
        return Ok(Reach::Anything);
    };
    if reader.freshness.has_changed(&root, Some(&dependencies)) {
        return Err(Halt::StaleSnapshot);
    }
    let mut buckets = Vec::new();
    for (slot, hash) in values {
        let scope = layout.scopes.iter().position(|scope| scope.slot == slot);
        buckets.push((scope.expect("the values are of these scopes"), Bucket::new(id, hash)));
    }
    Ok(Reach::Buckets(buckets))
}

/// The buckets that have every entry of a membership whose condition holds for the user.
fn confine_membership(
    reader: &mut Reader,
    declared: &Membership,
    max_values: u64,
) -> Result<Vec<ScopeBucket>, Halt> {
    let Some((table, bound)) = reader.lock_membership(declared)? else { return Ok(Vec::new()) };
    let notices = reader.catalog.notices_table().id;
    let rule = Rule::Condition(&bound.condition);
    let confinement = scope::confine(
        &table,
        rule,
        &bound.bucketed_by,
        reader.policy_snapshot,
        max_values as usize,
    )?;
    let Confinement::Values(values, dependencies) = confinement else {
        return Ok(vec![(buckets::OF_AUDIENCE, buckets::of_membership(notices, declared.id))]);
    };
    if reader.freshness.has_changed(&table, Some(&dependencies)) {
        return Err(Halt::StaleSnapshot);
    }
    let bucket =
        |(place, hash)| (usize::from(place), buckets::of_value(notices, declared.id, hash));
    Ok(values.into_iter().map(bucket).collect())
}
