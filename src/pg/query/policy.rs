//! Asks a table's SELECT policies about rows that we have found ourselves.
//!
//! PostgreSQL's rewriter attaches the policies to `SELECT FROM table`, combined as for any query.
//! The table in that query is then swapped for an empty tuple store with the columns that the
//! policies read. The only plan for it is a scan with the policies as its filter, and we run that
//! filter on each row. So no plan can scan the table, and a subquery that is paid once per executor
//! start is paid once.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::panic::pgrx_extern_c_guard;
use pgrx::pg_sys::{self, NodeTag, Oid};

use crate::pg::catalogs::relation::{AttNum, Lock, Relation};
use crate::pg::compat::{self, attributes};
use crate::pg::pointers;
use crate::pg::runtime::memory::{Arena, in_context};
use crate::pg::storage::row::Row;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::values::field::Field;

const STORE_NAME: &std::ffi::CStr = c"cloudsync_rows";
const QUERY_TEXT: &std::ffi::CStr = c"<row-level security check by cloudsync>";

/// A column of the table that the policies read, as they refer to it.
#[derive(Clone, Copy)]
struct Input {
    column: AttNum,
    type_id: Oid,
    modifier: i32,
    collation: Oid,
}

pub struct PolicyCheck {
    query: *mut pg_sys::QueryDesc,
    /// Holds the part of the condition that reads no column, if there is such a part.
    gate: *mut pg_sys::ResultState,
    gate_is_open: Option<bool>,
    /// Null if the planner has proved that no row passes.
    scan: *mut pg_sys::ScanState,
    inputs: Vec<Input>,
    functions: Vec<Oid>,
    store: *mut pg_sys::Tuplestorestate,
    table: Relation,
    _plan_memory: Arena,
}

/// Points a reference to the table's column at the store's, and notes which column it is.
///
/// # Safety
/// It is the callback of [`replace_table`].
unsafe extern "C-unwind" fn redirect(
    variable: *mut pg_sys::Var,
    context: *mut pg_sys::replace_rte_variables_context,
) -> *mut pg_sys::Node {
    // SAFETY: `replace_table` passes its vector as the argument.
    unsafe {
        pgrx_extern_c_guard(|| {
            let inputs = &mut *(*context).callback_arg.cast::<Vec<Input>>();
            let pg_sys::Var {
                varattno: column,
                vartype: type_id,
                vartypmod: modifier,
                varcollid: collation,
                ..
            } = *variable;
            let index =
                inputs.iter().position(|input| input.column == column).unwrap_or_else(|| {
                    inputs.push(Input { column, type_id, modifier, collation });
                    inputs.len() - 1
                });
            pg_sys::makeVar(
                1,
                index as i16 + 1,
                type_id,
                modifier,
                collation,
                (*variable).varlevelsup,
            )
            .cast()
        })
    }
}

/// Adds the users' functions that a query or expression names to a vector.
///
/// # Safety
/// `node` is null or part of a rewritten query, and `functions` points to a `Vec<Oid>`.
unsafe extern "C-unwind" fn collect_functions(
    node: *mut pg_sys::Node,
    functions: *mut c_void,
) -> bool {
    unsafe extern "C-unwind" fn note(function: Oid, functions: *mut c_void) -> bool {
        if function.to_u32() >= pg_sys::FirstNormalObjectId {
            // SAFETY: it is the pointer that `collect_functions` was given.
            unsafe { (*functions.cast::<Vec<Oid>>()).push(function) };
        }
        false
    }
    // SAFETY: the caller's promise. A query is cast by its tag.
    unsafe {
        pgrx_extern_c_guard(|| {
            if node.is_null() {
                false
            } else if pgrx::is_a(node, NodeTag::T_Query) {
                pg_sys::query_tree_walker(node.cast(), Some(collect_functions), functions, 0)
            } else {
                pg_sys::check_functions_in_node(node, Some(note), functions);
                pg_sys::expression_tree_walker(node, Some(collect_functions), functions)
            }
        })
    }
}

/// `SELECT FROM ONLY table`, rewritten, in the current memory context.
fn query_with_policies(table: &Relation) -> *mut pg_sys::Query {
    // SAFETY: builds the tree that the parser would, from zeroed nodes.
    unsafe {
        let parser = pg_sys::make_parsestate(null_mut());
        let item = pg_sys::addRangeTableEntryForRelation(
            parser,
            table.0,
            Lock::Read as i32,
            null_mut(),
            false,
            true,
        );
        pg_sys::addNSItemToQuery(parser, item, true, false, false);
        let query = pg_sys::palloc0(size_of::<pg_sys::Query>()).cast::<pg_sys::Query>();
        (*query).type_ = NodeTag::T_Query;
        (*query).commandType = pg_sys::CmdType::CMD_SELECT;
        (*query).canSetTag = true;
        compat::take_tables(&mut *query, parser);
        (*query).jointree = pg_sys::makeFromExpr((*parser).p_joinlist, null_mut());
        pointers(pg_sys::QueryRewrite(query))[0]
    }
}

/// Swaps the query's table for a tuple store, and returns the columns that the store stands in for.
///
/// # Safety
/// `query` came from [`query_with_policies`] for that table.
unsafe fn replace_table(
    query: *mut pg_sys::Query,
    table: &Relation,
    expected_rows: f64,
) -> (Vec<Input>, pg_sys::TupleDesc) {
    let mut inputs = Vec::<Input>::new();
    // SAFETY: the entry is given every field that the parser gives one of its new kind.
    unsafe {
        compat::drop_privilege_check(&mut *query);
        let entry = &mut *pointers::<pg_sys::RangeTblEntry>((*query).rtable)[0];
        let conditions = compat::expand_virtual_columns(entry.securityQuals.cast(), table.0, 1);
        entry.securityQuals = pg_sys::replace_rte_variables(
            conditions,
            1,
            0,
            Some(redirect),
            (&raw mut inputs).cast(),
            null_mut(),
        )
        .cast();
        entry.rtekind = pg_sys::RTEKind::RTE_NAMEDTUPLESTORE;
        (entry.relid, entry.relkind, entry.rellockmode) = (Oid::INVALID, 0, 0);
        (entry.enrname, entry.enrtuples) = (STORE_NAME.as_ptr().cast_mut(), expected_rows);
        entry.eref = pg_sys::makeAlias(STORE_NAME.as_ptr(), null_mut());
        let descriptor = pg_sys::CreateTemplateTupleDesc(inputs.len() as i32);
        for (number, input) in (1..).zip(&inputs) {
            let name = pg_sys::pstrdup(c"input".as_ptr());
            pg_sys::TupleDescInitEntry(descriptor, number, name, input.type_id, input.modifier, 0);
            pg_sys::TupleDescInitEntryCollation(descriptor, number, input.collation);
            (*entry.eref).colnames =
                pg_sys::lappend((*entry.eref).colnames, pg_sys::makeString(name).cast());
            entry.coltypes = pg_sys::lappend_oid(entry.coltypes, input.type_id);
            entry.coltypmods = pg_sys::lappend_int(entry.coltypmods, input.modifier);
            entry.colcollations = pg_sys::lappend_oid(entry.colcollations, input.collation);
        }
        (inputs, descriptor)
    }
}

impl PolicyCheck {
    /// `None` if no policy binds the current user. The caller checks privileges on the table.
    /// `expected_rows` is asked only if a subquery's plan depends on how many rows will be checked.
    pub fn start(
        table: &Relation,
        snapshot: &Snapshot,
        expected_rows: impl FnOnce() -> f64,
    ) -> Option<Self> {
        if !table.applies_policies() {
            return None;
        }
        let memory = Arena::new();
        // SAFETY: plans and starts a query as SPI would. All of it lives in `memory`, until `drop`.
        // The plan's nodes are cast only after their tags are checked.
        unsafe {
            let query = memory.enter(|| query_with_policies(table));
            let mut functions = Vec::<Oid>::new();
            collect_functions(query.cast(), (&raw mut functions).cast());
            let expected_rows = if (*query).hasSubLinks { expected_rows() } else { 1.0 };
            let (inputs, store, query) = memory.enter(|| {
                let (inputs, tupdesc) = replace_table(query, table, expected_rows);
                let plan = pg_sys::pg_plan_query(query, QUERY_TEXT.as_ptr(), 0, null_mut());
                // The plan is made anew at every call, so compiling it would cost more than it saves.
                (*plan).jitFlags = 0;

                let store = pg_sys::tuplestore_begin_heap(false, false, 64);
                let named = pg_sys::palloc0(size_of::<pg_sys::EphemeralNamedRelationData>())
                    .cast::<pg_sys::EphemeralNamedRelationData>();
                ((*named).md.name, (*named).md.tupdesc) = (STORE_NAME.as_ptr().cast_mut(), tupdesc);
                (*named).reldata = store.cast();
                let environment = pg_sys::create_queryEnv();
                pg_sys::register_ENR(environment, named);

                let (text, no_output) = (QUERY_TEXT.as_ptr(), pg_sys::None_Receiver);
                let query = snapshot.activate(|| {
                    // It may be a copy, and the executor wants the very same.
                    let active = pg_sys::GetActiveSnapshot();
                    let query = pg_sys::CreateQueryDesc(
                        plan,
                        text,
                        active,
                        null_mut(),
                        no_output,
                        null_mut(),
                        environment,
                        0,
                    );
                    pg_sys::ExecutorStart(query, pg_sys::EXEC_FLAG_SKIP_TRIGGERS as i32);
                    query
                });
                (inputs, store, query)
            });
            let top = (*query).planstate;
            let (gate, scan) = match (*top).type_ {
                NodeTag::T_ResultState => (top, (*top).lefttree),
                _ => (null_mut(), top),
            };
            assert!(
                scan.is_null() || (*scan).type_ == NodeTag::T_NamedTuplestoreScanState,
                "the plan is a scan"
            );
            assert!(gate.is_null() || (*gate).qual.is_null(), "the plan's conditions are all run");
            let table = table.clone();
            Some(Self {
                query,
                gate: gate.cast(),
                gate_is_open: None,
                scan: scan.cast(),
                inputs,
                functions,
                store,
                table,
                _plan_memory: memory,
            })
        }
    }

    /// The tables and views that the policies read, apart from those inside functions. They are locked.
    pub fn relations(&self) -> Vec<Oid> {
        // SAFETY: the list holds range table entries. `relationOids` would have any oid constant too.
        unsafe {
            let entries = pointers::<pg_sys::RangeTblEntry>((*(*self.query).plannedstmt).rtable);
            entries
                .into_iter()
                .map(|entry| (*entry).relid)
                .filter(|&id| id != Oid::INVALID)
                .collect()
        }
    }

    /// The users' functions that the policies name.
    pub fn functions(&self) -> &[Oid] {
        &self.functions
    }

    /// Whether the policies run users' code, which may read any table.
    pub fn calls_functions(&self) -> bool {
        // SAFETY: the plan lists the functions and domains that it depends on.
        !self.functions.is_empty() || unsafe { !(*(*self.query).plannedstmt).invalItems.is_null() }
    }

    /// Whether the current user may see `row`. `column_in_row` maps a column of the table to its
    /// number in the row's partition.
    #[inline]
    pub fn allows(&mut self, row: Row, column_in_row: impl Fn(AttNum) -> AttNum) -> bool {
        // SAFETY: does what the two nodes would do with a row from the store. The slot has one
        // column per input, of the input's type, and is emptied before the row can go away.
        unsafe {
            let gate = self.gate;
            let is_open = || {
                gate.is_null()
                    || pg_sys::ExecQual((*gate).resconstantqual, (*gate).ps.ps_ExprContext)
            };
            let per_query = (*(*self.query).estate).es_query_cxt;
            if self.scan.is_null()
                || !*self.gate_is_open.get_or_insert_with(|| in_context(per_query, is_open))
            {
                return false;
            }
            let (slot, context) = ((*self.scan).ss_ScanTupleSlot, (*self.scan).ps.ps_ExprContext);
            let per_row = (*context).ecxt_per_tuple_memory;
            if !(*per_row).isReset {
                pg_sys::MemoryContextReset(per_row);
            }
            for (index, input) in self.inputs.iter().enumerate() {
                let field = match input.column {
                    column @ 1.. => row.get(column_in_row(column)),
                    0 => in_context(per_row, || self.whole_row(row, &column_in_row)),
                    system => {
                        let mut is_null = false;
                        Field::new(
                            pg_sys::slot_getsysattr(row.slot, system.into(), &mut is_null),
                            is_null,
                            input.type_id,
                        )
                    }
                };
                *(*slot).tts_isnull.add(index) = field.is_null;
                *(*slot).tts_values.add(index) =
                    field.expect_type(input.type_id).unwrap_or(pg_sys::Datum::null());
            }
            // ExecStoreVirtualTuple and ExecClearTuple, for a slot that never owns a tuple.
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = self.inputs.len() as AttNum;
            (*context).ecxt_scantuple = slot;
            let allowed = in_context(per_query, || pg_sys::ExecQual((*self.scan).ps.qual, context));
            (*slot).tts_flags |= pg_sys::TTS_FLAG_EMPTY as u16;
            (*slot).tts_nvalid = 0;
            allowed
        }
    }

    /// The row as one value of the table's type, in the current memory context.
    #[cold]
    fn whole_row<'a>(&self, row: Row<'a>, column_in_row: impl Fn(AttNum) -> AttNum) -> Field<'a> {
        let descriptor = self.table.data().rd_att;
        // SAFETY: forms a tuple from one value of the right type for each of the table's columns.
        unsafe {
            let field = |column: &pg_sys::FormData_pg_attribute| {
                let field = if column.attisdropped {
                    Field::null()
                } else {
                    row.get(column_in_row(column.attnum))
                };
                (field.expect_type(column.atttypid).unwrap_or(pg_sys::Datum::null()), field.is_null)
            };
            let (mut values, mut nulls): (Vec<_>, Vec<_>) =
                attributes(descriptor).iter().map(field).unzip();
            let tuple =
                pg_sys::heap_form_tuple(descriptor, values.as_mut_ptr(), nulls.as_mut_ptr());
            Field::new(
                pg_sys::heap_copy_tuple_as_datum(tuple, descriptor),
                false,
                self.table.class().reltype,
            )
        }
    }
}

impl Drop for PolicyCheck {
    fn drop(&mut self) {
        // SAFETY: ends what `start` began, before its memory goes.
        crate::pg::release(|| unsafe {
            pg_sys::ExecutorFinish(self.query);
            pg_sys::ExecutorEnd(self.query);
            pg_sys::FreeQueryDesc(self.query);
            pg_sys::tuplestore_end(self.store);
        });
    }
}
