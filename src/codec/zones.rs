//! Writes each time zone with its minutes. PostgreSQL prints `+00`, and SQLite's date functions read
//! only `+00:00`.

use cloudsync_pg::Oid;
use cloudsync_pg::types::{Structure, TIMESTAMPTZOID, TIMETZOID, structure_of, type_contains};

use super::literal::{Token, push_quoted, split_off_bounds, tokens};

pub(super) fn is_zoned(type_id: Oid) -> bool {
    matches!(type_id, TIMESTAMPTZOID | TIMETZOID)
}

/// Whether the text is a time whose zone has only hours. A device's migration asks the same with a GLOB.
pub(super) fn lacks_minutes(text: &[u8]) -> bool {
    matches!(text, [time @ .., b'+' | b'-', b'0'..=b'9', b'0'..=b'9'] if time.contains(&b':'))
}

/// `text` is what PostgreSQL has printed for a value of the type, which may hold times at any depth.
pub(super) fn with_minutes(text: &str, type_id: Oid) -> String {
    if is_zoned(type_id) && lacks_minutes(text.as_bytes()) {
        return format!("{text}:00");
    }
    match structure_of(type_id) {
        Structure::Scalar => text.to_owned(),
        _ if !type_contains(type_id, &is_zoned) => text.to_owned(),
        Structure::Domain(base) => with_minutes(text, base),
        Structure::Multirange(range) => with_minutes(text, range),
        Structure::Range(bound) => in_items(text, "{}[](),", '"', |_| bound),
        Structure::Composite(fields) => in_items(text, "(),", '"', |index| fields[index]),
        Structure::Array(element) => {
            let (bounds, elements) = split_off_bounds(text);
            bounds.to_owned() + &in_items(elements, "{},", '\\', |_| element)
        }
    }
}

/// `type_at` is given the number of commas before an item.
fn in_items(
    text: &str,
    separators: &str,
    before_quote: char,
    type_at: impl Fn(usize) -> Oid,
) -> String {
    let mut out = String::new();
    let mut commas = 0;
    for token in tokens(text, separators) {
        match token {
            Token::Separator(separator) => {
                commas += usize::from(separator == ',');
                out.push(separator);
            }
            Token::Bare(item) => out += &with_minutes(item, type_at(commas)),
            Token::Quoted(item) => {
                push_quoted(&mut out, &with_minutes(&item, type_at(commas)), before_quote)
            }
        }
    }
    out
}
