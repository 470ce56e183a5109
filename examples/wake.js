// One connection waits for the database on behalf of any number of devices.
// Usage: node examples/wake.js, with PGHOST, PGUSER and PGDATABASE naming a database that has
// the extension and that the user owns.
import pg from "pg";

/** A waiting statement holds back VACUUM as any other does, so it is renewed this often. */
const TIMEOUT_MS = 1000;

class Waiter {
  /** @type {Set<{checkpoint: bigint, wake: (version: bigint) => void}>} */
  #devices = new Set();
  #settled = 0n;
  #isStopped = false;

  /**
   * A server would hold a device's request until this resolves, and then prepare a window for it.
   * The window can be empty, since the version says nothing of who may see the changes.
   * @param {bigint} checkpoint
   * @returns {Promise<bigint>} the settled version, once that is above the checkpoint
   */
  newerThan(checkpoint) {
    if (this.#settled > checkpoint) return Promise.resolve(this.#settled);
    return new Promise((wake) => this.#devices.add({ checkpoint, wake }));
  }

  /**
   * @param {pg.Client} connection that nothing else uses
   * @returns {Promise<void>}
   */
  async run(connection) {
    while (!this.#isStopped) {
      const { rows } = await connection.query("SELECT cloudsync_wait($1, $2) AS settled", [this.#settled, TIMEOUT_MS]);
      this.#settled = BigInt(rows[0].settled);
      for (const device of this.#devices) {
        if (this.#settled > device.checkpoint) {
          this.#devices.delete(device);
          device.wake(this.#settled);
        }
      }
    }
  }

  stop() {
    this.#isStopped = true;
  }
}

const [writing, waiting] = [new pg.Client(), new pg.Client()];
await Promise.all([writing.connect(), waiting.connect()]);
await writing.query(`
  CREATE TABLE messages (id text PRIMARY KEY);
  SELECT cloudsync_init('messages');
  INSERT INTO messages VALUES ('first')`);

const waiter = new Waiter();
const running = waiter.run(waiting);
console.log(`a device at version 0 is told of version ${await waiter.newerThan(0n)} at once`);

const requests = Array.from({ length: 100 }, () => waiter.newerThan(1n));
await writing.query("INSERT INTO messages VALUES ('second')");
const versions = await Promise.all(requests);
console.log(`${versions.length} devices at version 1 are woken by version ${[...new Set(versions)]}`);

waiter.stop();
await running;
await Promise.all([writing.end(), waiting.end()]);
