//! Data types: what the catalogs say about one, and its input and output functions.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, Oid};
pub use pgrx::pg_sys::{
    BOOLOID, BOXOID, BPCHAROID, BYTEAOID, CHAROID, DATEOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID,
    INT8OID, JSONBOID, JSONOID, MONEYOID, NAMEOID, NUMERICOID, OIDOID, TEXTOID, TIMEOID,
    TIMESTAMPOID, TIMESTAMPTZOID, TIMETZOID, UUIDOID, VARBITOID, VARCHAROID,
};

use crate::compat;
use crate::runtime::memory::MemoryContext;
use crate::values::datum::TypedDatum;
use crate::values::encoding;
use crate::values::format::{Fixed, with_fixed};

/// What the modifiers of `varchar`, `char` and `numeric` add to the numbers that they hold.
pub const MODIFIER_OFFSET: i32 = pg_sys::VARHDRSZ as i32;

/// A column's type. It is looked up once, so that converting a value reads no catalog for it. A
/// domain is treated as its base type.
#[derive(Debug, Clone)]
pub struct Type {
    declared: Oid,
    base: Oid,
    modifier: i32,
    category: Category,
    output: Oid,
    input: Oid,
    input_parameter: Oid,
}

/// `pg_type.typcategory`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Category {
    String,
    Numeric,
    Other,
}

impl Type {
    /// `modifier` is the column's `atttypmod`, or -1. It raises an error if there is no such type.
    pub fn new(declared: Oid, mut modifier: i32) -> Self {
        let mut output = Oid::INVALID;
        let mut input = Oid::INVALID;
        let mut input_parameter = Oid::INVALID;
        let mut category = 0;
        let mut is_varlena = false;
        let mut is_preferred = false;
        // SAFETY: catalog lookups, which write to the variables that they are given.
        let base = unsafe {
            let base = pg_sys::getBaseTypeAndTypmod(declared, &mut modifier);
            pg_sys::getTypeOutputInfo(base, &mut output, &mut is_varlena);
            pg_sys::getTypeInputInfo(base, &mut input, &mut input_parameter);
            pg_sys::get_type_category_preferred(base, &mut category, &mut is_preferred);
            base
        };
        let category = match category as u8 {
            pg_sys::TYPCATEGORY_STRING => Category::String,
            pg_sys::TYPCATEGORY_NUMERIC => Category::Numeric,
            _ => Category::Other,
        };
        Self { declared, base, modifier, category, output, input, input_parameter }
    }

    #[inline]
    pub fn declared(&self) -> Oid {
        self.declared
    }

    /// The type below all domains.
    #[inline]
    pub fn base(&self) -> Oid {
        self.base
    }

    /// The modifier of the base type, such as a length, or -1. A domain may have given it.
    pub fn modifier(&self) -> i32 {
        self.modifier
    }

    /// Whether the base type comes with PostgreSQL.
    pub fn is_built_in(&self) -> bool {
        self.base.to_u32() < pg_sys::FirstGenbkiObjectId
    }

    #[inline]
    pub fn category(&self) -> Category {
        self.category
    }

    /// The same value as one of the base type. It panics if the value is not of this type.
    #[inline(always)]
    pub fn as_base<'a>(&self, datum: TypedDatum<'a>) -> TypedDatum<'a> {
        if datum.is_null() {
            return datum;
        }
        let fits = datum.type_id() == self.declared || datum.type_id() == self.base;
        assert!(fits, "the value has the column's type");
        // SAFETY: a domain's values are those of its base type.
        unsafe { TypedDatum::new(datum.datum(), false, self.base) }
    }

    /// The reverse, for a value that has been in a column of the type. It checks no constraint.
    pub fn as_declared<'a>(&self, datum: TypedDatum<'a>) -> TypedDatum<'a> {
        match datum.expect_type(self.base) {
            // SAFETY: a domain's values are those of its base type.
            Some(datum) => unsafe { TypedDatum::new(datum, false, self.declared) },
            None => datum,
        }
    }

    /// Whether any text is a value of it as it stands, as for `text` and a `varchar` without a
    /// length.
    #[inline]
    pub fn takes_any_text(&self) -> bool {
        matches!(self.base, TEXTOID | VARCHAROID) && self.modifier < 0
    }

    /// A value of the base type, made without its input function. The text must hold no NUL. It
    /// panics unless the type [takes any text](Self::takes_any_text).
    #[inline]
    pub fn copy_text<'a>(&self, text: &str, memory: &'a MemoryContext) -> TypedDatum<'a> {
        assert!(self.takes_any_text());
        // SAFETY: a value of either type is its bytes in the database's encoding.
        unsafe { TypedDatum::varlena(encoding::to_server(text, memory), self.base, memory) }
    }

    /// What the output function prints, in UTF-8. It panics if the value is NULL or not of this
    /// type.
    pub fn output<'a>(
        &self,
        datum: TypedDatum,
        fixed: Fixed,
        memory: &'a MemoryContext,
    ) -> &'a [u8] {
        let datum = self.as_base(datum).expect_type(self.base).expect("the value is not NULL");
        // SAFETY: the datum is of the function's type, and the result is a C string in `memory`.
        let text = memory.enter(|| unsafe {
            CStr::from_ptr(with_fixed(fixed, || pg_sys::OidOutputFunctionCall(self.output, datum)))
        });
        encoding::to_utf8(text.to_bytes(), memory)
    }

    /// Calls the input function of the base type, which raises an error for text that it does not
    /// take. A domain's constraints are not checked.
    pub fn input<'a>(
        &self,
        text: &InputText,
        fixed: Fixed,
        memory: &'a MemoryContext,
    ) -> TypedDatum<'a> {
        let text = text.0.as_ptr().cast_mut();
        // SAFETY: the text is a C string in the database's encoding. The result is in `memory`.
        memory.enter(|| unsafe {
            let datum = with_fixed(fixed, || {
                pg_sys::OidInputFunctionCall(self.input, text, self.input_parameter, self.modifier)
            });
            TypedDatum::new(datum, false, self.base)
        })
    }
}

/// Text as an input function takes it: a C string in the database's encoding.
pub struct InputText(CString);

impl InputText {
    /// Copies the text to Rust's heap. It panics if the text holds a NUL.
    pub fn copy_of(text: &str, memory: &MemoryContext) -> Self {
        Self(CString::new(encoding::to_server(text, memory)).expect("the text was checked for NUL"))
    }
}

/// What a domain, or one below it, says of NULL. Neither holds for any other type.
#[derive(Default)]
pub struct DomainRules {
    pub not_null: bool,
    pub has_default: bool,
}

pub fn domain_rules(mut type_id: Oid) -> DomainRules {
    let mut rules = DomainRules::default();
    // SAFETY: catalog lookups, of which the default is made in `memory`. Each cached row is read
    // before it is released.
    MemoryContext::new().enter(|| unsafe {
        // A domain takes over the default of the one below it, but not its constraints.
        rules.has_default = !pg_sys::get_typdefault(type_id).is_null();
        while type_id != Oid::INVALID {
            let cache = pg_sys::SysCacheIdentifier::TYPEOID as i32;
            let row = pg_sys::SearchSysCache1(cache, type_id.into());
            assert!(!row.is_null(), "the type exists");
            let form = &*pg_sys::GETSTRUCT(row).cast::<pg_sys::FormData_pg_type>();
            rules.not_null |= form.typnotnull;
            type_id = form.typbasetype;
            pg_sys::ReleaseSysCache(row);
        }
    });
    rules
}

/// Whether a type is, or is built from, one that `wanted` accepts.
pub fn type_contains(type_id: Oid, wanted: &impl Fn(Oid) -> bool) -> bool {
    if wanted(type_id) {
        return true;
    }
    // This ends, because a type cannot contain itself.
    let parts = match structure_of(type_id) {
        Structure::Scalar => Vec::new(),
        Structure::Domain(part)
        | Structure::Array(part)
        | Structure::Range(part)
        | Structure::Multirange(part) => vec![part],
        Structure::Composite(parts) => parts,
    };
    parts.into_iter().any(|part| type_contains(part, wanted))
}

/// What a type is directly built from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Structure {
    Scalar,
    /// With the type below all domains.
    Domain(Oid),
    Array(Oid),
    Range(Oid),
    /// With its range type.
    Multirange(Oid),
    Composite(Vec<Oid>),
}

pub fn structure_of(type_id: Oid) -> Structure {
    // SAFETY: catalog lookups. The descriptor is a copy in the new memory context.
    unsafe {
        pg_sys::check_stack_depth();
        match pg_sys::get_typtype(type_id) as u8 {
            pg_sys::TYPTYPE_DOMAIN => Structure::Domain(pg_sys::getBaseType(type_id)),
            pg_sys::TYPTYPE_RANGE => Structure::Range(pg_sys::get_range_subtype(type_id)),
            pg_sys::TYPTYPE_MULTIRANGE => {
                Structure::Multirange(pg_sys::get_multirange_range(type_id))
            }
            pg_sys::TYPTYPE_COMPOSITE => MemoryContext::new().enter(|| {
                let columns = compat::attributes(pg_sys::lookup_rowtype_tupdesc_copy(type_id, -1));
                Structure::Composite(
                    columns.iter().filter(|it| !it.attisdropped).map(|it| it.atttypid).collect(),
                )
            }),
            _ => match pg_sys::get_element_type(type_id) {
                Oid::INVALID => Structure::Scalar,
                element => Structure::Array(element),
            },
        }
    }
}
