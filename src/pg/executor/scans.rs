//! Notes the sequential scans of the queries that some work starts, in functions too.

use std::cell::RefCell;

use pgrx::pg_sys::{self, NodeTag, PlanState};

use super::index_keys::{self, IndexKey};
use crate::pg::lookup;
use crate::pg::memory::Arena;
use crate::pg::relation::{Lock, Relation};
use crate::pg::settings;

#[derive(Debug, PartialEq, Eq)]
pub struct SeqScan {
    /// As SQL. A partition goes by its root's name.
    pub table: String,
    /// The keys of an index that could replace the scan, as SQL. Empty if there is none to add.
    pub index: Vec<String>,
}

thread_local! {
    static OBSERVED: RefCell<Option<Vec<SeqScan>>> = const { RefCell::new(None) };
}

/// Runs `work`, and adds each different scan to `scans`.
pub fn observe<R>(scans: &mut Vec<SeqScan>, work: impl FnOnce() -> R) -> R {
    /// Ends the observation after an error too.
    struct Outer(Option<Vec<SeqScan>>);
    impl Drop for Outer {
        fn drop(&mut self) {
            OBSERVED.set(self.0.take());
        }
    }
    let _outer = Outer(OBSERVED.replace(Some(std::mem::take(scans))));
    let result = work();
    *scans = OBSERVED.take().unwrap_or_default();
    result
}

#[inline]
pub fn is_observing() -> bool {
    OBSERVED.with_borrow(Option::is_some)
}

pub fn note(query: &super::StartedQuery) {
    if !is_observing() {
        return;
    }
    let nodes: &[_] = &query.nodes().iter().map(|node| node.raw).collect::<Vec<_>>();
    // With this path every name that needs a schema is printed with it.
    let found = settings::with(&[settings::SAFE_SEARCH_PATH], || {
        // SAFETY: the query has been started. A node is cast by its tag, and a scan has its table open.
        Arena::new().enter(|| unsafe {
            let scans = nodes.iter().filter(|&&node| (*node).type_ == NodeTag::T_SeqScanState);
            let describe = |&node: &*mut PlanState| {
                let id = (*(*node.cast::<pg_sys::ScanState>()).ss_currentRelation).rd_id;
                let table = Relation::open(id, Lock::Read);
                let takes_index = id.to_u32() >= pg_sys::FirstNormalObjectId
                    && matches!(
                        table.class().relkind as u8,
                        pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW
                    );
                let keys = index_keys::of_scan(node, &table, nodes);
                let is_needed = takes_index && !index_keys::is_indexed(&table, &keys);
                let to_sql = |key: &IndexKey| key.to_sql(&table);
                SeqScan {
                    table: lookup::sql_name(lookup::partition_root(id)),
                    index: if is_needed { keys.iter().map(to_sql).collect() } else { Vec::new() },
                }
            };
            scans.map(describe).collect::<Vec<_>>()
        })
    });
    OBSERVED.with_borrow_mut(|observed| {
        let Some(observed) = observed else { return };
        for scan in found {
            if !observed.contains(&scan) {
                observed.push(scan);
            }
        }
    });
}
