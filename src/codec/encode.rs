//! From a column's value to the wire. A download runs this for every value, so the common types are
//! inlined and are read where they lie.

use cloudsync_pg::types::NUMERICOID;
use cloudsync_pg::{MemoryContext, TypedDatum};
use cloudsync_wire::Value;

use super::{Codec, Kind, numeric, zones};

impl Codec {
    /// The value as it is sent. It panics if the value is not of the codec's type.
    #[inline]
    pub fn encode<'a>(&self, datum: TypedDatum<'a>, memory: &'a MemoryContext) -> Value<'a> {
        self.encode_unless_null(datum, memory).unwrap_or(Value::Null)
    }

    #[inline(always)]
    fn encode_unless_null<'a>(
        &self,
        datum: TypedDatum<'a>,
        memory: &'a MemoryContext,
    ) -> Option<Value<'a>> {
        if datum.is_null() {
            return None;
        }
        let datum = self.sql_type.as_base(datum);
        Some(match self.kind {
            Kind::Bool => Value::Integer(datum.bool()?.into()),
            Kind::Int2 => Value::Integer(datum.i16()?.into()),
            Kind::Int4 => Value::Integer(datum.i32()?.into()),
            Kind::Int8 => Value::Integer(datum.i64()?),
            Kind::Oid => Value::Integer(datum.oid()?.to_u32().into()),
            Kind::Float4 => Value::Float(numeric::with_same_digits(datum.f32()?)),
            Kind::WidenedFloat4 => Value::Float(datum.f32()?.into()),
            Kind::Float8 => Value::Float(datum.f64()?),
            Kind::Bytes => Value::Blob(datum.bytes(memory)?),
            Kind::Text => Value::Text(datum.utf8(memory)?),
            // The padding means nothing in SQL, and would count in a device's comparisons.
            Kind::PaddedText => Value::Text(without_padding(datum.utf8(memory)?)),
            Kind::Uuid => Value::Text(datum.uuid_text(memory)?),
            Kind::Numeric => numeric::to_value(self.print(datum, memory)),
            Kind::Money => numeric::amount_to_value(copy(
                &numeric::amount_in(self.print(datum, memory)),
                memory,
            )),
            Kind::Zoned => self.with_zone_minutes(Value::Text(self.print(datum, memory)), memory),
            Kind::HoldsZones | Kind::JsonArray => Value::Text(self.print_container(datum, memory)),
            Kind::Digits | Kind::Other => Value::Text(self.print(datum, memory)),
        })
    }

    /// Adds the minutes to the zone of a time that has been spelled as PostgreSQL does. It leaves any other value.
    pub fn with_zone_minutes<'a>(&self, value: Value<'a>, memory: &'a MemoryContext) -> Value<'a> {
        match value {
            Value::Text(time) if self.is_zoned() && zones::lacks_minutes(time) => {
                Value::Text(copy(&[time, b":00"].concat(), memory))
            }
            _ => value,
        }
    }

    fn print_container<'a>(&self, datum: TypedDatum, memory: &'a MemoryContext) -> &'a [u8] {
        let printed = self.print(datum, memory);
        // In the encoding SQL_ASCII it can be anything.
        let Ok(text) = str::from_utf8(printed) else { return printed };
        cloudsync_host::ensure_room(8 * text.len());
        let text = zones::with_minutes(text, self.base_type());
        match self.element.as_ref().filter(|_| self.kind == Kind::JsonArray) {
            Some(element) => copy(element.array_to_json(&text).as_bytes(), memory),
            None => copy(text.as_bytes(), memory),
        }
    }

    /// Like [`encode`](Self::encode), but a whole `numeric` is not made an INTEGER, and a `char(n)`
    /// keeps its padding. That is what sqlite-sync's own encoding gives.
    pub fn encode_compatibly<'a>(
        &self,
        datum: TypedDatum<'a>,
        memory: &'a MemoryContext,
    ) -> Value<'a> {
        match self.kind {
            _ if datum.is_null() => Value::Null,
            Kind::Numeric => numeric::float_or_text(self.print(datum, memory)),
            Kind::PaddedText => Value::Text(self.print(datum, memory)),
            _ => self.encode(datum, memory),
        }
    }

    /// The value as a device stores it in a key. Two values of a built-in scalar type that are
    /// equal in SQL have the same form here, even if they are written differently.
    #[inline(always)]
    pub fn encode_key<'a>(&self, datum: TypedDatum<'a>, memory: &'a MemoryContext) -> Value<'a> {
        // Most keys are text, so only that case is inlined.
        if self.kind == Kind::Text
            && let Some(text) = self.sql_type.as_base(datum).utf8(memory)
        {
            return Value::Text(text);
        }
        self.encode_other_key(datum, memory)
    }

    /// Whether a device's key column takes two spellings of one value for the same row. The set-up script
    /// gives it a collation, and SQLite converts between numbers and their digits.
    pub fn is_one_key_on_a_device(&self, a: &Value, b: &Value) -> bool {
        let number = |value: &Value| match *value {
            Value::Integer(n) => Some(n as f64),
            Value::Float(x) => Some(x),
            Value::Text(digits) => str::from_utf8(digits).ok()?.parse().ok(),
            _ => None,
        };
        match (self.kind, a, b) {
            (Kind::Uuid, Value::Text(a), Value::Text(b)) => a.eq_ignore_ascii_case(b),
            (Kind::PaddedText, Value::Text(a), Value::Text(b)) => {
                without_padding(a) == without_padding(b)
            }
            (_, Value::Text(_), Value::Text(_)) if self.class() == "text" => a == b,
            _ => a == b || number(a).is_some_and(|a| Some(a) == number(b)),
        }
    }

    fn encode_other_key<'a>(&self, datum: TypedDatum<'a>, memory: &'a MemoryContext) -> Value<'a> {
        match (self.kind, self.encode(datum, memory)) {
            // The device's column is of class "text", and so turns the number into its digits.
            (Kind::Oid, Value::Integer(_)) => Value::Text(self.print(datum, memory)),
            (Kind::Numeric, Value::Text(digits)) => {
                Value::Text(numeric::without_trailing_zeros(digits))
            }
            (Kind::Digits, Value::Text(b"-0")) => Value::Text(b"0"),
            // Only a `numeric` without a scale of its own prints equal numbers differently.
            (Kind::Digits, Value::Text(digits))
                if self.base_type() == NUMERICOID && self.sql_type.modifier() < 0 =>
            {
                Value::Text(numeric::without_trailing_zeros(digits))
            }
            // All NaNs are equal in SQL, whatever their bits.
            (_, Value::Float(x)) if x.is_nan() => Value::Float(f64::NAN),
            // The addition turns -0 into 0.
            (_, Value::Float(x)) => Value::Float(x + 0.0),
            (_, value) => value,
        }
    }

    /// The text of the type's output function, for a value that is not NULL.
    #[inline]
    pub(super) fn print<'a>(&self, datum: TypedDatum, memory: &'a MemoryContext) -> &'a [u8] {
        self.sql_type.output(datum, self.fixed, memory)
    }
}

fn copy<'a>(bytes: &[u8], memory: &'a MemoryContext) -> &'a [u8] {
    TypedDatum::from_bytes(bytes, memory).bytes(memory).unwrap_or_default()
}

fn without_padding(mut text: &[u8]) -> &[u8] {
    while let Some(shorter) = text.strip_suffix(b" ") {
        text = shorter;
    }
    text
}
