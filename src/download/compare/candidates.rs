//! Finds the arguments that a sweep asks a question about, in an order that a later call can take up.
//!
//! They come from the cheapest source that is sure to have every true answer under which a row lies. Each is
//! a row's own, so a policy's functions are handed no value that a SELECT would not hand them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::ControlFlow;

use cloudsync_crdt::{Bucket, Image, LogKey, Position, is_alive};
use cloudsync_error::{Result, required};
use cloudsync_pg::{
    Compare, IndexScan, Lock, MemoryContext, Oid, Relation, ScanSnapshot, Snapshot, TypedDatum,
};

use crate::access::question::{List, Question, Questions};
use crate::access::scope::{self, Confinement};
use crate::device::record::Stage;
use crate::download::judge::freshness::Halt;
use crate::download::judge::reader::Reader;
use crate::download::scan::bucket_merge::ScopeBucket;
use crate::log::{self, BucketScan, EntryFetch, Scanned, StoredEntry};
use crate::table::{Layout, Located, RowFinder};

const MAX_BUCKETS: usize = 100_000;

pub struct Candidate {
    pub arguments: Vec<u8>,
    /// A row that has them and meets the branch's conditions.
    pub row: Option<LogKey>,
}

/// Takes each step of a source: the place after it, and the work of finding what is there.
pub type Visit<'v> = &'v mut dyn FnMut(
    Vec<u8>,
    &mut dyn FnMut() -> Result<Option<Candidate>>,
) -> Result<ControlFlow<()>>;

/// Each with the only arguments that are to be looked for in it, if those are known.
type Buckets = BTreeMap<ScopeBucket, Option<BTreeSet<Vec<u8>>>>;

pub enum Source {
    /// The rows in these.
    Buckets(Buckets),
    /// The distinct values of its only argument, by an index of each leaf, in the order of their oids.
    Index(Vec<(Relation, Oid)>),
    Rows,
}

impl Source {
    /// `budget` bounds what finding a source may cost.
    pub fn of(
        (table, question): (&Questions, &Question),
        list: Option<List>,
        budget: u64,
        reader: &mut Reader,
    ) -> Result<Self, Halt> {
        reader.unless_it_waits(|reader| {
            let leaves = table.root.leaves(Lock::AccessShare);
            if leaves.iter().any(|leaf| reader.log_snapshot.predates_rewrite_of(leaf))
                || !reader.catalog.is_as_seen_by(reader.log_snapshot)?
            {
                return Err(Halt::StaleSnapshot);
            }
            if let Some(list) = list
                && let Some(buckets) = buckets_of_unrecorded(list, (table, question), reader)?
            {
                return Ok(Self::Buckets(buckets));
            }
            let rule = required(table.branches.as_ref())?.whole(question.branch);
            let (scopes, limits) = (table.layout.filed_scopes(), (MAX_BUCKETS, budget));
            let confinement = scope::confine(&table.root, rule, scopes, &reader.memo, limits)?;
            if let Confinement::Values(values, dependencies) = confinement {
                if reader.freshness.has_changed(&table.root, Some(&dependencies)) {
                    return Err(Halt::StaleSnapshot);
                }
                let buckets = table.layout.buckets_of_values(values).into_iter();
                return Ok(Self::Buckets(buckets.map(|bucket| (bucket, None)).collect()));
            }
            // A SELECT would not hand the question a value of a row that fails the conditions.
            if table.has_conditions(question.branch) {
                return Ok(Self::Rows);
            }
            Ok(indexes_for(question, leaves)?.map_or(Self::Rows, Self::Index))
        })
    }

    pub fn stage(&self) -> Stage {
        match self {
            Self::Buckets(_) => Stage::Buckets,
            Self::Index(_) => Stage::Index,
            Self::Rows => Stage::Rows,
        }
    }

    /// `after` is a place that it has given, or empty. The snapshots are those for the log and for policies.
    pub fn visit(
        &self,
        asked: (&Questions, &Question),
        after: &[u8],
        snapshots: [&Snapshot; 2],
        visit: Visit,
    ) -> Result<()> {
        match self {
            Self::Buckets(buckets) => {
                visit_buckets(buckets, &mut Rows::new(asked, snapshots)?, after, visit)
            }
            Self::Index(leaves) => visit_values(leaves, asked.1, after, snapshots[0], visit),
            Self::Rows => {
                let mut rows = Rows::new(asked, snapshots)?;
                let (start, end) = LogKey::table_bounds(asked.0.layout.table.id);
                let start = LogKey::from_bytes(after.max(start.as_bytes()));
                let mut last = Vec::new();
                log::visit_between(snapshots[0], (start, end), |stored| {
                    if stored.log_key == last {
                        return Ok(ControlFlow::Continue(()));
                    }
                    last = stored.log_key.to_vec();
                    visit(last.clone(), &mut || rows.candidate_in(stored))
                })
            }
        }
    }
}

/// `None` if the log is not filed by the question's anchor.
fn buckets_of_unrecorded(
    list: List,
    (table, question): (&Questions, &Question),
    reader: &mut Reader,
) -> Result<Option<Buckets>> {
    let (column, snapshot) =
        (question.anchor.as_ref().and_then(|it| it.column), reader.policy_snapshot);
    let mut buckets = Buckets::new();
    for arguments in list.arguments {
        if required(reader.findings())?.recorded(question, &arguments, snapshot)?.is_some() {
            continue;
        }
        let hash = question.hash_of_anchor(&arguments)?;
        let Some(own) = column.and_then(|it| table.layout.buckets_under(it, hash)) else {
            return Ok(None);
        };
        for bucket in own {
            buckets.entry(bucket).or_default().get_or_insert_default().insert(arguments.clone());
        }
    }
    Ok(Some(buckets))
}

/// Reads the arguments of the rows that entries are about.
struct Rows<'a> {
    table: &'a Questions,
    question: &'a Question,
    finder: RowFinder<'a>,
    snapshots: [&'a Snapshot; 2],
    memory: MemoryContext,
}

impl<'a> Rows<'a> {
    fn new(
        (table, question): (&'a Questions, &'a Question),
        snapshots: [&'a Snapshot; 2],
    ) -> Result<Self> {
        let finder =
            RowFinder::new(&table.root, Lock::AccessShare, ScanSnapshot::Of(snapshots[0]))?;
        Ok(Self { table, question, finder, snapshots, memory: MemoryContext::new() })
    }

    fn candidate_in(&mut self, stored: &StoredEntry) -> Result<Option<Candidate>> {
        let Self { table, question, finder, snapshots, memory } = self;
        if !is_alive(stored.entry.cl) || stored.entry.control.is_some() {
            return Ok(None);
        }
        memory.reset();
        let key = required(LogKey::split(stored.log_key)?.1.or(stored.entry.spelling))?;
        let parts = || table.layout.decode_key(key, memory).map(Some);
        let Some(found) = finder.by_log_key(stored.log_key, stored.entry.hint, memory, parts)?
        else {
            return Ok(None);
        };
        if !table.row_meets_conditions(question.branch, found, snapshots[1])? {
            return Ok(None);
        }
        let mut arguments = Vec::new();
        question.arguments_of(found, &mut arguments, memory);
        Ok(Some(Candidate { arguments, row: Some(LogKey::from_bytes(stored.log_key)) }))
    }
}

/// A place is a scope, a bucket and a position, which sort as their bytes do.
fn visit_buckets(buckets: &Buckets, rows: &mut Rows, after: &[u8], visit: Visit) -> Result<()> {
    const BATCH: usize = 64;
    let place_of = |(scope, Bucket(bucket)): ScopeBucket, Position(position)| {
        [&[scope as u8][..], &bucket.to_be_bytes(), &position.to_be_bytes()].concat()
    };
    let snapshot = rows.snapshots[0];
    let mut entries = EntryFetch::new(snapshot)?;
    let mut pointers = VecDeque::new();
    'buckets: for (&bucket, sought) in
        buckets.iter().filter(|it| *place_of(*it.0, Position(i64::MAX)) > *after)
    {
        let mut sought = sought.clone();
        let probe = place_of(bucket, Position(0));
        let mut rest = Some(Position(0));
        if *probe <= *after {
            rest =
                after.last_chunk().map(|&position| Position(i64::from_be_bytes(position)).plus(1));
        } else if visit(probe, &mut || Ok(None))?.is_break() {
            return Ok(());
        }
        let mut scan = BucketScan::new(snapshot, bucket.0)?;
        while let Some(from) = rest {
            rest = scan.read(bucket.1, from..=Position(i64::MAX), BATCH, &mut pointers);
            for pointer in pointers.drain(..) {
                // One that has been rewritten shares its position with its dead self, which is no step.
                if let Scanned::Entry(stored) = entries.fetch(pointer)?
                    && visit(place_of(bucket, pointer.position), &mut || {
                        let is_sought = |it: &Candidate| {
                            sought.as_mut().is_none_or(|all| all.remove(&it.arguments))
                        };
                        Ok(rows.candidate_in(&stored)?.filter(is_sought))
                    })?
                    .is_break()
                {
                    return Ok(());
                }
                if sought.as_ref().is_some_and(BTreeSet::is_empty) {
                    continue 'buckets;
                }
            }
        }
    }
    Ok(())
}

/// `None` unless the question has one argument, and stepping through an index of each leaf finds all
/// its values.
fn indexes_for(
    question: &Question,
    mut leaves: Vec<Relation>,
) -> Result<Option<Vec<(Relation, Oid)>>> {
    let is_usable = |anchor: &&crate::access::question::Anchor| {
        anchor.hasher.has_one_spelling()
            && anchor.hasher.kind() != cloudsync_pg::scalar::Kind::Padded
            && question.arguments.ids().count() == 1
    };
    let Some(anchor) = question.anchor.as_ref().filter(is_usable) else { return Ok(None) };
    leaves.sort_by_key(|leaf| leaf.id().to_u32());
    let mut indexes = Vec::new();
    for leaf in leaves {
        let column = Layout::of_synced(&leaf)?.number_of_root_column(anchor.number);
        let Some(index) = leaf.ascending_index_on(column) else { return Ok(None) };
        indexes.push((leaf, index));
    }
    Ok(Some(indexes))
}

/// A place is a leaf's oid, and then a value in it.
fn visit_values(
    leaves: &[(Relation, Oid)],
    question: &Question,
    after: &[u8],
    snapshot: &Snapshot,
    visit: Visit,
) -> Result<()> {
    let mut memory = MemoryContext::new();
    let mut null = Vec::new();
    question.arguments.pack_into(&mut null, |_| TypedDatum::null(), &memory);
    let mut step = |place: Vec<u8>, arguments: &[u8]| {
        visit(place, &mut || Ok(Some(Candidate { arguments: arguments.to_vec(), row: None })))
    };
    // An index cannot be searched for what lies above its last value.
    if after.is_empty() && step(vec![0; 4], &null)?.is_break() {
        return Ok(());
    }
    let (last_leaf, last_value) = after.split_first_chunk().unwrap_or((&[0; 4], &[]));
    for (relation, index) in leaves {
        let leaf = relation.id().to_u32().to_be_bytes();
        if leaf < *last_leaf {
            continue;
        }
        let layout = &*Layout::of_synced(relation)?;
        let scan = |conditions: &[_]| {
            IndexScan::new(relation, *index, ScanSnapshot::Of(snapshot), conditions)
        };
        let (mut from_start, mut above) = (scan(&[]), scan(&[(0, Compare::Above)]));
        let mut value = if leaf == *last_leaf { last_value.to_vec() } else { Vec::new() };
        loop {
            memory.reset();
            let last =
                question.arguments.decode(Image(&value), &memory)?.and_then(|mut it| it.pop());
            let row = match last {
                Some((_, last)) => above.seek(&[last]).next_row(),
                None => from_start.seek(&[]).next_row(),
            };
            let Some(row) = row else { break };
            question.arguments_of(Located { row, layout, relation }, &mut value, &memory);
            if value == null {
                break;
            }
            if step([&leaf[..], &value].concat(), &value)?.is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}
