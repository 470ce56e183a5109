//! Each earlier version, with data in it, updates to what a fresh install is.

use std::fs;

use cloudsync_pg_test::{Cluster, Conn, project_file};

use crate::recovery::{assert_carries_on, fill_with_everything, fingerprint};

fn definitions(conn: &mut Conn) -> Vec<String> {
    conn.rows(
        "SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
             (SELECT pg_get_functiondef(oid) FROM pg_proc WHERE oid = objid AND prokind = 'f'),
             (SELECT array_agg((attname, atttypid::regtype, attnotnull) ORDER BY attnum) FROM pg_attribute WHERE attrelid = objid AND attnum > 0),
             (SELECT array_agg(pg_get_indexdef(indexrelid) ORDER BY indkey) FROM pg_index WHERE indrelid = objid),
             (SELECT (relacl, relrowsecurity, pg_get_viewdef(oid)) FROM pg_class WHERE oid = objid)
         FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'cloudsync')
         ORDER BY 1",
    )
}

#[test]
fn every_earlier_version_updates_with_its_changes_intact() {
    let fresh = definitions(&mut Cluster::shared().database().superuser());
    let releases: Vec<_> = fs::read_dir(project_file("pg_test/releases"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(!releases.is_empty());
    for script in releases {
        let name = script.file_name().unwrap().to_str().unwrap();
        let version = name.trim_start_matches("cloudsync--").trim_end_matches(".sql");
        fs::copy(&script, Cluster::extension_dir().join(name)).unwrap();
        let db = Cluster::shared().bare_database("");
        let (mut superuser, mut owner) = (db.superuser(), db.owner());
        assert_ne!(
            definitions(superuser.run(&format!("CREATE EXTENSION cloudsync VERSION '{version}'"))),
            fresh
        );
        let old_upload = fill_with_everything(&mut owner);
        let before = fingerprint(&mut owner);

        assert_eq!(
            definitions(superuser.run("ALTER EXTENSION cloudsync UPDATE")),
            fresh,
            "from {version}"
        );
        assert!(fingerprint(&mut owner) == before, "from {version}");
        assert_carries_on(&mut owner, &old_upload);
    }
}
