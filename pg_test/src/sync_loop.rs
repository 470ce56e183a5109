//! Plays the server for `examples/sync.js`, which runs on a device as it is shipped.

use serde_json::{Value, json};

use crate::{Chunk, Conn, Device, Download};

#[derive(Clone)]
pub enum Request {
    Upload(Vec<u8>),
    /// Ready to be called, once it has been given any further limits.
    Download(Download),
}

impl Device {
    /// What the loop is waiting for. A sync is started if none is under way.
    #[track_caller]
    pub fn request(&mut self) -> Request {
        if self.request.is_none() {
            self.go_on(json!({ "command": "startSync" }), None);
        }
        self.request.clone().expect("every sync asks for a download")
    }

    pub fn is_syncing(&self) -> bool {
        self.request.is_some()
    }

    /// An upload is answered with no chunks.
    #[track_caller]
    pub fn respond(&mut self, chunks: &[Chunk]) {
        let as_json = |chunk: &Chunk| {
            json!({
                "payload": hex::encode(&chunk.payload),
                "is_final": chunk.is_final,
                "window_capped": chunk.capped,
                "watermark_db_version": chunk.watermark.to_string(),
                "as_of_db_version": chunk.as_of.to_string(),
                "window_rows": chunk.window_rows.to_string(),
                "remaining_rows": chunk.remaining.map(|it| it.to_string()),
            })
        };
        let json: Vec<_> = chunks.iter().map(as_json).collect();
        self.go_on(json!({ "command": "respond", "chunks": json }), chunks.last());
    }

    /// The request fails, which ends the sync.
    pub fn lose_response(&mut self) {
        if self.is_syncing() {
            self.go_on(json!({ "command": "respond", "chunks": null }), None);
        }
    }

    #[track_caller]
    fn go_on(&mut self, command: Value, last_chunk: Option<&Chunk>) {
        let event = self.command(command).unwrap();
        self.request = if let Some(payload) = event["upload"].as_str() {
            Some(Request::Upload(hex::decode(payload).unwrap()))
        } else {
            event["checkpoint"].as_str().map(|checkpoint| {
                let hash = format!("schema_hash => '{}'", event["hash"].as_str().unwrap());
                Request::Download(Download {
                    checkpoint: checkpoint.parse().unwrap(),
                    previous_as_of: event["asOf"].as_str().unwrap().parse().unwrap(),
                    paused_at: last_chunk.filter(|_| event["isPaused"] == true).cloned(),
                    ..Download::of(self.download.site, &hash)
                })
            })
        };
    }

    /// Serves one request, with the limits of `self.download`.
    #[track_caller]
    pub fn serve_request(&mut self, server: &mut Conn) {
        let chunks = match self.request() {
            Request::Upload(payload) => {
                server.apply(&payload);
                Vec::new()
            }
            Request::Download(download) => download.limited_by(&self.download.limits).call(server),
        };
        self.respond(&chunks);
    }

    /// One whole sync, or the rest of the one that is under way.
    #[track_caller]
    pub fn sync(&mut self, server: &mut Conn) {
        self.serve_request(server);
        while self.is_syncing() {
            self.serve_request(server);
        }
    }

    /// Its own changes that the loop has yet to see acknowledged.
    pub fn unsent(&mut self) -> Vec<crate::Owned> {
        let sent = self.rows("SELECT value FROM cloudsync_settings WHERE key = 'send_dbversion'");
        self.own_changes_after(sent.first().map_or(0, |version| version.parse().unwrap()))
    }
}
