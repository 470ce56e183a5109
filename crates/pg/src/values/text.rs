//! Text as the database holds it, and what its locale and collations make of it.

use pgrx::pg_sys::{self, Datum, Oid};

use crate::runtime::memory::MemoryContext;
use crate::values::datum::{TypedDatum, varlena_bytes};
use crate::values::encoding;

/// Text in the database's encoding.
#[derive(Clone, Copy)]
pub struct ServerText<'a>(&'a [u8]);

fn database_encoding() -> pg_sys::pg_enc::Type {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetDatabaseEncoding() as pg_sys::pg_enc::Type }
}

impl<'a> ServerText<'a> {
    /// # Safety
    /// The bytes are valid in the database's encoding, and hold no NUL.
    #[inline]
    pub(crate) unsafe fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Every character that has a case or may get one, and a word whose last letter is lowered by
    /// its place. Returns `None` for the multibyte encodings other than UTF-8.
    pub fn all_letters(memory: &'a MemoryContext) -> Option<Self> {
        // SAFETY: reads a variable.
        let is_single_byte = unsafe { pg_sys::pg_database_encoding_max_length() } == 1;
        let letters = if is_single_byte {
            Vec::from_iter(1..=u8::MAX)
        } else if database_encoding() == pg_sys::pg_enc::PG_UTF8 {
            // The gaps are ideographs, Hangul syllables and private use.
            let mut letters = String::from("ΟΔΟΣ ");
            letters.extend('\u{1}'..'\u{3400}');
            letters.extend('\u{a000}'..'\u{ac00}');
            letters.extend('\u{f900}'..'\u{20000}');
            letters.into_bytes()
        } else {
            return None;
        };
        TypedDatum::from_bytes(&letters, memory).bytes(memory).map(Self)
    }

    /// It panics unless the text is ASCII without NUL, which every encoding has.
    pub fn from_ascii(text: &'a str) -> Self {
        assert!(text.is_ascii() && !text.contains('\0'));
        Self(text.as_bytes())
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// A database in `SQL_ASCII` has bytes of no known encoding, which are left as they are.
    #[inline]
    pub fn utf8(self, memory: &'a MemoryContext) -> &'a [u8] {
        if self.0.is_ascii() || database_encoding() == pg_sys::pg_enc::PG_SQL_ASCII {
            return self.0;
        }
        encoding::to_utf8(self.0, memory)
    }

    /// In no encoding that a database can have is a space part of another character.
    #[inline]
    pub fn without_trailing_spaces(self) -> Self {
        let mut bytes = self.0;
        while let Some(shorter) = bytes.strip_suffix(b" ") {
            bytes = shorter;
        }
        Self(bytes)
    }

    fn to_datum(self, memory: &MemoryContext) -> Datum {
        // SAFETY: a text is its bytes in the database's encoding.
        unsafe { TypedDatum::varlena(self.0, pg_sys::TEXTOID, memory) }.datum()
    }

    /// In lower case by the database's own locale, which is how `citext` compares.
    pub fn lowered(self, memory: &'a MemoryContext) -> Self {
        let text = self.to_datum(memory);
        let lower = pg_sys::F_LOWER_TEXT.into();
        // SAFETY: the function takes a text, and returns one in `memory`.
        unsafe {
            let lowered = memory
                .enter(|| pg_sys::OidFunctionCall1Coll(lower, pg_sys::DEFAULT_COLLATION_OID, text));
            Self(varlena_bytes(lowered, memory))
        }
    }

    /// A digest of its sort key, which texts share if the collation takes them to be equal. It
    /// depends on the collation's library and on the platform.
    pub fn collation_digest(self, collation: Oid, memory: &MemoryContext) -> u64 {
        let text = self.to_datum(memory);
        let function = pg_sys::F_HASHTEXTEXTENDED.into();
        let seed = Datum::from(0i64);
        // SAFETY: the function takes a text and a bigint, and returns a bigint.
        let digest = memory
            .enter(|| unsafe { pg_sys::OidFunctionCall2Coll(function, collation, text, seed) });
        digest.value() as u64
    }
}

/// Whether only the same bytes are equal under it. So it is for a type without a collation.
pub fn is_deterministic(collation: Oid) -> bool {
    // SAFETY: a catalog lookup.
    collation == Oid::INVALID || unsafe { pg_sys::get_collation_isdeterministic(collation) }
}

/// The version that the library now reports for a collation. It panics for a deterministic one,
/// which may have none.
pub fn library_version(collation: Oid) -> String {
    assert!(!is_deterministic(collation));
    let memory = MemoryContext::new();
    let function = pg_sys::F_PG_COLLATION_ACTUAL_VERSION.into();
    // SAFETY: the function takes an oid, and returns a text in `memory`.
    let version = memory.enter(|| unsafe {
        let version = pg_sys::OidFunctionCall1Coll(function, Oid::INVALID, collation.into());
        TypedDatum::new(version, false, pg_sys::TEXTOID)
    });
    version.text(&memory).unwrap_or_default().to_owned()
}
