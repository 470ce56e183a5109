//! Finds all that keeps a table from being synced, and says it in one error.

use cloudsync_error::{Error, Result, SqlState};
use cloudsync_pg::{AttNum, Attribute, MemoryContext, Relation, lookup, report};
use cloudsync_wire::{BLOCK_SEPARATOR, SENTINEL};

use crate::capture::triggers;
use crate::catalog::TableDefinition;
use crate::codec::Codec;

// The `init_flags` that each skip a check. sqlite-sync's 2 and 4 are for checks that we have no need of.
const ALLOW_INTEGER_KEY: i32 = 1;
const ALLOW_KEY_OUT_OF_ORDER: i32 = 8;
pub const ALL_FLAGS: i32 = 15;

/// One reason to refuse a table.
struct Obstacle {
    why: String,
    advice: &'static str,
    /// The flag that accepts it, if any does.
    flag: Option<i32>,
}

impl Obstacle {
    fn new(why: impl Into<String>, advice: &'static str) -> Self {
        Self { why: why.into(), advice, flag: None }
    }

    fn unless(self, flag: i32) -> Self {
        Self { flag: Some(flag), ..self }
    }
}

/// Refuses a table or partition whose rows are not kept in a logged heap.
pub fn check_storage(table: &Relation) -> Result<()> {
    refuse(table, &in_storage(table)?)
}

/// Refuses a table that cannot be synced as it is now. `known` is its definition so far.
pub fn check_shape(table: &Relation, known: &TableDefinition) -> Result<()> {
    let mut obstacles = in_shape(table, known)?;
    obstacles.retain(|obstacle| obstacle.flag.is_none_or(|flag| known.flags & flag == 0));
    refuse(table, &obstacles)
}

/// Refuses a key that PostgreSQL does not enforce. [`check_shape`] lets that pass, since a restore
/// adds a partitioned table's key first and attaches the partitions' indexes later.
pub fn check_key_is_valid(table: &Relation) -> Result<()> {
    refuse(table, in_validity_of_key(table).as_slice())
}

/// [`check_shape`] for a table that is not synced yet, with the checks that only `cloudsync_init` makes.
/// `name` is as the caller gave it, and `wanted` has the caller's algorithm and flags.
pub fn check_new(table: &Relation, name: &str, wanted: &TableDefinition) -> Result<()> {
    let mut obstacles = in_shape(table, wanted)?;
    obstacles.extend(in_validity_of_key(table));
    obstacles.extend(in_type_of_key(table));
    obstacles.retain(|obstacle| obstacle.flag.is_none_or(|flag| wanted.flags & flag == 0));
    let Err(error) = refuse(table, &obstacles) else { return Ok(()) };

    let mut flags = wanted.flags;
    for flag in obstacles.iter().filter_map(|obstacle| obstacle.flag) {
        flags |= flag;
    }
    let lead_in = if obstacles.iter().all(|obstacle| obstacle.flag.is_some()) {
        "To sync the table as it is"
    } else if flags != wanted.flags {
        "Once only what a flag accepts is left"
    } else {
        return Err(error);
    };
    let function = init_function()?;
    let call = format!(
        "{function}({}, '{}', {flags})",
        lookup::quote_literal(name),
        wanted.algorithm.name()
    );
    Err(error.hint(format!("{} {lead_in}, call: SELECT {call};", advice_on(&obstacles))))
}

fn refuse(table: &Relation, obstacles: &[Obstacle]) -> Result<()> {
    if obstacles.is_empty() {
        return Ok(());
    }
    let reasons: Vec<_> = obstacles.iter().map(|obstacle| obstacle.why.as_str()).collect();
    let message = format!("table \"{}\" cannot be synced: {}", table.name(), reasons.join("; "));
    Err(Error::new(SqlState::ERRCODE_INVALID_TABLE_DEFINITION, message).hint(advice_on(obstacles)))
}

fn advice_on(obstacles: &[Obstacle]) -> String {
    let mut advice = Vec::new();
    for obstacle in obstacles {
        if !advice.contains(&obstacle.advice) {
            advice.push(obstacle.advice);
        }
    }
    advice.join(" ")
}

/// `cloudsync_init`, with its schema unless the caller's search path finds the extension.
fn init_function() -> Result<String> {
    if lookup::relation_id(None, "cloudsync_changes").is_some() {
        return Ok("cloudsync_init".to_owned());
    }
    triggers::qualified("cloudsync_init")
}

/// Fails at once for what is no table, since nothing else is worth saying about it.
fn in_storage(table: &Relation) -> Result<Vec<Obstacle>> {
    if !table.is_heap_table() && !table.is_partitioned() {
        let message = format!("\"{}\" cannot be synced: it is not an ordinary table", table.name());
        return Err(Error::new(SqlState::ERRCODE_WRONG_OBJECT_TYPE, message)
            .hint("Only heap tables can be synced, partitioned or not."));
    }
    let mut obstacles = Vec::new();
    if !table.is_permanent() {
        let advice = "Its rows could vanish unrecorded. Keep it logged.";
        obstacles.push(Obstacle::new("it is temporary or unlogged", advice));
    }
    Ok(obstacles)
}

fn in_shape(table: &Relation, known: &TableDefinition) -> Result<Vec<Obstacle>> {
    let mut obstacles = in_storage(table)?;
    if table.is_partition() {
        let advice = "Sync the partitioned table, and not its partitions.";
        obstacles.push(Obstacle::new("it is a partition", advice));
    }
    match table.primary_key() {
        None => {
            let advice = "A synced table needs a primary key. To change it, drop and add it in one \
                          ALTER TABLE.";
            obstacles.push(Obstacle::new("it has no primary key", advice));
        }
        Some(index) if !index.is_plain => {
            let why = "its primary key is not a plain B-tree";
            obstacles.push(Obstacle::new(why, "Use an ordinary primary key."));
        }
        Some(index) if !index.columns.is_sorted() => {
            let why = "its primary key lists columns out of their order";
            let advice = "Devices would swap the key's values. List the key's columns in the \
                          table's order, or pass init_flags 8 and use cloudsync_device_setup().";
            obstacles.push(Obstacle::new(why, advice).unless(ALLOW_KEY_OUT_OF_ORDER));
        }
        Some(_) => {}
    }
    obstacles.extend(in_columns(table, known));
    Ok(obstacles)
}

fn in_validity_of_key(table: &Relation) -> Option<Obstacle> {
    let advice = "Add the primary key without ONLY, or attach an index of each partition to it with \
                  ALTER INDEX ... ATTACH PARTITION.";
    let is_invalid = !table.primary_key()?.is_valid;
    is_invalid.then(|| Obstacle::new("its primary key's index is invalid", advice))
}

fn key_of(table: &Relation) -> Vec<AttNum> {
    table.primary_key().map_or(Vec::new(), |index| index.columns)
}

fn in_columns(table: &Relation, known: &TableDefinition) -> Vec<Obstacle> {
    let key = key_of(table);
    let mut obstacles = Vec::new();
    let mut taken_names = vec![SENTINEL.to_owned()];
    for attribute in table.attributes() {
        let name = &attribute.name;
        let is_in_key = key.contains(&attribute.number);
        if attribute.is_generated || known.server_only_column(name).is_some() {
            if is_in_key {
                let what = if attribute.is_generated { "generated" } else { "kept on the server" };
                let why = format!("key column \"{name}\" is {what}");
                obstacles.push(Obstacle::new(why, "Use ordinary, synced columns in the key."));
            }
            continue;
        }
        let is_taken = taken_names.iter().any(|taken| taken.eq_ignore_ascii_case(name));
        if is_taken || name.as_bytes().contains(&BLOCK_SEPARATOR) {
            let why = format!("devices could not tell column \"{name}\" from another name");
            let advice = "Devices ignore the case of names. Rename the column.";
            obstacles.push(Obstacle::new(why, advice));
        }
        taken_names.push(name.clone());
        let is_block = known.columns.iter().any(|column| column.name == *name && column.is_block);
        if is_block && (is_in_key || !Codec::new(attribute.type_id, -1).is_plain_text()) {
            let why = format!("block column \"{name}\" must stay text, and outside the key");
            obstacles.push(Obstacle::new(why, "Add a new column for the new purpose."));
        }
    }
    obstacles
}

fn in_type_of_key(table: &Relation) -> Option<Obstacle> {
    let key = key_of(table);
    let is_integer_key =
        |it: &Attribute| key == [it.number] && Codec::new(it.type_id, -1).is_integer();
    let advice =
        "Devices would pick the same numbers. Use a uuid or text key, or pass init_flags 1.";
    let obstacle = Obstacle::new("its key is a single integer", advice).unless(ALLOW_INTEGER_KEY);
    table.attributes().iter().any(is_integer_key).then_some(obstacle)
}

/// Whether the column is NOT NULL, and neither it nor its domain has a default.
pub fn needs_a_value(table: &Relation, attribute: &Attribute) -> bool {
    attribute.not_null
        && !attribute.has_default
        && table.default_of(attribute.number, &MemoryContext::new()).is_none()
}

/// Warns of each key or unique column whose next value a device may already have used.
pub fn warn_of_sequences(table: &Relation) {
    let mut unique_indexes = table.indexes();
    unique_indexes.retain(|index| index.is_unique);
    let memory = MemoryContext::new();
    for attribute in table.attributes() {
        let number = attribute.number;
        if attribute.is_generated || !unique_indexes.iter().any(|it| it.columns.contains(&number)) {
            continue;
        }
        if table.default_of(number, &memory).is_some_and(|default| default.draws_from_sequence()) {
            let message = format!(
                "uploads do not advance the sequence that feeds column \"{}\" of table \"{}\"",
                attribute.name,
                table.name()
            );
            let hint = "An INSERT here fails if it draws a value that a device has used. Use a \
                        uuid, or give the sequence a range that devices keep out of.";
            report::warn(&Error::new(SqlState::ERRCODE_WARNING, message).hint(hint));
        }
    }
}
