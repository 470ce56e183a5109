//! Decides which operators of a query are watched, and how each one holds its input.

use cloudsync_pg::executor::StartedQuery;
use cloudsync_pg::executor::aggregate::Aggregation;
use cloudsync_pg::executor::node::PlanNode;
use cloudsync_pg::executor::operator::{NodeState, Subplan};
use cloudsync_pg::executor::tap::{Feed, Taps};

use super::aggregate::{Growth, Keeps};
use super::gauge::{Gauge, Holds};
use super::limits::Budget;

/// Holds the query's buffering operators to the current budget, if one is set.
pub fn enforce(query: &StartedQuery) {
    let budget = Budget::current();
    if !budget.is_set() {
        return;
    }
    let mut gauges = Gauges { query, budget, taps: Taps::new(query) };
    for &node in query.nodes() {
        gauges.watch_node(node);
        gauges.watch_subplans(node);
    }
    gauges.taps.install();
}

/// The gauges of one query, while they are being chosen.
struct Gauges<'a, 'q> {
    query: &'a StartedQuery<'q>,
    budget: Budget,
    taps: Taps<'a, 'q, Gauge<'q>>,
}

impl<'q> Gauges<'_, 'q> {
    /// `operator` is the name that the error gives when the gauge goes over the budget.
    fn add(&mut self, feed: Feed<'q>, operator: &'static str, holds: Holds<'q>) {
        self.taps.add(feed, Gauge::new(operator, holds, self.budget));
    }

    fn watch_node(&mut self, node: PlanNode<'q>) {
        match node.state() {
            NodeState::Sort(sort) => {
                let released = self.query.new_flag();
                self.add(node.input(), "sort", Holds::Sorted { sort, released });
            }
            NodeState::IncrementalSort(sort) => {
                // It sorts one batch at a time, so a row on its output ends the batch.
                let released = self.query.new_flag();
                self.add(node.output(), "sort", Holds::Signal(released));
                self.add(node.input(), "sort", Holds::Sorted { sort, released });
            }
            NodeState::Hash => self.add(node.input(), "hash_join", Holds::Everything),
            // One that only marks and restores, for a merge join, lets rows go as it moves on.
            NodeState::Material(material) if material.can_go_back() => {
                self.add(node.input(), "materialize", Holds::Store(material.store()));
            }
            NodeState::Window(window) => self.add(node.input(), "window", Holds::Partition(window)),
            NodeState::HashedSetOperation(tables) => {
                self.add(tables.input(), "set_operation", Holds::Distinct(tables));
            }
            // All the scans of one CTE share the store of their leader.
            NodeState::CteScan(scan) if scan.is_leader() => {
                // All that a recursion keeps in its own tables has also come out of it, so its
                // output is all that needs counting.
                let operator = match scan.source().state() {
                    NodeState::RecursiveUnion => "recursion",
                    _ => "cte",
                };
                self.add(scan.source().output(), operator, Holds::Store(scan.store()));
            }
            NodeState::Aggregation(aggregation) => self.watch_aggregation(node, aggregation),
            _ => {}
        }
    }

    fn watch_subplans(&mut self, node: PlanNode<'q>) {
        for subplan in node.subplans() {
            match subplan {
                Subplan::Hashed(tables) => {
                    self.add(tables.input(), "hashed_subplan", Holds::Distinct(tables));
                }
                Subplan::Array(top) => self.add(top.output(), "array_subquery", Holds::Everything),
                Subplan::Other => {}
            }
        }
    }

    fn watch_aggregation(&mut self, node: PlanNode<'q>, aggregation: Aggregation<'q>) {
        if aggregation.hashes_groups() {
            let columns = self.query.keep(&aggregation.needed_columns());
            let refilled = self.query.new_flag();
            let going_in = Holds::Groups { aggregation, columns, refilled };
            let coming_out = Holds::GroupsOut { aggregation, refilled };
            self.add(aggregation.input(), "hash_aggregate", going_in);
            self.add(node.output(), "hash_aggregate", coming_out);
        }
        // Grouping sets may need the input in several orders. The first comes from the plan below,
        // and for each of the others the node sorts all of the input itself.
        if aggregation.sorted_phases() > 1 {
            self.add(node.input(), "sort", Holds::Everything);
        }
        for call in aggregation.calls() {
            let Some(keeps) = Keeps::of(call) else { continue };
            let operator = match keeps {
                Keeps::Sorted => "sorted_aggregate",
                Keeps::Collected | Keeps::Unknown => "aggregate",
            };
            let columns = self.query.keep(&call.input_columns());
            let growth = Growth::new(aggregation, keeps);
            self.add(call.input(), operator, Holds::Growing { growth, columns });
        }
    }
}
