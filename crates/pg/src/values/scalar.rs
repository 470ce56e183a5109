//! Reads the values of the scalar types whose equality is known, without running any users' code.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum, Oid};

use crate::runtime::memory::MemoryContext;
use crate::values::datum::{TypedDatum, varlena_bytes};
use crate::values::text::ServerText;

/// A base type, or several that store and compare their values alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric,
    /// `text` and `varchar`.
    Text,
    /// `char(n)`, whose trailing spaces mean nothing.
    Padded,
    Name,
    Citext,
    Bytea,
    Uuid,
    Enum,
    Date,
    Timestamp,
    TimestampTz,
    Time,
    TimeTz,
    Interval,
}

/// A value. Those of one variant are equal in SQL if they are equal here, but for text.
pub enum Scalar<'a> {
    Bool(bool),
    Integer(i64),
    /// A `numeric` in decimal, with no zeros at the end of its fraction.
    Digits(&'a str),
    Text(ServerText<'a>),
    Bytes(&'a [u8]),
    /// The oid of an enum's label.
    Label(Oid),
    /// A point in time since 2000, a time of day, or the span by which intervals are compared.
    Microseconds(i128),
    ZonedTime {
        microseconds: i64,
        zone: i32,
    },
}

/// One of those types, or a domain over one.
#[derive(Debug, Clone, Copy)]
pub struct ScalarType {
    declared: Oid,
    base: Oid,
    kind: Kind,
}

const MICROSECONDS_PER_DAY: i128 = 86_400_000_000;
/// As the comparison of intervals has it.
const DAYS_PER_MONTH: i128 = 30;

impl ScalarType {
    /// Returns `None` for any other type.
    pub fn of(declared: Oid) -> Option<Self> {
        // SAFETY: a catalog lookup.
        let base = unsafe { pg_sys::getBaseType(declared) };
        let kind = match base {
            pg_sys::BOOLOID => Kind::Bool,
            pg_sys::INT2OID => Kind::Int2,
            pg_sys::INT4OID => Kind::Int4,
            pg_sys::INT8OID => Kind::Int8,
            pg_sys::NUMERICOID => Kind::Numeric,
            pg_sys::TEXTOID | pg_sys::VARCHAROID => Kind::Text,
            pg_sys::BPCHAROID => Kind::Padded,
            pg_sys::NAMEOID => Kind::Name,
            pg_sys::BYTEAOID => Kind::Bytea,
            pg_sys::UUIDOID => Kind::Uuid,
            pg_sys::DATEOID => Kind::Date,
            pg_sys::TIMESTAMPOID => Kind::Timestamp,
            pg_sys::TIMESTAMPTZOID => Kind::TimestampTz,
            pg_sys::TIMEOID => Kind::Time,
            pg_sys::TIMETZOID => Kind::TimeTz,
            pg_sys::INTERVALOID => Kind::Interval,
            // SAFETY: a catalog lookup.
            _ if unsafe { pg_sys::type_is_enum(base) } => Kind::Enum,
            _ if is_citext(base) => Kind::Citext,
            _ => return None,
        };
        Some(Self { declared, base, kind })
    }

    #[inline]
    pub(crate) fn base(self) -> Oid {
        self.base
    }

    pub fn kind(self) -> Kind {
        self.kind
    }

    /// Returns `None` for NULL. It panics if the value is not of this type.
    #[inline]
    pub fn read<'a>(self, datum: TypedDatum<'a>, memory: &'a MemoryContext) -> Option<Scalar<'a>> {
        if datum.is_null() {
            return None;
        }
        let fits = datum.type_id() == self.declared || datum.type_id() == self.base;
        assert!(fits, "the value has the type");
        let datum = datum.datum();
        // SAFETY: the datum is read as its kind is stored.
        let scalar = unsafe {
            match self.kind {
                Kind::Bool => Scalar::Bool(datum.value() != 0),
                Kind::Int2 => Scalar::Integer((datum.value() as i16).into()),
                Kind::Int4 => Scalar::Integer((datum.value() as i32).into()),
                Kind::Int8 => Scalar::Integer(datum.value() as i64),
                Kind::Numeric => Scalar::Digits(digits(datum, memory)),
                Kind::Text | Kind::Citext => {
                    Scalar::Text(ServerText::new(varlena_bytes(datum, memory)))
                }
                Kind::Padded => {
                    let padded = ServerText::new(varlena_bytes(datum, memory));
                    Scalar::Text(padded.without_trailing_spaces())
                }
                Kind::Name => {
                    Scalar::Text(ServerText::new(CStr::from_ptr(datum.cast_mut_ptr()).to_bytes()))
                }
                Kind::Bytea => Scalar::Bytes(varlena_bytes(datum, memory)),
                Kind::Uuid => Scalar::Bytes(&*datum.cast_mut_ptr::<[u8; 16]>()),
                Kind::Enum => Scalar::Label(Oid::from(datum.value() as u32)),
                Kind::Date => Scalar::Microseconds(midnight_of(datum.value() as i32)),
                Kind::Timestamp | Kind::TimestampTz | Kind::Time => {
                    Scalar::Microseconds((datum.value() as i64).into())
                }
                Kind::TimeTz => {
                    // The value has 12 bytes, and so is shorter than its C struct.
                    let time = datum.cast_mut_ptr::<pg_sys::TimeTzADT>();
                    Scalar::ZonedTime { microseconds: (*time).time, zone: (*time).zone }
                }
                Kind::Interval => Scalar::Microseconds(span_of(*datum.cast_mut_ptr())),
            }
        };
        Some(scalar)
    }

    /// An enum's labels in their order, each with its oid.
    pub fn labels(self) -> Vec<(Oid, String)> {
        assert!(self.kind == Kind::Enum);
        let mut labels = Vec::new();
        let mut sorted = Vec::new();
        // SAFETY: the list's rows are those of pg_enum, and are copied before it is released.
        unsafe {
            let cache = pg_sys::SysCacheIdentifier::ENUMTYPOIDNAME as i32;
            let unused = Datum::null();
            let list = pg_sys::SearchSysCacheList(cache, 1, self.base.into(), unused, unused);
            for &member in (*list).members.as_slice((*list).n_members as usize) {
                let row = pg_sys::GETSTRUCT(&raw mut (*member).tuple);
                let row = &*row.cast::<pg_sys::FormData_pg_enum>();
                let label = CStr::from_ptr(row.enumlabel.data.as_ptr()).to_owned();
                sorted.push((row.enumsortorder, row.oid, label));
            }
            pg_sys::ReleaseCatCacheList(list);
        }
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, id, label) in sorted {
            // SAFETY: the label is a C string.
            labels.push((id, unsafe { super::encoding::string(label.as_ptr()) }));
        }
        labels
    }
}

/// Whether it is the string type of the extension `citext`. Only a superuser can make such a type.
fn is_citext(type_id: Oid) -> bool {
    // SAFETY: catalog lookups. The cached row is read before it is released.
    unsafe {
        let row =
            pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::TYPEOID as i32, type_id.into());
        if row.is_null() {
            return false;
        }
        let form = &*pg_sys::GETSTRUCT(row).cast::<pg_sys::FormData_pg_type>();
        let looks_right = CStr::from_ptr(form.typname.data.as_ptr()) == c"citext"
            && form.typtype as u8 == pg_sys::TYPTYPE_BASE
            && form.typcategory as u8 == pg_sys::TYPCATEGORY_STRING
            && form.typlen == -1;
        pg_sys::ReleaseSysCache(row);
        if !looks_right {
            return false;
        }
        let missing_ok = true;
        let extension = pg_sys::getExtensionOfObject(pg_sys::TypeRelationId, type_id);
        extension != Oid::INVALID
            && extension == pg_sys::get_extension_oid(c"citext".as_ptr(), missing_ok)
    }
}

/// # Safety
/// `number` is a `numeric`.
unsafe fn digits(number: Datum, memory: &MemoryContext) -> &str {
    // SAFETY: the caller's promise. The result is a C string in `memory`.
    let digits = memory.enter(|| unsafe {
        let number = pg_sys::pg_detoast_datum(number.cast_mut_ptr());
        CStr::from_ptr(pg_sys::numeric_normalize(number.cast()))
    });
    digits.to_str().expect("digits are ASCII")
}

/// The timestamp that a date is equal to. The extremes of both types are their infinities.
fn midnight_of(days: i32) -> i128 {
    match days {
        i32::MIN => i64::MIN.into(),
        i32::MAX => i64::MAX.into(),
        _ => i128::from(days) * MICROSECONDS_PER_DAY,
    }
}

fn span_of(interval: pg_sys::Interval) -> i128 {
    let days = i128::from(interval.month) * DAYS_PER_MONTH + i128::from(interval.day);
    days * MICROSECONDS_PER_DAY + i128::from(interval.time)
}
