// A SQLite device with sqlite-sync, driven by one JSON request per line. Each names one of the commands
// below, and gets one line back: {result} or {error}. Blobs travel as hex.
import { createInterface } from "node:readline";
import init from "@sqliteai/sqlite-wasm";
import { setUp, sync } from "../examples/sync.js";

const sqlite = await init({ print() {}, printErr() {} });
let db = new sqlite.oo1.DB(":memory:");
let files = 0;
/** Another connection to the same file. */
let other;

const fromHex = (hex) => new Uint8Array(Buffer.from(hex, "hex"));
const toHex = (bytes) => Buffer.from(bytes).toString("hex");
const asText = (cell) => (cell instanceof Uint8Array ? toHex(cell) : cell === null ? "NULL" : String(cell));

function run(connection, { sql, blob }) {
  const bind = blob ? [fromHex(blob)] : undefined;
  const rows = connection.exec({ sql, bind, rowMode: "array", returnValue: "resultRows" });
  return rows.map((row) => row.map(asText).join("|"));
}

// The example's loop runs as it is shipped. The test is its server, and hears of each request that it makes.
let tellTest, waitingRequest;
const nextEvent = () => new Promise((resolve, reject) => (tellTest = { resolve, reject }));
const ask = (request) =>
  new Promise((resolve, reject) => {
    waitingRequest = { resolve, reject };
    tellTest.resolve(request);
  });
const server = {
  upload: (payload) => ask({ upload: toHex(payload) }),
  download: (_site, checkpoint, pausedAt, hash, asOf) => ask({ checkpoint, isPaused: pausedAt !== undefined, hash, asOf }),
};
const NO_RESPONSE = new Error("no response");

/** Calls `onStep` as SQLite's virtual machine runs, also in the statements that sqlite-sync nests. */
function watchSteps(onStep) {
  sqlite.capi.sqlite3_progress_handler(db, 1, () => (onStep(), 0), 0);
}
let steps = 0;
/** What the last sync has reported. */
let progress = [];

const commands = {
  sql: (request) => run(db, request),
  sqlOnOther: (request) => run((other ??= new sqlite.oo1.DB(db.filename, "c", "unix-dotfile")), request),
  setUp: ({ script }) => setUp(db, { setupScript: async () => script }),
  backUp: () => toHex(sqlite.capi.sqlite3_js_db_export(db)),
  restore({ file }) {
    const name = `/device${files++}.db`;
    sqlite.capi.sqlite3_js_posix_create_file(name, fromHex(file));
    db.close();
    // Of this build's file systems, only this one has locks.
    db = new sqlite.oo1.DB(name, "c", "unix-dotfile");
  },
  startSync() {
    const event = nextEvent();
    progress = [];
    sync(db, server, (share) => progress.push(share)).then(
      () => tellTest.resolve(null),
      (error) => (error === NO_RESPONSE ? tellTest.resolve(null) : tellTest.reject(error)),
    );
    return event;
  },
  respond({ chunks }) {
    const event = nextEvent();
    if (chunks === null) waitingRequest.reject(NO_RESPONSE);
    else waitingRequest.resolve(chunks.map((chunk) => ({ ...chunk, payload: fromHex(chunk.payload) })));
    return event;
  },
  progress: () => progress,
  countSteps() {
    const counted = steps;
    steps = 0;
    watchSteps(() => steps++);
    return counted;
  },
  /** Has the other connection take the write lock whenever it is free, and keep it for some steps. */
  contend() {
    watchSteps(() => {
      if (++steps % 500 !== 0) return;
      const isHolding = !sqlite.capi.sqlite3_get_autocommit(other);
      sqlite.capi.sqlite3_exec(other, isHolding ? "COMMIT" : "BEGIN IMMEDIATE", 0, 0, 0);
    });
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: (await commands[request.command](request)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
