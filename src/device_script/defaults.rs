//! Translates a column's default to SQLite: a constant, the current time or a random uuid.

use cloudsync_error::Result;
use cloudsync_pg::defaults::{DefaultValue, Form};
use cloudsync_pg::types::{self, Category, Type};
use cloudsync_pg::{AttNum, MemoryContext, Relation, TypedDatum, report};
use cloudsync_wire::Value;

use super::functions::c_symbol;
use super::{clock, literal};
use crate::codec::Codec;

// These use only SQLite's own functions. Under `PRAGMA trusted_schema = off`, a default may not
// call the device's `cloudsync_uuid`.
const RANDOM_UUID: &str = "printf('%08x-%04x-4%03x-%04x-%012x', \
    random() & 0xffffffff, random() & 0xffff, random() & 0xfff, \
    random() & 0x3fff | 0x8000, random() & 0xffffffffffff)";
const UNIX_MILLISECONDS: &str = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)";

/// A uuid is the longest text that is translated.
const UUID_LENGTH: i32 = 36;

/// Whether a column is in its table's key, where some values have another form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnRole {
    InKey,
    OutsideKey,
}

/// A SQLite expression for the default. `None` if there is none, or only the server can compute it.
pub fn translate(
    table: &Relation,
    column: AttNum,
    codec: &Codec,
    role: ColumnRole,
) -> Result<Option<String>> {
    if table.default_of(column, &MemoryContext::new()).is_none() {
        return Ok(None);
    }
    let translated = report::subtransaction(|| {
        let memory = MemoryContext::new();
        let Some(default) = table.default_of(column, &memory) else { return Ok(None) };
        let Some(constant) = default.constant(&memory) else { return changing(default, &memory) };
        let value = match role {
            ColumnRole::InKey => codec.encode_key(constant, &memory),
            ColumnRole::OutsideKey => codec.encode(constant, &memory),
        };
        // A key's NUMERIC column would round these digits, and the device would upload another number.
        let loses_digits = matches!(value, Value::Text(_))
            && codec.class() == "numeric"
            && role == ColumnRole::InKey;
        Ok(if loses_digits { None } else { literal::value(value) })
    });
    match translated {
        // One table's default that cannot be computed must not keep all devices from being set up.
        Err(error) if error.cause().depends_on_the_row() => Ok(None),
        translated => translated,
    }
}

/// Translates a default that differs from row to row.
fn changing<'a>(default: DefaultValue<'a>, memory: &'a MemoryContext) -> Result<Option<String>> {
    match default.form() {
        Form::CastThroughText(operand) => {
            let is_string = Type::new(default.base_type(), -1).category() == Category::String;
            let may_cut = default.base_type() == types::NAMEOID;
            if is_string && !may_cut { changing(operand, memory) } else { Ok(None) }
        }
        Form::Call { function, arguments } => {
            match (c_symbol(function)?.as_str(), arguments.as_slice()) {
                ("gen_random_uuid" | "pg_random_uuid" | "uuid_generate_v4", []) => {
                    Ok(Some(RANDOM_UUID.to_owned()))
                }
                // A device has no network address to put into a version 1.
                ("cloudsync_uuid" | "uuidv7" | "uuid_generate_v1" | "uuid_generate_v1mc", []) => {
                    Ok(Some(time_ordered_uuid()))
                }
                ("varchar" | "bpchar", &[operand, modifier, _]) => {
                    let modifier = modifier.constant(memory).and_then(TypedDatum::i32).unwrap_or(0);
                    let fits = modifier - types::MODIFIER_OFFSET >= UUID_LENGTH;
                    if fits { changing(operand, memory) } else { Ok(None) }
                }
                _ => clock::translate(default, memory),
            }
        }
        Form::CurrentTime { .. } => clock::translate(default, memory),
        Form::Other => Ok(None),
    }
}

/// A uuid of version 7.
fn time_ordered_uuid() -> String {
    format!(
        "printf('%08x-%04x-7%03x-%04x-%012x', {UNIX_MILLISECONDS} >> 16, \
         {UNIX_MILLISECONDS} & 0xffff, random() & 0xfff, \
         random() & 0x3fff | 0x8000, random() & 0xffffffffffff)"
    )
}
