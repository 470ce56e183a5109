//! Takes apart the text that PostgreSQL prints for an array, a range or a composite value.

pub(super) enum Token<'a> {
    Separator(char),
    Bare(&'a str),
    /// Without its quotes and escapes.
    Quoted(String),
}

/// An array's text is split into the bounds that it may start with, and its elements in braces.
pub(super) fn split_off_bounds(array: &str) -> (&str, &str) {
    array.split_at(array.find('{').unwrap_or(0))
}

pub(super) fn tokens<'a>(
    mut text: &'a str,
    separators: &'a str,
) -> impl Iterator<Item = Token<'a>> {
    std::iter::from_fn(move || {
        cloudsync_host::check_for_interrupts();
        let first = text.chars().next()?;
        let (token, rest) = if separators.contains(first) {
            (Token::Separator(first), &text[1..])
        } else if first == '"' {
            unquote(&text[1..])
        } else {
            let (bare, rest) =
                text.split_at(text.find(|it| separators.contains(it)).unwrap_or(text.len()));
            (Token::Bare(bare), rest)
        };
        text = rest;
        Some(token)
    })
}

/// Returns what follows the closing quote too.
fn unquote(text: &str) -> (Token<'_>, &str) {
    let mut content = String::new();
    let mut chars = text.chars();
    while let Some(next) = chars.next() {
        match next {
            '"' if !chars.as_str().starts_with('"') => break,
            '"' | '\\' => content.extend(chars.next()),
            plain => content.push(plain),
        }
    }
    (Token::Quoted(content), chars.as_str())
}

/// An array puts a backslash before a quote, where a range or a composite value doubles it.
pub(super) fn push_quoted(out: &mut String, content: &str, before_quote: char) {
    out.push('"');
    for next in content.chars() {
        match next {
            '"' => out.push(before_quote),
            '\\' => out.push('\\'),
            _ => {}
        }
        out.push(next);
    }
    out.push('"');
}
