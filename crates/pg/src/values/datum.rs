//! A datum that knows its type, and how long it lives.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, Oid};

use crate::runtime::memory::MemoryContext;
use crate::values::encoding;

/// A value or NULL. Reading it as a type that it does not have panics.
#[derive(Clone, Copy)]
pub struct TypedDatum<'a> {
    datum: Datum,
    is_null: bool,
    type_id: Oid,
    memory: PhantomData<&'a ()>,
}

impl<'a> TypedDatum<'a> {
    /// # Safety
    /// Unless it is null, `datum` is a value of that type which stays valid during `'a`.
    #[inline]
    pub(crate) unsafe fn new(datum: Datum, is_null: bool, type_id: Oid) -> Self {
        Self { datum, is_null, type_id, memory: PhantomData }
    }

    /// # Safety
    /// The type is passed by value, and `datum` is one of its values.
    unsafe fn by_value(datum: impl Into<Datum>, type_id: Oid) -> Self {
        Self { datum: datum.into(), is_null: false, type_id, memory: PhantomData }
    }

    /// A NULL that fits any type.
    pub fn null() -> Self {
        Self { datum: Datum::null(), is_null: true, type_id: Oid::INVALID, memory: PhantomData }
    }

    pub fn from_bool(value: bool) -> Self {
        // SAFETY: the type is passed by value, in this form.
        unsafe { Self::by_value(value, pg_sys::BOOLOID) }
    }

    pub fn from_i16(value: i16) -> Self {
        // SAFETY: the type is passed by value, in this form.
        unsafe { Self::by_value(value, pg_sys::INT2OID) }
    }

    pub fn from_i32(value: i32) -> Self {
        // SAFETY: the type is passed by value, in this form.
        unsafe { Self::by_value(value, pg_sys::INT4OID) }
    }

    pub fn from_i64(value: i64) -> Self {
        // SAFETY: the type is passed by value, in this form.
        unsafe { Self::by_value(value, pg_sys::INT8OID) }
    }

    /// A `timestamptz`, from seconds since 1970.
    pub fn from_time(seconds: i64) -> Self {
        // SAFETY: a plain conversion, to a type that is passed by value.
        unsafe { Self::by_value(pg_sys::time_t_to_timestamptz(seconds), pg_sys::TIMESTAMPTZOID) }
    }

    pub fn from_f64(value: f64) -> Self {
        // SAFETY: the type is passed by value, in this form.
        unsafe { Self::by_value(value.to_bits(), pg_sys::FLOAT8OID) }
    }

    pub fn from_regclass(relation: Oid) -> Self {
        // SAFETY: the type is passed by value, in this form.
        unsafe { Self::by_value(relation, pg_sys::REGCLASSOID) }
    }

    pub fn from_oid(object: Oid) -> Self {
        // SAFETY: the type is passed by value, in this form.
        unsafe { Self::by_value(object, pg_sys::OIDOID) }
    }

    pub fn from_xid(transaction: pg_sys::TransactionId) -> Self {
        // SAFETY: the type is passed by value, in this form.
        unsafe { Self::by_value(transaction, pg_sys::XIDOID) }
    }

    pub fn from_duration(duration: std::time::Duration, memory: &'a MemoryContext) -> Self {
        let time = duration.as_micros().try_into().unwrap_or(i64::MAX);
        // SAFETY: this is the C struct of that type.
        unsafe {
            Self::fixed(pg_sys::Interval { time, day: 0, month: 0 }, pg_sys::INTERVALOID, memory)
        }
    }

    pub fn from_bytes(bytes: &[u8], memory: &'a MemoryContext) -> Self {
        // SAFETY: any bytes are a bytea.
        unsafe { Self::varlena(bytes, pg_sys::BYTEAOID, memory) }
    }

    /// `text` must hold no NUL.
    pub fn from_text(text: &str, memory: &'a MemoryContext) -> Self {
        // SAFETY: a text is its bytes in the database's encoding.
        unsafe { Self::varlena(encoding::to_server(text, memory), pg_sys::TEXTOID, memory) }
    }

    pub fn from_uuid(bytes: &[u8; 16], memory: &'a MemoryContext) -> Self {
        // SAFETY: this is the C struct of that type.
        unsafe { Self::fixed(*bytes, pg_sys::UUIDOID, memory) }
    }

    /// # Safety
    /// The values of that type are pointers to a `T`.
    pub(crate) unsafe fn fixed<T>(value: T, type_id: Oid, memory: &'a MemoryContext) -> Self {
        // SAFETY: the allocation has the size of what is written to it.
        unsafe {
            let copy = memory.enter(|| pg_sys::palloc(size_of::<T>())).cast::<T>();
            copy.write(value);
            Self::new(copy.into(), false, type_id)
        }
    }

    /// # Safety
    /// The type has a variable length, and `bytes` are one of its values without the header.
    #[inline]
    pub(crate) unsafe fn varlena(bytes: &[u8], type_id: Oid, memory: &'a MemoryContext) -> Self {
        let size = bytes.len() + pg_sys::VARHDRSZ;
        // SAFETY: palloc refuses a size that a varlena header cannot hold; the copy fits.
        unsafe {
            let varlena = memory.enter(|| pg_sys::palloc(size)).cast::<u8>();
            pgrx::set_varsize_4b(varlena.cast(), size as i32);
            varlena.add(pg_sys::VARHDRSZ).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Self::new(varlena.into(), false, type_id)
        }
    }

    /// A detoasted copy.
    pub(crate) fn copy_to(self, memory: &MemoryContext) -> TypedDatum<'_> {
        const VARIABLE_LENGTH: i16 = -1;
        let mut length = 0;
        let mut by_value = false;
        // The types of most keys are known without a look at the catalogs.
        match self.type_id {
            _ if self.is_null => by_value = true,
            pg_sys::INT8OID => by_value = true,
            pg_sys::BYTEAOID | pg_sys::TEXTOID => length = VARIABLE_LENGTH,
            // SAFETY: a catalog lookup.
            other => unsafe { pg_sys::get_typlenbyval(other, &mut length, &mut by_value) },
        }
        let mut datum = self.datum;
        if !by_value {
            // SAFETY: the value is copied by the length that its type has.
            datum = memory.enter(|| unsafe {
                if length == VARIABLE_LENGTH {
                    return pg_sys::pg_detoast_datum_copy(self.datum.cast_mut_ptr()).into();
                }
                let length = usize::try_from(length).expect("no column is a C string");
                let copy = pg_sys::palloc(length);
                copy.copy_from_nonoverlapping(self.datum.cast_mut_ptr(), length);
                copy.into()
            });
        }
        TypedDatum { datum, is_null: self.is_null, type_id: self.type_id, memory: PhantomData }
    }

    pub fn from_regclasses(relations: &[Oid], memory: &'a MemoryContext) -> Self {
        Self::array(
            relations.iter().map(|&id| Self::from_regclass(id)),
            pg_sys::REGCLASSOID,
            memory,
        )
    }

    pub fn from_texts(
        texts: impl IntoIterator<Item = impl AsRef<str>>,
        memory: &'a MemoryContext,
    ) -> Self {
        let elements = texts.into_iter().map(|text| Self::from_text(text.as_ref(), memory));
        Self::array(elements, pg_sys::TEXTOID, memory)
    }

    fn array(
        elements: impl Iterator<Item = Self>,
        type_id: Oid,
        memory: &'a MemoryContext,
    ) -> Self {
        let mut datums: Vec<_> = elements.filter_map(|datum| datum.expect_type(type_id)).collect();
        let mut length = 0;
        let mut by_value = false;
        let mut align = 0;
        // SAFETY: the elements are of that type, and are described as its catalog entry does.
        memory.enter(|| unsafe {
            pg_sys::get_typlenbyvalalign(type_id, &mut length, &mut by_value, &mut align);
            let first = datums.as_mut_ptr();
            let count = datums.len() as i32;
            let array =
                pg_sys::construct_array(first, count, type_id, length.into(), by_value, align);
            Self::new(array.into(), false, pg_sys::get_array_type(type_id))
        })
    }

    pub fn regclasses(self, memory: &'a MemoryContext) -> Vec<Oid> {
        let elements = self.elements(pg_sys::REGCLASSARRAYOID, pg_sys::REGCLASSOID, memory);
        elements.into_iter().filter_map(Self::regclass).collect()
    }

    /// The elements of a `text[]`, as for [`regclasses`](Self::regclasses).
    pub fn texts(self, memory: &'a MemoryContext) -> Vec<String> {
        let elements = self.elements(pg_sys::TEXTARRAYOID, pg_sys::TEXTOID, memory);
        elements.into_iter().filter_map(|text| text.text(memory)).map(str::to_owned).collect()
    }

    fn elements(self, array_type: Oid, type_id: Oid, memory: &'a MemoryContext) -> Vec<Self> {
        let Some(datum) = self.expect_type(array_type) else { return Vec::new() };
        let mut elements = std::ptr::null_mut();
        let mut count = 0;
        let mut length = 0;
        let mut by_value = false;
        let mut align = 0;
        // With nowhere to report a NULL element, PostgreSQL raises an error for one.
        let no_nulls = std::ptr::null_mut();
        // SAFETY: the elements are described as their catalog entry does. It fills an array of `count`.
        memory.enter(|| unsafe {
            pg_sys::get_typlenbyvalalign(type_id, &mut length, &mut by_value, &mut align);
            let array = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast();
            pg_sys::deconstruct_array(
                array,
                type_id,
                length.into(),
                by_value,
                align,
                &mut elements,
                no_nulls,
                &mut count,
            );
            (0..count as usize).map(|n| Self::new(*elements.add(n), false, type_id)).collect()
        })
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.is_null
    }

    #[inline]
    pub fn type_id(self) -> Oid {
        self.type_id
    }

    /// The datum, whatever its type. It means nothing if the value is NULL.
    #[inline]
    pub(crate) fn datum(self) -> Datum {
        self.datum
    }

    /// The datum, unless it is NULL.
    #[inline]
    pub(crate) fn expect_type(self, type_id: Oid) -> Option<Datum> {
        assert!(self.is_null || self.type_id == type_id, "{:?} is not {type_id:?}", self.type_id);
        (!self.is_null).then_some(self.datum)
    }

    #[inline]
    pub fn bool(self) -> Option<bool> {
        self.expect_type(pg_sys::BOOLOID).map(|datum| datum.value() != 0)
    }

    #[inline]
    pub fn i16(self) -> Option<i16> {
        self.expect_type(pg_sys::INT2OID).map(|datum| datum.value() as i16)
    }

    #[inline]
    pub fn i32(self) -> Option<i32> {
        self.expect_type(pg_sys::INT4OID).map(|datum| datum.value() as i32)
    }

    #[inline]
    pub fn i64(self) -> Option<i64> {
        self.expect_type(pg_sys::INT8OID).map(|datum| datum.value() as i64)
    }

    #[inline]
    pub fn f32(self) -> Option<f32> {
        self.expect_type(pg_sys::FLOAT4OID).map(|datum| f32::from_bits(datum.value() as u32))
    }

    #[inline]
    pub fn f64(self) -> Option<f64> {
        self.expect_type(pg_sys::FLOAT8OID).map(|datum| f64::from_bits(datum.value() as u64))
    }

    #[inline]
    pub fn oid(self) -> Option<Oid> {
        self.expect_type(pg_sys::OIDOID).map(|datum| Oid::from(datum.value() as u32))
    }

    pub fn regclass(self) -> Option<Oid> {
        self.expect_type(pg_sys::REGCLASSOID).map(|datum| Oid::from(datum.value() as u32))
    }

    #[inline(always)]
    pub fn bytes(self, memory: &'a MemoryContext) -> Option<&'a [u8]> {
        // SAFETY: bytea is a varlena type.
        self.expect_type(pg_sys::BYTEAOID).map(|datum| unsafe { varlena_bytes(datum, memory) })
    }

    /// The bytes of a `text`, `varchar` or `char(n)`, in UTF-8. Unlike [`text`](Self::text), it
    /// does not read through them to check that.
    #[inline(always)]
    pub fn utf8(self, memory: &'a MemoryContext) -> Option<&'a [u8]> {
        if self.is_null {
            return None;
        }
        let is_string =
            matches!(self.type_id, pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BPCHAROID);
        assert!(is_string, "the value is a string");
        // SAFETY: all three are varlena types.
        Some(encoding::to_utf8(unsafe { varlena_bytes(self.datum, memory) }, memory))
    }

    /// A `uuid` as its output function prints it, without the cost of calling that.
    #[inline]
    pub fn uuid_text(self, memory: &'a MemoryContext) -> Option<&'a [u8]> {
        const LENGTH: usize = uuid::fmt::Hyphenated::LENGTH;
        let datum = self.expect_type(pg_sys::UUIDOID)?;
        // SAFETY: the datum points to 16 bytes, and the text has its own zeroed space in `memory`.
        unsafe {
            let text = &mut *memory.enter(|| pg_sys::palloc0(LENGTH)).cast::<[u8; LENGTH]>();
            uuid::Uuid::from_bytes(*datum.cast_mut_ptr()).hyphenated().encode_lower(text);
            Some(text)
        }
    }

    pub fn text(self, memory: &'a MemoryContext) -> Option<&'a str> {
        // SAFETY: text is a varlena type.
        let bytes = unsafe { varlena_bytes(self.expect_type(pg_sys::TEXTOID)?, memory) };
        // Text is read for names and settings, which callers copy, fold and quote in messages.
        cloudsync_host::ensure_room(4 * bytes.len());
        Some(str::from_utf8(encoding::to_utf8(bytes, memory)).expect("PostgreSQL checks its text"))
    }
}

/// # Safety
/// `datum` is a varlena that stays valid as long as the result is used.
#[inline(always)]
pub(crate) unsafe fn varlena_bytes(datum: Datum, memory: &MemoryContext) -> &[u8] {
    // SAFETY: once it is neither external nor compressed, its bytes follow its header.
    unsafe {
        let mut varlena = datum.cast_mut_ptr::<pg_sys::varlena>();
        if pgrx::varatt_is_1b_e(varlena) || pgrx::varatt_is_4b_c(varlena) {
            varlena = detoast(varlena, memory);
        }
        pgrx::varlena_to_byte_slice(varlena)
    }
}

/// # Safety
/// `varlena` is valid.
#[cold]
unsafe fn detoast(varlena: *mut pg_sys::varlena, memory: &MemoryContext) -> *mut pg_sys::varlena {
    // SAFETY: the caller's promise.
    memory.enter(|| unsafe { pg_sys::pg_detoast_datum_packed(varlena) })
}
