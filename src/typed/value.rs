//! The Rust types that stand for SQL's.

use std::time::Duration;

use cloudsync_pg::{Arena, Field, Internal, Oid, TransactionId};

pub trait SqlType {
    /// As `format_type` prints it.
    const NAME: &'static str;
    const IS_NULLABLE: bool = false;
}

pub trait FromField<'a>: SqlType + Sized {
    /// `None` for a NULL that this type cannot hold.
    fn from_field(field: Field<'a>, arena: &'a Arena) -> Option<Self>;
}

pub trait IntoField<'a>: SqlType {
    fn into_field(self, arena: &'a Arena) -> Field<'a>;
}

impl<T: SqlType> SqlType for Option<T> {
    const NAME: &'static str = T::NAME;
    const IS_NULLABLE: bool = true;
}

impl<'a, T: FromField<'a>> FromField<'a> for Option<T> {
    #[inline]
    fn from_field(field: Field<'a>, arena: &'a Arena) -> Option<Self> {
        Some(T::from_field(field, arena))
    }
}

impl<'a, T: IntoField<'a>> IntoField<'a> for Option<T> {
    #[inline]
    fn into_field(self, arena: &'a Arena) -> Field<'a> {
        self.map_or(Field::null(), |value| value.into_field(arena))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Regclass(pub Oid);

pub struct Uuid(pub [u8; 16]);

/// An argument of any type, NULL included.
pub struct AnyValue<'a>(pub Field<'a>);

/// Marks a function's last parameter as `VARIADIC "any"`. `function::variadic` reads its values.
pub struct Variadic;

/// A `bytea` that is already where its receiver needs it, which spares a large one a copy.
pub struct PlacedBytes<'a>(Field<'a>);

impl<'a> PlacedBytes<'a> {
    pub fn new(bytes: &[u8], arena: &'a Arena) -> Self {
        Self(Field::from_bytes(bytes, arena))
    }
}

/// A `bytea` that is not detoasted until it is asked for.
#[derive(Clone, Copy)]
pub enum LazyBytes<'a> {
    Stored(Field<'a>),
    New(&'a [u8]),
}

impl<'a> LazyBytes<'a> {
    pub fn get(self, arena: &'a Arena) -> &'a [u8] {
        match self {
            Self::Stored(field) => field.bytes(arena).unwrap_or_default(),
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
        impl<'a> FromField<'a> for $type {
            #[inline(always)]
            fn from_field(field: Field<'a>, arena: &'a Arena) -> Option<Self> {
                let read: fn(Field<'a>, &'a Arena) -> Option<Self> = $read;
                read(field, arena)
            }
        }
    )?};
    (@write $type:ty, $($write:expr)?) => {$(
        impl<'a> IntoField<'a> for $type {
            #[inline(always)]
            fn into_field(self, arena: &'a Arena) -> Field<'a> {
                let write: fn(Self, &'a Arena) -> Field<'a> = $write;
                write(self, arena)
            }
        }
    )?};
}

conversions! {
    bool = "boolean", read |field, _| field.bool(), write |value, _| Field::from_bool(value);
    i32 = "integer", read |field, _| field.i32(), write |value, _| Field::from_i32(value);
    i64 = "bigint", read |field, _| field.i64(), write |value, _| Field::from_i64(value);
    u64 = "bigint",
        read |field, _| field.i64().map(i64::cast_unsigned),
        write |count, _| Field::from_i64(count.try_into().unwrap_or(i64::MAX));
    f64 = "double precision", read |field, _| field.f64(), write |value, _| Field::from_f64(value);
    &'a str = "text", read Field::text, write Field::from_text;
    String = "text",
        read |field, arena| field.text(arena).map(str::to_owned),
        write |text, arena| Field::from_text(&text, arena);
    Vec<String> = "text[]",
        read |field, arena| (!field.is_null()).then(|| field.texts(arena)),
        write Field::from_texts;
    &'a [u8] = "bytea", read Field::bytes, write Field::from_bytes;
    Vec<u8> = "bytea", write |bytes, arena| Field::from_bytes(&bytes, arena);
    PlacedBytes<'a> = "bytea", write |bytes, _| bytes.0;
    LazyBytes<'a> = "bytea",
        read |field, _| (!field.is_null()).then_some(LazyBytes::Stored(field)),
        write |bytes, arena| Field::from_bytes(bytes.get(arena), arena);
    Uuid = "uuid", write |uuid, arena| Field::from_uuid(&uuid.0, arena);
    Duration = "interval", write Field::from_duration;
    TransactionId = "xid", write |transaction, _| Field::from_xid(transaction);
    Regclass = "regclass",
        read |field, _| field.regclass().map(Regclass),
        write |relation, _| Field::from_regclass(relation.0);
    Vec<Oid> = "regclass[]",
        read |field, arena| (!field.is_null()).then(|| field.regclasses(arena)),
        write |relations, arena| Field::from_regclasses(&relations, arena);
    AnyValue<'a> = "anyelement", read |field, _| Some(AnyValue(field));
    Internal<'a> = "internal", write |pointer, _| pointer.into();
    Variadic = "\"any\"", read |_, _| Some(Variadic);
}
