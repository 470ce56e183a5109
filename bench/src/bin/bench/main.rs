//! Measures each job beside its floor, in one run. `docs/performance.md` has the method.
//! Arguments name the groups to run; none means all.

mod access;
mod adopt;
mod advice;
mod budget;
mod device;
mod example;
mod old_schema;
mod partitions;
mod policies;
mod poll;
mod read;
mod refusals;
mod rows;
mod scale;
mod scopes;
mod soft;
mod wait;
mod write;

use cloudsync_pg_test::Cluster;

type Group = (&'static str, fn(&Cluster));

const GROUPS: [Group; 24] = [
    ("read", read::export),
    ("device", device::first_syncs),
    ("add-column", device::add_column),
    ("soft", soft::export),
    ("poll", poll::nothing_new),
    ("rows", rows::queries),
    ("wait", wait::waiting),
    ("old-schema", old_schema::downloads),
    ("scale", scale::history),
    ("scopes", scopes::downloads),
    ("scoped-write", scopes::writes),
    ("policies", policies::syncs),
    ("example", example::syncs),
    ("deletes", access::deletes_of_others),
    ("tracked-write", access::writes),
    ("write", write::insert),
    ("pgbench", write::one_row),
    ("apply", write::apply),
    ("partitions", partitions::by_key),
    ("memory", write::apply_memory),
    ("refusals", refusals::uploads),
    ("adopt", adopt::adopt),
    ("budget", budget::overhead),
    ("advice", advice::follow),
];

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = chosen.iter().find(|name| GROUPS.iter().all(|group| group.0 != *name)) {
        eprintln!(
            "There is no group \"{unknown}\". Choose from {:?}.",
            GROUPS.map(|group| group.0)
        );
        std::process::exit(2);
    }
    println!("| Job | Ours | Floor | Ratio | Target |\n|---|---|---|---|---|");
    for (name, run) in GROUPS {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            run(&cloudsync_bench::cluster());
        }
    }
}
