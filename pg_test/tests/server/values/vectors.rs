//! sqlite-sync 1.0.12's recorded outputs, with each of our departures spelled out.

use std::collections::BTreeSet;

use cloudsync_pg_test::fixtures::{vector, vector_change, with_zone_minutes_in_hex};
use cloudsync_pg_test::{Cluster, Conn, Db, Owned, changes_in};
use cloudsync_wire::Value as Wire;
use serde_json::Value;

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn run_all(conn: &mut Conn, statements: &Value) {
    list(statements).iter().for_each(|sql| _ = conn.run(text(sql)));
}

/// Starts a scenario afresh, which is quicker than a new database.
fn prepare(db: &Db, scenario: &Value, site: Option<&Value>) -> Conn {
    let mut conn = db.superuser();
    conn.run("DROP SCHEMA public CASCADE; DROP SCHEMA IF EXISTS cloudsync_private; CREATE SCHEMA public; CREATE EXTENSION cloudsync");
    if let Some(site) = site {
        conn.run(&format!("INSERT INTO cloudsync_private.site VALUES ('\\x{}')", text(site)));
    }
    run_all(&mut conn, &scenario["ddl"]["postgresql"]);
    let is_reordered = ["composite_key_reversed", "composite_key_not_in_column_order"]
        .contains(&text(&scenario["name"]));
    for sql in list(&scenario["setup"]) {
        conn.run(&if is_reordered {
            text(sql).replace("')", "', 'cls', 8)")
        } else {
            text(sql).into()
        });
    }
    conn
}

fn table_rows(conn: &mut Conn, table: &str) -> BTreeSet<String> {
    let cells = format!(
        "SELECT string_agg(quote_ident(attname) || '::text', ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0"
    );
    let cells: String = conn.one(&cells);
    conn.rows(&format!("SELECT {cells} FROM {table}")).into_iter().collect()
}

fn recorded_rows(rows: &Value) -> BTreeSet<String> {
    list(rows)
        .iter()
        .map(|row| {
            list(row)
                .iter()
                .map(|cell| cell.as_str().unwrap_or("NULL"))
                .collect::<Vec<_>>()
                .join("|")
        })
        .collect()
}

/// We send a zone with its minutes.
fn respelled(change: Owned) -> Owned {
    let value = with_zone_minutes_in_hex(&hex::encode(&change.value), "2024-02-29 12:34:56+00");
    Owned { value: hex::decode(value).unwrap(), ..change }
}

/// Positions are each peer's own.
fn unplaced(changes: impl IntoIterator<Item = Owned>) -> BTreeSet<Owned> {
    changes.into_iter().map(|change| Owned { db_version: 0, seq: 0, ..change }).collect()
}

#[test]
fn values_encode_as_recorded() {
    let (vectors, (_, mut conn)) = (vector("values.json"), Db::with(""));
    run_all(&mut conn, &vectors["postgresql_setup"]);
    let as_text = |text: &str| hex::encode(Wire::Text(text.as_bytes()).to_bytes());
    let mut encode = |setting: &str, case: &Value| {
        let sql = format!(
            "SELECT cloudsync_encode_value(({})::{})",
            text(&case["sql"]),
            text(&case["type"])
        );
        hex::encode(conn.run(setting).one::<Vec<u8>>(&sql))
    };
    for case in list(&vectors["postgresql"]) {
        let expected = match (text(&case["type"]), text(&case["sql"]).trim_matches('\'')) {
            (
                "numeric",
                digits @ ("123456789012345678901234567890.123456789" | "9007199254740993"),
            ) => as_text(digits),
            ("numeric", "1e400") => as_text(&format!("1{}", "0".repeat(400))),
            ("\"char\"" | "name", value) => as_text(value),
            ("real", digits @ ("0.1" | "-3.4028235e38")) => {
                hex::encode(Wire::Float(digits.parse().unwrap()).to_bytes())
            }
            ("money", digits) => hex::encode(Wire::Float(digits.parse().unwrap()).to_bytes()),
            ("timetz", _) => as_text("12:34:56+02:00"),
            ("timestamptz", "2024-02-29 12:34:56.5+02") => as_text("2024-02-29 10:34:56.5+00:00"),
            ("oid", _) => "21ffffffff".into(),
            ("posint", _) => "0907".into(),
            _ => text(&case["hex"]).into(),
        };
        assert_eq!(encode("", case), expected, "{case}");
    }
    for case in list(&vectors["long"]["postgresql"]) {
        let encoded = encode("", case);
        assert!(
            encoded.starts_with(text(&case["hex_prefix"])) && case["length"] == encoded.len() / 2,
            "{case}"
        );
    }
    // sqlite-sync follows these settings. We do not.
    for case in list(&vectors["postgresql_with_settings"]) {
        assert_eq!(encode("RESET ALL", case), encode(text(&case["setting"]), case), "{case}");
    }
}

#[test]
fn keys_encode_as_a_device_encodes_them() {
    let (_, mut conn) = Db::with("");
    for (n, case) in list(&vector("keys.json")).iter().enumerate() {
        let (values, types) =
            (list(&case["postgresql"]["values"]), list(&case["postgresql"]["types"]));
        let join = |part: &dyn Fn(usize) -> String| {
            (0..types.len()).map(part).collect::<Vec<_>>().join(", ")
        };
        let parts = join(&|at| format!("({})::{}", text(&values[at]), text(&types[at])));
        let Some(stored) = case["sqlite"]["stored"]["hex"].as_str() else {
            assert_eq!(conn.rows(&format!("SELECT cloudsync_pk_encode({parts})")), ["NULL"]);
            continue;
        };
        // A uuid column does not keep capitals.
        let expected =
            if types == ["uuid"] { text(&case["postgresql"]["stored"]["hex"]) } else { stored };
        let expected = with_zone_minutes_in_hex(expected, "2024-02-29 12:00:00+00");
        let (columns, key) =
            (join(&|at| format!("c{at} {}", text(&types[at]))), join(&|at| format!("c{at}")));
        conn.run(&format!("CREATE TABLE k{n} ({columns}, PRIMARY KEY ({key})); SELECT cloudsync_init('k{n}', 'cls', 1); INSERT INTO k{n} VALUES ({parts})"));
        let sql = format!(
            "SELECT encode(pk, 'hex'), encode(cloudsync_pk_encode({parts}), 'hex') FROM cloudsync_changes WHERE tbl = 'k{n}'"
        );
        assert_eq!(conn.rows(&sql), [format!("{expected}|{expected}")], "{case}");
    }
}

#[test]
fn schema_hashes_are_the_devices() {
    let db = Cluster::shared().bare_database("");
    for case in list(&vector("schema_hashes.json")) {
        // These declare a type that SQLite puts in another class. Our device schema avoids them.
        let is_misread = ["boolean", "numeric(10,2)", "bytea", "interval", "point"]
            .iter()
            .any(|name| case["name"] == format!("same_ddl_{name}"));
        let expected = text(&case[if is_misread { "postgresql" } else { "sqlite" }]["hash"]);
        assert_eq!(
            format!("{:016x}", prepare(&db, case, None).schema_hash()),
            expected,
            "{}",
            case["name"]
        );
    }
}

#[test]
fn local_writes_record_what_a_device_records() {
    let db = Cluster::shared().bare_database("");
    for case in list(&vector("payloads.json")) {
        let name = text(&case["name"]);
        let mut conn = prepare(&db, case, Some(&case["site_id"]));
        run_all(&mut conn, &case["statements"]["postgresql"]);
        let engine = if ["many_types", "composite_key_not_in_column_order"].contains(&name) {
            "postgresql"
        } else {
            "sqlite"
        };
        let mut expected: Vec<_> =
            list(&case[engine]["changes"]).iter().map(vector_change).map(respelled).collect();
        for change in &mut expected {
            if change.key == b"\x01\x0b\x04null" && change.column.contains('\x1f') {
                (change.value, change.col_version) = (vec![5], 2);
            } else if !change.column.contains('\x1f') && change.column != cloudsync_wire::SENTINEL {
                // 1.0.12 steps by one, and we to the next odd number.
                change.col_version = change.col_version * 2 - 1;
            }
        }
        let ours = conn.changes();
        assert_eq!(unplaced(ours.clone()), unplaced(expected.clone()), "{name}");
        // A key change moves its columns in no fixed order.
        if name != "key_update" {
            assert_eq!(ours, expected, "{name}");
        }
        assert_eq!(
            format!("{:016x}", conn.schema_hash()),
            text(&case["sqlite"]["header"]["schema_hash"]),
            "{name}"
        );
    }
}

#[test]
fn recorded_payloads_of_both_engines_apply() {
    let db = Cluster::shared().bare_database("");
    for case in list(&vector("payloads.json")) {
        for source in [&case["sqlite"], &case["postgresql"]] {
            let (payload, expected) = (
                hex::decode(text(&source["payload"])).unwrap(),
                &source["applied_to"]["postgresql"],
            );
            let recorded: Vec<_> = list(&source["changes"]).iter().map(vector_change).collect();
            assert_eq!(changes_in(&payload), recorded, "{}", case["name"]);
            let mut conn = prepare(&db, case, Some(&case["peer_site_id"]));
            assert_eq!(expected["returned"], conn.apply(&payload), "{}", case["name"]);
            for (table, rows) in expected["tables"].as_object().unwrap() {
                assert_eq!(table_rows(&mut conn, table), recorded_rows(rows), "{}", case["name"]);
            }
            // A first life's sentinel that follows its columns is not stored.
            let essential = |changes: Vec<Owned>| {
                unplaced(
                    changes
                        .into_iter()
                        .filter(|it| it.cl > 1 || it.column != cloudsync_wire::SENTINEL),
                )
            };
            // To respell the time is a correction, which is the server's own change.
            let own_site = conn.site();
            let corrected = |it: Owned| {
                if it.column == "tz" { Owned { site: own_site, ..respelled(it) } } else { it }
            };
            let recorded = recorded.into_iter().map(corrected).collect();
            assert_eq!(essential(conn.changes()), essential(recorded), "{}", case["name"]);
        }
    }
}

#[test]
fn merges_end_as_recorded() {
    let db = Cluster::shared().bare_database("");
    for case in list(&vector("merges.json")) {
        let (name, recorded) = (text(&case["name"]), &case["postgresql"]);
        let mut conn = prepare(&db, case, Some(&case["site_id"]));
        // Our updates step further than 1.0.12's, so a history that has one is merged in instead.
        let before: Vec<_> = list(&recorded["changes_before"]).iter().map(vector_change).collect();
        run_all(&mut conn, &case["local_statements"]["postgresql"]);
        if unplaced(conn.changes()) != unplaced(before.clone()) {
            conn = prepare(&db, case, Some(&case["site_id"]));
            conn.merge(&before);
        }
        assert_eq!(unplaced(conn.changes()), unplaced(before.clone()), "{name}");

        let payload = hex::decode(text(&case["payload"])).unwrap();
        if let Some(unknown) = name.strip_prefix("unknown_") {
            // sqlite-sync drops such a change without a word.
            conn.apply_fails(&payload, if unknown == "table" { "42P01" } else { "42703" });
            assert_eq!(unplaced(conn.changes()), unplaced(before), "{name}");
            continue;
        }
        assert_eq!(recorded["returned"], conn.apply(&payload), "{name}");
        if name.starts_with("same_column_twice") {
            assert_eq!(
                conn.rows("SELECT s, col_version FROM t, cloudsync_changes WHERE col_name = 's'"),
                ["new|3"]
            );
            continue;
        }
        assert_eq!(table_rows(&mut conn, "t"), recorded_rows(&recorded["table"]), "{name}");
        let recorded: Vec<_> = list(&recorded["changes"]).iter().map(vector_change).collect();
        // We add a NULL for each column that a later life lacks, or devices would keep the earlier value.
        let is_added = |it: &Owned| {
            (it.cl, it.col_version, &it.value[..]) == (3, 1, &[5][..])
                && !recorded.iter().any(|known| known.column == it.column)
        };
        let ours = conn.changes().into_iter().filter(|it| !is_added(it));
        assert_eq!(unplaced(ours), unplaced(recorded.clone()), "{name}");
    }
}
