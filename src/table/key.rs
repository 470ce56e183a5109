//! A row's key, in the one form that all of its spellings share.

use cloudsync_crdt::{History, LogKey};
use cloudsync_error::{Cause, Error, Result};
use cloudsync_pg::types::UUIDOID;
use cloudsync_pg::{MemoryContext, Relation, Row, TypedDatum, report};
use cloudsync_wire::{Value, key};

use super::{Column, Layout};
use crate::codec::Codec;

#[derive(Debug, PartialEq, Eq)]
pub struct RowKey {
    pub log_key: LogKey,
    /// The key's values as the table stores them, encoded as a device would.
    pub canonical: Vec<u8>,
}

impl Clone for RowKey {
    /// A received key can have any length, so running out of memory here must be an ordinary error.
    fn clone(&self) -> Self {
        Self { log_key: self.log_key.clone(), canonical: cloudsync_host::copy(&self.canonical) }
    }
}

impl RowKey {
    /// How a device spells this key when it writes a row that it received as `spelled`. SQLite
    /// converts between numbers and text to suit the column, and leaves anything else as it came.
    pub fn as_device_writes<'a>(&'a self, spelled: &'a [u8]) -> &'a [u8] {
        let is_converted = |parts: (&Value, &Value)| match parts {
            (Value::Text(text), Value::Integer(_) | Value::Float(_)) => {
                str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok())
            }
            (Value::Integer(_) | Value::Float(_), Value::Text(_)) => true,
            _ => false,
        };
        match (key::decode(spelled), key::decode(&self.canonical)) {
            (Ok(sent), Ok(stored)) if sent.iter().zip(&stored).any(is_converted) => &self.canonical,
            _ => spelled,
        }
    }

    /// What a history must store so that its changes are sent with the key `spelled`. Returns `None`
    /// if the log key already holds exactly those bytes.
    pub fn spelling_to_store<'s>(&self, spelled: &'s [u8]) -> Option<&'s [u8]> {
        (spelled != self.canonical || !LogKey::holds_inline(spelled)).then_some(spelled)
    }

    /// Makes a new history send its key as `spelled`, which is how the row's creator wrote it.
    pub fn name_if_new(&self, history: &mut History, spelled: &[u8]) {
        if history.cl() == 0 {
            history.spelling = self.spelling_to_store(spelled).map(cloudsync_host::copy);
        }
    }
}

/// SQL values of any type, as a device would hold them in a key.
pub fn key_values<'a>(
    arguments: &[TypedDatum<'a>],
    memory: &'a MemoryContext,
) -> Result<Vec<Value<'a>>> {
    let mut values = Vec::new();
    for &part in arguments {
        if part.is_null() {
            return Err(Error::null_argument("a part of the key"));
        }
        values.push(Codec::new(part.type_id(), -1).encode_key(part, memory));
    }
    Ok(values)
}

impl Layout {
    #[inline]
    fn encode_key<'a>(
        &self,
        parts: impl Iterator<Item = TypedDatum<'a>>,
        memory: &'a MemoryContext,
        out: &mut Vec<u8>,
    ) {
        out.clear();
        out.push(self.key.len() as u8);
        for (column, part) in self.key.iter().zip(parts) {
            column.codec.encode_key(part, memory).encode(out);
        }
    }

    pub fn key_parts<'a>(&self, row: Row<'a>) -> impl Iterator<Item = TypedDatum<'a>> {
        self.key.iter().map(move |column| row.get(column.number))
    }

    pub fn key_from_parts<'a>(
        &self,
        parts: impl Iterator<Item = TypedDatum<'a>>,
        memory: &'a MemoryContext,
    ) -> RowKey {
        let mut canonical = Vec::with_capacity(64);
        self.encode_key(parts, memory, &mut canonical);
        RowKey { log_key: LogKey::new(self.table.id, &canonical), canonical }
    }

    pub fn key_of(&self, row: Row, memory: &MemoryContext) -> RowKey {
        self.key_from_parts(self.key_parts(row), memory)
    }

    /// Whether `row` has that log key.
    #[inline]
    pub fn has_log_key(
        &self,
        row: Row,
        log_key: &[u8],
        memory: &MemoryContext,
        scratch: &mut Vec<u8>,
    ) -> Result<bool> {
        // Reading the last needed column first deforms the tuple in one pass.
        row.get(self.last_checked_column);
        self.encode_key(self.key_parts(row), memory, scratch);
        Ok(match LogKey::split(log_key)? {
            (_, Some(canonical)) => canonical == scratch,
            (table, None) => LogKey::new(table, scratch).as_bytes() == log_key,
        })
    }

    /// Whether a device takes two encoded keys, which mean one row here, for one row too.
    pub fn is_one_key_on_a_device(&self, a: &[u8], b: &[u8]) -> Result<bool> {
        let mut parts = self.key.iter().zip(key::decode(a)?).zip(key::decode(b)?);
        Ok(parts.all(|((column, a), b)| column.codec.is_one_key_on_a_device(&a, &b)))
    }

    /// How a new row's key goes out, if its creator can be made to give up the spelling that it has sent.
    pub fn corrected_key(&self, sent: &[u8], canonical: &[u8]) -> Result<Vec<u8>> {
        let parts = self.key.iter().zip(key::decode(sent)?).zip(key::decode(canonical)?);
        let parts = parts.map(|((Column { codec, .. }, sent), canonical)| {
            let stays =
                codec.base_type() == UUIDOID || codec.is_one_key_on_a_device(&sent, &canonical);
            if stays { sent } else { canonical }
        });
        Ok(key::encode(&Vec::from_iter(parts))?)
    }

    /// Whether some devices hold its keys or foreign keys with another spelling of their time zones.
    pub fn has_two_spellings(&self) -> bool {
        !self.table.spells_keys_for_sqlite
            && self.key.iter().chain(&self.columns).any(|it| it.codec.is_zoned())
    }

    /// The key as a device from this release's scripts holds it, in such a table.
    pub fn key_with_zone_minutes(&self, key: &[u8]) -> Result<Vec<u8>> {
        let memory = MemoryContext::new();
        let parts = self.key.iter().zip(key::decode(key)?);
        Ok(key::encode(&Vec::from_iter(
            parts.map(|(it, part)| it.codec.with_zone_minutes(part, &memory)),
        ))?)
    }

    /// Casts received values to the key's columns.
    pub fn cast_key<'a>(
        &self,
        parts: &[Value],
        memory: &'a MemoryContext,
    ) -> Result<Vec<TypedDatum<'a>>> {
        if parts.len() != self.key.len() {
            let message = format!(
                "the key has {} parts, and the table's has {}",
                parts.len(),
                self.key.len()
            );
            let hint = "Compare the device's table with cloudsync_device_schema().";
            return Err(Error::bad_argument(message, hint));
        }
        let cast = |(column, &part): (&Column, _)| column.codec.decode(part, memory);
        self.key.iter().zip(parts).map(cast).collect()
    }

    /// Casts SQL values of any type to the key's columns.
    pub fn key_from_arguments<'a>(
        &self,
        arguments: &[TypedDatum<'a>],
        memory: &'a MemoryContext,
    ) -> Result<Vec<TypedDatum<'a>>> {
        self.cast_key(&key_values(arguments, memory)?, memory)
    }

    pub fn decode_key<'a>(
        &self,
        encoded: &[u8],
        memory: &'a MemoryContext,
    ) -> Result<Vec<TypedDatum<'a>>> {
        self.cast_key(&key::decode(encoded)?, memory)
    }

    /// Like `decode_key`, but returns `None` for a key that does not fit the columns' present types.
    pub fn try_decode_key<'a>(
        &self,
        root: &Relation,
        encoded: &[u8],
        memory: &'a MemoryContext,
    ) -> Result<Option<Vec<TypedDatum<'a>>>> {
        match report::subtransaction(|| root.as_owner(|| self.decode_key(encoded, memory))) {
            Err(error) if matches!(error.cause(), Cause::BadValue | Cause::Constraint) => Ok(None),
            parts => parts.map(Some),
        }
    }
}
