//! SQL functions as Rust functions from a record of arguments to a typed result.

use std::marker::PhantomData;

use cloudsync_error::{Error, Result};
use cloudsync_pg::{Call, MemoryContext, ResultRows, TypedDatum};

use super::{Column, IntoSql, NullIn, ReadRecord, Record, SqlType, WriteRecord};

#[inline]
pub fn invoke<'a, A: Arguments<'a>, R: Returned<'a>>(
    call: &'a Call,
    body: impl FnOnce(&'a Call, A) -> Result<R>,
) -> Result<TypedDatum<'a>> {
    Ok(body(call, arguments_of(call)?)?.into_result(call.memory()))
}

#[inline]
pub fn arguments_of<'a, A: Arguments<'a>>(call: &'a Call) -> Result<A> {
    A::read_from(call, 0).map_err(|NullIn(name)| Error::null_argument(name))
}

pub trait Arguments<'a>: Sized {
    /// An argument that this overload of the function lacks reads as NULL.
    fn read_from(call: &'a Call, first: usize) -> Result<Self, NullIn>;

    #[cfg(any(test, feature = "pg_test"))]
    fn columns() -> Vec<Column>;
}

impl<'a, R: ReadRecord<'a>> Arguments<'a> for R {
    #[inline]
    fn read_from(call: &'a Call, first: usize) -> Result<Self, NullIn> {
        R::read(
            #[inline(always)]
            |index| call.arg(first + index),
            call.memory(),
        )
    }

    #[cfg(any(test, feature = "pg_test"))]
    fn columns() -> Vec<Column> {
        R::COLUMNS.to_vec()
    }
}

impl Record for () {
    type At<'a> = ();
    const COLUMNS: &'static [Column] = &[];
}

impl<'a> ReadRecord<'a> for () {
    fn read(_: impl Fn(usize) -> TypedDatum<'a>, _: &'a MemoryContext) -> Result<Self, NullIn> {
        Ok(())
    }
}

/// The arguments that follow a first one of type `internal`: an aggregate's state, or the planner's
/// request. [`Call`] has the ways to read that one.
pub struct AfterInternal<A>(pub A);

impl<'a, A: Arguments<'a>> Arguments<'a> for AfterInternal<A> {
    #[inline]
    fn read_from(call: &'a Call, first: usize) -> Result<Self, NullIn> {
        A::read_from(call, first + 1).map(Self)
    }

    #[cfg(any(test, feature = "pg_test"))]
    fn columns() -> Vec<Column> {
        let internal = Column { name: "", sql_type: "internal", is_nullable: true };
        [vec![internal], A::columns()].concat()
    }
}

/// The values of the `VARIADIC "any"` parameter that these arguments end with.
pub fn variadic<A: Record>(call: &Call) -> Vec<TypedDatum<'_>> {
    call.variadic(A::COLUMNS.len() - 1)
}

pub trait Returned<'a> {
    fn into_result(self, memory: &'a MemoryContext) -> TypedDatum<'a>;

    /// As `pg_get_function_result` prints it.
    #[cfg(any(test, feature = "pg_test"))]
    fn declaration() -> String;
}

impl<'a, T: IntoSql<'a>> Returned<'a> for T {
    #[inline]
    fn into_result(self, memory: &'a MemoryContext) -> TypedDatum<'a> {
        self.into_sql(memory)
    }

    #[cfg(any(test, feature = "pg_test"))]
    fn declaration() -> String {
        T::NAME.to_owned()
    }
}

/// What a procedure returns.
pub struct NoResult;

impl<'a> Returned<'a> for NoResult {
    fn into_result(self, _: &'a MemoryContext) -> TypedDatum<'a> {
        TypedDatum::null()
    }

    #[cfg(any(test, feature = "pg_test"))]
    fn declaration() -> String {
        String::new()
    }
}

/// The result of a set-returning function. PostgreSQL spills it to disk past `work_mem`.
pub struct Rows<'a, R> {
    rows: ResultRows<'a>,
    /// For the values of one row at a time.
    memory: MemoryContext,
    record: PhantomData<R>,
}

impl<'a, R: Record> Rows<'a, R> {
    pub fn start(call: &'a Call) -> Self {
        Self { rows: call.rows(), memory: MemoryContext::new(), record: PhantomData }
    }

    #[inline]
    pub fn push<'r>(&'r mut self, row: R::At<'r>)
    where
        R::At<'r>: WriteRecord<'r>,
    {
        self.memory.reset();
        row.with_datums(&self.memory, |datums| self.rows.push(datums));
    }
}

impl<'a, R: Record> Returned<'a> for Rows<'a, R> {
    fn into_result(self, _: &'a MemoryContext) -> TypedDatum<'a> {
        TypedDatum::null()
    }

    #[cfg(any(test, feature = "pg_test"))]
    fn declaration() -> String {
        let columns: Vec<_> =
            R::COLUMNS.iter().map(|it| format!("{} {}", it.name, it.sql_type)).collect();
        format!("TABLE({})", columns.join(", "))
    }
}

/// The row that a trigger hands back, or NULL for none.
pub struct TriggerResult<'a>(pub TypedDatum<'a>);

impl SqlType for TriggerResult<'_> {
    const NAME: &'static str = "trigger";
}

impl<'a> IntoSql<'a> for TriggerResult<'a> {
    #[inline]
    fn into_sql(self, _: &'a MemoryContext) -> TypedDatum<'a> {
        self.0
    }
}

pub struct EventTriggerResult;

impl SqlType for EventTriggerResult {
    const NAME: &'static str = "event_trigger";
}

impl<'a> IntoSql<'a> for EventTriggerResult {
    fn into_sql(self, _: &'a MemoryContext) -> TypedDatum<'a> {
        TypedDatum::null()
    }
}

#[cfg(any(test, feature = "pg_test"))]
pub struct Signature {
    pub symbol: &'static str,
    pub arguments: Vec<Column>,
    pub result: String,
}

#[cfg(any(test, feature = "pg_test"))]
impl Signature {
    pub fn of<'a, A: Arguments<'a>, R: Returned<'a>>(
        symbol: &'static str,
        _body: impl FnOnce(&'a Call, A) -> Result<R>,
    ) -> Self {
        Self { symbol, arguments: A::columns(), result: R::declaration() }
    }
}
