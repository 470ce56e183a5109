//! Chooses a call's access path through the log: by the reader's scope values if that is sure to meet all
//! that they may see and is worth it, and otherwise the plain walk.

use std::collections::BTreeSet;

use cloudsync_crdt::TableId;
use cloudsync_error::{Result, required};
use cloudsync_pg::Relation;
use cloudsync_pg::policy::Rule;

use super::freshness::Halt;
use super::reader::Reader;
use super::recipient::Recipient;
use crate::access::control::buckets;
use crate::access::question::Questions;
use crate::access::scope::{self, Confinement};
use crate::access::visibility::Visibility;
use crate::device::User;
use crate::download::scan::bucket_merge::ScopeBucket;
use crate::download::scan::entries::{AccessPath, BUDGET_PER_PROBE, Span};
use crate::log::Part;
use crate::log::{BucketList, LogScan, Stepping};
use crate::table::Layout;

/// The plain walk passes about this many entries in the time of one probe.
const ENTRIES_PER_PROBE: u64 = 8;
/// However small its budget, a call may make so many probes. They are for the user's own values, and the
/// plain walk would cost many calls more.
const MIN_PROBES: u64 = 10_000;
/// Bounds the memory of a call that has no budget.
const MAX_PROBES: u64 = 50_000;

pub fn most_probes(budget: u64) -> u64 {
    (budget / BUDGET_PER_PROBE).clamp(MIN_PROBES, MAX_PROBES)
}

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

/// Which rows a path must meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those under the answers in the device's record. A replay brings any others.
    Recorded,
    /// Those, and all others that the user may see.
    Visible,
}

/// How many buckets a table may have read, and the call's budget.
type Limits = (usize, u64);

/// The buckets to read of one table. `None` stands for all.
type TableBuckets = Option<Vec<ScopeBucket>>;

/// The path for `span`, in a call that may scan `budget` changes. Choose it before judging any row.
pub fn choose<'s>(
    reader: &mut Reader<'s>,
    span: Span,
    budget: u64,
) -> Result<AccessPath<'s>, Halt> {
    choose_for(reader, span, budget, Reach::Recorded, None)
}

/// The same for a replay, which may need `only` some tables and then no control entry.
pub fn choose_for<'s>(
    reader: &mut Reader<'s>,
    span: Span,
    budget: u64,
    reach: Reach,
    only: Option<&BTreeSet<TableId>>,
) -> Result<AccessPath<'s>, Halt> {
    let snapshot = reader.log_snapshot;
    let Some((buckets, probes)) = buckets_to_read(reader, span, budget, reach, only)? else {
        return Ok(AccessPath::plain(snapshot));
    };
    let mut path = AccessPath::by_buckets(snapshot, &buckets, span, budget)?;
    path.probes = probes.min(budget / BUDGET_PER_PROBE);
    Ok(path)
}

/// Also returns how many probes they take. `None` stands for the plain walk.
pub fn buckets_to_read(
    reader: &mut Reader,
    span: Span,
    budget: u64,
    reach: Reach,
    only: Option<&BTreeSet<TableId>>,
) -> Result<Option<(Vec<ScopeBucket>, u64)>, Halt> {
    let catalog = reader.catalog;
    let snapshot = reader.log_snapshot;
    let tables: Vec<_> = catalog.synced().filter(|table| !table.scopes.is_empty()).collect();
    if tables.is_empty() {
        return Ok(None);
    }
    let bucketed =
        LogScan::of_part(snapshot, Part::Bucketed, span.from..=span.end(), Stepping::Short)?;
    let most = most_probes(budget);
    let mut allowance = Allowance { spent: 0, most, bucketed, counted: 0 };
    // The log is bucketed by the scopes that the snapshot sees, which the catalog must therefore have.
    if !allowance.covers(tables.len() as u64) || !catalog.is_as_seen_by(snapshot)? {
        return Ok(None);
    }

    // These are not charged, so that a device has the same windows as any other reader.
    let mut buckets = if only.is_none() { buckets_of_device(reader) } else { Vec::new() };
    let mut read_whole = Vec::new();
    for table in tables.iter().filter(|table| only.is_none_or(|ids| ids.contains(&table.id))) {
        let limits = ((most - allowance.spent) as usize, budget);
        match unless_too_old(reader, |reader| buckets_of_table(reader, table.id, limits, reach))? {
            Some(Some(own)) if allowance.spend(own.len() as u64) => buckets.extend(own),
            Some(None) => read_whole.push(table.id),
            _ => return Ok(None),
        }
    }
    if read_whole.len() == tables.len() {
        return Ok(None);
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

/// Those of its own control entries, and of the rechecks that may be for it.
fn buckets_of_device(reader: &Reader) -> Vec<ScopeBucket> {
    let Some(&device) = reader.recipient.device() else { return Vec::new() };
    let notices = reader.catalog.notices_table().id;
    let mut audiences = Vec::from([Some(device), None].map(buckets::of_device));
    let user = User::current();
    audiences
        .extend(user.names().map(Some).chain([None]).map(|it| buckets::of_orders(notices, it)));
    let mut own = Vec::from_iter(audiences.into_iter().map(|it| (buckets::OF_AUDIENCE, it)));
    if let Recipient::WithNotices { .. } = reader.recipient {
        own.push((0, device.bucket(notices)));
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

fn buckets_of_table(
    reader: &mut Reader,
    id: TableId,
    limits: Limits,
    reach: Reach,
) -> Result<TableBuckets, Halt> {
    let Some((root, layout)) = reader.lock_layout(id)?.filter(|_| reader.name_of(id).is_some())
    else {
        return Ok(Some(Vec::new()));
    };
    // This notes that the table is passed over, should the user get to read it again.
    let questions = reader.questions_of(id)?;
    if !Visibility::may_read_key(&root, &layout) {
        if reader.freshness.has_changed(&root, None) {
            return Err(Halt::StaleSnapshot);
        }
        reader.warn_of_missing_privileges(&layout, None);
        return Ok(Some(Vec::new()));
    }
    if layout.table.is_unfiled {
        return Ok(None);
    }
    let Some(questions) = questions.filter(|it| it.branches.is_some()) else {
        return confine(reader, &root, &layout, Rule::Policies, limits);
    };
    let mut parts = vec![under_record(reader, &questions, limits)?];
    if parts[0].is_some()
        && (reach == Reach::Visible || !required(reader.findings())?.gains_need_replay)
    {
        parts.push(confine(reader, &root, &layout, Rule::Policies, limits)?);
    }
    Ok(union(parts))
}

fn union(parts: Vec<TableBuckets>) -> TableBuckets {
    let all = parts.into_iter().collect::<Option<Vec<_>>>()?;
    Some(Vec::from_iter(BTreeSet::from_iter(all.into_iter().flatten())))
}

/// The buckets that have every row which passes the rule.
fn confine(
    reader: &mut Reader,
    root: &Relation,
    layout: &Layout,
    rule: Rule,
    limits: Limits,
) -> Result<TableBuckets, Halt> {
    let confinement = scope::confine(root, rule, &layout.scopes, &reader.memo, limits)?;
    let Confinement::Values(values, dependencies) = confinement else { return Ok(None) };
    if reader.freshness.has_changed(root, Some(&dependencies)) {
        return Err(Halt::StaleSnapshot);
    }
    Ok(Some(layout.buckets_of_values(values)))
}

/// The buckets that have every row which the device may hold, whatever the policies answer now.
fn under_record(
    reader: &mut Reader,
    table: &Questions,
    limits @ (most, _): Limits,
) -> Result<TableBuckets, Halt> {
    let (layout, snapshot) = (&table.layout, reader.policy_snapshot);
    let under =
        |anchor: Option<_>| anchor.and_then(|(column, hash)| layout.buckets_under(column, hash));
    let mut unanchored = Vec::from_iter(table.plain_branches());
    let findings = required(reader.findings())?;
    let lost = findings.lost_anchors.get(&layout.table.id).into_iter().flatten();
    let mut parts = Vec::from_iter(lost.map(|&anchor| under(anchor)));
    for question in &table.all {
        let column = question.anchor.as_ref().and_then(|anchor| anchor.column);
        let column = column.filter(|&column| layout.buckets_under(column, 0).is_some());
        let room = if column.is_some() { most.saturating_sub(parts.len()) } else { 0 };
        match findings.record.answers.anchors(question.id, room, snapshot)? {
            Some(hashes) => {
                parts.extend(hashes.into_iter().map(|hash| under(column.zip(Some(hash)))))
            }
            None => unanchored.push(question.branch),
        }
    }
    for branch in unanchored {
        let rule = required(table.branches.as_ref())?.conditions(branch);
        parts.push(confine(reader, &table.root, layout, rule, limits)?);
    }
    Ok(union(parts).filter(|buckets| buckets.len() <= most))
}
