//! Between a column's values and the wire's five storage classes.

use std::ffi::{CStr, CString};

use cloudsync_wire::Value;
use pgrx::pg_sys::{self, Datum, Oid};

use super::field::{Field, varlena_bytes};
use super::format::with_fixed_styles;
use super::memory::Arena;
use super::{compat, encoding, lookup};
use crate::error::{Error, Result, SqlState};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Bytes,
    Text,
    PaddedText,
    Uuid,
    /// Goes as the text of the type's output function.
    Other,
}

/// Converts the values of one type. A domain converts as its base type.
#[derive(Debug, Clone)]
pub struct Codec {
    kind: Kind,
    declared: Oid,
    base: Oid,
    modifier: i32,
    category: u8,
    reads_locale: bool,
    output: Oid,
    input: Oid,
    input_parameter: Oid,
}

/// Whether a type is, or is built from, one that `wanted` accepts.
pub fn type_contains(type_id: Oid, wanted: &impl Fn(Oid) -> bool) -> bool {
    // SAFETY: catalog lookups, which give an invalid oid where the question does not apply. Types
    // cannot contain themselves. The descriptor is a copy in the arena.
    let parts = Arena::new().enter(|| unsafe {
        pg_sys::check_stack_depth();
        let base = pg_sys::getBaseType(type_id);
        match pg_sys::get_typtype(type_id) as u8 {
            pg_sys::TYPTYPE_DOMAIN => vec![base],
            pg_sys::TYPTYPE_RANGE => vec![pg_sys::get_range_subtype(base)],
            pg_sys::TYPTYPE_MULTIRANGE => vec![pg_sys::get_multirange_range(base)],
            pg_sys::TYPTYPE_COMPOSITE => {
                let columns = compat::attributes(pg_sys::lookup_rowtype_tupdesc_copy(base, -1));
                columns.iter().map(|column| column.atttypid).collect()
            }
            _ => vec![pg_sys::get_element_type(base)],
        }
    });
    wanted(type_id)
        || parts.into_iter().any(|part| part != Oid::INVALID && type_contains(part, wanted))
}

fn reads_locale(type_id: Oid) -> bool {
    use pg_sys::*;
    let by_search_path = [REGCLASSOID, REGTYPEOID, REGPROCOID, REGPROCEDUREOID, REGOPEROID];
    let more = [REGOPERATOROID, REGCONFIGOID, REGDICTIONARYOID, REGCOLLATIONOID, RECORDOID];
    type_id == MONEYOID || by_search_path.contains(&type_id) || more.contains(&type_id)
}

impl Codec {
    pub fn new(declared: Oid, mut modifier: i32) -> Self {
        let [mut output, mut input, mut input_parameter] = [Oid::INVALID; 3];
        let mut category = 0;
        // SAFETY: catalog lookups, which raise an error for an unknown type.
        let base = unsafe {
            let base = pg_sys::getBaseTypeAndTypmod(declared, &mut modifier);
            pg_sys::getTypeOutputInfo(base, &mut output, &mut false);
            pg_sys::getTypeInputInfo(base, &mut input, &mut input_parameter);
            pg_sys::get_type_category_preferred(base, &mut category, &mut false);
            base
        };
        let kind = match base {
            pg_sys::BOOLOID => Kind::Bool,
            pg_sys::INT2OID => Kind::Int2,
            pg_sys::INT4OID => Kind::Int4,
            pg_sys::INT8OID => Kind::Int8,
            pg_sys::OIDOID => Kind::Oid,
            pg_sys::FLOAT4OID => Kind::Float4,
            pg_sys::FLOAT8OID => Kind::Float8,
            pg_sys::NUMERICOID => Kind::Numeric,
            pg_sys::BYTEAOID => Kind::Bytes,
            pg_sys::TEXTOID | pg_sys::VARCHAROID => Kind::Text,
            pg_sys::BPCHAROID => Kind::PaddedText,
            pg_sys::UUIDOID => Kind::Uuid,
            _ => Kind::Other,
        };
        let reads_locale = kind == Kind::Other && type_contains(base, &reads_locale);
        Self {
            kind,
            declared,
            base,
            modifier,
            category: category as u8,
            reads_locale,
            output,
            input,
            input_parameter,
        }
    }

    pub fn text() -> Self {
        Self::new(pg_sys::TEXTOID, -1)
    }

    /// A column's value as one of its base type.
    pub fn as_base<'a>(&self, field: Field<'a>) -> Field<'a> {
        // SAFETY: a domain's values are those of its base type.
        field
            .expect_type(self.declared)
            .map_or(field, |datum| unsafe { Field::new(datum, false, self.base) })
    }

    /// The type of what [`decode`](Self::decode) returns.
    pub fn base_type(&self) -> Oid {
        self.base
    }

    pub fn declared_type(&self) -> Oid {
        self.declared
    }

    /// The column's class in the schema hash, which is also its type on a device.
    pub fn class(&self) -> &'static str {
        match self.kind {
            Kind::Bool | Kind::Int2 | Kind::Int4 | Kind::Int8 => "integer",
            Kind::Float4 | Kind::Float8 => "real",
            Kind::Numeric => "numeric",
            Kind::Bytes => "blob",
            _ => "text",
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.kind, Kind::Int2 | Kind::Int4 | Kind::Int8)
    }

    /// `text` or `varchar`.
    pub fn is_plain_text(&self) -> bool {
        self.kind == Kind::Text
    }

    /// The value as it is sent.
    #[inline]
    pub fn encode<'a>(&self, field: Field<'a>, arena: &'a Arena) -> Value<'a> {
        if field.is_null {
            return Value::Null;
        }
        assert!(
            field.type_id == self.declared || field.type_id == self.base,
            "the codec fits the value"
        );
        let bits = field.datum.value();
        // SAFETY: the datum is read as its type's kind says, and only while the field lives.
        unsafe {
            match self.kind {
                Kind::Bool => Value::Integer((bits != 0).into()),
                Kind::Int2 => Value::Integer((bits as i16).into()),
                Kind::Int4 => Value::Integer((bits as i32).into()),
                Kind::Int8 => Value::Integer(bits as i64),
                Kind::Oid => Value::Integer((bits as u32).into()),
                Kind::Float4 => Value::Float(f32::from_bits(bits as u32).into()),
                Kind::Float8 => Value::Float(f64::from_bits(bits as u64)),
                Kind::Bytes => Value::Blob(varlena_bytes(field.datum, arena)),
                Kind::Text | Kind::PaddedText => {
                    Value::Text(encoding::to_utf8(varlena_bytes(field.datum, arena), arena))
                }
                Kind::Uuid => {
                    let text = &mut *arena.enter(|| pg_sys::palloc0(36)).cast::<[u8; 36]>();
                    uuid::Uuid::from_bytes(*field.datum.cast_mut_ptr())
                        .hyphenated()
                        .encode_lower(text);
                    Value::Text(text)
                }
                Kind::Numeric => {
                    let digits = self.output_text(field.datum, arena);
                    whole_number(digits).map_or_else(|| float_or_text(digits), Value::Integer)
                }
                Kind::Other => Value::Text(self.output_text(field.datum, arena)),
            }
        }
    }

    /// The same, but a whole `numeric` is not singled out, as in sqlite-sync's own encoding.
    pub fn encode_compatibly<'a>(&self, field: Field<'a>, arena: &'a Arena) -> Value<'a> {
        match (self.kind, self.encode(field, arena)) {
            (Kind::Numeric, Value::Integer(_)) => {
                // SAFETY: `encode` has checked the field's type, and it is not NULL.
                float_or_text(unsafe { self.output_text(field.datum, arena) })
            }
            (_, value) => value,
        }
    }

    /// The value as a device stores it in a key. Equal keys of the built-in scalar types agree.
    #[inline(always)]
    pub fn encode_key<'a>(&self, field: Field<'a>, arena: &'a Arena) -> Value<'a> {
        if self.kind == Kind::Text && field.type_id == self.declared && !field.is_null {
            // SAFETY: the field is text or varchar.
            return Value::Text(encoding::to_utf8(
                unsafe { varlena_bytes(field.datum, arena) },
                arena,
            ));
        }
        self.encode_other_key(field, arena)
    }

    fn encode_other_key<'a>(&self, field: Field<'a>, arena: &'a Arena) -> Value<'a> {
        match (self.kind, self.encode(field, arena)) {
            (Kind::PaddedText, Value::Text(text)) => Value::Text(
                &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)],
            ),
            (Kind::Oid, Value::Integer(_)) => {
                // SAFETY: `encode` has checked the field's type, and it is not NULL.
                Value::Text(unsafe { self.output_text(field.datum, arena) })
            }
            (Kind::Numeric, Value::Text(digits)) => Value::Text(without_trailing_zeros(digits)),
            (_, Value::Float(x)) if x.is_nan() => Value::Float(f64::NAN),
            // Turns -0 into 0.
            (_, Value::Float(x)) => Value::Float(x + 0.0),
            (_, value) => value,
        }
    }

    /// # Safety
    /// `datum` is a value of this type.
    unsafe fn output_text<'a>(&self, datum: Datum, arena: &'a Arena) -> &'a [u8] {
        // SAFETY: the caller's promise; the result is a C string in the arena.
        let text = arena.enter(|| unsafe {
            CStr::from_ptr(with_fixed_styles(self.reads_locale, || {
                pg_sys::OidOutputFunctionCall(self.output, datum)
            }))
        });
        encoding::to_utf8(text.to_bytes(), arena)
    }

    /// A received value in the base type. One that does not fit is an error, which PostgreSQL may
    /// raise itself. A domain's constraints are left to the statement that stores it.
    #[inline]
    pub fn decode<'a>(&self, value: Value, arena: &'a Arena) -> Result<Field<'a>> {
        let is_string = self.category == pg_sys::TYPCATEGORY_STRING;
        let takes_numbers = is_string || self.category == pg_sys::TYPCATEGORY_NUMERIC;
        match (value, self.kind) {
            (Value::Null, _) => Ok(Field::null()),
            (Value::Integer(n), Kind::Int8) => Ok(Field::from_i64(n)),
            (Value::Integer(n), Kind::Int4) if i32::try_from(n).is_ok() => {
                Ok(Field::from_i32(n as i32))
            }
            (Value::Integer(n), Kind::Int2) if i16::try_from(n).is_ok() => {
                Ok(Field::from_i16(n as i16))
            }
            (Value::Integer(n), Kind::Bool) => Ok(Field::from_bool(n != 0)),
            (Value::Float(x), Kind::Float8) => Ok(Field::from_f64(x)),
            (Value::Blob(bytes), Kind::Bytes) => Ok(Field::from_bytes(bytes, arena)),
            (Value::Text(text), Kind::Text) if self.modifier < 0 => {
                Ok(Field::varlena(encoding::to_server(valid_text(text)?, arena), self.base, arena))
            }
            (Value::Text(text), _) => self.parse(valid_text(text)?, arena),
            (Value::Integer(n), _) if takes_numbers => self.parse(&n.to_string(), arena),
            (Value::Float(x), _) if is_string => {
                let float = Codec::new(pg_sys::FLOAT8OID, -1);
                // SAFETY: the datum is a float8.
                self.decode(
                    Value::Text(unsafe { float.output_text(Field::from_f64(x).datum, arena) }),
                    arena,
                )
            }
            // Rust prints the shortest digits that give `x` back, and no point for a whole number.
            (Value::Float(x), _) if takes_numbers => self.parse(&x.to_string(), arena),
            (Value::Blob(bytes), _) if is_string => {
                cloudsync_host::ensure_room(4 * bytes.len());
                let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
                let digits = digits.filter_map(|digit| char::from_digit(digit.into(), 16));
                self.parse(&"\\x".chars().chain(digits).collect::<String>(), arena)
            }
            (Value::Integer(_), _) => Err(self.mismatch("an INTEGER")),
            (Value::Float(_), _) => Err(self.mismatch("a FLOAT")),
            (Value::Blob(_), _) => Err(self.mismatch("a BLOB")),
        }
    }

    fn parse<'a>(&self, text: &str, arena: &'a Arena) -> Result<Field<'a>> {
        cloudsync_host::ensure_room(text.len());
        let input =
            CString::new(encoding::to_server(text, arena)).expect("the text was checked for NUL");
        // SAFETY: calls the type's input function, whose result is in the arena.
        let field = arena.enter(|| unsafe {
            let datum = with_fixed_styles(self.reads_locale, || {
                pg_sys::OidInputFunctionCall(
                    self.input,
                    input.as_ptr().cast_mut(),
                    self.input_parameter,
                    self.modifier,
                )
            });
            Field::new(datum, false, self.base)
        });
        // These two cut their input without a word.
        let may_cut = matches!(self.base, pg_sys::NAMEOID | pg_sys::CHAROID);
        if may_cut && self.encode(field, arena) != Value::Text(text.as_bytes()) {
            let message = format!("value too long for type {}", lookup::type_name(self.base));
            return Err(Error::new(SqlState::ERRCODE_STRING_DATA_RIGHT_TRUNCATION, message));
        }
        Ok(field)
    }

    fn mismatch(&self, class: &str) -> Error {
        let message =
            format!("{class} cannot be stored as type {}", lookup::type_name(self.declared));
        Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message)
            .hint("Have the device store the value as TEXT, in the type's input syntax.")
    }
}

pub fn valid_text(text: &[u8]) -> Result<&str> {
    str::from_utf8(text).ok().filter(|_| !text.contains(&0)).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_CHARACTER_NOT_IN_REPERTOIRE,
            "the text holds a NUL or is not UTF-8",
        )
        .hint("Keep binary data in a BLOB, and a bytea column.")
    })
}

fn without_trailing_zeros(mut digits: &[u8]) -> &[u8] {
    if digits.contains(&b'.') {
        while let Some(shorter) = digits.strip_suffix(b"0") {
            digits = shorter;
        }
    }
    digits.strip_suffix(b".").unwrap_or(digits)
}

/// A device stores it as an INTEGER, which outranks any FLOAT in a tie. Sent as a FLOAT, it would
/// lose on the device and win here.
fn whole_number(digits: &[u8]) -> Option<i64> {
    str::from_utf8(without_trailing_zeros(digits)).ok()?.parse().ok()
}

/// A FLOAT if that loses no digit.
fn float_or_text(digits: &[u8]) -> Value<'_> {
    let is_special = matches!(digits, b"NaN" | b"Infinity" | b"-Infinity");
    match str::from_utf8(digits).ok().and_then(|digits| digits.parse::<f64>().ok()) {
        Some(x) if is_special || x.to_string().as_bytes() == without_trailing_zeros(digits) => {
            Value::Float(x)
        }
        _ => Value::Text(digits),
    }
}
