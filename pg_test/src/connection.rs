//! A connection whose methods panic on failure, and read like a script.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use postgres::error::DbError;
use postgres::types::FromSqlOwned;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

pub struct Conn {
    pub client: Client,
    warnings: Arc<Mutex<Vec<String>>>,
    notices: Arc<Mutex<Vec<String>>>,
}

#[track_caller]
fn expect_ok<T>(result: Result<T, postgres::Error>, sql: &str) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:?}\nin: {sql:.600}"),
    }
}

#[track_caller]
fn expect_error<T>(result: Result<T, postgres::Error>, sqlstate: &str, sql: &str) -> DbError {
    let Err(error) = result else { panic!("expected {sqlstate}, but it succeeded: {sql:.600}") };
    let Some(error) = error.as_db_error() else { panic!("{error:?}\nin: {sql:.600}") };
    assert_eq!(error.code().code(), sqlstate, "{error:?}\nin: {sql:.600}");
    error.clone()
}

impl Conn {
    pub(crate) fn open(
        socket: &Path,
        database: &str,
        role: &str,
        options: &str,
    ) -> Result<Self, postgres::Error> {
        let warnings = Arc::<Mutex<Vec<String>>>::default();
        let notices = Arc::<Mutex<Vec<String>>>::default();
        let heard = [("WARNING", warnings.clone()), ("NOTICE", notices.clone())];
        let mut config = Config::new();
        config.host_path(socket).dbname(database).user(role).options(options).notice_callback(
            move |notice| {
                // These are how PostgreSQL reports a wrapper that forgot to release something.
                let signs = ["leak", "not closed", "held at commit"];
                assert!(!signs.iter().any(|sign| notice.message().contains(sign)), "{notice}");
                if let Some((_, list)) = heard.iter().find(|it| it.0 == notice.severity()) {
                    list.lock().unwrap().push(notice.message().to_owned());
                }
            },
        );
        Ok(Self { client: config.connect(NoTls)?, warnings, notices })
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> &mut Self {
        expect_ok(self.client.batch_execute(sql), sql);
        self
    }

    /// Each row as its cells' text, joined by `|`.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        let row_text = |message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len()).map(|n| row.get(n).unwrap_or("NULL")).collect::<Vec<_>>().join("|"),
            ),
            _ => None,
        };
        expect_ok(self.client.simple_query(sql), sql).into_iter().filter_map(row_text).collect()
    }

    #[track_caller]
    pub fn one<T: FromSqlOwned>(&mut self, sql: &str) -> T {
        expect_ok(self.client.query_one(sql, &[]), sql).get(0)
    }

    #[track_caller]
    pub fn int(&mut self, sql: &str) -> i64 {
        self.one(&format!("SELECT ({sql})::bigint"))
    }

    #[track_caller]
    pub fn fails(&mut self, sql: &str, sqlstate: &str) -> DbError {
        expect_error(self.client.batch_execute(sql), sqlstate, sql)
    }

    #[track_caller]
    pub fn await_true(&mut self, sql: &str) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.one::<Option<bool>>(sql) != Some(true) {
            assert!(Instant::now() < deadline, "never became true: {sql}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Those since the last call.
    pub fn warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().unwrap())
    }

    /// The same for messages of the level NOTICE.
    pub fn notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock().unwrap())
    }

    pub fn try_apply(&mut self, payload: &[u8]) -> Result<i32, postgres::Error> {
        self.client
            .query_one("SELECT cloudsync_payload_apply($1)", &[&payload])
            .map(|row| row.get(0))
    }

    #[track_caller]
    pub fn apply(&mut self, payload: &[u8]) -> i32 {
        expect_ok(self.try_apply(payload), "cloudsync_payload_apply")
    }

    #[track_caller]
    pub fn apply_fails(&mut self, payload: &[u8], sqlstate: &str) -> DbError {
        expect_error(self.try_apply(payload), sqlstate, "cloudsync_payload_apply")
    }

    pub fn site(&mut self) -> [u8; 16] {
        self.one::<Vec<u8>>("SELECT cloudsync_siteid()").try_into().unwrap()
    }

    pub fn db_version(&mut self) -> i64 {
        self.one("SELECT cloudsync_db_version()")
    }

    /// Read from the header of an empty chunk.
    pub fn schema_hash(&mut self) -> u64 {
        let sql = "SELECT payload FROM cloudsync_payload_chunks(resume_db_version => cloudsync_db_version(), resume_seq => 999999999)";
        cloudsync_wire::payload::Payload::parse(&self.one::<Vec<u8>>(sql)).unwrap().schema_hash()
    }

    /// Each visible change after `since`, as `key.column:col_version/cl`, for a one-part key.
    #[track_caller]
    pub fn clocks(&mut self, since: i64) -> Vec<String> {
        self.rows(&format!(
            "SELECT format('%s.%s:%s/%s', cloudsync_pk_decode(pk, 1), \
                replace(replace(col_name, '__[RIP]__', 'RIP'), chr(31), '#'), col_version, cl) \
             FROM cloudsync_changes_select({since})"
        ))
    }
}
