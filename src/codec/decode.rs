//! From the wire to a column's value. SQLite lets any column hold any storage class, so a device
//! may send a class that the column's type does not expect.

use cloudsync_error::{Cause, Error, Result, SqlState};
use cloudsync_pg::types::{self, Category, InputText};
use cloudsync_pg::{MemoryContext, TypedDatum, lookup, report};
use cloudsync_wire::Value;

use super::{Codec, Kind};

impl Codec {
    /// A received value in the base type. One that does not fit is an error, which PostgreSQL may
    /// raise itself. A domain's constraints are left to the statement that stores it.
    #[inline]
    pub fn decode<'a>(&self, value: Value, memory: &'a MemoryContext) -> Result<TypedDatum<'a>> {
        let is_string = self.sql_type.category() == Category::String;
        let takes_numbers = is_string || self.sql_type.category() == Category::Numeric;
        match (value, self.kind) {
            (Value::Null, _) => Ok(TypedDatum::null()),

            // These values are already in the form of the type.
            (Value::Integer(n), Kind::Int8) => Ok(TypedDatum::from_i64(n)),
            (Value::Integer(n), Kind::Int4) if i32::try_from(n).is_ok() => {
                Ok(TypedDatum::from_i32(n as i32))
            }
            (Value::Integer(n), Kind::Int2) if i16::try_from(n).is_ok() => {
                Ok(TypedDatum::from_i16(n as i16))
            }
            (Value::Integer(n), Kind::Bool) => Ok(TypedDatum::from_bool(n != 0)),
            (Value::Float(x), Kind::Float8) => Ok(TypedDatum::from_f64(x)),
            (Value::Blob(bytes), Kind::Bytes) => Ok(TypedDatum::from_bytes(bytes, memory)),
            (Value::Text(text), Kind::Text) if self.sql_type.takes_any_text() => {
                Ok(self.sql_type.copy_text(valid_text(text)?, memory))
            }

            // These go through the type's input function, which also refuses what is out of range.
            (Value::Text(text), _) => {
                let text = valid_text(text)?;
                self.refuse_bare_number(text)?;
                match self.element.as_ref().map_or(Ok(None), |it| it.array_from_json(text, 1))? {
                    Some(array) => self.parse(valid_text(array.as_bytes())?, memory),
                    None => self.parse(text, memory),
                }
            }
            (Value::Integer(n), _) if takes_numbers => self.parse(&n.to_string(), memory),
            // A string gets the digits that a cast from `double precision` would give it.
            (Value::Float(x), _) if is_string => {
                let digits =
                    Codec::new(types::FLOAT8OID, -1).print(TypedDatum::from_f64(x), memory);
                self.decode(Value::Text(digits), memory)
            }
            // Rust prints the shortest digits that give `x` back, and no point for a whole number.
            (Value::Float(x), _) if takes_numbers => self.parse(&x.to_string(), memory),
            (Value::Blob(bytes), _) if is_string => self.parse(&hex_digits(bytes), memory),

            (Value::Integer(_), _) => Err(self.mismatch("an INTEGER")),
            (Value::Float(_), _) => Err(self.mismatch("a FLOAT")),
            (Value::Blob(_), _) => Err(self.mismatch("a BLOB")),
        }
    }

    /// A value that this column has once held, in its declared type. `None` if DDL on the type has
    /// made it unreadable since. Any other error may depend on who asks, and leaves the transaction whole.
    pub fn decode_former<'a>(
        &self,
        value: Value,
        memory: &'a MemoryContext,
    ) -> Result<Option<TypedDatum<'a>>> {
        let is_sure_to_fit = match (value, self.kind) {
            (Value::Null, _)
            | (Value::Integer(_), Kind::Int8 | Kind::Bool)
            | (Value::Blob(_), Kind::Bytes) => true,
            (Value::Integer(n), Kind::Int4) => i32::try_from(n).is_ok(),
            (Value::Text(_), Kind::Text) => self.sql_type.takes_any_text(),
            (Value::Text(text), Kind::Uuid) => is_plain_uuid(text),
            _ => false,
        };
        let datum = match is_sure_to_fit {
            true => self.decode(value, memory),
            false => report::subtransaction(|| self.decode(value, memory)),
        };
        match datum {
            Err(error) if error.cause() == Cause::BadValue => Ok(None),
            datum => Ok(Some(self.sql_type.as_declared(datum?))),
        }
    }

    /// PostgreSQL would read the epoch seconds 1800000315 as March 15 of the year 180000.
    pub(super) fn refuse_bare_number(&self, text: &str) -> Result<()> {
        let is_time = self.is_zoned()
            || matches!(self.base_type(), types::DATEOID | types::TIMEOID | types::TIMESTAMPOID);
        let is_number =
            || text.contains(|it: char| it.is_ascii_digit()) && text.trim().parse::<f64>().is_ok();
        // The basic format of ISO 8601, as in 20270504 and 101500.
        let is_time_of_day = matches!(self.base_type(), types::TIMEOID | types::TIMETZOID);
        let is_basic_format = || {
            text.len() == if is_time_of_day { 6 } else { 8 }
                && text.bytes().all(|it| it.is_ascii_digit())
        };
        if !(is_time && is_number()) || is_basic_format() {
            return Ok(());
        }
        let type_name = lookup::type_name(self.declared_type());
        let message = format!(
            "a bare number is not a value of type {type_name}: write it as text, as datetime(n, 'unixepoch') does"
        );
        Err(Error::new(SqlState::ERRCODE_INVALID_DATETIME_FORMAT, message))
    }

    /// Calls the type's input function. The text must hold no NUL.
    fn parse<'a>(&self, text: &str, memory: &'a MemoryContext) -> Result<TypedDatum<'a>> {
        cloudsync_host::ensure_room(text.len());
        let copy = InputText::copy_of(text, memory);
        let datum = self.sql_type.input(&copy, self.fixed, memory);
        // The input functions of `name` and `"char"` cut a text that is too long, and raise no
        // error.
        let may_cut = matches!(self.base_type(), types::NAMEOID | types::CHAROID);
        if may_cut && self.encode(datum, memory) != Value::Text(text.as_bytes()) {
            let message =
                format!("value too long for type {}", lookup::type_name(self.base_type()));
            return Err(Error::new(SqlState::ERRCODE_STRING_DATA_RIGHT_TRUNCATION, message));
        }
        Ok(datum)
    }

    fn mismatch(&self, class: &str) -> Error {
        let type_name = lookup::type_name(self.declared_type());
        let message = format!("{class} cannot be stored as type {type_name}");
        Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message)
            .hint("Have the device store the value as TEXT, in the type's input syntax.")
    }
}

fn is_plain_uuid(text: &[u8]) -> bool {
    let fits = |(place, byte): (usize, &u8)| match place {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.len() == 36 && text.iter().enumerate().all(fits)
}

/// The text that PostgreSQL would print for these bytes as a `bytea`. It is twice their size.
fn hex_digits(bytes: &[u8]) -> String {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    cloudsync_host::ensure_room(2 * bytes.len());
    let mut text = String::with_capacity(2 + 2 * bytes.len());
    text.push_str("\\x");
    for &byte in bytes {
        text.push(DIGITS[usize::from(byte >> 4)].into());
        text.push(DIGITS[usize::from(byte & 15)].into());
    }
    text
}

/// Refuses a device's TEXT that PostgreSQL cannot hold. SQLite checks neither for UTF-8 nor for
/// NUL.
pub fn valid_text(text: &[u8]) -> Result<&str> {
    match str::from_utf8(text) {
        Ok(valid) if !text.contains(&0) => Ok(valid),
        _ => {
            let message = "the text holds a NUL or is not UTF-8";
            Err(Error::new(SqlState::ERRCODE_CHARACTER_NOT_IN_REPERTOIRE, message)
                .hint("Keep binary data in a BLOB, and a bytea column."))
        }
    }
}
