//! The hash of the synced tables, as devices compute it.

use crate::fnv::Fnv;

pub struct Column<'a> {
    pub name: &'a str,
    /// `integer`, `real`, `numeric`, `blob` or `text`.
    pub class: &'a str,
    pub is_key: bool,
}

/// Hashes tables, given in any order, with their columns in declared order.
pub fn schema_hash<'a>(tables: impl IntoIterator<Item = (&'a str, Vec<Column<'a>>)>) -> u64 {
    let mut tables: Vec<_> =
        tables.into_iter().map(|(name, columns)| (name.to_ascii_lowercase(), columns)).collect();
    tables.sort_by(|a, b| a.0.cmp(&b.0));
    let mut entries = Vec::new();
    for (table, columns) in &tables {
        for Column { name, class, is_key } in columns {
            let name = name.to_ascii_lowercase();
            entries.push(format!("{table}:{name}:{class}:{}", u8::from(*is_key)));
        }
    }
    Fnv::new().bytes(&normalise(entries.join(",").as_bytes())).0
}

/// Strips comments and spare spaces as devices do. They pass the list through a filter that was
/// made for SQL text, so a name with unusual characters must be changed here in the same way.
fn normalise(mut input: &[u8]) -> Vec<u8> {
    fn after<'a>(input: &'a [u8], end: &[u8]) -> &'a [u8] {
        let found = input.windows(end.len()).position(|window| window == end);
        found.map_or(&[], |at| &input[at + end.len()..])
    }
    let mut out = Vec::with_capacity(input.len());
    // A space is held back until we know what follows it.
    let mut space_held = false;
    let mut skip_spaces = true;
    while let Some((&byte, rest)) = input.split_first() {
        input = rest;
        match (byte, rest) {
            (b'-', [b'-', comment @ ..]) => input = after(comment, b"\n"),
            (b'/', [b'*', comment @ ..]) => input = after(comment, b"*/"),
            (b' ', _) => space_held = !skip_spaces,
            (b';', _) => {
                space_held = false;
                skip_spaces = true;
            }
            (0x21..=0x7e, _) => {
                if space_held && !b"(),".contains(&byte) {
                    out.push(b' ');
                }
                space_held = false;
                skip_spaces = false;
                out.push(byte);
                if byte == b'\'' || byte == b'"' {
                    input = copy_quoted(input, byte, &mut out);
                }
            }
            _ => {}
        }
    }
    out
}

/// Copies through the closing quote, and returns what follows it.
fn copy_quoted<'a>(mut input: &'a [u8], quote: u8, out: &mut Vec<u8>) -> &'a [u8] {
    while let Some((&byte, rest)) = input.split_first() {
        out.push(byte);
        input = rest;
        if byte == quote {
            match rest.strip_prefix(&[quote]) {
                Some(after_doubled) => input = after_doubled,
                None => break,
            }
        }
    }
    input
}
