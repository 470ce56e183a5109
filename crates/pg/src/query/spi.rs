//! SQL statements, which run with the caller's rights.

use std::cell::Cell;
use std::ffi::c_char;
use std::marker::PhantomData;
use std::ptr::null_mut;

use cloudsync_error::Result;
use pgrx::pg_sys::{self, Datum, Oid};

use crate::compat::attributes;
use crate::in_context;
use crate::runtime::call::Call;
use crate::runtime::memory::MemoryContext;
use crate::runtime::resource_scope::ResourceScope;
use crate::runtime::{report, resource_scope, settings};
use crate::values::datum::TypedDatum;
use crate::values::encoding;

thread_local! {
    /// How many connections are open. SPI keeps them on a stack, and always acts on the top one.
    static CONNECTIONS: Cell<usize> = const { Cell::new(0) };
}

/// A connection to SPI. Only the newest can prepare a statement or be dropped.
pub struct Spi {
    /// Its place on the stack of connections, counted from 1.
    depth: usize,
    scope: ResourceScope,
}

impl Spi {
    pub fn connect() -> Self {
        let scope = ResourceScope::current();
        // SAFETY: the caller's memory context stays current, so what it allocates outlives this.
        unsafe { in_context(pg_sys::CurrentMemoryContext, || pg_sys::SPI_connect()) };
        let depth = CONNECTIONS.get() + 1;
        CONNECTIONS.set(depth);
        Self { depth, scope }
    }

    /// The statement must not depend on the search path, which is the caller's.
    pub fn prepare(&self, sql: &str, types: Vec<Oid>) -> Plan<'_> {
        self.scope.assert_innermost();
        assert!(self.depth == CONNECTIONS.get(), "a newer SPI connection is open");
        let sql = encoding::c_string(sql);
        let count = types.len() as i32;
        // SAFETY: SPI copies the text and the types. The plan lasts as long as the connection.
        let plan = unsafe {
            in_context(pg_sys::CurrentMemoryContext, || {
                pg_sys::SPI_prepare_cursor(
                    sql.as_ptr(),
                    count,
                    types.as_ptr().cast_mut(),
                    pg_sys::CURSOR_OPT_GENERIC_PLAN as i32,
                )
            })
        };
        assert!(!plan.is_null(), "SPI is connected");
        Plan { plan, types, scope: self.scope, connection: PhantomData }
    }
}

impl Drop for Spi {
    fn drop(&mut self) {
        let is_newest = CONNECTIONS.get() == self.depth;
        // After an error it is the abort that closes the connection, but it still leaves the stack.
        CONNECTIONS.set(CONNECTIONS.get().min(self.depth - 1));
        self.scope.release(|| {
            assert!(is_newest, "a newer SPI connection is open");
            // SAFETY: closes what `connect` opened.
            unsafe { in_context(pg_sys::CurrentMemoryContext, || pg_sys::SPI_finish()) };
        });
    }
}

/// When the AFTER triggers of a statement fire.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AfterTriggers {
    AtItsEnd,
    /// They are left in the open [`TriggerQueue`].
    Queued,
}

/// A prepared statement.
pub struct Plan<'c> {
    plan: pg_sys::SPIPlanPtr,
    types: Vec<Oid>,
    scope: ResourceScope,
    connection: PhantomData<&'c Spi>,
}

/// Proof that a query level is open to take the AFTER triggers of statements. A subtransaction
/// inside it needs one of its own: a rollback does not take events back out of an outer level.
pub struct TriggerQueue(ResourceScope);

/// Runs the AFTER triggers, foreign-key checks among them, of the statements that `work` executes
/// once it has succeeded, as if they were one statement. It must run in a subtransaction that is
/// rolled back if it fails, which discards the queue.
pub fn with_after_triggers_last<T, E>(
    work: impl FnOnce(&TriggerQueue) -> Result<T, E>,
) -> Result<T, E> {
    // SAFETY: the sequence of logical replication's apply worker. Triggers need a snapshot.
    unsafe {
        pg_sys::AfterTriggerBeginQuery();
        let result = work(&TriggerQueue(ResourceScope::current()))?;
        pg_sys::CommandCounterIncrement();
        let executor = pg_sys::CreateExecutorState();
        crate::storage::snapshot::Snapshot::next()
            .activate(|| pg_sys::AfterTriggerEndQuery(executor));
        pg_sys::ExecCloseResultRelations(executor);
        let frees_slots = false;
        pg_sys::ExecResetTupleTable((*executor).es_tupleTable, frees_slots);
        pg_sys::FreeExecutorState(executor);
        Ok(result)
    }
}

/// A [`report::trial`] whose statements' AFTER triggers never run. Those of a subtransaction within it do.
pub fn trial_without_after_triggers<T>(work: impl FnOnce(&TriggerQueue) -> Result<T>) -> Result<T> {
    report::trial(|| {
        // SAFETY: the rollback closes the query level, and discards its events.
        unsafe { pg_sys::AfterTriggerBeginQuery() };
        work(&TriggerQueue(ResourceScope::current()))
    })
}

impl Drop for Plan<'_> {
    fn drop(&mut self) {
        // SAFETY: frees what `prepare` made, while its connection is open.
        self.scope.release(|| unsafe {
            pg_sys::SPI_freeplan(self.plan);
        });
    }
}

impl Plan<'_> {
    fn bind(&self, arguments: &[TypedDatum]) -> (Vec<Datum>, Vec<c_char>) {
        assert_eq!(arguments.len(), self.types.len());
        let argument = |(datum, &type_id): (&TypedDatum, &Oid)| match datum.expect_type(type_id) {
            Some(datum) => (datum, b' ' as c_char),
            None => (Datum::null(), b'n' as c_char),
        };
        arguments.iter().zip(&self.types).map(argument).unzip()
    }

    fn run(&self, arguments: &[TypedDatum], triggers: AfterTriggers) -> u64 {
        self.scope.assert_innermost();
        let is_read_only = false;
        let fire_triggers = triggers == AfterTriggers::AtItsEnd;
        let no_row_limit = 0;
        let (mut values, nulls) = self.bind(arguments);
        // SAFETY: the arguments have the plan's types. No one reads the result's rows.
        unsafe {
            let status = in_context(pg_sys::CurrentMemoryContext, || {
                pg_sys::SPI_execute_snapshot(
                    self.plan,
                    values.as_mut_ptr(),
                    nulls.as_ptr(),
                    null_mut(),
                    null_mut(),
                    is_read_only,
                    fire_triggers,
                    no_row_limit,
                )
            });
            assert!(status >= 0, "SPI failed with status {status}");
            pg_sys::SPI_freetuptable(pg_sys::SPI_tuptable);
            pg_sys::SPI_processed
        }
    }

    /// Returns how many rows it wrote or found.
    pub fn execute(&self, arguments: &[TypedDatum], queue: &TriggerQueue) -> u64 {
        queue.0.assert_innermost();
        self.run(arguments, AfterTriggers::Queued)
    }
}

/// Runs a utility statement. It must not depend on the search path, which stays the caller's for
/// the sake of their event triggers.
pub fn execute(sql: &str) {
    Spi::connect().prepare(sql, Vec::new()).run(&[], AfterTriggers::AtItsEnd);
}

/// Streams the rows of a query. The search path is fixed, so the caller's operators and functions
/// cannot forge the answer, and no policy can quietly shorten it. Its columns must have these names.
pub fn for_each_row(
    sql: &str,
    arguments: &[TypedDatum],
    column_names: &[&str],
    mut visit: impl for<'r> FnMut(&[TypedDatum<'r>], &'r MemoryContext) -> Result<()>,
) -> Result<()> {
    const BATCH: std::ffi::c_long = 256;
    let fixed =
        [settings::SAFE_SEARCH_PATH, (c"row_security", c"off"), (c"cursor_tuple_fraction", c"1")];
    settings::with(&fixed, || {
        let spi = Spi::connect();
        let mut memory = MemoryContext::new();
        let is_read_only = false;
        let is_forward = true;
        let plan = spi.prepare(sql, arguments.iter().map(|datum| datum.type_id()).collect());
        let (mut values, nulls) = plan.bind(arguments);
        // SAFETY: the arguments have the plan's types. Each batch has `numvals` rows, and is freed
        // after they have been visited.
        unsafe {
            let caller = pg_sys::CurrentMemoryContext;
            let open = || {
                pg_sys::SPI_cursor_open(
                    null_mut(),
                    plan.plan,
                    values.as_mut_ptr(),
                    nulls.as_ptr(),
                    is_read_only,
                )
            };
            let cursor = in_context(caller, open);
            let outcome = loop {
                in_context(caller, || pg_sys::SPI_cursor_fetch(cursor, is_forward, BATCH));
                let batch = pg_sys::SPI_tuptable;
                let pg_sys::SPITupleTable { tupdesc, vals, numvals, .. } = *batch;
                let names = attributes(tupdesc)
                    .iter()
                    .map(|column| encoding::string(column.attname.data.as_ptr()));
                assert_eq!(
                    names.collect::<Vec<_>>(),
                    column_names,
                    "the query's columns are as described"
                );
                let outcome = (0..numvals as usize).try_for_each(|row| {
                    let datum = |column: &pg_sys::FormData_pg_attribute| {
                        let mut is_null = false;
                        let datum = pg_sys::SPI_getbinval(
                            *vals.add(row),
                            tupdesc,
                            column.attnum.into(),
                            &mut is_null,
                        );
                        TypedDatum::new(datum, is_null, column.atttypid)
                    };
                    memory.reset();
                    visit(&attributes(tupdesc).iter().map(datum).collect::<Vec<_>>(), &memory)
                });
                pg_sys::SPI_freetuptable(batch);
                if numvals == 0 || outcome.is_err() {
                    break outcome;
                }
            };
            pg_sys::SPI_cursor_close(cursor);
            outcome
        }
    })
}

impl Call {
    /// Runs `step` until it returns false, and commits in between. A procedure that has been called
    /// inside a transaction block cannot, and goes on in that transaction.
    ///
    /// Each step is a [`resource_scope`] of its own, so nothing that it opens outlasts its transaction.
    pub fn in_transactions(&self, mut step: impl FnMut() -> Result<bool>) -> Result<()> {
        // SAFETY: the context is cast by its tag.
        let may_commit = self.context_is(pg_sys::NodeTag::T_CallContext)
            && unsafe { !(*(*self.info).context.cast::<pg_sys::CallContext>()).atomic };
        while resource_scope::run(&mut step)? {
            if may_commit {
                resource_scope::assert_nothing_is_lent();
                // SAFETY: this is what PL/pgSQL's COMMIT does. The call's own memory belongs to its portal.
                unsafe {
                    pg_sys::SPI_connect_ext(pg_sys::SPI_OPT_NONATOMIC as i32);
                    pg_sys::SPI_commit();
                    pg_sys::SPI_finish();
                    pg_sys::EnsurePortalSnapshotExists();
                }
            }
        }
        Ok(())
    }
}
