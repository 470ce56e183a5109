//! Has a question such as `owner = auth.uid()` or `team IN (SELECT …)` give the arguments for which it
//! can be true, so that no row need be read to find them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use cloudsync_crdt::{ColumnId, Image};
use cloudsync_error::{Result, required};
use cloudsync_pg::policy::{Dependencies, Equality, Memo, Reading, Source, Term, Test};
use cloudsync_pg::scalar::Kind;
use cloudsync_pg::{AttNum, MemoryContext, TypedDatum, check_stack_depth};

use super::{Question, Questions};
use crate::access::membership::BoundMembership;
use crate::access::scope::{ScopeHasher, attempt, is_true, max_cost_for};
use crate::catalog::Catalog;
use crate::codec::Codec;

/// A question with more is swept instead. A source may repeat its values, up to ten times as many rows.
const MAX_LISTED: usize = 100_000;

pub struct List {
    pub arguments: BTreeSet<Vec<u8>>,
    /// Whether the question is true for all of them, and so need not be asked.
    pub is_exact: bool,
    /// The list holds only if the snapshot is not too old for these.
    pub dependencies: Dependencies,
}

/// Values of one column, each packed as an image of it.
type Values = BTreeSet<Vec<u8>>;

/// The rows that can pass a term: those that have one of the values in each of these columns.
struct Bound {
    /// `None` if no row passes.
    columns: Option<BTreeMap<AttNum, Values>>,
    is_exact: bool,
}

impl Bound {
    const NOTHING: Self = Self { columns: None, is_exact: true };
    const EVERYTHING: Self = Self { columns: Some(BTreeMap::new()), is_exact: true };
    const UNKNOWN: Self = Self { columns: Some(BTreeMap::new()), is_exact: false };

    fn and(self, other: Self) -> Self {
        let Some((mut columns, others)) = self.columns.zip(other.columns) else {
            return Self::NOTHING;
        };
        for (column, mut values) in others {
            if let Some(known) = columns.get(&column) {
                values.retain(|value| known.contains(value));
            }
            if values.is_empty() {
                return Self::NOTHING;
            }
            columns.insert(column, values);
        }
        Self { columns: Some(columns), is_exact: self.is_exact && other.is_exact }
    }

    fn or(self, other: Self) -> Self {
        let (mut columns, mut others) = match (self, other) {
            (Self { columns: None, .. }, only) | (only, Self { columns: None, .. }) => return only,
            (Self { columns: Some(a), is_exact: x }, Self { columns: Some(b), is_exact: y }) => {
                ((a, x), (b, y))
            }
        };
        let is_one_column = columns.0.len() == 1 && columns.0.keys().eq(others.0.keys());
        columns.0.retain(|column, values| {
            others.0.remove(column).map(|more| values.extend(more)).is_some()
        });
        Self { columns: Some(columns.0), is_exact: columns.1 && others.1 && is_one_column }
    }
}

struct Lister<'a> {
    /// The arguments whose equal values are the same bytes.
    listable: BTreeMap<AttNum, (ColumnId, ScopeHasher)>,
    memo: &'a Memo<'a>,
    max_cost: f64,
    dependencies: Dependencies,
}

impl Lister<'_> {
    fn can_list(&self, equality: &Equality) -> bool {
        use Kind::{Citext, Numeric, Padded};
        let mut kinds = equality.column_casts.iter().chain(&equality.value_casts);
        self.listable.get(&equality.column).is_some_and(|(_, hasher)| hasher.agrees_with(equality))
            && !kinds.any(|kind| matches!(kind, Citext | Numeric | Padded))
    }

    /// Whether the term ties the column to a list. It computes nothing.
    fn ties(&self, term: &Term, column: AttNum) -> bool {
        check_stack_depth();
        match term {
            Term::All(terms) => terms.iter().any(|term| self.ties(term, column)),
            Term::Any(terms) => terms.iter().all(|term| {
                matches!(term, Term::Test(Test::ReadsNoColumn(_), _)) || self.ties(term, column)
            }),
            Term::Test(Test::Equals(equality), _) => {
                equality.column == column && self.can_list(equality)
            }
            Term::Test(..) => false,
        }
    }

    /// Without `lists`, it computes only the terms that read no column.
    fn bound_of(&mut self, term: &Term, lists: bool) -> Bound {
        check_stack_depth();
        match term {
            Term::All(terms) => {
                terms.iter().fold(Bound::EVERYTHING, |bound, term| match bound.columns {
                    Some(_) => bound.and(self.bound_of(term, lists)),
                    None => bound,
                })
            }
            Term::Any(terms) => terms
                .iter()
                .fold(Bound::NOTHING, |bound, term| bound.or(self.bound_of(term, lists))),
            Term::Test(Test::ReadsNoColumn(source), _) => {
                let visit = &mut |value: TypedDatum| {
                    if is_true(value) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                };
                match source.read(self.memo, self.max_cost, &mut self.dependencies, visit) {
                    Reading::Whole => Bound::NOTHING,
                    Reading::Stopped if source.is_exact() => Bound::EVERYTHING,
                    _ => Bound::UNKNOWN,
                }
            }
            Term::Test(Test::Equals(equality), _) if lists && self.can_list(equality) => {
                self.bound_by(equality.column, equality.values, equality.is_exact)
            }
            Term::Test(..) => Bound::UNKNOWN,
        }
    }

    fn bound_by(&mut self, column: AttNum, source: Source, is_exact: bool) -> Bound {
        let id = self.listable[&column].0;
        let (mut values, mut rows, mut codec) = (Values::new(), 0, None);
        let mut memory = MemoryContext::new();
        let reading = source.read(self.memo, self.max_cost, &mut self.dependencies, &mut |value| {
            // Nothing is equal to NULL.
            if !value.is_null() {
                memory.reset();
                let codec = codec.get_or_insert_with(|| Codec::new(value.type_id(), -1));
                let mut packed = Vec::new();
                Image::push(&mut packed, id, codec.encode(value, &memory));
                values.insert(packed);
            }
            rows += 1;
            let is_too_many = values.len() > MAX_LISTED || rows > 10 * MAX_LISTED;
            if is_too_many { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        match reading {
            Reading::Whole if values.is_empty() => Bound::NOTHING,
            Reading::Whole => Bound { columns: Some([(column, values)].into()), is_exact },
            _ => Bound::UNKNOWN,
        }
    }
}

/// Each combination of the arguments' values. `None` if one is not bound, or if they are too many.
fn combinations(question: &Question, bound: Bound) -> Option<BTreeSet<Vec<u8>>> {
    let Some(columns) = bound.columns else { return Some(BTreeSet::new()) };
    let mut all = BTreeSet::from([Vec::new()]);
    for number in question.arguments.numbers() {
        let values =
            columns.get(&number).filter(|values| values.len() * all.len() <= MAX_LISTED)?;
        all = all
            .iter()
            .flat_map(|start| values.iter().map(|it| [&start[..], it].concat()))
            .collect();
    }
    Some(all)
}

impl Questions {
    /// `None` if the question cannot be listed now. A query that does more than the policy would is
    /// run only if it costs no more than `budget` changes do.
    pub fn list(
        &self,
        question: &Question,
        catalog: &Catalog,
        memo: &Memo,
        budget: u64,
    ) -> Result<Option<List>> {
        let mut listable = BTreeMap::new();
        let attributes = self.root.attributes();
        for (id, number) in question.arguments.ids().zip(question.arguments.numbers()) {
            let attribute = required(attributes.iter().find(|it| it.number == number))?;
            let hasher = ScopeHasher::new(attribute.type_id, attribute.collation);
            listable
                .extend(hasher.filter(ScopeHasher::has_one_spelling).map(|it| (number, (id, it))));
        }
        let max_cost = max_cost_for(budget);
        let rule = required(self.branches.as_ref())?.question(question.branch);
        let listed = attempt(|| {
            let memory = MemoryContext::new();
            let (term, dependencies) = required(Term::of_rule(&self.root, rule, memo, &memory))?;
            let mut lister = Lister { listable, memo, max_cost, dependencies };
            let lists = question.arguments.numbers().all(|number| lister.ties(&term, number));
            let mut bound = lister.bound_of(&term, lists);
            if bound.columns.as_ref().is_some_and(BTreeMap::is_empty) && !bound.is_exact {
                bound = bound.and(self.declared_bound(question, catalog, &mut lister)?);
            }
            let (is_exact, dependencies) = (bound.is_exact, lister.dependencies);
            Ok(combinations(question, bound).map(|arguments| List {
                arguments,
                is_exact,
                dependencies,
            }))
        })?;
        listed.unwrap_or(Ok(None))
    }

    /// For a function of one column: what the memberships of that column's scope list for the user.
    fn declared_bound(
        &self,
        question: &Question,
        catalog: &Catalog,
        lister: &mut Lister,
    ) -> Result<Bound> {
        let is_call = self.is_call_on_one_column(question);
        let anchor = question
            .anchor
            .as_ref()
            .filter(|it| is_call && lister.listable.contains_key(&it.number));
        let scope = anchor.and_then(|anchor| self.layout.table.scope_on(anchor.column?));
        let Some((anchor, scope)) = anchor.zip(scope.filter(|it| !it.is_derived)) else {
            return Ok(Bound::UNKNOWN);
        };
        let declared = Vec::from_iter(catalog.memberships().filter(|it| it.scope == scope.name));
        if declared.is_empty() || declared.iter().any(|it| !it.bounds_sweeps) {
            return Ok(Bound::UNKNOWN);
        }
        let mut bound = Bound::NOTHING;
        for membership in declared {
            let Some(BoundMembership { table, condition, column }) =
                BoundMembership::of(membership)?
            else {
                continue;
            };
            let memory = MemoryContext::new();
            let source = Source::of_rows(&table, &condition, &column, &memory);
            bound = bound.or(lister.bound_by(anchor.number, source, false));
        }
        Ok(bound)
    }
}
