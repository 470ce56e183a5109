use super::*;
use crate::catalog::ColumnDefinition;

/// The table `t` with a key and a column `a` in generation 1, and one further generation for each step.
fn after(steps: &[fn(&mut TableDefinition)]) -> TableDefinition {
    let mut table = TableDefinition {
        name: "t".into(),
        relation: Some(1.into()),
        key: vec![1],
        ..Default::default()
    };
    add(&mut table, "id");
    add(&mut table, "a");
    table.note_additions_to(None, 1);
    for (generation, step) in (1..).zip(steps) {
        let old = table.clone();
        step(&mut table);
        table.remember_names_of(&old, generation);
        table.note_additions_to(Some(&old), generation + 1);
    }
    table
}

fn add(table: &mut TableDefinition, name: &str) {
    let column = ColumnDefinition { class: "text".into(), ..table.new_column(name) };
    table.columns.push(column);
}

fn names_of(table: &TableDefinition, id: ColumnId) -> [Option<&str>; 3] {
    [1, 2, 3].map(|generation| table.column_in(id, generation).map(|it| it.name))
}

#[test]
fn each_generation_keeps_the_name_that_it_had() {
    let table = after(&[|it| it.columns[1].name = "b".into(), |it| it.name = "u".into()]);
    assert_eq!(names_of(&table, 2), [Some("a"), Some("b"), Some("b")]);
    assert_eq!([0, 1, 2, 3].map(|it| table.name_in(it)), [None, Some("t"), Some("t"), Some("u")]);
    assert_eq!(table.obstacle_for(1), None);
}

#[test]
fn a_name_that_is_used_again_means_another_column() {
    let table = after(&[|it| it.columns.truncate(1), |it| add(it, "a")]);
    assert_eq!(names_of(&table, 2), [Some("a"), None, None]);
    assert_eq!(names_of(&table, 3), [None, None, Some("a")]);
    assert_eq!([1, 3].map(|it| table.column_meant(b"A", Some(it))), [Some(2), Some(3)]);
    assert!(table.shares_only_its_key_with(1) && !table.shares_only_its_key_with(3));
    assert!(table.has_gained_between(1, 3) && !table.has_gained_between(1, 2));
}

#[test]
fn a_change_of_class_is_an_obstacle_only_to_those_before_it() {
    let table = after(&[|it| it.columns[1].class = "integer".into()]);
    assert!(table.obstacle_for(1).unwrap().contains("from text to integer"));
    assert_eq!(table.obstacle_for(2), None);
}
