// What an app does on its device to sync. docs/sync-loop.md says why each step is as it is.
import init from "@sqliteai/sqlite-wasm";

/** @typedef {import("@sqliteai/sqlite-wasm").Database} Device */
/** @typedef {import("./server.js").Server} Server */
/** @typedef {import("./server.js").Chunk} Chunk */
/** @typedef {(share: number) => void} OnProgress is told what share of the download is done, from 0 to 1 */

/**
 * A new SQLite database, with the synced tables and no rows.
 * @param {Server} server
 * @returns {Promise<Device>}
 */
export async function newDevice(server) {
  const device = new (await init({ print() {}, printErr() {} })).oo1.DB(":memory:");
  await setUp(device, server);
  return device;
}

/**
 * @param {Device} device that is empty
 * @param {Server} server
 * @returns {Promise<void>}
 */
export async function setUp(device, server) {
  device.exec(await server.setupScript());
  // The checkpoints live on the device, so that they are lost and restored with the rows that they describe.
  device.exec("CREATE TABLE checkpoints (name PRIMARY KEY, version)");
}

/**
 * @param {Device} device
 * @param {string} key
 * @returns {number}
 */
function setting(device, key) {
  return Number(device.selectValue("SELECT value FROM cloudsync_settings WHERE key = ?", [key]) ?? 0);
}

/**
 * @param {Device} device
 * @param {string} name
 * @returns {string}
 */
function checkpoint(device, name) {
  return String(device.selectValue("SELECT version FROM checkpoints WHERE name = ?", [name]) ?? 0);
}

/**
 * Sends the device's own new changes. Sending them twice does no harm.
 * @param {Device} device
 * @param {Server} server
 * @returns {Promise<void>}
 */
async function upload(device, server) {
  const since = setting(device, "send_dbversion");
  // The checkpoint also passes what the device has downloaded, or every sync would search that again.
  const [payload, version] = device.transaction(() => [
    device.selectValue(
      `SELECT cloudsync_payload_encode(tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq)
       FROM cloudsync_changes WHERE site_id = cloudsync_siteid() AND db_version > ?`,
      [since],
    ),
    device.selectValue("SELECT max(db_version) FROM cloudsync_changes WHERE db_version > ?", [since]),
  ]);
  if (payload) await server.upload(/** @type {Uint8Array} */ (payload));
  // The script's triggers read this setting, and never remove a row with a later edit.
  if (version) device.exec({ sql: "SELECT cloudsync_set('send_dbversion', ?)", bind: [String(version)] });
}

/**
 * @param {Device} device
 * @returns {string}
 */
function schemaHash(device) {
  return String(device.selectValue("SELECT hash FROM cloudsync_schema_versions ORDER BY seq DESC LIMIT 1"));
}

/**
 * A device passes over a change that meets a lock, so it takes the write lock first.
 * @param {Device} device
 * @param {Chunk[]} chunks
 */
function applyChunks(device, chunks) {
  device.transaction("IMMEDIATE", () => {
    device.exec("SELECT cloudsync_set('defer_removals', '1')");
    for (const chunk of chunks) {
      device.exec({ sql: "SELECT cloudsync_payload_decode(?)", bind: [new Uint8Array(chunk.payload)] });
      // By this a restored server knows a device whose download was broken off in the history that it has lost.
      device.exec({ sql: "REPLACE INTO checkpoints VALUES ('as of', ?)", bind: [chunk.as_of_db_version] });
      // Also when the window was empty: that is how the device gets past what it may not see.
      if (chunk.is_final) device.exec({ sql: "REPLACE INTO checkpoints VALUES ('downloaded', ?)", bind: [chunk.watermark_db_version] });
    }
    device.exec("SELECT cloudsync_set('defer_removals', '0')");
  });
}

/**
 * Receives windows until there is no more. A window takes several calls if one transaction is larger than the budget.
 * @param {Device} device
 * @param {Server} server
 * @param {OnProgress} onProgress
 * @returns {Promise<void>}
 */
async function download(device, server, onProgress) {
  const siteId = /** @type {Uint8Array} */ (device.selectValue("SELECT cloudsync_siteid()"));
  let inEarlierWindows = 0;
  /** @type {Chunk | undefined} */
  let last;
  do {
    const pausedAt = last?.is_final ? undefined : last;
    const chunks = await server.download(siteId, checkpoint(device, "downloaded"), pausedAt, schemaHash(device), checkpoint(device, "as of"));
    last = chunks.at(-1);
    if (last === undefined) break;
    applyChunks(device, chunks);
    const done = inEarlierWindows + Number(last.window_rows);
    if (last.is_final) inEarlierWindows = done;
    if (Number(last.remaining_rows) > 1) onProgress(done / (done + Number(last.remaining_rows)));
  } while (!last.is_final || last.window_capped);
  onProgress(1);
}

/**
 * Whether the statement has succeeded. A constraint or a trigger of the app's may forbid it.
 * @param {Device} device
 * @param {string} sql
 * @param {import("@sqliteai/sqlite-wasm").SqlValue[]} bind
 * @returns {boolean}
 */
function isAllowed(device, sql, bind) {
  const SQLITE_CONSTRAINT = 19;
  try {
    device.exec({ sql, bind });
    return true;
  } catch (error) {
    if ((/** @type {{resultCode: number}} */ (error).resultCode & 0xff) !== SQLITE_CONSTRAINT) throw error;
    return false;
  }
}

/**
 * Deletes the rows that the server has taken away. One that the app's own tables still need stays
 * listed in cloudsync_pending, and the next sync tries it again.
 * @param {Device} device
 */
function removePendingRows(device) {
  if (isAllowed(device, "DELETE FROM cloudsync_pending", [])) return;
  for (const row of device.selectArrays("SELECT tbl, pk FROM cloudsync_pending")) {
    isAllowed(device, "DELETE FROM cloudsync_pending WHERE tbl = ? AND pk = ?", row);
  }
}

/**
 * Uploads first, so that the download brings the server's verdict on that upload.
 * @param {Device} device
 * @param {Server} server
 * @param {OnProgress} [onProgress]
 * @returns {Promise<void>}
 */
export async function sync(device, server, onProgress = () => {}) {
  do {
    await upload(device, server);
    await download(device, server, onProgress);
    // A notice can leave more to upload, as when a restored server asks for the writes that it has lost.
  } while (setting(device, "resend_dbversion") > setting(device, "send_dbversion"));
  removePendingRows(device);
}

/**
 * What the server has refused since this was last called, one row for each column. `id` is the first part
 * of the row's key. The device has already undone the change. It needs notices.
 * @param {Device} device
 * @returns {Record<string, unknown>[]}
 */
export function takeRefusals(device) {
  const refusals = device.selectObjects("SELECT tbl, cloudsync_pk_decode(pk, 1) AS id, col, value, sqlstate, message FROM cloudsync_refused");
  device.exec("DELETE FROM cloudsync_refused");
  return refusals;
}

/**
 * Takes the device to the server's present schema. A real app ships the script, and runs it when it is updated,
 * with no other connection open.
 * @param {Device} device
 * @param {Server} server
 * @returns {Promise<void>}
 */
export async function migrate(device, server) {
  device.exec(await server.migrationScript(schemaHash(device)));
}
