//! Puts watchers between a plan node and whoever calls it, by replacing the node's function.
//!
//! A tap runs for every row, so it sets no jump buffer and allocates nothing. That is sound because
//! an error's `longjmp` crosses only this file's frames, which have no destructors:
//!
//! - The node itself and a feed's filter may raise errors, and only the tap calls them.
//! - The views that a watcher reads raise none, and every other safe wrapper has its own guard.
//! - A watcher's panic is caught, which costs nothing until there is one, and raised as an error.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::{fn_addr_eq, null_mut};

use cloudsync_error::Result;
use pgrx::pg_sys::{self, PlanState, TupleTableSlot};

use super::StartedQuery;
use super::node::PlanNode;
use super::row_size::PassingRow;
use crate::runtime::memory::tie_to_context;
use crate::runtime::report::entry_point;
use crate::runtime::resource_scope;

/// Sees the rows of one feed. An error that it returns ends the query.
pub trait Watcher {
    /// The reader has dealt with the previous row, and asks for another. That row is shown again
    /// only if the feed is read to its end. Elsewhere a rescan may have freed it in the meantime.
    fn before_fetch(&mut self, previous: Option<PassingRow>) -> Result<()>;

    /// The reader is about to get this row.
    fn on_row(&mut self, row: PassingRow) -> Result<()>;

    /// There are no more rows, unless a rescan starts the feed again.
    fn on_end(&mut self);
}

/// The rows that a node returns, or those of them that pass a filter.
pub struct Feed<'q> {
    node: PlanNode<'q>,
    is_read_to_end: bool,
    /// Both are null if there is no filter.
    filter: *mut pg_sys::ExprState,
    filter_context: *mut pg_sys::ExprContext,
}

impl<'q> PlanNode<'q> {
    /// The rows that this node returns.
    pub fn output(self) -> Feed<'q> {
        Feed { node: self, is_read_to_end: false, filter: null_mut(), filter_context: null_mut() }
    }

    /// The rows that this node reads from its outer child. It panics if the node has none.
    pub fn input(self) -> Feed<'q> {
        self.outer().expect("the node has an input").output()
    }
}

impl<'q> Feed<'q> {
    /// # Safety
    /// Once the node's reader has fetched a row, it fetches all the rest before any rescan.
    pub(super) unsafe fn read_to_end(self) -> Self {
        Self { is_read_to_end: true, ..self }
    }

    /// # Safety
    /// Both last for `'q`, and the filter reads the node's rows as its outer tuple.
    pub(super) unsafe fn filtered(
        self,
        filter: *mut pg_sys::ExprState,
        filter_context: *mut pg_sys::ExprContext,
    ) -> Self {
        Self { filter, filter_context, ..self }
    }

    /// # Safety
    /// `row` holds a row of the node. The caller's frames have no destructors.
    #[inline]
    unsafe fn includes(&self, row: *mut TupleTableSlot) -> bool {
        if self.filter.is_null() {
            return true;
        }
        // SAFETY: the caller's promise, and the one made to `filtered`.
        unsafe {
            entry_point(|| {
                (*self.filter_context).ecxt_outertuple = row;
                Ok(pg_sys::ExecQualAndReset(self.filter, self.filter_context))
            })
        }
    }
}

/// The taps of one query, before they are installed.
pub struct Taps<'a, 'q, W> {
    query: &'a StartedQuery<'q>,
    by_node: BTreeMap<*mut PlanState, Tap<'q, W>>,
}

impl<'a, 'q, W: Watcher + 'q> Taps<'a, 'q, W> {
    pub fn new(query: &'a StartedQuery<'q>) -> Self {
        // A watcher is freed after the query has ended, when a destructor must not read its views.
        const { assert!(!std::mem::needs_drop::<W>(), "a watcher has no destructor") };
        Self { query, by_node: BTreeMap::new() }
    }

    /// The watchers of one node are called in the order in which they were added.
    pub fn add(&mut self, feed: Feed<'q>, watcher: W) {
        let mut node = feed.node;
        self.tap_on(node).watchers.push((feed, watcher));
        // A parallel hash join replaces its own function once the query is running, which removes
        // its tap. It reads its outer input before it returns a row, so a tap there can put ours
        // back.
        while node.is_parallel_hash_join() {
            let outer = node.outer().expect("a join has an outer input");
            self.tap_on(outer).link.rearms.push(node.raw);
            node = outer;
        }
    }

    /// Makes the taps work until the query ends. It panics if one of the nodes has a tap already.
    pub fn install(mut self) {
        self.rearm_joins_from_above();
        for (node, tap) in self.by_node {
            // SAFETY: the tap is freed with the query's memory, and leaves the map at that moment.
            // All that it borrows lasts for `'q`.
            unsafe {
                assert!(!links().contains_key(&node), "a node has one tap");
                let link = tie_to_context(self.query.memory, tap).cast::<Link>();
                links().insert(node, link);
                (*link).is_installed = true;
                (*link).arm();
            }
        }
    }

    /// A worker that comes late to a parallel hash join may never read the join's outer input, so
    /// the node above the join puts its tap back too. A Hash node cannot, as it is not called row
    /// by row.
    fn rearm_joins_from_above(&mut self) {
        for &parent in self.query.nodes() {
            let Some(child) = parent.outer() else { continue };
            if child.is_parallel_hash_join()
                && self.by_node.contains_key(&child.raw)
                && !parent.is_hash()
            {
                self.tap_on(parent).link.rearms.push(child.raw);
            }
        }
    }

    fn tap_on(&mut self, node: PlanNode<'q>) -> &mut Tap<'q, W> {
        self.by_node.entry(node.raw).or_insert_with(|| {
            let link = Link {
                node: node.raw,
                ours: tapped::<W>,
                real: tapped::<W>,
                rearms: Vec::new(),
                is_installed: false,
            };
            Tap { link, previous_row: null_mut(), watchers: Vec::new() }
        })
    }
}

/// The link comes first, so that a pointer to it is also a pointer to the tap.
#[repr(C)]
struct Tap<'q, W> {
    link: Link,
    /// The row that the node returned last, or null at the start and the end of its rows.
    previous_row: *mut TupleTableSlot,
    watchers: Vec<(Feed<'q>, W)>,
}

type NodeFunction = unsafe extern "C-unwind" fn(*mut PlanState) -> *mut TupleTableSlot;

/// The part of a tap that does not depend on the type of its watchers.
struct Link {
    node: *mut PlanState,
    /// [`tapped`], for that type.
    ours: NodeFunction,
    /// The function that the node would have without the tap.
    real: NodeFunction,
    /// The parallel hash joins whose taps this one puts back before each row.
    rearms: Vec<*mut PlanState>,
    is_installed: bool,
}

impl Link {
    /// Replaces the node's function, unless it is ours already. The executor's own wrappers, for
    /// stack depth and for `EXPLAIN ANALYZE`, stay on the outside.
    ///
    /// # Safety
    /// The node's query has not ended.
    unsafe fn arm(&mut self) {
        // SAFETY: the caller's promise.
        let node = unsafe { &mut *self.node };
        let Some(real) = node.ExecProcNodeReal else { return };
        if fn_addr_eq(real, self.ours) {
            return;
        }
        if node.ExecProcNode.is_some_and(|outermost| fn_addr_eq(outermost, real)) {
            node.ExecProcNode = Some(self.ours);
        }
        node.ExecProcNodeReal = Some(self.ours);
        self.real = real;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if !self.is_installed {
            return;
        }
        // SAFETY: the map is only borrowed within single statements of this file.
        unsafe {
            links().remove(&self.node);
            *recent(self.node) = null_mut();
        }
    }
}

const RECENT_SLOTS: usize = 61;

// A plan node has no field to spare, so its tap is found by its address: in a small cache, or else
// in the map. These are plain statics because a thread-local costs a call, and only the backend's
// one thread gets here.
static mut LINKS: BTreeMap<*mut PlanState, *mut Link> = BTreeMap::new();
static mut RECENT: [*mut Link; RECENT_SLOTS] = [null_mut(); RECENT_SLOTS];

/// The node's place in the cache.
#[inline]
fn recent(node: *mut PlanState) -> *mut *mut Link {
    (&raw mut RECENT).cast::<*mut Link>().wrapping_add(node.addr() / 8 % RECENT_SLOTS)
}

/// # Safety
/// No other reference to the map is in use.
unsafe fn links() -> &'static mut BTreeMap<*mut PlanState, *mut Link> {
    let links = &raw mut LINKS;
    // SAFETY: the caller's promise.
    unsafe { &mut *links }
}

/// The function of every node that has a tap.
///
/// # Safety
/// Only the executor calls it, for a node that was armed by a tap with watchers of type `W`.
unsafe extern "C-unwind" fn tapped<W: Watcher>(node: *mut PlanState) -> *mut TupleTableSlot {
    // SAFETY: only a node in the map has this function, and the joins that it rearms are in the map
    // too. No reference to the tap is held while the node runs, since a tap below may rearm this
    // one. The previous row is still valid where the feed is read to its end.
    unsafe {
        let mut link = *recent(node);
        if link.is_null() || (*link).node != node {
            link = links()[&node];
            *recent(node) = link;
        }
        for index in 0..(*link).rearms.len() {
            let join = (&(*link).rearms)[index];
            (*links()[&join]).arm();
        }

        let tap = link.cast::<Tap<W>>();
        for (feed, watcher) in &mut (*tap).watchers {
            let previous = if feed.is_read_to_end { (*tap).previous_row } else { null_mut() };
            call_watcher(|| watcher.before_fetch(PassingRow::in_slot(previous)));
        }

        let slot = ((*link).real)(node);
        let row = PassingRow::in_slot(slot);
        (*tap).previous_row = if row.is_some() { slot } else { null_mut() };
        for (feed, watcher) in &mut (*tap).watchers {
            match row {
                Some(row) if feed.includes(slot) => call_watcher(|| watcher.on_row(row)),
                Some(_) => {}
                None => call_watcher(|| {
                    watcher.on_end();
                    Ok(())
                }),
            }
        }
        slot
    }
}

/// Runs a watcher's method, and raises its error or its panic.
///
/// # Safety
/// The caller's frames have no destructors.
#[inline(always)]
unsafe fn call_watcher(method: impl FnOnce() -> Result<()>) {
    match catch_unwind(AssertUnwindSafe(|| resource_scope::run(method))) {
        Ok(Ok(())) => {}
        // SAFETY: the caller's promise. The failure is moved, so this frame has nothing to drop.
        failure => unsafe { raise(failure) },
    }
}

/// # Safety
/// The caller's frames have no destructors.
#[cold]
#[inline(never)]
unsafe fn raise(failure: std::thread::Result<Result<()>>) {
    // SAFETY: the caller's promise.
    unsafe { entry_point(|| failure.unwrap_or_else(|panic| resume_unwind(panic))) }
}
