//! The ways in which a server goes back in time.

use crate::fixtures::await_replay;
use crate::{Cluster, Db};

/// What a cluster needs for all of them. A lazy WAL writer lets a crash undo asynchronous commits.
pub const SETTINGS: &str = "fsync = off\nwal_keep_size = 1GB\nwal_writer_delay = 10s\nshared_buffers = 16MB\n\
                            bgwriter_lru_maxpages = 0\nautovacuum = off";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Dump,
    PointInTime,
    LaggingStandby,
    CopyOfFiles,
    /// It loses only what no download has flushed.
    AsynchronousCrash,
}

/// The moment to which a database will go back.
pub struct Moment {
    way: Way,
    db: Db,
    copy: Option<Cluster>,
}

impl Way {
    pub const ALL: [Self; 5] = [
        Self::Dump,
        Self::PointInTime,
        Self::LaggingStandby,
        Self::CopyOfFiles,
        Self::AsynchronousCrash,
    ];

    pub fn mark(self, cluster: &Cluster, db: &Db) -> Moment {
        let mut admin = db.superuser();
        let copy = match self {
            Self::Dump => {
                cluster.run_tool("pg_dump", &["-Fc", "-f", &dump_in(cluster), &db.name]);
                None
            }
            Self::PointInTime => {
                let backup = cluster.base_backup(&[]);
                admin.run(&format!("SELECT pg_create_restore_point('{}')", name_of(&backup)));
                Some(backup)
            }
            Self::LaggingStandby => {
                let standby = cluster.standby();
                let mut its_admin = db.on(&standby).superuser();
                await_replay(db, &mut its_admin);
                its_admin
                    .run("ALTER SYSTEM SET primary_conninfo = ''")
                    .run("SELECT pg_reload_conf()");
                its_admin.await_true("SELECT NOT EXISTS (TABLE pg_stat_wal_receiver)");
                Some(standby)
            }
            Self::CopyOfFiles => Some(cluster.copy_of_files()),
            Self::AsynchronousCrash => {
                admin.run("CHECKPOINT").run("ALTER SYSTEM SET synchronous_commit = off");
                admin
                    .run("SELECT pg_reload_conf()")
                    .await_true("SELECT current_setting('synchronous_commit') = 'off'");
                None
            }
        };
        Moment { way: self, db: db.clone(), copy }
    }
}

fn dump_in(cluster: &Cluster) -> String {
    cluster.dir.join("going-back.dump").display().to_string()
}

fn name_of(cluster: &Cluster) -> String {
    cluster.dir.extension().unwrap().display().to_string()
}

impl Moment {
    /// Returns the database as it was then. Another cluster may take the place of this one.
    pub fn go_back(self, cluster: &mut Cluster) -> Db {
        let Self { way, db, copy } = self;
        match (way, copy) {
            (Way::PointInTime, Some(mut backup)) => {
                db.superuser().run("SELECT pg_switch_wal()");
                backup.recover_to(cluster, &name_of(&backup));
                *cluster = backup;
            }
            (Way::LaggingStandby, Some(standby)) => {
                db.on(&standby).superuser().run("SELECT pg_promote()");
                *cluster = standby;
            }
            (_, Some(mut copy)) => {
                copy.start();
                *cluster = copy;
            }
            (Way::Dump, None) => {
                let mut admin = cluster.connect("postgres", "postgres");
                admin.run(&format!("DROP DATABASE {} WITH (FORCE)", db.name));
                cluster.run_tool("pg_restore", &["-e", "-C", "-d", "postgres", &dump_in(cluster)]);
            }
            (_, None) => {
                cluster.kill();
                cluster.start();
                db.superuser()
                    .run("ALTER SYSTEM RESET synchronous_commit")
                    .run("SELECT pg_reload_conf()");
            }
        }
        db.on(cluster)
    }
}
