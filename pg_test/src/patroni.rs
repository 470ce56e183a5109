//! Two servers under Patroni, on loopback addresses of their own. A third process holds the leader's lock.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::cluster::ROLES;
use crate::{Cluster, Db};

pub struct Patroni {
    dir: PathBuf,
    /// The start of each address.
    network: String,
    /// The two servers' and the controller's.
    processes: [Option<Child>; 3],
}

const CONTROLLER: usize = 2;

impl Patroni {
    /// Returns once the second server streams from the first, which has the roles of any [`Cluster`].
    pub fn start() -> Self {
        let made = Cluster::as_server_user("mktemp")
            .args(["-d", "/tmp/cloudsync-patroni.XXXXXX"])
            .output();
        let dir = PathBuf::from(String::from_utf8(made.unwrap().stdout).unwrap().trim());
        let network =
            format!("127.{}.{}", 1 + std::process::id() / 256 % 250, std::process::id() % 256);
        let mut patroni = Self { dir, network, processes: [None, None, None] };
        patroni.start_node(CONTROLLER);
        patroni.start_node(0);
        patroni.await_primary(0).superuser().run(ROLES);
        patroni.start_node(1);
        patroni.await_standby_of(0);
        patroni
    }

    fn address(&self, node: usize, port: u16) -> String {
        format!("{}.{}:{port}", self.network, node + 1)
    }

    fn folder(&self, node: usize) -> PathBuf {
        self.dir.join(node.to_string())
    }

    fn configuration(&self, node: usize) -> serde_json::Value {
        let (folder, controller) = (self.folder(node), self.address(CONTROLLER, 2222));
        if node == CONTROLLER {
            return json!({ "raft": { "data_dir": folder, "self_addr": controller, "partner_addrs": [] } });
        }
        let (api, server) = (self.address(node, 8008), self.address(node, 5432));
        json!({
            "scope": "test",
            "name": format!("node{node}"),
            "restapi": { "listen": api, "connect_address": api },
            "raft": { "data_dir": folder, "partner_addrs": [controller] },
            "watchdog": { "mode": "off" },
            "bootstrap": {
                "dcs": { "ttl": 20, "loop_wait": 2, "retry_timeout": 5, "postgresql": { "use_pg_rewind": true } },
                "initdb": ["data-checksums", { "auth": "trust" }, { "encoding": "UTF8" }, { "locale": "C.UTF-8" }],
            },
            "postgresql": {
                "listen": server,
                "connect_address": server,
                "data_dir": folder.join("data"),
                "bin_dir": Cluster::program(""),
                "pgpass": folder.join("pgpass"),
                "pg_hba": ["local all all trust", "host all all 127.0.0.0/8 trust", "host replication all 127.0.0.0/8 trust"],
                "authentication": { "superuser": { "username": "postgres" }, "replication": { "username": "postgres" } },
                "parameters": { "unix_socket_directories": folder, "fsync": "off" },
            },
        })
    }

    pub fn start_node(&mut self, node: usize) {
        Cluster::as_server_user("mkdir").arg("-p").arg(self.folder(node)).status().unwrap();
        // JSON is YAML too.
        let file = self.dir.join(format!("{node}.yml"));
        fs::write(&file, self.configuration(node).to_string()).unwrap();
        let log = fs::File::options().create(true).append(true).open(self.dir.join("log")).unwrap();
        let program = if node == CONTROLLER { "patroni_raft_controller" } else { "patroni" };
        let mut command = Cluster::as_server_user(program);
        self.processes[node] =
            Some(command.arg(file).stdout(Stdio::null()).stderr(log).spawn().unwrap());
    }

    /// The database `postgres` on that server.
    pub fn db(&self, node: usize) -> Db {
        Db { socket: self.folder(node), name: "postgres".into() }
    }

    pub fn is_primary(&self, node: usize) -> bool {
        let answer = self
            .db(node)
            .try_connect_with("postgres", "")
            .and_then(|mut it| it.client.query_one("SELECT NOT pg_is_in_recovery()", &[]));
        answer.is_ok_and(|row| row.get(0))
    }

    pub fn await_primary(&self, node: usize) -> Db {
        let is_up = |_| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            self.is_primary(node)
        };
        assert!((0..1200).any(is_up), "node {node} has not become the primary");
        self.db(node)
    }

    pub fn await_standby_of(&self, node: usize) {
        let has_all = "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE replay_lsn = pg_current_wal_flush_lsn())";
        self.db(node).superuser().await_true(has_all);
    }

    /// As if its machine had lost power.
    pub fn kill(&mut self, node: usize) {
        let Some(mut process) = self.processes[node].take() else { return };
        _ = process.kill();
        _ = process.wait();
        let script =
            r#"pid=$(head -1 "$0") && kill -KILL $pid $(cat /proc/$pid/task/$pid/children)"#;
        let pid_file = self.folder(node).join("data/postmaster.pid");
        Command::new("sh")
            .args(["-c", script])
            .arg(pid_file)
            .stderr(Stdio::null())
            .status()
            .unwrap();
    }

    /// Hands over to `node` without a loss. Patroni declines until it has seen that one catch up.
    pub fn switch_over_to(&self, node: usize) {
        let mut command = Cluster::as_server_user("patronictl");
        command.arg("-c").arg(self.dir.join(format!("{node}.yml")));
        command.args(["switchover", "--force", "--candidate", &format!("node{node}")]);
        (0..20).any(|_| command.output().is_ok() && self.is_primary(node));
        self.await_primary(node);
    }
}

impl Drop for Patroni {
    fn drop(&mut self) {
        (0..self.processes.len()).for_each(|node| self.kill(node));
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.dir.join("log")).unwrap_or_default());
        }
        _ = fs::remove_dir_all(&self.dir);
    }
}
