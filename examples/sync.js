// What an app does on its device to sync. docs/tutorial.md uses it.
import init from "@sqliteai/sqlite-wasm";

/** @typedef {import("@sqliteai/sqlite-wasm").Database} Device */
/** @typedef {import("./server.js").Server} Server */

/**
 * A SQLite database in memory, with the synced tables and no rows.
 * @param {Server} server
 * @returns {Promise<Device>}
 */
export async function newDevice(server) {
  const device = new (await init({ print() {}, printErr() {} })).oo1.DB(":memory:");
  device.exec(await server.setupScript());
  // The checkpoints live on the device, so that they are lost only with the rows that they describe.
  device.exec("CREATE TABLE checkpoints (name PRIMARY KEY, version)");
  return device;
}

/**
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
 * @param {Server} server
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
  await server.upload(/** @type {Uint8Array} */ (payload));
  storeCheckpoint(device, "uploaded", String(version));
}

/**
 * Receives one window. It takes several calls if one transaction is larger than the budget.
 * @param {Device} device
 * @param {Server} server
 * @returns {Promise<boolean>} whether there may be more
 */
async function downloadWindow(device, server) {
  const siteId = /** @type {Uint8Array} */ (device.selectValue("SELECT cloudsync_siteid()"));
  let last;
  do {
    const chunks = await server.download(siteId, checkpoint(device, "downloaded"), last);
    last = chunks.at(-1);
    if (last === undefined) return false;
    for (const chunk of chunks) {
      device.exec({ sql: "SELECT cloudsync_payload_decode(?)", bind: [new Uint8Array(chunk.payload)] });
    }
  } while (!last.is_final);
  // Also when the window was empty: that is how the device gets past what it may not see.
  storeCheckpoint(device, "downloaded", last.watermark_db_version);
  return last.window_capped;
}

/**
 * Uploads first, so that the download brings the server's verdict on that upload.
 * @param {Device} device
 * @param {Server} server
 * @returns {Promise<void>}
 */
export async function sync(device, server) {
  await upload(device, server);
  while (await downloadWindow(device, server));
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
 * Takes the device to the server's present schema. A real app ships the script, and runs it when it is updated.
 * @param {Device} device
 * @param {Server} server
 * @returns {Promise<void>}
 */
export async function migrate(device, server) {
  const hash = device.selectValue("SELECT hash FROM cloudsync_schema_versions ORDER BY seq DESC LIMIT 1");
  device.exec(await server.migrationScript(String(hash)));
}
