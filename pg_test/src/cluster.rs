//! A private cluster that listens on a socket in its own folder, and goes when its process does.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs};

use crate::Conn;

pub(crate) const ROLES: &str = "CREATE ROLE owner LOGIN; CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; \
                                CREATE ROLE authenticated LOGIN; GRANT alice, bob TO owner";
/// A copy inherits the settings of a server that may have been recovered itself.
const NO_RECOVERY_TARGET: &str = "recovery_target_name = ''\nrestore_command = ''";

fn unique() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn bindir() -> PathBuf {
    env::var_os("CLOUDSYNC_BINDIR")
        .expect("run this through make, which sets CLOUDSYNC_BINDIR")
        .into()
}

/// PostgreSQL refuses to run as root.
fn as_server_user(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let is_root = fs::metadata("/proc/self").is_ok_and(|me| me.uid() == 0);
    let mut command = Command::new(if is_root { "setpriv" } else { "env" });
    if is_root {
        command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
    }
    command.arg(program).current_dir("/").env_remove("RUST_BACKTRACE");
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn folder_of(bindir: &Path, pg_config_option: &str) -> PathBuf {
    succeed(Command::new(bindir.join("pg_config")).arg(pg_config_option)).trim().into()
}

pub struct Cluster {
    pub dir: PathBuf,
    /// Stops the server and removes the folder when its input closes.
    janitor: Child,
    server: Option<Child>,
}

impl Cluster {
    /// The one that most tests share, each with a database of its own.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        SHARED.get_or_init(|| {
            Self::new("fsync = off\nmax_prepared_transactions = 10\nwal_level = logical")
        })
    }

    /// A command that runs as the user who owns the server's processes.
    pub fn as_server_user(program: &str) -> Command {
        as_server_user(program)
    }

    fn empty() -> Self {
        let dir = PathBuf::from(
            succeed(as_server_user("mktemp").args(["-d", "/tmp/cloudsync-cluster.XXXXXX"])).trim(),
        );
        let script =
            r#"trap '' INT; read -r _; "$0/pg_ctl" stop -D "$1/data" -m immediate; rm -rf "$1""#;
        let mut janitor = as_server_user("sh");
        janitor.args(["-c", script]).arg(bindir()).arg(&dir);
        let janitor = janitor
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { dir, janitor, server: None }
    }

    /// It has the superuser `postgres`, and the ordinary roles `owner`, `alice`, `bob` and
    /// `authenticated`.
    pub fn new(settings: &str) -> Self {
        let mut cluster = Self::empty();
        let options = [
            "--no-sync",
            "--auth=trust",
            "--username=postgres",
            "--encoding=UTF8",
            "--locale=C.UTF-8",
        ];
        succeed(
            as_server_user(bindir().join("initdb")).args(options).arg(cluster.dir.join("data")),
        );
        cluster.configure(&format!("listen_addresses = ''\ntimezone = UTC\n{settings}"));
        cluster.start();
        cluster.connect("postgres", "postgres").run(ROLES);
        cluster
    }

    /// A hot standby that streams from this cluster.
    pub fn standby(&self) -> Self {
        let mut standby = self.base_backup(&["-R"]);
        standby.configure("hot_standby_feedback = on");
        standby.start();
        standby
    }

    /// A copy that has not been started. The options are `pg_basebackup`'s.
    pub fn base_backup(&self, options: &[&str]) -> Self {
        let copy = Self::empty();
        let mut backup = self.tool("pg_basebackup");
        backup.args(["--checkpoint=fast", "--no-sync"]).args(options);
        succeed(backup.arg("-D").arg(copy.dir.join("data")));
        copy.configure(NO_RECOVERY_TARGET);
        copy
    }

    /// A copy of the files, as a snapshot of the disk would have them. It has not been started.
    pub fn copy_of_files(&self) -> Self {
        let copy = Self::empty();
        let signal = |name: &str| Self::signal(self.server.as_ref().unwrap().id(), name);
        signal("STOP");
        succeed(as_server_user("cp").arg("-a").arg(self.dir.join("data")).arg(&copy.dir));
        signal("CONT");
        fs::remove_file(copy.dir.join("data/postmaster.pid")).unwrap();
        copy.configure(NO_RECOVERY_TARGET);
        copy
    }

    /// Has a base backup recover from the WAL of `source`, which must have kept it, up to a restore point.
    pub fn recover_to(&mut self, source: &Self, restore_point: &str) {
        self.configure(&format!(
            "restore_command = 'cp {}/data/pg_wal/%f %p'\nrecovery_target_name = '{restore_point}'\n\
             recovery_target_action = promote",
            source.dir.display()
        ));
        succeed(as_server_user("touch").arg(self.dir.join("data/recovery.signal")));
        self.start();
        self.connect("postgres", "postgres").await_true("SELECT NOT pg_is_in_recovery()");
    }

    /// Shuts the server down cleanly.
    pub fn stop(&mut self) {
        let mut server = self.server.take().expect("the server is running");
        succeed(Command::new("sh").args(["-c", &format!("kill -INT {}", server.id())]));
        server.wait().unwrap();
    }

    /// Sends a signal to the postmaster with that id and to its children.
    fn signal(pid: u32, name: &str) {
        let children =
            fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        let command = format!("kill -{name} {pid} {children} 2>/dev/null");
        Command::new("sh").args(["-c", &command]).status().unwrap();
    }

    pub fn configure(&self, settings: &str) {
        let file = self.dir.join("data/postgresql.conf");
        let socket = format!("unix_socket_directories = '{}'", self.dir.display());
        fs::write(&file, format!("{}\n{socket}\n{settings}\n", fs::read_to_string(&file).unwrap()))
            .unwrap();
    }

    pub fn start(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while self.try_connect("postgres", "postgres").is_err() {
            assert!(Instant::now() < deadline, "the server did not start:\n{}", self.log());
            // After a kill it refuses to start until the old backends have gone.
            if self.server.as_mut().is_none_or(|server| server.try_wait().unwrap().is_some()) {
                let log = fs::File::options()
                    .create(true)
                    .append(true)
                    .open(self.dir.join("log"))
                    .unwrap();
                let mut postgres = as_server_user(bindir().join("postgres"));
                postgres
                    .arg("-D")
                    .arg(self.dir.join("data"))
                    .stdin(Stdio::null())
                    .stdout(Stdio::null())
                    .stderr(log);
                self.server = Some(postgres.spawn().unwrap());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Kills the postmaster and its children, so that unwritten WAL is lost.
    pub fn kill(&mut self) {
        let mut server = self.server.take().expect("the server is running");
        Self::signal(server.id(), "KILL");
        server.wait().unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join("log")).unwrap_or_default()).into_owned()
    }

    /// One of PostgreSQL's client programs, aimed at this cluster.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = as_server_user(bindir().join(name));
        command.env("PGHOST", &self.dir).env("PGUSER", "postgres");
        command
    }

    /// Returns what it printed.
    pub fn run_tool(&self, name: &str, arguments: &[&str]) -> String {
        succeed(self.tool(name).args(arguments))
    }

    pub fn try_connect(&self, database: &str, role: &str) -> Result<Conn, postgres::Error> {
        Conn::open(&self.dir, database, role, "")
    }

    pub fn connect(&self, database: &str, role: &str) -> Conn {
        self.try_connect(database, role).unwrap()
    }

    /// A new database that `owner` owns, without the extension.
    pub fn bare_database(&self, options: &str) -> Db {
        let name = format!("db{}", unique());
        self.connect("postgres", "postgres")
            .run(&format!("CREATE DATABASE {name} OWNER owner TEMPLATE template0 {options}"));
        Db { socket: self.dir.clone(), name }
    }

    pub fn database(&self) -> Db {
        let db = self.bare_database("");
        db.superuser().run("CREATE EXTENSION cloudsync");
        db
    }

    /// The folder from which the server reads extension scripts.
    pub fn extension_dir() -> PathBuf {
        folder_of(&bindir(), "--sharedir").join("extension")
    }

    /// Puts the extension's files of another installation in the place of those that the servers have.
    pub fn install_extension_from(other_bindir: &Path) {
        for (option, folder) in [("--pkglibdir", ""), ("--sharedir", "extension")] {
            let mut install = Command::new("sh");
            install.args(["-c", r#"install -m 644 "$0"/cloudsync* "$1""#]);
            install.args([other_bindir, &bindir()].map(|it| folder_of(it, option).join(folder)));
            succeed(&mut install);
        }
    }

    /// The path of one of PostgreSQL's programs.
    pub fn program(name: &str) -> PathBuf {
        bindir().join(name)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]);
        }
        drop(self.janitor.stdin.take());
        for process in [Some(&mut self.janitor), self.server.as_mut()].into_iter().flatten() {
            _ = process.wait();
        }
    }
}

#[derive(Debug, Clone)]
pub struct Db {
    pub socket: PathBuf,
    pub name: String,
}

impl Db {
    /// A database with the extension in the shared cluster, in which `owner` has run `setup`.
    pub fn with(setup: &str) -> (Self, Conn) {
        let db = Cluster::shared().database();
        let mut owner = db.owner();
        owner.run(setup);
        (db, owner)
    }

    /// The same database on a standby.
    pub fn on(&self, cluster: &Cluster) -> Self {
        Self { socket: cluster.dir.clone(), name: self.name.clone() }
    }

    /// `options` are what `PGOPTIONS` would hold.
    pub fn try_connect_with(&self, role: &str, options: &str) -> Result<Conn, postgres::Error> {
        Conn::open(&self.socket, &self.name, role, options)
    }

    pub fn connect(&self, role: &str) -> Conn {
        self.try_connect_with(role, "").unwrap()
    }

    pub fn owner(&self) -> Conn {
        self.connect("owner")
    }

    pub fn superuser(&self) -> Conn {
        self.connect("postgres")
    }

    /// Waits until that many of its connections are waiting for a lock.
    pub fn await_blocked(&self, count: i64) {
        self.superuser().await_true(&format!(
            "SELECT count(*) >= {count} FROM pg_stat_activity \
             WHERE datname = current_database() AND wait_event_type = 'Lock'"
        ));
    }
}
