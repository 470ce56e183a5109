//! The tests that `cargo pgrx test` runs inside a backend: the wrappers that SQL cannot reach alone.

#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use cloudsync_error::{Error, SqlState};
    use cloudsync_pg::MemoryContext;
    use cloudsync_pg::Tid;
    use cloudsync_pg::TypedDatum;
    use cloudsync_pg::heap::{self, Writer};
    use cloudsync_pg::index::Covers;
    use cloudsync_pg::index_list::IndexList;
    use cloudsync_pg::lookup::relation_id;
    use cloudsync_pg::relation::{Lock, Relation};
    use cloudsync_pg::scan::{Compare, IndexScan, ScanStep, TableScan, TidFetch};
    use cloudsync_pg::snapshot::{ScanSnapshot, Snapshot};
    use cloudsync_pg::spi;
    use cloudsync_pg::{report, resource_scope};

    fn text(expression: &str) -> String {
        Spi::get_one(&format!("SELECT ({expression})::text"))
            .unwrap()
            .unwrap_or_else(|| "NULL".into())
    }

    #[pg_test]
    fn a_made_up_tuple_id_finds_nothing() {
        resource_scope::run(|| {
            spi::execute("CREATE TABLE t AS SELECT 7::bigint AS n");
            let table = Relation::open(relation_id(None, "t").unwrap(), Lock::AccessShare);
            let mut fetch = TidFetch::new(&table, ScanSnapshot::Latest);
            let places = [(0, 1), (0, 0), (0, 2), (0, u16::MAX), (1, 1), (u32::MAX, 1)];
            let found = places.map(|(block, offset)| {
                fetch.fetch(Tid { block, offset }).and_then(|row| row.get(1).i64())
            });
            assert_eq!(found, [Some(7), None, None, None, None, None]);
        });
    }

    #[pg_test]
    fn a_subtransaction_is_undone_by_either_kind_of_error() {
        resource_scope::run(|| spi::execute("CREATE TABLE t (n int CHECK (n > 0))"));
        let insert = |n, outcome: Result<(), Error>| {
            resource_scope::run(|| {
                report::subtransaction(|| {
                    spi::execute(&format!("INSERT INTO t VALUES (1); INSERT INTO t VALUES ({n})"));
                    outcome
                })
            })
        };
        assert!(insert(0, Ok(())).unwrap_err().is(SqlState::ERRCODE_CHECK_VIOLATION));
        assert!(insert(2, Err(Error::retry("ours"))).unwrap_err().cause().is_transient());
        insert(3, Ok(())).unwrap();
        assert_eq!(text("SELECT array_agg(n) FROM t"), "{1,3}");
    }

    /// The rows of a query with one column of text.
    fn texts(sql: &str) -> Vec<String> {
        resource_scope::run(|| crate::typed::query::texts(sql, &[]).unwrap())
    }

    #[pg_test]
    fn every_function_is_declared_as_the_library_describes_it() {
        // Each row is a symbol, its result, and its arguments as `name type`.
        let declarations = texts(
            "SELECT concat_ws('|', prosrc, coalesce(pg_get_function_result(oid), ''), (
                 SELECT string_agg(concat(proargnames[n], ' ', format_type(type, NULL)), '|' ORDER BY n)
                 FROM unnest(proargtypes::oid[]) WITH ORDINALITY argument (type, n))) AS text
             FROM pg_proc WHERE probin = '$libdir/cloudsync' AND pronamespace::regnamespace::text <> 'tests'",
        );
        let signatures = crate::api::signatures();
        let mut matched_whole = std::collections::BTreeSet::new();
        for declaration in &declarations {
            let parts: Vec<_> = declaration.split('|').collect();
            let [symbol, result, arguments @ ..] = &parts[..] else { panic!("{declaration}") };
            let signature = signatures.iter().find(|it| it.symbol == *symbol).expect(declaration);
            assert_eq!(signature.result, *result, "{symbol}");
            for (declared, described) in arguments.iter().zip(&signature.arguments) {
                let (name, sql_type) = declared.split_once(' ').unwrap();
                assert!(name.is_empty() || name == described.name, "{declared} in {symbol}");
                assert_eq!(sql_type, described.sql_type, "{declared} in {symbol}");
            }
            // An overload may leave out the last arguments, which then read as NULL.
            let left_out = signature.arguments.get(arguments.len()..).expect(declaration);
            assert!(left_out.iter().all(|argument| argument.is_nullable), "{declaration}");
            if left_out.is_empty() {
                matched_whole.insert(signature.symbol);
            }
        }
        assert_eq!(matched_whole, signatures.iter().map(|it| it.symbol).collect());
    }

    #[pg_test]
    fn every_private_table_is_as_the_library_describes_it() {
        let mut described = Vec::new();
        for table in crate::store::Private::ALL {
            let description = table.description();
            let column = |it: &crate::typed::Column| {
                format!("{} {} {}", it.name, it.sql_type, it.is_nullable)
            };
            let columns: Vec<_> = description.columns.iter().map(column).collect();
            described.push(format!("{}: {}", description.name, columns.join(", ")));
            // Opening it compares its indexes.
            resource_scope::run(|| drop(table.read().unwrap()));
        }
        described.sort();
        let declared = texts(
            "SELECT relname || ': ' || string_agg(
                 concat_ws(' ', attname, format_type(atttypid, NULL), (NOT attnotnull)::text), ', ' ORDER BY attnum) AS text
             FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
             WHERE relnamespace = 'cloudsync_private'::regnamespace AND relkind = 'r'
             GROUP BY relname ORDER BY relname",
        );
        assert_eq!(described, declared);
    }

    /// Makes a table with a primary key and the one row 7, and opens it.
    fn new_table(name: &str) -> Relation {
        spi::execute(&format!("CREATE TABLE {name} (n bigint PRIMARY KEY)"));
        spi::execute(&format!("INSERT INTO {name} VALUES (7)"));
        Relation::open(relation_id(None, name).unwrap(), Lock::RowExclusive)
    }

    fn scan_by_key(table: &Relation) -> IndexScan<'static> {
        let key = table.primary_key().unwrap();
        IndexScan::new(table, key.id, ScanSnapshot::Latest, &[(0, Compare::Equal)])
    }

    #[pg_test(error = "a resource has outlived its call or subtransaction")]
    fn a_memory_context_cannot_outlive_its_scope() {
        let memory = resource_scope::run(MemoryContext::new);
        TypedDatum::from_bytes(b"late", &memory);
    }

    #[pg_test(error = "a resource has outlived its call or subtransaction")]
    fn a_relation_cannot_leave_its_subtransaction() {
        resource_scope::run(|| report::subtransaction(|| Ok(new_table("t"))).unwrap().name());
    }

    #[pg_test(error = "a resource has outlived its call or subtransaction")]
    fn a_snapshot_cannot_outlive_a_rollback() {
        resource_scope::run(|| {
            let mut kept = None;
            let undone = report::subtransaction::<()>(|| {
                kept = Some(Snapshot::latest());
                Err(Error::retry("ours"))
            });
            assert!(undone.is_err());
            kept.unwrap().activate(|| ());
        });
    }

    #[pg_test(error = "a resource has outlived its call or subtransaction")]
    fn a_row_cannot_leave_the_subtransaction_that_has_opened_its_scan() {
        resource_scope::run(|| {
            let table = new_table("t");
            let mut scan = std::mem::ManuallyDrop::new(None);
            let row = report::subtransaction(|| {
                Ok(scan.insert(scan_by_key(&table)).seek(&[TypedDatum::from_i64(7)]).next_row())
            });
            assert!(row.is_ok());
        });
    }

    #[pg_test(error = "no snapshot keeps the row from being pruned")]
    fn the_row_of_a_dirty_scan_cannot_be_changed() {
        resource_scope::run(|| {
            TableScan::new(&new_table("t"), ScanSnapshot::Dirty).next_row().unwrap().found();
        });
    }

    #[pg_test(error = "a resource is used in a subtransaction or call that does not own it")]
    fn a_subtransaction_cannot_move_a_borrowed_scan() {
        resource_scope::run(|| {
            let mut scan = scan_by_key(&new_table("t"));
            scan.seek(&[TypedDatum::from_i64(7)]);
            report::subtransaction(|| Ok(scan.next_row().is_some())).unwrap();
        });
    }

    #[pg_test(error = "the relation is not locked")]
    fn a_lock_that_is_said_to_be_held_must_be() {
        resource_scope::run(|| {
            Relation::open(relation_id(None, "pg_largeobject").unwrap(), Lock::NoLock);
        });
    }

    #[pg_test]
    fn a_scan_has_no_current_row_after_rejecting_one() {
        resource_scope::run(|| {
            let mut scan = scan_by_key(&new_table("t"));
            assert!(scan.seek(&[TypedDatum::from_i64(7)]).next_row().is_some());
            assert!(scan.current_row().is_some());
            spi::execute("DELETE FROM t");
            assert!(scan.seek(&[TypedDatum::from_i64(7)]).current_row().is_none());
            assert!(matches!(scan.step(), ScanStep::Skipped(_)));
            assert!(scan.current_row().is_none());
        });
    }

    #[pg_test(error = "the row is of another table")]
    fn a_snapshot_judges_a_row_only_with_its_own_table() {
        resource_scope::run(|| {
            let mut scan = scan_by_key(&new_table("t"));
            let row = scan.seek(&[TypedDatum::from_i64(7)]).next_row().unwrap();
            Snapshot::latest().sees(&new_table("other"), row);
        });
    }

    #[pg_test(error = "the row is of another table")]
    fn a_found_row_is_changed_only_in_its_own_table() {
        resource_scope::run(|| {
            let mut scan = scan_by_key(&new_table("t"));
            let found = scan.seek(&[TypedDatum::from_i64(7)]).next_row().unwrap().found();
            heap::lock_row(&new_table("other"), found).unwrap();
        });
    }

    #[pg_test(error = "the index is of another table")]
    fn a_writer_checks_its_indexes() {
        resource_scope::run(|| {
            let table = new_table("t");
            let other_key = new_table("other").primary_key().unwrap().id;
            let indexes = IndexList::new(&table, vec![(other_key, Covers::All)]);
            Writer::new(table, indexes.into(), c"a test").insert(&[TypedDatum::from_i64(8)]);
        });
    }

    #[pg_test(error = "the table is not locked for writing")]
    fn a_writer_checks_its_lock() {
        resource_scope::run(|| {
            let table =
                Relation::open(relation_id(None, "pg_largeobject").unwrap(), Lock::AccessShare);
            let indexes = IndexList::new(&table, Vec::new());
            Writer::new(table, indexes.into(), c"a test");
        });
    }

    #[pg_test(error = "a newer SPI connection is open")]
    fn only_the_newest_spi_connection_prepares() {
        resource_scope::run(|| {
            let older = spi::Spi::connect();
            let _newer = spi::Spi::connect();
            older.prepare("SELECT", Vec::new());
        });
    }

    #[pg_test]
    fn uuids_convert_both_ways() {
        let uuid = "0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5b";
        let blob = format!("cloudsync_uuid_blob('{}')", uuid.replace('-', "").to_uppercase());
        assert_eq!(text(&format!("cloudsync_uuid_text({blob}, NULL)")), uuid);
        assert_eq!(text(&format!("cloudsync_uuid_text({blob}, false)")), uuid.replace('-', ""));
        assert_eq!(text("cloudsync_uuid_text(cloudsync_uuid_blob(NULL))"), "NULL");
        assert_eq!(text("substr(cloudsync_uuid()::text, 15, 1)"), "7");
        assert_eq!(
            text("cloudsync_version()"),
            text("SELECT extversion FROM pg_extension WHERE extname = 'cloudsync'")
        );
    }

    #[pg_test(error = "\"nonsense\" is not a uuid")]
    fn a_malformed_uuid_is_refused() {
        text("cloudsync_uuid_blob('nonsense')");
    }

    #[pg_test]
    fn keys_decode_part_by_part() {
        let key = r"cloudsync_pk_encode('a', 7, 1.5, '\x01'::bytea, 2.0)";
        let parts =
            format!("SELECT array_agg(cloudsync_pk_decode({key}, n)) FROM generate_series(0, 6) n");
        assert_eq!(text(&parts), r#"{NULL,a,7,1.5,"\\x01",2,NULL}"#);
        assert_eq!(text("cloudsync_pk_encode(VARIADIC ARRAY['a', 'b'])"), r"\x020b01610b0162");
    }
}
