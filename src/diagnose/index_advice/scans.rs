//! Notes the sequential scans of the queries that some work starts. The executor hook shows it each
//! query, so it also sees those that run inside functions.

use std::cell::RefCell;

use cloudsync_pg::executor::StartedQuery;
use cloudsync_pg::executor::operator::NodeState;
use cloudsync_pg::executor::plan::Plan;
use cloudsync_pg::{Lock, MemoryContext, Oid, Relation, lookup, settings};

use super::keys;

#[derive(Debug, PartialEq, Eq)]
pub struct SeqScan {
    /// The table's name as SQL. A partition goes by the name of its root.
    pub table: String,
    /// The keys of an index that could replace the scan, as SQL. It is empty if there is none to
    /// add.
    pub index: Vec<String>,
}

/// What some queries have done, each thing once.
#[derive(Default)]
pub struct Observed {
    pub scans: Vec<SeqScan>,
}

thread_local! {
    /// What has been noted so far, while [`observe`] runs.
    static OBSERVED: RefCell<Option<Observed>> = const { RefCell::new(None) };
}

/// Runs `work`, and adds what its queries do to `observed`.
pub fn observe<R>(observed: &mut Observed, work: impl FnOnce() -> R) -> R {
    /// Puts back what was there before, so that an error ends the observation too.
    struct Restore(Option<Observed>);
    impl Drop for Restore {
        fn drop(&mut self) {
            OBSERVED.set(self.0.take());
        }
    }
    let _restore = Restore(OBSERVED.replace(Some(std::mem::take(observed))));
    let result = work();
    *observed = OBSERVED.take().unwrap_or_default();
    result
}

#[inline]
pub fn is_observing() -> bool {
    OBSERVED.with_borrow(Option::is_some)
}

/// Notes the query's sequential scans, if it was started under [`observe`].
pub fn note_scans(query: &StartedQuery) {
    if !is_observing() {
        return;
    }
    // Under this path every name that needs a schema is printed with it.
    let found = settings::with_safe_search_path(|| scans_of(query));
    OBSERVED.with_borrow_mut(|observed| {
        let Some(observed) = observed else { return };
        for scan in found {
            if !observed.scans.contains(&scan) {
                observed.scans.push(scan);
            }
        }
    });
}

fn scans_of(query: &StartedQuery) -> Vec<SeqScan> {
    let all_plans: Vec<Plan> = query.nodes().iter().map(|node| node.plan()).collect();
    let mut scans = Vec::new();
    for node in query.nodes() {
        if let NodeState::SeqScan { table } = node.state() {
            scans.push(describe(node.plan(), table, &all_plans));
        }
    }
    scans
}

fn describe(scan: Plan, table_id: Oid, all_plans: &[Plan]) -> SeqScan {
    let table = Relation::open(table_id, Lock::AccessShare);
    let memory = MemoryContext::new();
    let keys = keys::of_scan(scan, &table, all_plans, &memory);
    let mut index = Vec::new();
    if table.accepts_indexes() && !keys::are_indexed(&table, &keys, &memory) {
        index.extend(keys.iter().map(keys::IndexKey::to_sql));
    }
    SeqScan { table: lookup::sql_name(lookup::partition_root(table_id)), index }
}
