// A SQLite device with sqlite-sync, driven by one JSON request per line: {sql, blob?}.
// It answers {rows} or {error}. Blobs travel as hex.
import { createInterface } from "node:readline";
import init from "@sqliteai/sqlite-wasm";

const db = new (await init({ print() {}, printErr() {} })).oo1.DB(":memory:");

/** @param {unknown} cell */
const asText = (cell) =>
  cell instanceof Uint8Array ? Buffer.from(cell).toString("hex") : cell === null ? "NULL" : String(cell);

for await (const line of createInterface({ input: process.stdin })) {
  const { sql, blob } = JSON.parse(line);
  try {
    const bind = blob === null ? undefined : [new Uint8Array(Buffer.from(blob, "hex"))];
    const rows = db.exec({ sql, bind, rowMode: "array", returnValue: "resultRows" });
    console.log(JSON.stringify({ rows: rows.map((row) => row.map(asText).join("|")) }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
