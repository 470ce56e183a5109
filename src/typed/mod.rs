//! Named, typed descriptions of what crosses between Rust and SQL: a function's arguments and
//! result, a private table's columns, and a query's rows.
//!
//! Each is a struct whose fields have the names and the order of the SQL declaration. A field that is
//! no `Option` is never NULL. `pg_test/in_server.rs` checks all of them against `sql/`.
//!
//! This stands in for pgrx's `#[pg_extern]` and `Spi`:
//!
//! - The declarations in `sql/` are written by hand, because the upgrade scripts must repeat them word for word,
//!   and many names and defaults are sqlite-sync's.
//! - Rows are read where they lie, and results go straight into a tuple store that spills to disk.
//!   `#[pg_extern]` would copy each value.
//! - `Spi` can assign a transaction id to a SELECT, which fails on a standby. It takes a snapshot for each
//!   statement, where a window needs one for all, and it cannot hold back AFTER triggers until an upload's last row.
//! - `PgTryBuilder` catches an error without a subtransaction, which leaves locks and pins behind.
//!   `report::subtransaction` has one.

pub mod function;
pub mod query;
mod value;

use cloudsync_pg::{MemoryContext, TypedDatum};

pub use self::value::{
    AnyValue, FromSql, Interval, IntoSql, LazyBytes, PlacedBytes, Regclass, SqlType, Time, Uuid,
    Variadic,
};

#[derive(Debug, Clone, Copy)]
#[cfg_attr(
    not(any(test, feature = "pg_test")),
    expect(dead_code, reason = "the test reads the types")
)]
pub struct Column {
    pub name: &'static str,
    /// As `format_type` prints it.
    pub sql_type: &'static str,
    pub is_nullable: bool,
}

pub trait Record {
    /// The same struct, borrowing for another lifetime.
    type At<'a>;
    const COLUMNS: &'static [Column];

    /// Counted from 0.
    fn index_of(name: &str) -> usize {
        Self::COLUMNS
            .iter()
            .position(|column| column.name == name)
            .expect("the record has that column")
    }
}

/// The name of a column that must not be NULL, and is.
pub struct NullIn(pub &'static str);

pub trait ReadRecord<'a>: Record + Sized {
    /// `datum_at` gives a column by its index, from 0.
    fn read(
        datum_at: impl Fn(usize) -> TypedDatum<'a>,
        memory: &'a MemoryContext,
    ) -> Result<Self, NullIn>;
}

pub trait WriteRecord<'a>: Record {
    fn with_datums<R>(
        self,
        memory: &'a MemoryContext,
        use_them: impl FnOnce(&[TypedDatum<'a>]) -> R,
    ) -> R;
}

/// Declares structs as records. Each is preceded by `read`, `write` or `read_write`, for the ways in
/// which it crosses. A struct that borrows calls its lifetime `'a`.
macro_rules! records {
    ($($(#[$about:meta])* $crossing:ident $visibility:vis struct $name:ident $(<$lifetime:lifetime>)? {
        $($(#[$about_field:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$about])*
        $visibility struct $name $(<$lifetime>)? {
            $($(#[$about_field])* pub $field: $type,)*
        }

        impl $(<$lifetime>)? $crate::typed::Record for $name $(<$lifetime>)? {
            type At<'r> = $crate::typed::records!(@at $name, 'r, $($lifetime)?);
            const COLUMNS: &'static [$crate::typed::Column] = &[$($crate::typed::Column {
                name: stringify!($field),
                sql_type: <$type as $crate::typed::SqlType>::NAME,
                is_nullable: <$type as $crate::typed::SqlType>::IS_NULLABLE,
            }),*];
        }

        $crate::typed::records!(@$crossing $name $(<$lifetime>)?, $($field)*);
    )*};
    (@at $name:ident, $other:lifetime, ) => { $name };
    (@at $name:ident, $other:lifetime, $lifetime:lifetime) => { $name<$other> };
    (@read_write $type:ty, $($field:ident)*) => {
        $crate::typed::records!(@read $type, $($field)*);
        $crate::typed::records!(@write $type, $($field)*);
    };
    (@read $type:ty, $($field:ident)*) => {
        impl<'a> $crate::typed::ReadRecord<'a> for $type {
            #[inline]
            fn read(
                datum_at: impl Fn(usize) -> cloudsync_pg::TypedDatum<'a>,
                memory: &'a cloudsync_pg::MemoryContext,
            ) -> Result<Self, $crate::typed::NullIn> {
                let mut count = 0;
                let mut next_datum = || {
                    count += 1;
                    datum_at(count - 1)
                };
                Ok(Self {$(
                    $field: $crate::typed::FromSql::from_sql(next_datum(), memory)
                        .ok_or($crate::typed::NullIn(stringify!($field)))?,
                )*})
            }
        }
    };
    (@write $type:ty, $($field:ident)*) => {
        impl<'a> $crate::typed::WriteRecord<'a> for $type {
            #[inline]
            fn with_datums<R>(
                self,
                memory: &'a cloudsync_pg::MemoryContext,
                use_them: impl FnOnce(&[cloudsync_pg::TypedDatum<'a>]) -> R,
            ) -> R {
                use_them(&[$($crate::typed::IntoSql::into_sql(self.$field, memory)),*])
            }
        }
    };
}
pub(crate) use records;
