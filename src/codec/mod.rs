//! Converts between a column's values and the wire's five storage classes, which are SQLite's.
//!
//! - `encode` gives the form in which a value is sent, and the form that it has in a key.
//! - `decode` reads what a device has sent.
//! - `numeric` has the rules for the digits of a `numeric` and of `money`.
//! - `zones` and `json_array` give times and arrays the forms that SQLite can use, by way of `literal`.

mod decode;
mod encode;
mod json_array;
mod literal;
mod numeric;
mod zones;

use cloudsync_pg::format::{Fixed, reads_locale};
use cloudsync_pg::types::{self, Structure, Type, type_contains};
use cloudsync_pg::{Oid, TypedDatum};

pub use self::decode::valid_text;

/// The base types that have rules of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    /// A `real` with the digits that widening it to a double makes up.
    WidenedFloat4,
    Float8,
    Numeric,
    Money,
    /// An integer, a float or a `numeric` in a column whose class has been set to text.
    Digits,
    Bytes,
    /// `text` or `varchar`.
    Text,
    /// `char(n)`.
    PaddedText,
    Uuid,
    /// `timestamptz` or `timetz`.
    Zoned,
    /// An array, a range or a composite type that may hold those.
    HoldsZones,
    /// An array in a column whose class has been set to json.
    JsonArray,
    /// Every other type is sent as the text of its output function.
    Other,
}

impl Kind {
    fn of(base_type: Oid) -> Self {
        match base_type {
            types::BOOLOID => Self::Bool,
            types::INT2OID => Self::Int2,
            types::INT4OID => Self::Int4,
            types::INT8OID => Self::Int8,
            types::OIDOID => Self::Oid,
            types::FLOAT4OID => Self::Float4,
            types::FLOAT8OID => Self::Float8,
            types::NUMERICOID => Self::Numeric,
            types::BYTEAOID => Self::Bytes,
            types::TEXTOID | types::VARCHAROID => Self::Text,
            types::BPCHAROID => Self::PaddedText,
            types::UUIDOID => Self::Uuid,
            types::MONEYOID => Self::Money,
            _ if zones::is_zoned(base_type) => Self::Zoned,
            _ if type_contains(base_type, &may_hold_zones) => Self::HoldsZones,
            _ => Self::Other,
        }
    }
}

/// A composite type can gain an attribute while its codec is in use.
fn may_hold_zones(type_id: Oid) -> bool {
    zones::is_zoned(type_id) || matches!(types::structure_of(type_id), Structure::Composite(_))
}

/// Converts the values of one type. A domain converts as its base type.
#[derive(Debug, Clone)]
pub struct Codec {
    kind: Kind,
    sql_type: Type,
    /// The settings that must be fixed for the type's text to be the same on every connection.
    fixed: Fixed,
    /// `None` unless the type is an array.
    element: Option<Box<Codec>>,
}

impl Codec {
    /// `modifier` is the column's `atttypmod`, or -1. This reads the catalogs, so keep the result.
    pub fn new(declared: Oid, modifier: i32) -> Self {
        let sql_type = Type::new(declared, modifier);
        let kind = Kind::of(sql_type.base());
        let fixed = if type_contains(sql_type.base(), &reads_locale) {
            Fixed::StylesAndLocale
        } else {
            Fixed::Styles
        };
        let element = match types::structure_of(sql_type.base()) {
            Structure::Array(element) => Some(Box::new(Self::new(element, -1))),
            _ => None,
        };
        Self { kind, sql_type, fixed, element }
    }

    /// The same codec, but that arrays are sent as JSON.
    pub fn sending_json(self) -> Self {
        if self.is_array() { Self { kind: Kind::JsonArray, ..self } } else { self }
    }

    /// The same codec, but that it spells values as sqlite-sync's server and releases before 0.4.0 did.
    pub fn spelling_as_postgres(self) -> Self {
        match self.kind {
            Kind::Float4 => Self { kind: Kind::WidenedFloat4, ..self },
            Kind::Money | Kind::Zoned | Kind::HoldsZones => Self { kind: Kind::Other, ..self },
            _ => self,
        }
    }

    /// The same codec, but that numbers are sent as the text of their digits.
    pub fn sending_text(self) -> Self {
        if self.is_number() { Self { kind: Kind::Digits, ..self } } else { self }
    }

    /// The same codec, but that what it decodes is just what was encoded, down to a number's scale.
    pub fn exact(self) -> Self {
        if self.kind == Kind::Numeric { self.sending_text() } else { self }
    }

    pub fn text() -> Self {
        Self::new(types::TEXTOID, -1)
    }

    /// A column's value as one of its base type.
    pub fn as_base<'a>(&self, datum: TypedDatum<'a>) -> TypedDatum<'a> {
        self.sql_type.as_base(datum)
    }

    /// The type of what [`decode`](Self::decode) returns.
    pub fn base_type(&self) -> Oid {
        self.sql_type.base()
    }

    pub fn declared_type(&self) -> Oid {
        self.sql_type.declared()
    }

    /// The column's class in the schema hash, which is also its type on a device.
    pub fn class(&self) -> &'static str {
        match self.kind {
            Kind::Bool | Kind::Int2 | Kind::Int4 | Kind::Int8 => "integer",
            Kind::Float4 | Kind::WidenedFloat4 | Kind::Float8 => "real",
            Kind::Numeric => "numeric",
            Kind::Bytes => "blob",
            _ => "text",
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self.kind, Kind::Int2 | Kind::Int4 | Kind::Int8)
    }

    /// Whether it sends an integer, a float or a `numeric` as a number.
    pub fn is_number(&self) -> bool {
        self.is_integer()
            || matches!(
                self.kind,
                Kind::Float4 | Kind::WidenedFloat4 | Kind::Float8 | Kind::Numeric
            )
    }

    /// Whether it is what [`spelling_as_postgres`](Self::spelling_as_postgres) gives.
    pub fn spells_as_postgres(&self) -> bool {
        matches!(self.kind, Kind::WidenedFloat4 | Kind::Digits | Kind::Other)
    }

    pub fn is_array(&self) -> bool {
        self.element.is_some()
    }

    pub fn is_zoned(&self) -> bool {
        zones::is_zoned(self.base_type())
    }

    /// Whether it is a `numeric` that can have more digits than a double keeps.
    pub fn is_wide(&self) -> bool {
        let precision = (self.sql_type.modifier() - types::MODIFIER_OFFSET) >> 16;
        self.kind == Kind::Numeric && !(1..=numeric::DIGITS_IN_A_DOUBLE as i32).contains(&precision)
    }

    /// Whether the type is `text` or `varchar`.
    pub fn is_plain_text(&self) -> bool {
        self.kind == Kind::Text
    }
}
