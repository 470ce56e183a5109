//! Primary keys: a count byte, then that many values.

use crate::{Reader, Value, WireError};

/// The most key columns that a device accepts.
pub const MAX_PARTS: usize = 128;

/// Starts a key of `parts` values, which the caller encodes after it.
pub fn begin(parts: usize, out: &mut Vec<u8>) -> Result<(), WireError> {
    if !(1..=MAX_PARTS).contains(&parts) {
        return Err(WireError::BadKey("a key has 1 to 128 parts"));
    }
    out.push(parts as u8);
    Ok(())
}

pub fn encode(parts: &[Value]) -> Result<Vec<u8>, WireError> {
    let mut out = Vec::new();
    begin(parts.len(), &mut out)?;
    for part in parts {
        part.encode(&mut out);
    }
    Ok(out)
}

pub fn decode(key: &[u8]) -> Result<Vec<Value<'_>>, WireError> {
    decode_from_payload(key, 2)
}

/// Decodes a key that arrived in a payload of the given version.
pub fn decode_from_payload(key: &[u8], version: u8) -> Result<Vec<Value<'_>>, WireError> {
    let (&count, values) = key.split_first().ok_or(WireError::BadKey("it is empty"))?;
    let mut reader = Reader::for_payload_version(values, version);
    let parts = (0..count).map(|_| reader.value()).collect::<Result<Vec<_>, _>>()?;
    if parts.is_empty() {
        Err(WireError::BadKey("it has no parts"))
    } else if parts.contains(&Value::Null) {
        Err(WireError::BadKey("a part is NULL"))
    } else if !reader.rest().is_empty() {
        Err(WireError::BadKey("bytes follow its last part"))
    } else {
        Ok(parts)
    }
}

/// A short rendering for messages, such as `(7, 'a')`.
pub fn describe(key: &[u8]) -> String {
    const SHOWN_BYTES: usize = 64;
    fn shown(bytes: &[u8]) -> (&[u8], &'static str) {
        bytes.get(..SHOWN_BYTES).map_or((bytes, ""), |start| (start, "..."))
    }
    fn blob(bytes: &[u8]) -> String {
        let (start, more) = shown(bytes);
        let digits: String = start.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("x'{digits}{more}'")
    }
    let Ok(parts) = decode(key) else { return blob(key) };
    let parts: Vec<_> = parts
        .iter()
        .map(|part| match *part {
            Value::Null => "NULL".into(),
            Value::Integer(n) => n.to_string(),
            Value::Float(x) => format!("{x:?}"),
            Value::Blob(bytes) => blob(bytes),
            Value::Text(text) => {
                let (start, more) = shown(text);
                format!("'{}{more}'", String::from_utf8_lossy(start))
            }
        })
        .collect();
    format!("({})", parts.join(", "))
}
