//! Tells which values `ALTER COLUMN ... TYPE` may have changed, as devices see them.

use cloudsync_pg::attribute_changes::type_before_command;
use cloudsync_pg::ddl::{Command, Conversion};
use cloudsync_pg::types::{
    BPCHAROID, INT2OID, INT4OID, INT8OID, MODIFIER_OFFSET, NUMERICOID, TEXTOID, TIMEOID,
    TIMESTAMPOID, TIMESTAMPTZOID, TIMETZOID, Type, UUIDOID, VARBITOID, VARCHAROID,
};
use cloudsync_pg::{Oid, Relation, TypedDatum};

use crate::capture::rewrite::{Affected, Rewrite};
use crate::catalog::TableDefinition;
use crate::typed::query;

/// The most digits that the time types keep after the second.
const FULL_TIME_PRECISION: i32 = 6;

/// What the command has done to the values outside the key. `table` is the definition after it.
pub fn rewrite_by(command: &Command, table: &TableDefinition, root: &Relation) -> Rewrite {
    let attributes = root.attributes();
    let mut rewrite = Rewrite::default();
    for (name, conversion) in &command.retyped_columns {
        let column = table.other_columns().find(|column| column.name == *name);
        let attribute = attributes.iter().find(|attribute| attribute.name == *name);
        let Some((column, attribute)) = column.zip(attribute) else { continue };
        let to = Type::new(attribute.type_id, attribute.type_modifier);
        let affected = match type_before_command(root.id(), attribute.number) {
            Some(from) => {
                let shows_in_digits = column.is_sent_as_text && !prints_same_digits(&from, &to);
                affected_by(*conversion, &from, &to)
                    .or(shows_in_digits.then_some(Affected::NotNull))
            }
            None => Some(Affected::All),
        };
        rewrite.columns.extend(affected.map(|affected| (column.id, affected)));
    }
    rewrite
}

/// Whether the command may have changed any value of a column, synced or not.
pub fn changes_values_of(command: &Command, root: &Relation, name: &str) -> bool {
    let Some(attribute) = root.attributes().into_iter().find(|it| it.name == name) else {
        return false;
    };
    let to = Type::new(attribute.type_id, attribute.type_modifier);
    let mut conversions = command.retyped_columns.iter().filter(|(column, _)| column == name);
    (command.recomputes && attribute.is_generated)
        || conversions.any(|&(_, conversion)| {
            let from = type_before_command(root.id(), attribute.number);
            from.is_none_or(|from| affected_by(conversion, &from, &to).is_some())
        })
}

/// `None` if every value is sent as it was before.
fn affected_by(conversion: Conversion, from: &Type, to: &Type) -> Option<Affected> {
    if conversion == Conversion::Expression {
        return Some(Affected::All);
    }
    // A user's cast can make something of NULL.
    let unknown =
        if from.is_built_in() && to.is_built_in() { Affected::NotNull } else { Affected::All };
    if conversion == Conversion::ThroughText && are_plain_enums(from, to) {
        return None;
    } else if matches!(conversion, Conversion::ThroughText | Conversion::OtherCasts) {
        return Some(unknown);
    }
    affected_by_cast((from.base(), from.modifier()), (to.base(), to.modifier()), unknown)
}

/// Whether both are enums, or arrays of them, with no cast of a user's. Each label then stays as it is.
fn are_plain_enums(from: &Type, to: &Type) -> bool {
    let sql = "SELECT 'plain' AS text FROM pg_type t JOIN pg_type e ON e.oid IN (t.oid, t.typelem) \
               WHERE t.oid = $1 AND e.typtype = 'e' AND NOT EXISTS (SELECT FROM pg_cast \
                   WHERE castmethod = 'f' AND ARRAY[castsource, casttarget] && ARRAY[t.oid, e.oid])";
    let is_plain = |it: &Type| {
        query::texts(sql, &[TypedDatum::from_oid(it.base())]).is_ok_and(|it| !it.is_empty())
    };
    is_plain(from) && is_plain(to)
}

/// Each type is its base type and its modifier. `unknown` is what any other cast may change.
fn affected_by_cast(from: (Oid, i32), to: (Oid, i32), unknown: Affected) -> Option<Affected> {
    let ((from_base, from), (to_base, to)) = (from, to);
    let is_unlimited = to < 0;
    let is_no_narrower = is_unlimited || (0..=to).contains(&from);
    let keeps_values = match (from_base, to_base) {
        (TEXTOID | VARCHAROID, TEXTOID | VARCHAROID) if !is_no_narrower => {
            // Even without an explicit cast, spaces beyond the length are cut off.
            return Some(Affected::OfLength((to - MODIFIER_OFFSET) as usize));
        }
        (TEXTOID | VARCHAROID, TEXTOID | VARCHAROID) => true,
        (BPCHAROID, BPCHAROID | TEXTOID | VARCHAROID) | (VARBITOID, VARBITOID) => is_no_narrower,
        (UUIDOID, TEXTOID | VARCHAROID) => is_unlimited,
        // A number that does not fit is an error.
        (INT2OID | INT4OID | INT8OID, INT2OID | INT4OID | INT8OID) => true,
        (INT2OID | INT4OID | INT8OID, NUMERICOID) => is_unlimited || scale(to) >= 0,
        (NUMERICOID, NUMERICOID) => is_unlimited || (from >= 0 && scale(to) >= scale(from)),
        _ if from_base != to_base => false,
        (TIMEOID | TIMETZOID | TIMESTAMPOID | TIMESTAMPTZOID, _) => {
            is_no_narrower || to == FULL_TIME_PRECISION
        }
        _ => is_unlimited || to == from,
    };
    (!keeps_values).then_some(unknown)
}

/// Whether a number that keeps its value is also printed as before.
fn prints_same_digits(from: &Type, to: &Type) -> bool {
    let has_scale = |it: &Type| it.base() == NUMERICOID && it.modifier() >= 0;
    !has_scale(to)
        || scale(to.modifier()) == if has_scale(from) { scale(from.modifier()) } else { 0 }
}

/// The `s` of `numeric(p, s)`. It is in the modifier's lowest 11 bits, with a sign.
fn scale(modifier: i32) -> i32 {
    (((modifier - MODIFIER_OFFSET) & 0x7ff) ^ 0x400) - 0x400
}

#[cfg(test)]
mod tests;
