//! The manual names all that the extension has, and its links lead somewhere.

use std::fs;
use std::path::Path;

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::{Db, project_file};

const OWN_OBJECTS: &str = "SELECT objid FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'cloudsync')";

/// The targets of a text's links to other files, or to places in its own.
fn links_in(text: &str) -> impl Iterator<Item = &str> {
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.starts_with("https://"))
}

/// The row of the reference that starts with that code.
#[track_caller]
fn row_for(start: &str) -> String {
    let reference = fs::read_to_string(project_file("docs/reference.md")).unwrap();
    let row = reference.lines().find(|line| line.starts_with(&format!("| `{start}` |")));
    row.unwrap_or_else(|| panic!("docs/reference.md lacks `{start}`")).to_owned()
}

/// Each must be named in the row, or on a page that it links to.
#[track_caller]
fn assert_describes_columns(row: &str, columns: &str) {
    let page = |link: &str| project_file("docs").join(link.split('#').next().unwrap());
    let pages = links_in(row).map(|link| fs::read_to_string(page(link)).unwrap());
    let text = row.to_owned() + &pages.collect::<String>();
    for column in columns.split(',') {
        assert!(text.contains(&format!("`{column}`")), "{row} does not lead to `{column}`");
    }
}

#[test]
fn the_reference_has_each_functions_arguments_and_result() {
    let (_, mut owner) = Db::with("");
    let functions = owner.rows(&format!(
        "SELECT format('%s(%s)', proname, replace(regexp_replace(pg_get_function_arguments(oid), '::[a-z]+(\\[])?', '', 'g'), 'DEFAULT', '=')),
             coalesce(pg_get_function_result(oid), 'none'),
             (SELECT string_agg(name, ',') FROM unnest(proargnames, proargmodes) a (name, mode) WHERE mode = 't')
         FROM pg_proc WHERE oid IN ({OWN_OBJECTS}) AND pronamespace = 'public'::regnamespace"
    ));
    assert!(functions.len() > 50);
    for function in functions {
        let [signature, result, columns] = *function.split('|').collect::<Vec<_>>() else {
            unreachable!()
        };
        let row = row_for(signature);
        match columns {
            "NULL" => assert!(row.contains(&format!("` | `{result}` |")), "{row} returns {result}"),
            _ => assert_describes_columns(&row, columns),
        }
    }
}

#[test]
fn the_reference_has_each_view_and_parameter() {
    let (_, mut owner) = Db::with("SELECT cloudsync_version()");
    let views = owner.rows(&format!(
        "SELECT relname, string_agg(attname, ',') FROM pg_class JOIN pg_attribute ON attrelid = oid
         WHERE oid IN ({OWN_OBJECTS}) AND relkind = 'v' GROUP BY 1"
    ));
    assert!(views.len() >= 5);
    for (view, columns) in views.iter().filter_map(|row| row.split_once('|')) {
        assert_describes_columns(&row_for(view), columns);
    }
    let reference = fs::read_to_string(project_file("docs/reference.md")).unwrap();
    let parameters = owner.rows("SELECT name FROM pg_settings WHERE name LIKE 'cloudsync.%'");
    assert!(parameters.len() >= 5 && parameters.iter().all(|name| reference.contains(name)));
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let as_anchor = |heading: &str| {
        let kept = heading.chars().filter(|&it| it.is_alphanumeric() || " -_".contains(it));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    let text = fs::read_to_string(page).unwrap();
    text.lines().any(|line| line.starts_with('#') && as_anchor(line) == anchor)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let files = ["", "docs"].into_iter().flat_map(|it| fs::read_dir(project_file(it)).unwrap());
    let mut broken = Vec::new();
    for page in
        files.map(|it| it.unwrap().path()).filter(|it| it.extension() == Some("md".as_ref()))
    {
        for link in links_in(&fs::read_to_string(&page).unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, NOTHING);
}

#[test]
fn every_public_object_has_a_comment() {
    let (_, mut owner) = Db::with("");
    let members = "SELECT object.identity FROM pg_depend, pg_identify_object(classid, objid, 0) object
                   WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'cloudsync')
                       AND object.type <> 'type' AND object.schema IS DISTINCT FROM 'cloudsync_private'";
    assert!(owner.rows(members).len() > 40);
    let bare = owner
        .rows(&format!("{members} AND obj_description(objid, classid::regclass::name) IS NULL"));
    assert_eq!(bare, NOTHING);
}
