//! How a device holds and compares values. It never casts one as PostgreSQL does, so a tie can come
//! out otherwise there than here.

use cloudsync_wire::Value;

use crate::codec::Codec;

fn is_nan(value: &Value) -> bool {
    matches!(value, Value::Float(x) if x.is_nan())
}

/// Whether two values are the same in class and content.
#[inline]
pub fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Text(a), Value::Text(b)) => a == b,
        _ => a.tie_order(b).is_eq() && is_nan(a) == is_nan(b),
    }
}

/// Whether a device stores the value unchanged. SQLite converts what does not suit the column's
/// type, and makes NULL of a NaN.
pub fn is_held_as_sent(codec: &Codec, value: &Value) -> bool {
    let suitable: &[&str] = match value {
        Value::Null => return true,
        Value::Float(x) if x.is_nan() => return false,
        Value::Integer(_) => &["integer", "numeric"],
        Value::Float(_) => &["real", "numeric"],
        Value::Text(_) => &["text"],
        Value::Blob(_) => &["blob"],
    };
    suitable.contains(&codec.class())
}

/// Whether a device that holds `held` takes `ours` in its place when their versions are equal.
pub fn takes_in_a_tie(codec: &Codec, ours: &Value, held: &Value) -> bool {
    let is_comparable = is_held_as_sent(codec, ours) || *held == Value::Null && !is_nan(ours);
    is_comparable && ours.tie_order(held).is_gt()
}
