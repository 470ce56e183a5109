// Syncs a SQLite device with PostgreSQL, in both directions.
// Usage: node examples/sync.js, with PGHOST, PGUSER and PGDATABASE naming a database that has
// the extension and that the user owns.
import init from "@sqliteai/sqlite-wasm";
import pg from "pg";

/** @typedef {import("@sqliteai/sqlite-wasm").Database} Device */

/** The most changes, hidden ones included, that one call may scan. */
const SCAN_BUDGET = 1000;

/**
 * The checkpoints live on the device, so that they are lost only with the rows that they describe.
 * @param {Device} device
 * @param {"uploaded" | "downloaded"} name
 * @returns {string}
 */
function checkpoint(device, name) {
  return String(device.selectValue("SELECT version FROM checkpoints WHERE name = ?", [name]) ?? 0);
}

/**
 * @param {Device} device
 * @param {"uploaded" | "downloaded"} name
 * @param {string} version
 */
function storeCheckpoint(device, name, version) {
  device.exec({ sql: "REPLACE INTO checkpoints VALUES (?, ?)", bind: [name, version] });
}

/**
 * Sends the device's own new changes. Sending them twice does no harm.
 * @param {Device} device
 * @param {pg.Client} server
 * @returns {Promise<void>}
 */
async function upload(device, server) {
  const [payload, version] = device.selectArrays(
    `SELECT cloudsync_payload_encode(tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq),
            max(db_version)
     FROM cloudsync_changes WHERE site_id = cloudsync_siteid() AND db_version > ?`,
    [Number(checkpoint(device, "uploaded"))],
  )[0];
  if (payload === null) return;
  await server.query("SELECT cloudsync_payload_apply($1)", [payload]);
  storeCheckpoint(device, "uploaded", String(version));
}

/**
 * Receives one window. It takes several calls if one transaction is larger than the budget.
 * @param {Device} device
 * @param {pg.Client} server
 * @returns {Promise<boolean>} whether there may be more
 */
async function downloadWindow(device, server) {
  const start = [checkpoint(device, "downloaded"), device.selectValue("SELECT cloudsync_siteid()")];
  let cursor = [null, null, null, null, null, null];
  for (;;) {
    const { rows: chunks } = await server.query(
      `SELECT * FROM cloudsync_payload_chunks($1, $2, exclude_filter_site_id => true,
         max_window_rows => $3, until_db_version => $4, resume_db_version => $5, resume_seq => $6,
         resume_frag_offset => $7, resume_window_rows => $8, resume_window_bytes => $9)`,
      [...start, SCAN_BUDGET, ...cursor],
    );
    const last = chunks.at(-1);
    if (last === undefined) return false;
    for (const chunk of chunks) {
      device.exec({ sql: "SELECT cloudsync_payload_decode(?)", bind: [new Uint8Array(chunk.payload)] });
    }
    if (last.is_final) {
      // Also when the window was empty: that is how the device gets past what it may not see.
      storeCheckpoint(device, "downloaded", last.watermark_db_version);
      return last.window_capped;
    }
    cursor = [
      last.watermark_db_version,
      last.next_db_version,
      last.next_seq,
      last.next_frag_offset,
      last.window_rows,
      last.window_bytes,
    ];
  }
}

/**
 * Tells the user what the server has refused. The device has already undone it.
 * @param {Device} device
 */
function showRefusals(device) {
  const refusals = device.selectObjects("SELECT value, message FROM cloudsync_refused WHERE col = 'title' OR col IS NULL");
  for (const { value, message } of refusals) {
    console.log(`could not save ${value === null ? "a delete" : `"${value}"`}: ${message}`);
  }
  device.exec("DELETE FROM cloudsync_refused");
}

/**
 * @param {Device} device
 * @param {pg.Client} server
 * @returns {Promise<void>}
 */
async function sync(device, server) {
  await upload(device, server);
  while (await downloadWindow(device, server)) {
    console.log(`checkpoint ${checkpoint(device, "downloaded")}`);
  }
  showRefusals(device);
}

const server = new pg.Client();
await server.connect();
await server.query(`
  CREATE TABLE todos (id text PRIMARY KEY, owner text, title text);
  SELECT cloudsync_init('todos'), cloudsync_set('notices', 'on');
  INSERT INTO todos SELECT 'other ' || n, 'someone else', 'hidden' FROM generate_series(1, 2000) n`);
await server.query(`
  INSERT INTO todos VALUES ('1', current_user, 'written on the server');
  ALTER TABLE todos ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
  CREATE POLICY own ON todos USING (owner = current_user)`);

const device = new (await init({ print() {}, printErr() {} })).oo1.DB(":memory:");
const [{ setup, role }] = (await server.query("SELECT cloudsync_device_setup() AS setup, current_user AS role")).rows;
device.exec(`${setup} CREATE TABLE checkpoints (name PRIMARY KEY, version)`);
device.exec("INSERT INTO todos VALUES ('3', 'someone else', 'written for another')");
device.exec({ sql: "INSERT INTO todos VALUES ('2', ?, 'written on the device')", bind: [role] });

await sync(device, server);

const titles = "SELECT title FROM todos ORDER BY id";
console.log(`device: ${device.selectValues(titles).join(", ")}`);
console.log(`server: ${(await server.query(titles)).rows.map((row) => row.title).join(", ")}`);
await server.end();
