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
    let mut tables: Vec<_> = tables.into_iter().collect();
    tables.sort_by_cached_key(|(name, _)| name.to_ascii_lowercase());
    let mut entries = Vec::new();
    for (table, columns) in &tables {
        for Column { name, class, is_key } in columns {
            // A table's name is left to the filter, which keeps the capitals between two quotes.
            let name = name.to_ascii_lowercase();
            entries.push(format!("{table}:{name}:{class}:{}", u8::from(*is_key)));
        }
    }
    Fnv::new().bytes(&normalise(entries.join(",").as_bytes())).0
}

/// Strips comments and spare spaces, and lowers the case, as devices do. They pass the list through a filter that was
/// made for SQL text, so a name with unusual characters must be changed here in the same way.
fn normalise(mut input: &[u8]) -> Vec<u8> {
    fn after<'a>(input: &'a [u8], end: &[u8]) -> &'a [u8] {
        let found = input.windows(end.len()).position(|window| window == end);
        found.map_or(&[], |at| &input[at + end.len()..])
    }
    let mut out = Vec::with_capacity(input.len());
    let mut skip_spaces = true;
    while let Some((&byte, rest)) = input.split_first() {
        input = rest;
        match (byte, rest) {
            (b'-', [b'-', comment @ ..]) => input = after(comment, b"\n"),
            (b'/', [b'*', comment @ ..]) => input = after(comment, b"*/"),
            (b' ', _) if !skip_spaces => {
                // What follows counts as it stands, even if it is a comment or will be dropped.
                let next = rest.iter().find(|next| !matches!(next, b' ' | b'\t'..=b'\r'));
                if next.is_some_and(|next| !b"(),;".contains(next)) {
                    out.push(b' ');
                    skip_spaces = true;
                }
            }
            (b';', _) => skip_spaces = true,
            (0x21..=0x7e, _) => {
                skip_spaces = false;
                out.push(byte.to_ascii_lowercase());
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
