//! PgBouncer in transaction mode, in front of a private cluster.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::{Cluster, Conn};

pub struct Pooler {
    /// The folder of its socket.
    pub dir: PathBuf,
    process: Child,
}

impl Pooler {
    /// It lets in `role`, and has one connection to each database, which all its clients share.
    pub fn new(cluster: &Cluster, role: &str) -> Self {
        let dir = cluster.dir.join("pooler");
        assert!(Cluster::as_server_user("mkdir").arg(&dir).status().unwrap().success());
        let (server, own) = (cluster.dir.display(), dir.display());
        let settings = format!(
            "[databases]\n* = host={server}\n\
             [pgbouncer]\npool_mode = transaction\ndefault_pool_size = 1\n\
             unix_socket_dir = {own}\nlisten_port = 5432\nlogfile = {own}/log\n\
             auth_type = trust\nauth_file = {own}/users\nignore_startup_parameters = options\n"
        );
        fs::write(dir.join("settings.ini"), settings).unwrap();
        fs::write(dir.join("users"), format!("\"{role}\" \"\"\n")).unwrap();
        let mut command = Cluster::as_server_user("/usr/sbin/pgbouncer");
        command.arg(dir.join("settings.ini")).stderr(Stdio::null());
        let pooler = Self { process: command.spawn().unwrap(), dir };

        let deadline = Instant::now() + Duration::from_secs(60);
        while !pooler.dir.join(".s.PGSQL.5432").exists() {
            assert!(Instant::now() < deadline, "PgBouncer did not start:\n{}", pooler.log());
            std::thread::sleep(Duration::from_millis(20));
        }
        pooler
    }

    pub fn connect(&self, database: &str, role: &str) -> Conn {
        Conn::open(&self.dir, database, role, "").unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.join("log")).unwrap_or_default()
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
