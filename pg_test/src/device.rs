//! The makers' own SQLite device, in a Node process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::{Conn, Download, Owned, Request, changes_in, project_file};

pub struct Device {
    node: Child,
    answers: BufReader<ChildStdout>,
    pub download: Download,
    /// Its own changes up to this version have been taken for upload.
    uploaded: i64,
    /// What the example's loop is waiting for, if a sync is under way.
    pub(crate) request: Option<Request>,
}

/// A device's whole file.
#[derive(Clone)]
pub struct Backup(Value);

impl Device {
    fn empty() -> Self {
        let mut node = Command::new("node");
        let mut node = node
            .arg(project_file("pg_test/device.js"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(node.stdout.take().unwrap());
        Self { node, answers, download: Download::new(""), uploaded: 0, request: None }
    }

    fn read_site(&mut self) {
        let site = self.rows("SELECT cloudsync_siteid()").remove(0);
        self.download.site = hex::decode(site).unwrap().try_into().unwrap();
    }

    pub fn new(setup: &str) -> Self {
        let mut device = Self::empty();
        device.rows(setup);
        device.read_site();
        device
    }

    /// A device that `examples/sync.js` has set up, for [its loop](Self::sync).
    pub fn of_example(server: &mut Conn) -> Self {
        let mut device = Self::empty();
        let script: String = server.one("SELECT cloudsync_device_setup()");
        device.command(json!({ "command": "setUp", "script": script })).unwrap();
        device.read_site();
        device
    }

    /// A device that has run the script of `cloudsync_device_setup()`. Its greeting is passed over, so
    /// that its uploads hold only what a test writes.
    pub fn set_up(server: &mut Conn) -> Self {
        let mut device = Self::new(&server.one::<String>("SELECT cloudsync_device_setup()"));
        device.take_upload();
        device
    }

    /// A device with the server's tables, from `cloudsync_device_schema()`.
    pub fn like(server: &mut Conn, tables: &[&str]) -> Self {
        let init: String = tables
            .iter()
            .map(|table| format!("SELECT cloudsync_init('{table}', 'cls', 1);"))
            .collect();
        Self::new(&(server.one::<String>("SELECT cloudsync_device_schema()") + &init))
    }

    /// One of those in `device.js`.
    pub fn command(&mut self, request: Value) -> Result<Value, String> {
        writeln!(self.node.stdin.as_ref().unwrap(), "{request}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).expect("the device answers");
        answer.get_mut("result").map(Value::take).ok_or_else(|| answer["error"].to_string())
    }

    fn ask(&mut self, sql: &str, blob: Option<&[u8]>) -> Result<Vec<String>, String> {
        let rows =
            self.command(json!({ "command": "sql", "sql": sql, "blob": blob.map(hex::encode) }))?;
        Ok(serde_json::from_value(rows).unwrap())
    }

    /// Runs on a second connection, which stays open. The database must have been [restored](Self::restore).
    pub fn try_rows_on_other(&mut self, sql: &str) -> Result<Vec<String>, String> {
        let rows = self.command(json!({ "command": "sqlOnOther", "sql": sql }))?;
        Ok(serde_json::from_value(rows).unwrap())
    }

    pub fn back_up(&mut self) -> Backup {
        Backup(self.command(json!({ "command": "backUp" })).unwrap())
    }

    /// Opens the backup as a file, in place of its database. It may be another device's.
    pub fn restore(&mut self, backup: &Backup) {
        self.command(json!({ "command": "restore", "file": backup.0 })).unwrap();
        self.request = None;
        self.read_site();
    }

    /// Each row as its cells' text, joined by `|`.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        self.ask(sql, None).unwrap()
    }

    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, String> {
        self.ask(sql, None)
    }

    pub fn try_apply(&mut self, payload: &[u8]) -> Result<i64, String> {
        self.ask("SELECT cloudsync_payload_decode(?)", Some(payload))
            .map(|rows| rows[0].parse().unwrap())
    }

    #[track_caller]
    pub fn apply(&mut self, payload: &[u8]) -> i64 {
        self.try_apply(payload).unwrap()
    }

    /// A payload of its own changes above `version`, and the highest version among them.
    fn own_payload_after(&mut self, version: i64) -> Option<(Vec<u8>, i64)> {
        let answer = self.rows(&format!(
            "SELECT cloudsync_payload_encode(tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq), \
             max(db_version) FROM cloudsync_changes WHERE site_id = cloudsync_siteid() AND db_version > {version}"
        ));
        let (payload, highest) = answer[0].split_once('|')?;
        Some((hex::decode(payload).ok()?, highest.parse().ok()?))
    }

    pub fn own_changes_after(&mut self, version: i64) -> Vec<Owned> {
        self.own_payload_after(version).map_or(Vec::new(), |(payload, _)| changes_in(&payload))
    }

    /// Its own changes since the last call, if there are any.
    pub fn take_upload(&mut self) -> Option<Vec<u8>> {
        let (payload, highest) = self.own_payload_after(self.uploaded)?;
        self.uploaded = highest;
        Some(payload)
    }

    #[track_caller]
    pub fn push(&mut self, server: &mut Conn) {
        if let Some(payload) = self.take_upload() {
            server.apply(&payload);
        }
    }

    #[track_caller]
    pub fn pull(&mut self, server: &mut Conn) {
        for chunk in self.download.drain(server) {
            self.apply(&chunk.payload);
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        _ = self.node.kill();
        _ = self.node.wait();
    }
}
