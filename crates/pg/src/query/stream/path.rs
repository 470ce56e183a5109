//! Offers the planner a stream in place of a function scan, and makes the plan node for it.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, List, Node, NodeTag, PlannerInfo, RelOptInfo};

use super::scan::{self, Mode};
use super::{Direction, RowStream};
use crate::query::planner_support::PlannedCall;
use crate::runtime::report::entry_point;
use crate::{cells, compat, new_node, pointers};

/// The operators `<` and `>` of `bigint`.
const LESS: u32 = 412;
const GREATER: u32 = 413;

/// What PostgreSQL expects of a function that declares no `ROWS`.
const GUESSED_ROWS: f64 = 1000.0;
/// A stream costs this share of a function scan, which also stores each row.
const SHARE_OF_COST: f64 = 0.9;

const FLAGS: u32 = pg_sys::CUSTOMPATH_SUPPORT_BACKWARD_SCAN | pg_sys::CUSTOMPATH_SUPPORT_PROJECTION;

/// A call that has a scan to itself, while it is planned.
struct Scan {
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    call: *mut pg_sys::FuncExpr,
}

impl PlannedCall<'_> {
    /// `S` must give the rows that the function would. Nothing is offered where a function scan has to stay.
    pub fn offer_stream<S: RowStream>(&self) {
        let Some(rel) = self.own_scan() else { return };
        let scan = Scan { root: self.root, rel, call: self.call };
        // SAFETY: the planner is sizing this scan, and takes paths for it from then on.
        unsafe {
            let Some(columns) = scan.columns_read().filter(|_| scan.can_stream()) else { return };
            let order = S::order();
            if let Some(direction) = scan.end_with_all_that_is_asked(order[0]) {
                return scan.add_path::<S>(
                    Mode { direction, stops_at_first: true },
                    null_mut(),
                    &columns,
                );
            }
            for (direction, operator) in
                [(Direction::Forward, LESS), (Direction::Backward, GREATER)]
            {
                let keys = scan.sort_keys(&order, operator);
                if direction == Direction::Forward || !keys.is_null() {
                    scan.add_path::<S>(Mode { direction, stops_at_first: false }, keys, &columns);
                }
            }
        }
    }
}

// SAFETY, for all these methods: the pointers are those of a scan that is being planned.
impl Scan {
    unsafe fn conditions(&self) -> *mut Node {
        let takes_constant_ones = false;
        // SAFETY: see above.
        unsafe {
            pg_sys::extract_actual_clauses((*self.rel).baserestrictinfo, takes_constant_ones).cast()
        }
    }

    /// A function scan that is run again only goes through its stored rows, where a stream would do all
    /// of its work again. So there is none in a join, or in a subquery that depends on an outer row.
    unsafe fn can_stream(&self) -> bool {
        // SAFETY: see above. A level's set of tables is empty until its own scans are planned.
        unsafe {
            let mut level = self.root;
            while let Some(root) = level.as_ref() {
                let is_join = pg_sys::bms_num_members(root.all_baserels) > 1;
                if is_join || (level != self.root && !root.plan_params.is_null()) {
                    return false;
                }
                level = root.parent_root;
            }
            // It is tracked otherwise if a call must go through a wrapper, as for `ALTER FUNCTION ... SET`.
            let mut function = pg_sys::FmgrInfo::default();
            pg_sys::fmgr_info((*self.call).funcid, &mut function);
            u32::from(function.fn_stats) == pg_sys::TrackFunctionsLevel::TRACK_FUNC_PL
                && (*self.rel).lateral_relids.is_null()
        }
    }

    /// Their numbers, from 1. `None` if the query reads the row as a whole.
    unsafe fn columns_read(&self) -> Option<Vec<i32>> {
        let mut read = null_mut();
        // SAFETY: see above.
        unsafe {
            for expressions in [(*(*self.rel).reltarget).exprs.cast(), self.conditions()] {
                pg_sys::pull_varattnos(expressions, (*self.rel).relid, &mut read);
            }
            let is_read = |&number: &i32| {
                pg_sys::bms_is_member(number - pg_sys::FirstLowInvalidHeapAttributeNumber, read)
            };
            (!is_read(&0)).then(|| (1..=i32::from((*self.rel).max_attr)).filter(is_read).collect())
        }
    }

    unsafe fn bigint_column(&self, index: usize) -> *mut pg_sys::Var {
        // SAFETY: see above.
        unsafe {
            let number = index as i16 + 1;
            pg_sys::makeVar(
                (*self.rel).relid as i32,
                number,
                pg_sys::INT8OID,
                -1,
                pg_sys::InvalidOid,
                0,
            )
        }
    }

    /// As much of that order as the query has a use for.
    unsafe fn sort_keys(&self, columns: &[usize], operator: u32) -> *mut List {
        let mut keys = null_mut();
        // SAFETY: see above. The list holds a key, whose class of equal values is always set.
        unsafe {
            for &column in columns {
                let column = self.bigint_column(column).cast();
                let key = compat::sort_key(self.root, &*self.rel, column, operator.into());
                let [key] = pointers::<pg_sys::PathKey>(key)[..] else { break };
                // The query's own order leaves out a column that is compared with a constant.
                if !(*(*key).pk_eclass).ec_has_const {
                    keys = pg_sys::lappend(keys, key.cast());
                }
            }
            pg_sys::truncate_useless_pathkeys(self.root, self.rel, keys)
        }
    }

    /// If the query asks only for `max` or only for `min` of that column, the direction in which the first
    /// row that passes its conditions has the answer. PostgreSQL does that itself only for a table.
    unsafe fn end_with_all_that_is_asked(&self, column: usize) -> Option<Direction> {
        // SAFETY: see above. Nodes are cast by their tags, and an aggregate's arguments are entries.
        unsafe {
            let query = &*(*self.root).parse;
            let is_grouped = !query.groupClause.is_null() || !query.groupingSets.is_null();
            if !query.hasAggs || is_grouped || pg_sys::contain_volatile_functions(self.conditions())
            {
                return None;
            }
            let column = self.bigint_column(column);
            let direction_for = |node: *mut Node| {
                let call =
                    pgrx::is_a(node, NodeTag::T_Aggref).then(|| &*node.cast::<pg_sys::Aggref>())?;
                let [argument] = pointers::<pg_sys::TargetEntry>(call.args)[..] else {
                    return None;
                };
                let is_plain = call.aggfilter.is_null()
                    && pg_sys::equal((*argument).expr.cast(), column.cast());
                match call.aggfnoid.to_u32() {
                    pg_sys::F_MIN_INT8 if is_plain => Some(Direction::Forward),
                    pg_sys::F_MAX_INT8 if is_plain => Some(Direction::Backward),
                    _ => None,
                }
            };
            let flags = pg_sys::PVC_INCLUDE_AGGREGATES
                | pg_sys::PVC_RECURSE_WINDOWFUNCS
                | pg_sys::PVC_RECURSE_PLACEHOLDERS;
            let results = [(*self.root).processed_tlist.cast(), query.havingQual];
            let calls = results
                .map(|it| pointers::<Node>(pg_sys::pull_var_clause(it, flags as i32)))
                .concat();
            calls.into_iter().map(direction_for).reduce(|all, next| all.filter(|_| all == next))?
        }
    }

    unsafe fn add_path<S: RowStream>(&self, mode: Mode, sort_keys: *mut List, columns: &[i32]) {
        // SAFETY: see above. The rows are those that the planner is about to estimate for the scan.
        unsafe {
            let conditions = (*self.rel).baserestrictinfo;
            let share = pg_sys::clauselist_selectivity(
                self.root,
                conditions,
                0,
                pg_sys::JoinType::JOIN_INNER,
                null_mut(),
            );
            let custom = &mut *new_node::<pg_sys::CustomPath>(NodeTag::T_CustomPath);
            custom.path.pathtype = NodeTag::T_CustomScan;
            custom.path.parent = self.rel;
            custom.path.pathtarget = (*self.rel).reltarget;
            custom.path.rows = pg_sys::clamp_row_est(GUESSED_ROWS * share);
            custom.path.total_cost = GUESSED_ROWS * pg_sys::cpu_tuple_cost * SHARE_OF_COST;
            custom.path.pathkeys = sort_keys;
            custom.flags = FLAGS;
            for number in mode.to_numbers().into_iter().chain(columns.iter().copied()) {
                custom.custom_private = pg_sys::lappend_int(custom.custom_private, number);
            }
            custom.methods = &const {
                pg_sys::CustomPathMethods {
                    CustomName: S::NAME.as_ptr(),
                    PlanCustomPath: Some(make_plan::<S>),
                    ReparameterizeCustomPathByChild: None,
                }
            };
            pg_sys::add_path(self.rel, &mut custom.path);
        }
    }
}

/// # Safety
/// Only the planner calls it, with a path that `add_path` has made.
unsafe extern "C-unwind" fn make_plan<S: RowStream>(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    path: *mut pg_sys::CustomPath,
    results: *mut List,
    conditions: *mut List,
    _children: *mut List,
) -> *mut pg_sys::Plan {
    // SAFETY: this frame has no destructors. The scan's entry has one function, which has those columns.
    unsafe {
        entry_point(|| {
            let entry = *(*root).simple_rte_array.add((*rel).relid as usize);
            let call = (*pointers::<pg_sys::RangeTblFunction>((*entry).functions)[0]).funcexpr;
            let is_missing_ok = false;
            let declared = compat::attributes(pg_sys::get_expr_result_tupdesc(call, is_missing_ok));

            // It scans no table, so its rows are described by a list of its own.
            let plan = &mut *new_node::<pg_sys::CustomScan>(NodeTag::T_CustomScan);
            for (cell, place) in cells((*path).custom_private)[Mode::NUMBERS..].iter().zip(1..) {
                let it = &declared[cell.int_value as usize - 1];
                let column = pg_sys::makeVar(
                    (*rel).relid as i32,
                    it.attnum,
                    it.atttypid,
                    it.atttypmod,
                    it.attcollation,
                    0,
                );
                let is_junk = false;
                let entry = pg_sys::makeTargetEntry(column.cast(), place, null_mut(), is_junk);
                plan.custom_scan_tlist = pg_sys::lappend(plan.custom_scan_tlist, entry.cast());
            }
            let takes_constant_ones = false;
            plan.scan.plan.targetlist = results;
            plan.scan.plan.qual = pg_sys::extract_actual_clauses(conditions, takes_constant_ones);
            plan.flags = FLAGS;
            plan.custom_exprs = pg_sys::lappend(null_mut(), call.cast());
            plan.custom_private = (*path).custom_private;
            plan.methods = scan::methods::<S>();
            Ok(&raw mut plan.scan.plan)
        })
    }
}
