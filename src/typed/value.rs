//! The Rust types that stand for SQL's.

use std::time::Duration;

use cloudsync_pg::{Internal, MemoryContext, Oid, TransactionId, TypedDatum};

pub trait SqlType {
    /// As `format_type` prints it.
    const NAME: &'static str;
    const IS_NULLABLE: bool = false;
}

pub trait FromSql<'a>: SqlType + Sized {
    /// `None` for a NULL that this type cannot hold.
    fn from_sql(datum: TypedDatum<'a>, memory: &'a MemoryContext) -> Option<Self>;
}

pub trait IntoSql<'a>: SqlType {
    fn into_sql(self, memory: &'a MemoryContext) -> TypedDatum<'a>;
}

impl<T: SqlType> SqlType for Option<T> {
    const NAME: &'static str = T::NAME;
    const IS_NULLABLE: bool = true;
}

impl<'a, T: FromSql<'a>> FromSql<'a> for Option<T> {
    #[inline]
    fn from_sql(datum: TypedDatum<'a>, memory: &'a MemoryContext) -> Option<Self> {
        Some(T::from_sql(datum, memory))
    }
}

impl<'a, T: IntoSql<'a>> IntoSql<'a> for Option<T> {
    #[inline]
    fn into_sql(self, memory: &'a MemoryContext) -> TypedDatum<'a> {
        self.map_or(TypedDatum::null(), |value| value.into_sql(memory))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Regclass(pub Oid);

pub struct Uuid(pub [u8; 16]);

/// A `timestamptz`, in seconds since 1970.
pub struct Time(pub i64);

/// An `interval`, to be passed on to a query.
pub struct Interval<'a>(pub TypedDatum<'a>);

/// An argument of any type, NULL included.
pub struct AnyValue<'a>(pub TypedDatum<'a>);

/// Marks a function's last parameter as `VARIADIC "any"`. `function::variadic` reads its values.
pub struct Variadic;

/// A `bytea` that is already where its receiver needs it, which spares a large one a copy.
pub struct PlacedBytes<'a>(TypedDatum<'a>);

impl<'a> PlacedBytes<'a> {
    pub fn new(bytes: &[u8], memory: &'a MemoryContext) -> Self {
        Self(TypedDatum::from_bytes(bytes, memory))
    }
}

/// A `bytea` that is not detoasted until it is asked for.
#[derive(Clone, Copy)]
pub enum LazyBytes<'a> {
    Stored(TypedDatum<'a>),
    New(&'a [u8]),
}

impl<'a> LazyBytes<'a> {
    pub fn get(self, memory: &'a MemoryContext) -> &'a [u8] {
        match self {
            Self::Stored(datum) => datum.bytes(memory).unwrap_or_default(),
            Self::New(bytes) => bytes,
        }
    }
}

/// Each line gives a Rust type's SQL name, and how it is read and written, if it is.
macro_rules! conversions {
    ($($type:ty = $name:literal $(, read $read:expr)? $(, write $write:expr)?;)*) => {$(
        #[allow(clippy::extra_unused_lifetimes, reason = "only some of the types borrow")]
        impl<'a> SqlType for $type {
            const NAME: &'static str = $name;
        }
        conversions!(@read $type, $($read)?);
        conversions!(@write $type, $($write)?);
    )*};
    (@read $type:ty, $($read:expr)?) => {$(
        impl<'a> FromSql<'a> for $type {
            #[inline(always)]
            fn from_sql(datum: TypedDatum<'a>, memory: &'a MemoryContext) -> Option<Self> {
                let read: fn(TypedDatum<'a>, &'a MemoryContext) -> Option<Self> = $read;
                read(datum, memory)
            }
        }
    )?};
    (@write $type:ty, $($write:expr)?) => {$(
        impl<'a> IntoSql<'a> for $type {
            #[inline(always)]
            fn into_sql(self, memory: &'a MemoryContext) -> TypedDatum<'a> {
                let write: fn(Self, &'a MemoryContext) -> TypedDatum<'a> = $write;
                write(self, memory)
            }
        }
    )?};
}

conversions! {
    bool = "boolean", read |datum, _| datum.bool(), write |value, _| TypedDatum::from_bool(value);
    () = "boolean", write |(), _| TypedDatum::from_bool(true);
    i32 = "integer", read |datum, _| datum.i32(), write |value, _| TypedDatum::from_i32(value);
    i64 = "bigint", read |datum, _| datum.i64(), write |value, _| TypedDatum::from_i64(value);
    u64 = "bigint",
        read |datum, _| datum.i64().map(i64::cast_unsigned),
        write |count, _| TypedDatum::from_i64(count.try_into().unwrap_or(i64::MAX));
    f64 = "double precision", read |datum, _| datum.f64(), write |value, _| TypedDatum::from_f64(value);
    &'a str = "text", read TypedDatum::text, write TypedDatum::from_text;
    String = "text",
        read |datum, memory| datum.text(memory).map(str::to_owned),
        write |text, memory| TypedDatum::from_text(&text, memory);
    Vec<String> = "text[]",
        read |datum, memory| (!datum.is_null()).then(|| datum.texts(memory)),
        write TypedDatum::from_texts;
    &'a [u8] = "bytea", read TypedDatum::bytes, write TypedDatum::from_bytes;
    Vec<u8> = "bytea", write |bytes, memory| TypedDatum::from_bytes(&bytes, memory);
    PlacedBytes<'a> = "bytea", write |bytes, _| bytes.0;
    LazyBytes<'a> = "bytea",
        read |datum, _| (!datum.is_null()).then_some(LazyBytes::Stored(datum)),
        write |bytes, memory| TypedDatum::from_bytes(bytes.get(memory), memory);
    Uuid = "uuid", write |uuid, memory| TypedDatum::from_uuid(&uuid.0, memory);
    Duration = "interval", write TypedDatum::from_duration;
    Interval<'a> = "interval", read |datum, _| (!datum.is_null()).then_some(Interval(datum));
    Time = "timestamp with time zone", write |time, _| TypedDatum::from_time(time.0);
    TransactionId = "xid", write |transaction, _| TypedDatum::from_xid(transaction);
    Regclass = "regclass",
        read |datum, _| datum.regclass().map(Regclass),
        write |relation, _| TypedDatum::from_regclass(relation.0);
    Vec<Oid> = "regclass[]",
        read |datum, memory| (!datum.is_null()).then(|| datum.regclasses(memory)),
        write |relations, memory| TypedDatum::from_regclasses(&relations, memory);
    AnyValue<'a> = "anyelement", read |datum, _| Some(AnyValue(datum));
    Internal<'a> = "internal", write |pointer, _| pointer.into();
    Variadic = "\"any\"", read |_, _| Some(Variadic);
}
