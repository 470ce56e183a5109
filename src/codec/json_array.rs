//! Arrays as JSON, which SQLite's functions can read and write.

use cloudsync_error::Result;
use cloudsync_pg::types::{BOXOID, JSONBOID, JSONOID};
use serde_json::value::RawValue;

use super::literal::{Token, push_quoted, split_off_bounds, tokens};
use super::{Codec, Kind};

/// PostgreSQL's limit. Anything deeper is left for it to refuse.
const MAX_DIMENSIONS: usize = 6;

/// These are called on the codec of the array's elements.
impl Codec {
    fn is_json(&self) -> bool {
        matches!(self.base_type(), JSONOID | JSONBOID)
    }

    fn delimiter(&self) -> char {
        if self.base_type() == BOXOID { ';' } else { ',' }
    }

    /// `array` is as PostgreSQL prints it.
    pub(super) fn array_to_json(&self, array: &str) -> String {
        let element = |text: &str| match self.kind {
            Kind::Bool => (text == "t").to_string(),
            _ if self.is_json() => text.to_owned(),
            // JSON has no number for NaN or infinity.
            _ if self.is_number() && text.ends_with(|it: char| it.is_ascii_digit()) => {
                text.to_owned()
            }
            _ => serde_json::Value::from(text).to_string(),
        };
        let json_of = |token| match token {
            Token::Separator('{') => "[".to_owned(),
            Token::Separator('}') => "]".to_owned(),
            Token::Separator(_) => ",".to_owned(),
            Token::Bare("NULL") => "null".to_owned(),
            Token::Bare(text) => element(text),
            Token::Quoted(text) => element(&text),
        };
        tokens(split_off_bounds(array).1, &format!("{{}}{}", self.delimiter()))
            .map(json_of)
            .collect()
    }

    /// The array as PostgreSQL reads it. `None` if the text is no JSON array.
    pub(super) fn array_from_json(&self, json: &str, dimensions: usize) -> Result<Option<String>> {
        if !json.trim_start().starts_with('[') || dimensions > MAX_DIMENSIONS {
            return Ok(None);
        }
        // An element can take two bytes of the text, and takes a pointer and a length here.
        cloudsync_host::ensure_room(json.len().saturating_mul(20));
        let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(json) else { return Ok(None) };
        let mut array = "{".to_owned();
        for (index, raw) in elements.into_iter().map(RawValue::get).enumerate() {
            cloudsync_host::check_for_interrupts();
            array.extend((index > 0).then(|| self.delimiter()));
            if raw == "null" {
                array += "NULL";
            } else if self.is_json() {
                push_quoted(&mut array, raw, '\\');
            } else if let Some(inner) = self.array_from_json(raw, dimensions + 1)? {
                array += &inner;
            } else {
                let text = serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned());
                self.refuse_bare_number(&text)?;
                push_quoted(&mut array, &text, '\\');
            }
        }
        Ok(Some(array + "}"))
    }
}
