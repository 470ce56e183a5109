//! Values as SQLite's literals.

use cloudsync_wire::Value;

/// Only a quote is special in SQLite's strings. The text must hold no NUL.
pub fn text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// `None` for NULL, and for NaN, which SQLite stores as NULL.
pub fn value(value: Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) if number.is_nan() => return None,
        // SQLite has no name for infinity, and reads any number that is too large as that.
        Value::Float(f64::INFINITY) => "9e999".to_owned(),
        Value::Float(f64::NEG_INFINITY) => "-9e999".to_owned(),
        // This form always has a point or an exponent, and so stays a float.
        Value::Float(number) => format!("{number:?}"),
        Value::Text(bytes) => text(str::from_utf8(bytes).ok()?),
        Value::Blob(bytes) => {
            let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("x'{digits}'")
        }
    })
}

pub fn blob(bytes: &[u8]) -> String {
    value(Value::Blob(bytes)).expect("a blob has a literal")
}
