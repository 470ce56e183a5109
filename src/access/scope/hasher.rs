//! Gives equal values one hash, however they are spelled or typed.
//!
//! The log stores these hashes, so nothing here may change what a value hashes to, and no hash
//! depends on oids, the platform or PostgreSQL's version. Unequal values may share a hash, which
//! only costs a reader a check.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use cloudsync_pg::policy::Equality;
use cloudsync_pg::scalar::{Kind, Scalar, ScalarType};
use cloudsync_pg::text::{self, ServerText};
use cloudsync_pg::{MemoryContext, Oid, TypedDatum};

use crate::catalog::ScopeDefinition;

/// 64-bit FNV-1a, of a tag that tells the normal forms apart and then of the bytes.
const fn digest(tag: u8, bytes: &[u8]) -> u64 {
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x0000_0100_0000_01b3;
    let mut hash = (OFFSET_BASIS ^ tag as u64).wrapping_mul(PRIME);
    let mut index = 0;
    while index < bytes.len() {
        hash = (hash ^ bytes[index] as u64).wrapping_mul(PRIME);
        index += 1;
    }
    hash
}

/// How a column's values are brought into their normal form.
#[derive(Debug)]
enum Form {
    /// By their type alone.
    Plain,
    /// In lower case, as `citext` compares.
    Lowered,
    /// By their sort keys under a collation that is not deterministic.
    Collated(Oid),
    /// By an enum's labels, since a restore gives them other oids. It has each oid's hash.
    Labels(BTreeMap<u32, u64>),
}

/// Hashes the values of one column. It runs no users' code.
#[derive(Debug)]
pub struct ScopeHasher {
    column_type: ScalarType,
    form: Form,
    fingerprint: Option<String>,
    is_outdated: bool,
}

/// Names the kinds whose values can be compared with each other, whatever the session's settings.
fn family(kind: Kind) -> &'static str {
    match kind {
        Kind::Bool => "boolean",
        Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Numeric => "number",
        Kind::Text | Kind::Padded | Kind::Name | Kind::Citext => "text",
        Kind::Bytea => "bytea",
        Kind::Uuid => "uuid",
        Kind::Enum => "enum",
        Kind::Date | Kind::Timestamp => "timestamp",
        Kind::TimestampTz => "timestamptz",
        Kind::Time => "time",
        Kind::TimeTz => "timetz",
        Kind::Interval => "interval",
    }
}

/// No version number covers every locale's rules of case, so this records what they do.
fn fingerprint_of_lowering() -> Option<String> {
    thread_local! {
        static OF_THIS_DATABASE: OnceCell<Option<u64>> = const { OnceCell::new() };
    }
    let lower_all = || {
        let memory = MemoryContext::new();
        Some(digest(b'f', ServerText::all_letters(&memory)?.lowered(&memory).bytes()))
    };
    let digest = OF_THIS_DATABASE.with(|known| *known.get_or_init(lower_all))?;
    Some(format!("{digest:016x}"))
}

/// The sample's digest differs with the platform, and with what the collation ignores.
fn fingerprint_of_collation(collation: Oid) -> String {
    let sample = ServerText::from_ascii("Sample-text 010");
    let digest = sample.collation_digest(collation, &MemoryContext::new());
    format!("{} {digest:016x}", text::library_version(collation))
}

/// Labels can be neither dropped nor moved, so the same list means the same label for each value.
fn form_of_enum(labels: &[(Oid, String)]) -> (Form, String) {
    let mut hashes = BTreeMap::new();
    let mut in_order = Vec::new();
    for (id, label) in labels {
        let hash = digest(b't', label.as_bytes());
        hashes.insert(id.to_u32(), hash);
        in_order.extend(hash.to_le_bytes());
    }
    (Form::Labels(hashes), format!("{:016x}", digest(b'f', &in_order)))
}

impl ScopeHasher {
    pub const NULL: u64 = digest(b'0', &[]);

    /// Stands for any value that was written while its scope was outdated. Readers always include
    /// it, so that nothing is lost if the old library or labels come back.
    pub const UNKNOWN: u64 = digest(b'?', &[]);

    /// No reader looks for this one.
    pub const NOBODY: u64 = digest(b'-', &[]);

    /// Returns `None` for a type whose equal values cannot be given one lasting hash.
    pub fn new(type_id: Oid, collation: Oid) -> Option<Self> {
        let column_type = ScalarType::of(type_id)?;
        let (form, fingerprint) = match column_type.kind() {
            Kind::Citext => (Form::Lowered, Some(fingerprint_of_lowering()?)),
            Kind::Enum => {
                let (form, fingerprint) = form_of_enum(&column_type.labels());
                (form, Some(fingerprint))
            }
            _ if text::is_deterministic(collation) => (Form::Plain, None),
            _ => (Form::Collated(collation), Some(fingerprint_of_collation(collation))),
        };
        Some(Self { column_type, form, fingerprint, is_outdated: false })
    }

    /// Notes whether the scope's history was hashed in another way than this would.
    pub(super) fn checked_against(mut self, scope: &ScopeDefinition) -> Self {
        self.is_outdated = scope.form != self.form_name() || scope.fingerprint != self.fingerprint;
        self
    }

    /// Whether two values are equal only if they go out as the same bytes.
    pub fn has_one_spelling(&self) -> bool {
        use Kind::{Bool, Bytea, Enum, Int2, Int4, Int8, Name, Padded, Text, Uuid};
        matches!(
            self.kind(),
            Bool | Int2 | Int4 | Int8 | Text | Padded | Name | Bytea | Uuid | Enum
        ) && matches!(self.form, Form::Plain | Form::Labels(_))
    }

    pub fn kind(&self) -> Kind {
        self.column_type.kind()
    }

    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    pub fn form_name(&self) -> &'static str {
        match self.form {
            Form::Lowered => "citext",
            Form::Collated(_) => "collated",
            Form::Plain | Form::Labels(_) => family(self.column_type.kind()),
        }
    }

    /// Stands for the library, locale or labels that the hashes depend on, if there are any.
    pub fn fingerprint(&self) -> Option<&str> {
        self.fingerprint.as_deref()
    }

    /// It panics if the value is not of the column's type.
    #[inline]
    pub fn hash(&self, datum: TypedDatum, memory: &MemoryContext) -> u64 {
        self.hash_as(self.column_type, datum, memory)
    }

    /// The hash of the column's values that are equal to a value of another type, by an equality
    /// that this [agrees with](Self::agrees_with).
    #[inline]
    pub(super) fn hash_as(
        &self,
        value_type: ScalarType,
        datum: TypedDatum,
        memory: &MemoryContext,
    ) -> u64 {
        let Some(value) = value_type.read(datum, memory) else { return Self::NULL };
        if self.is_outdated {
            return Self::UNKNOWN;
        }
        match value {
            Scalar::Bool(value) => digest(b'b', &[value.into()]),
            Scalar::Integer(number) => digest(b'i', &number.to_le_bytes()),
            Scalar::Digits(digits) => match digits.parse::<i64>() {
                Ok(number) => digest(b'i', &number.to_le_bytes()),
                Err(_) => digest(b'n', digits.as_bytes()),
            },
            Scalar::Text(text) => self.hash_text(text, memory),
            Scalar::Bytes(bytes) => digest(b'x', bytes),
            Scalar::Label(id) => self.hash_label(id),
            Scalar::Microseconds(count) => digest(b'm', &count.to_le_bytes()),
            Scalar::ZonedTime { microseconds, zone } => {
                let both = i128::from(zone) << 64 | i128::from(microseconds);
                digest(b'z', &both.to_le_bytes())
            }
        }
    }

    #[inline]
    fn hash_text(&self, text: ServerText, memory: &MemoryContext) -> u64 {
        let text = match self.form {
            Form::Collated(collation) => {
                return digest(b'c', &text.collation_digest(collation, memory).to_le_bytes());
            }
            Form::Lowered => text.lowered(memory),
            Form::Plain | Form::Labels(_) => text,
        };
        // Any text may be compared as a `char(n)`, which ignores these spaces.
        digest(b't', text.without_trailing_spaces().utf8(memory))
    }

    /// A label that is newer than this hasher has outdated the scope.
    fn hash_label(&self, id: Oid) -> u64 {
        match &self.form {
            Form::Labels(hashes) => hashes.get(&id.to_u32()).copied().unwrap_or(Self::UNKNOWN),
            _ => Self::UNKNOWN,
        }
    }

    /// Whether a value of the column has the hash of any value that it is equal to in this way.
    pub fn agrees_with(&self, equality: &Equality) -> bool {
        let own_family = family(self.column_type.kind());
        for casts in [&equality.column_casts, &equality.value_casts] {
            if casts.iter().any(|&kind| family(kind) != own_family) {
                return false;
            }
            // Only the plain form ignores the trailing spaces of what was not a `char(n)` at first.
            let drops_spaces = casts.contains(&Kind::Padded) && casts[0] != Kind::Padded;
            if drops_spaces && !matches!(self.form, Form::Plain) {
                return false;
            }
        }
        if equality.column_casts.last() == Some(&Kind::Citext) {
            return matches!(self.form, Form::Lowered);
        }
        text::is_deterministic(equality.collation)
            || matches!(self.form, Form::Collated(own) if own == equality.collation)
    }
}
