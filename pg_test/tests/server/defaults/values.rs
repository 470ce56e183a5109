//! A device can compute with what it is sent.

use cloudsync_pg_test::fixtures::NOTHING;
use cloudsync_pg_test::fixtures::plain_app::{app, assert_all_have};

#[test]
fn sqlites_date_functions_read_every_time_with_a_zone() {
    let (_, mut owner, mut alice, _) = app(
        "CREATE TABLE t (id text PRIMARY KEY, due timestamptz, at timetz, made timestamptz DEFAULT now());
         INSERT INTO t VALUES ('a', '2027-05-04 12:00+02', '10:00+02')",
    );
    assert_eq!(
        alice.device.rows("SELECT due, at FROM t"),
        ["2027-05-04 10:00:00+00:00|10:00:00+02:00"]
    );
    alice.write("UPDATE t SET due = datetime(due, '+1 day'), at = time(at, '+1 hour'); INSERT INTO t (id) VALUES ('b')");
    assert_eq!(alice.device.rows("SELECT date(made) = date() FROM t"), ["1", "1"]);
    alice.run_loop();
    assert_eq!(
        owner.rows("SELECT due = '2027-05-05 10:00Z', at = '09:00Z' FROM t WHERE id = 'a'"),
        ["t|t"]
    );
}

#[test]
fn zones_have_their_minutes_at_any_depth_and_text_stays_as_it_is() {
    let (_, mut owner, mut alice, _) = app(
        r#"CREATE DOMAIN moment AS timestamptz; CREATE TYPE visit AS (note text, at moment, more timetz[]);
           CREATE TABLE t (id text PRIMARY KEY, list timestamptz[], span tstzrange, spans tstzmultirange, visits visit[]);
           INSERT INTO t SELECT 'a', '[0:1]={2027-05-04 10:00Z,NULL}', span, multirange(span),
               ARRAY[('"10:00+02\ 10:00+02', lower(span), '{10:00+02}')::visit] FROM tstzrange('2027-05-04 10:00Z', NULL) span"#,
    );
    let columns = "SELECT list, span, spans, visits FROM t";
    let before = owner.run("SET timezone = 'UTC'").rows(columns);
    let expected =
        before[0].replace(":00:00+00", ":00:00+00:00").replace(":00:00+02", ":00:00+02:00");
    assert_eq!(alice.device.rows(columns), [expected]);
    alice.write("INSERT INTO t SELECT 'b', list, span, spans, visits FROM t").run_loop();
    assert_eq!(owner.rows(columns), [before[0].as_str(); 2]);
}

#[test]
fn money_real_and_numeric_keep_their_digits() {
    let (_, mut owner, mut alice, mut bob) = app(
        "CREATE TABLE t (id text PRIMARY KEY, fee money, share real, total numeric, price numeric(10, 2));
         INSERT INTO t VALUES ('a', 1040.50, 0.7, 12345678901234567.89, 2.5), ('b', -20, 0.1, 3, 10)",
    );
    let held = alice
        .device
        .rows("SELECT fee * 2, fee > 100, share, total, price > '3' FROM t ORDER BY id");
    assert_eq!(held, ["2081|1|0.7|12345678901234567.89|0", "-40|0|0.1|3|1"]);
    alice.write(
        "UPDATE t SET fee = fee * 2; UPDATE t SET total = '98765432109876543.21' WHERE id = 'b'",
    );
    assert_all_have(
        [&mut alice, &mut bob],
        "SELECT total FROM t ORDER BY id",
        &["12345678901234567.89", "98765432109876543.21"],
    );
    assert_eq!(owner.rows("SELECT fee::numeric FROM t ORDER BY id"), ["2081.00", "-40.00"]);
}

#[test]
fn a_numeric_that_is_widened_keeps_its_digits_once_the_device_has_migrated() {
    let (_, mut owner, mut alice, mut bob) =
        app("CREATE TABLE t (id text PRIMARY KEY, total numeric(10, 2))");
    owner.run("ALTER TABLE t ALTER total TYPE numeric(30, 2)");
    alice.migrate().run_loop();
    bob.run_loop().migrate();
    owner.run("INSERT INTO t VALUES ('a', 12345678901234567.89)");
    assert_all_have([&mut alice, &mut bob], "SELECT total FROM t", &["12345678901234567.89"]);
}

#[test]
fn a_bare_number_is_no_time() {
    for type_name in ["timestamptz", "timestamp", "date", "time", "timetz", "timestamptz[]"] {
        let (_, mut owner, mut alice, _) =
            app(&format!("CREATE TABLE t (id text PRIMARY KEY, v {type_name})"));
        let value = |number| {
            if type_name.ends_with("[]") {
                format!("json_array({number})")
            } else {
                String::from(number)
            }
        };
        alice.write(&format!(
            "INSERT INTO t VALUES ('a', {}), ('b', {})",
            value("1800000315"),
            value("100000.5")
        ));
        let reports = alice.run_loop().device.rows(
            "SELECT sqlstate, message LIKE 'a bare number%' FROM cloudsync_refused WHERE col = 'v'",
        );
        assert_eq!(reports, ["22007|1"; 2], "{type_name}");
        assert_eq!(owner.rows("TABLE t"), NOTHING);
    }
}

#[test]
fn an_array_takes_json_and_the_class_json_sends_it() {
    let (_, mut owner, mut alice, _) = app(
        "CREATE TABLE t (id text PRIMARY KEY, tags text[], grid numeric[], flags boolean[], docs jsonb[])",
    );
    let json = [
        r#"["a \"b\"","NULL",null,"é,{}"]"#,
        "[[1,2.50],[12345678901234567.89,null]]",
        "[true,false]",
        r#"[{"a": [1]},[2]]"#,
    ];
    alice.write(&format!("INSERT INTO t VALUES ('a', '{}')", json.join("', '"))).run_loop();
    let elements = "SELECT tags[1], tags[2], tags[3] IS NULL, grid[2][1], flags[2], docs[2] FROM t";
    assert_eq!(owner.rows(elements), [r#"a "b"|NULL|t|12345678901234567.89|f|[2]"#]);
    alice.assert_holds(&["t"]);

    owner.run("SELECT cloudsync_set_column('t', name, 'class', 'json') FROM unnest('{tags, grid, flags, docs}'::text[]) name");
    assert_eq!(
        alice.run_loop().device.rows("SELECT tags, grid, flags, docs FROM t"),
        [json.join("|")]
    );
    alice.write("UPDATE t SET flags = json_insert(flags, '$[#]', json('true'))").run_loop();
    assert_eq!(owner.rows("SELECT flags FROM t"), ["{t,f,t}"]);
    owner.fails("SELECT cloudsync_set_column('t', 'id', 'class', 'json')", "22023");
}

#[test]
fn a_date_or_time_in_the_basic_format_of_iso_8601_is_no_bare_number() {
    let (_, _, mut alice, mut bob) = app("CREATE TABLE t (id date PRIMARY KEY, at time)");
    alice.write("INSERT INTO t VALUES ('20270504', '101500')");
    assert_all_have([&mut alice, &mut bob], "SELECT * FROM t", &["2027-05-04|10:15:00"]);
}
