//! Says what a question that cannot list its answers costs each sync, and how to end that.

use std::rc::Rc;

use cloudsync_error::Result;
use cloudsync_pg::lookup::{quote, quote_literal};
use cloudsync_pg::policy::Memo;
use cloudsync_pg::{Lock, Relation};

use crate::access::question::Questions;
use crate::catalog::Catalog;
use crate::table::Layout;

/// A few lines for each question of the current user's that is asked about the whole table.
pub fn advise(root: &Relation, layout: &Rc<Layout>, memo: &Memo) -> Result<Vec<String>> {
    let Some(table) = Questions::of(root, layout).filter(|_| layout.table.is_tracked()) else {
        return Ok(Vec::new());
    };
    let rows: f64 =
        root.leaves(Lock::AccessShare).iter().filter_map(Relation::estimated_rows).sum();
    let mut lines = Vec::new();
    for question in table.all.iter().filter(|it| !it.arguments.is_empty()) {
        if table.list(question, &*Catalog::current()?, memo, u64::MAX)?.is_some() {
            continue;
        }
        let mut columns = root.attributes();
        columns.retain(|column| question.arguments.numbers().any(|it| it == column.number));
        let names = Vec::from_iter(columns.iter().map(|it| quote(&it.name)));
        lines.push(format!(
            "Each sync runs the policy for every value of ({}) in the table's {rows:.0} rows.",
            names.join(", ")
        ));
        let is_anchor = |number| question.anchor.as_ref().is_some_and(|it| it.number == number);
        let Some(column) = columns.iter().find(|it| is_anchor(it.number)) else { continue };
        lines.push(format!(
            "To end that, tie a column to the user's own values, as in: {} IN (SELECT ...)",
            quote(&column.name)
        ));
        if table.is_call_on_one_column(question) {
            let [table, column] = [&layout.table.name, &column.name].map(|it| quote_literal(it));
            lines.push("Or make the function's body one SELECT or RETURN, and its definer the table's owner. Or name a table that lists those values:".to_owned());
            lines.push(format!(
                "SELECT cloudsync_set_scope({table}, {column}), cloudsync_set_membership('<table>', '<column>', {column}, '<condition on the user>');"
            ));
        }
    }
    Ok(lines)
}
