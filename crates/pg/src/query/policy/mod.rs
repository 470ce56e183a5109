//! Asks a table's SELECT policies about rows that we have found ourselves.
//!
//! PostgreSQL's rewriter attaches the policies to `SELECT FROM table`, combined as for any query.
//! The table in that query is then swapped for an empty tuple store with the columns that the
//! policies read. The only plan for it is a scan with the policies as its filter, and we run that
//! filter on each row. So no plan can scan the table, and a subquery that is paid once per executor
//! start is paid once.
//!
//! [`Branches`] splits the same policies into parts that can be asked by themselves. [`Term`] takes
//! them apart further, to learn what they ask of a row without having one. It looks inside
//! functions (`function`, `wrappers`), and its sources follow one policy to the next (`chain`).

mod branches;
mod chain;
mod dependencies;
mod equality;
mod fallible;
mod function;
mod memo;
mod rewrite;
mod run;
mod source;
mod stored;
mod terms;
mod tree;
mod wrappers;

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, NodeTag};

pub use self::branches::{Branch, Branches, Part};
pub use self::dependencies::Dependencies;
pub use self::equality::Equality;
pub use self::memo::Memo;
use self::rewrite::{Input, STORE_NAME};
pub use self::run::Reading;
pub use self::source::Source;
pub use self::stored::StoredCondition;
pub use self::terms::{Term, Test, Written};
use crate::catalogs::relation::{AttNum, Relation};
use crate::compat::attributes;
use crate::in_context;
use crate::runtime::memory::MemoryContext;
use crate::runtime::resource_scope::ResourceScope;
use crate::storage::row::Row;
use crate::storage::snapshot::Snapshot;
use crate::values::datum::TypedDatum;

const QUERY_TEXT: &CStr = c"<row-level security check by cloudsync>";

/// What decides about a table's rows.
#[derive(Clone, Copy)]
pub enum Rule<'a> {
    /// The current user's SELECT policies.
    Policies,
    Condition(&'a StoredCondition),
    Part(Part<'a>),
}

/// A table's policies, ready to be run. Their subqueries and users' functions hold pins. So if it
/// has any, rows can be checked only in the scope that started it.
pub struct PolicyCheck {
    query: *mut pg_sys::QueryDesc,
    /// This node holds the part of the condition that reads no column. It is null if there is none.
    gate: *mut pg_sys::ResultState,
    /// That part's answer, once the first row has asked for it.
    gate_is_open: Option<bool>,
    /// This is null if the planner has proved that no row passes.
    scan: *mut pg_sys::ScanState,
    inputs: Vec<Input>,
    dependencies: Dependencies,
    may_fail_for_some_rows: bool,
    has_subqueries: bool,
    store: *mut pg_sys::Tuplestorestate,
    table: Relation,
    _plan_memory: MemoryContext,
    scope: ResourceScope,
}

/// A tuple store that stays empty, in the current memory context.
fn empty_store() -> *mut pg_sys::Tuplestorestate {
    let random_access = false;
    let outlasts_transaction = false;
    let kilobytes = 64;
    // SAFETY: it only allocates.
    unsafe { pg_sys::tuplestore_begin_heap(random_access, outlasts_transaction, kilobytes) }
}

/// Plans the query and starts its executor, in the current memory context.
///
/// # Safety
/// `query` has been through [`rewrite::replace_table`], and `descriptor` describes its inputs.
unsafe fn start_query(
    query: *mut pg_sys::Query,
    store: *mut pg_sys::Tuplestorestate,
    descriptor: pg_sys::TupleDesc,
    snapshot: &Snapshot,
) -> *mut pg_sys::QueryDesc {
    // SAFETY: the caller's promise. These are the steps that SPI would take.
    unsafe {
        let plan = pg_sys::pg_plan_query(query, QUERY_TEXT.as_ptr(), 0, null_mut());
        // The plan is made anew at every call, so compiling it would cost more than it saves.
        (*plan).jitFlags = 0;

        let named = pg_sys::palloc0(size_of::<pg_sys::EphemeralNamedRelationData>())
            .cast::<pg_sys::EphemeralNamedRelationData>();
        (*named).md.name = STORE_NAME.as_ptr().cast_mut();
        (*named).md.tupdesc = descriptor;
        (*named).reldata = store.cast();
        let environment = pg_sys::create_queryEnv();
        pg_sys::register_ENR(environment, named);

        snapshot.activate(|| {
            // Activating may copy the snapshot, and the executor wants the very one that is active.
            let active = pg_sys::GetActiveSnapshot();
            let query = pg_sys::CreateQueryDesc(
                plan,
                QUERY_TEXT.as_ptr(),
                active,
                null_mut(),
                pg_sys::None_Receiver,
                null_mut(),
                environment,
                0,
            );
            pg_sys::ExecutorStart(query, pg_sys::EXEC_FLAG_SKIP_TRIGGERS as i32);
            query
        })
    }
}

impl PolicyCheck {
    /// Returns `None` if no policy binds the current user. The caller checks privileges on the
    /// table. `expected_rows` is asked only if a subquery's plan depends on how many rows will be
    /// checked.
    pub fn start(
        table: &Relation,
        rule: Rule,
        snapshot: &Snapshot,
        expected_rows: impl FnOnce() -> f64,
    ) -> Option<Self> {
        let memory = MemoryContext::new();
        // SAFETY: the query and its plan live in `memory`, until `drop`. The plan's nodes are cast
        // only after their tags are checked.
        unsafe {
            let rewritten = memory.enter(|| rewrite::query_under(table, rule))?;
            let mut dependencies =
                Dependencies::on_functions(rewrite::users_functions(rewritten.cast()));
            let may_fail_for_some_rows =
                memory.enter(|| fallible::may_fail_for_some_rows(rewritten));
            let has_subqueries = (*rewritten).hasSubLinks;
            let expected_rows = if has_subqueries { expected_rows() } else { 1.0 };
            let inputs = memory.enter(|| rewrite::replace_table(rewritten, table, expected_rows));
            let store = memory.enter(empty_store);
            let query = memory
                .enter(|| start_query(rewritten, store, rewrite::describe(&inputs), snapshot));
            dependencies.add_plan(&*(*query).plannedstmt);

            let mut gate: *mut pg_sys::PlanState = null_mut();
            let mut scan = (*query).planstate;
            if (*scan).type_ == NodeTag::T_ResultState {
                gate = scan;
                scan = (*gate).lefttree;
            }
            assert!(
                scan.is_null() || (*scan).type_ == NodeTag::T_NamedTuplestoreScanState,
                "the plan is a scan"
            );
            assert!(gate.is_null() || (*gate).qual.is_null(), "the plan's conditions are all run");
            Some(Self {
                query,
                gate: gate.cast(),
                gate_is_open: None,
                scan: scan.cast(),
                inputs,
                dependencies,
                may_fail_for_some_rows,
                has_subqueries,
                store,
                table: table.clone(),
                _plan_memory: memory,
                scope: ResourceScope::current(),
            })
        }
    }

    pub fn table(&self) -> &Relation {
        &self.table
    }

    /// If not, an error that a check raises has nothing to do with the row's values.
    pub fn may_fail_for_some_rows(&self) -> bool {
        self.may_fail_for_some_rows
    }

    pub fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    /// Whether the current user may see `row`. `column_in_row` maps a column of the table to its
    /// number in the row's partition.
    #[inline]
    pub fn allows(&mut self, row: Row, column_in_row: impl Fn(AttNum) -> AttNum) -> bool {
        self.run(
            |input| match input.column {
                column @ 1.. => row.get(column_in_row(column)),
                // SAFETY: the slot holds the row, and this is its system column's type.
                system => unsafe {
                    let mut is_null = false;
                    let datum = pg_sys::slot_getsysattr(row.slot(), system.into(), &mut is_null);
                    TypedDatum::new(datum, is_null, input.type_id)
                },
            },
            |column| row.get(column_in_row(column)),
        )
    }

    /// Whether the current user could see a row with these values, which are by the table's column
    /// numbers. `None` if one that the policies read is missing.
    pub fn allows_values(&mut self, values: &[(AttNum, TypedDatum)]) -> Option<bool> {
        let find = |column| values.iter().find(|(number, _)| *number == column).map(|it| it.1);
        let is_there = |input: &Input| match input.column {
            0 => self.table.attributes().iter().all(|it| find(it.number).is_some()),
            column => find(column).is_some(),
        };
        let value_of = |column| find(column).expect("all are there");
        self.inputs.iter().all(is_there).then(|| self.run(|it| value_of(it.column), value_of))
    }

    /// `value_of_column` is asked only for the parts of a whole row.
    #[inline]
    fn run<'a>(
        &mut self,
        value_of_input: impl Fn(&Input) -> TypedDatum<'a>,
        value_of_column: impl Fn(AttNum) -> TypedDatum<'a>,
    ) -> bool {
        if self.has_subqueries || self.dependencies.calls_functions {
            self.scope.assert_innermost();
        } else {
            self.scope.assert_open();
        }
        // SAFETY: this does what the two nodes would do with a row from the store. The slot has one
        // column per input, of the input's type, and is emptied before the row can go away.
        unsafe {
            if self.scan.is_null() {
                return false;
            }
            let per_query = (*(*self.query).estate).es_query_cxt;
            let gate = self.gate;
            let gate_is_open = *self.gate_is_open.get_or_insert_with(|| {
                gate.is_null()
                    || in_context(per_query, || {
                        pg_sys::ExecQual((*gate).resconstantqual, (*gate).ps.ps_ExprContext)
                    })
            });
            if !gate_is_open {
                return false;
            }
            let slot = (*self.scan).ss_ScanTupleSlot;
            let context = (*self.scan).ps.ps_ExprContext;
            let per_row = (*context).ecxt_per_tuple_memory;
            if !(*per_row).isReset {
                pg_sys::MemoryContextReset(per_row);
            }
            for (index, input) in self.inputs.iter().enumerate() {
                let datum = match input.column {
                    0 => self.whole_row(&value_of_column, per_row),
                    _ => value_of_input(input),
                };
                *(*slot).tts_isnull.add(index) = datum.is_null();
                *(*slot).tts_values.add(index) =
                    datum.expect_type(input.type_id).unwrap_or(Datum::null());
            }
            // This is ExecStoreVirtualTuple, and then ExecClearTuple, for a slot that never owns a
            // tuple.
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = self.inputs.len() as AttNum;
            (*context).ecxt_scantuple = slot;
            let allowed = in_context(per_query, || pg_sys::ExecQual((*self.scan).ps.qual, context));
            (*slot).tts_flags |= pg_sys::TTS_FLAG_EMPTY as u16;
            (*slot).tts_nvalid = 0;
            allowed
        }
    }

    /// The row as one value of the table's type.
    ///
    /// # Safety
    /// `memory` is a live context, and is not reset while the result is used.
    #[cold]
    unsafe fn whole_row<'a>(
        &self,
        value_of: impl Fn(AttNum) -> TypedDatum<'a>,
        memory: pg_sys::MemoryContext,
    ) -> TypedDatum<'a> {
        let descriptor = self.table.data().rd_att;
        let mut values = Vec::new();
        let mut nulls = Vec::new();
        // SAFETY: the tuple is formed from one value of the right type for each of the columns.
        unsafe {
            for column in attributes(descriptor) {
                let datum =
                    if column.attisdropped { TypedDatum::null() } else { value_of(column.attnum) };
                values.push(datum.expect_type(column.atttypid).unwrap_or(Datum::null()));
                nulls.push(datum.is_null());
            }
            let datum = in_context(memory, || {
                let tuple =
                    pg_sys::heap_form_tuple(descriptor, values.as_mut_ptr(), nulls.as_mut_ptr());
                pg_sys::heap_copy_tuple_as_datum(tuple, descriptor)
            });
            TypedDatum::new(datum, false, self.table.class().reltype)
        }
    }
}

impl Drop for PolicyCheck {
    fn drop(&mut self) {
        // SAFETY: ends what `start` began, before its memory goes.
        self.scope.release(|| unsafe {
            pg_sys::ExecutorFinish(self.query);
            pg_sys::ExecutorEnd(self.query);
            pg_sys::FreeQueryDesc(self.query);
            pg_sys::tuplestore_end(self.store);
        });
    }
}
