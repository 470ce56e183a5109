// What a server does in PostgreSQL for each request of a device. docs/deployment.md explains it.
// Yours must also carry the requests over a network, and find out who the user is.

/** The most changes, hidden ones included, that one call may scan. */
const SCAN_BUDGET = 50_000;
/** A migration or another writer got in the way, and nothing was done. */
const WORTH_RETRYING = ["40001", "40P01"];
const MAX_ATTEMPTS = 3;

/**
 * A row of cloudsync_payload_chunks. The driver gives each bigint as a string.
 * @typedef {object} Chunk
 * @property {Uint8Array} payload
 * @property {boolean} is_final
 * @property {boolean} window_capped
 * @property {string} watermark_db_version
 * @property {string} next_db_version
 * @property {string} next_seq
 * @property {string} next_frag_offset
 * @property {string} window_rows
 * @property {string} window_bytes
 * @property {string} as_of_db_version
 * @property {string | null} remaining_rows
 */

/** The server, as one signed-in user reaches it. */
export class Server {
  #pool;
  #claims;

  /**
   * @param {import("pg").Pool} pool that logs in as a member of the role `authenticated`
   * @param {string} userId that the server has verified
   */
  constructor(pool, userId) {
    // Without a user the policies would show nothing, and the device would checkpoint past its rows.
    if (!userId) throw new Error("a request needs a user");
    this.#pool = pool;
    this.#claims = JSON.stringify({ sub: userId });
  }

  /**
   * Runs one statement as the user. The role and the claims end with the transaction, so the next
   * user of the connection inherits neither.
   * @param {string} sql
   * @param {unknown[]} values
   * @returns {Promise<any[]>}
   */
  async #asUser(sql, values) {
    const connection = await this.#pool.connect();
    try {
      for (let attempt = 1; ; attempt++) {
        try {
          await connection.query("BEGIN; SET LOCAL ROLE authenticated");
          await connection.query("SELECT set_config('request.jwt.claims', $1, true)", [this.#claims]);
          const { rows } = await connection.query(sql, values);
          await connection.query("COMMIT");
          return rows;
        } catch (error) {
          await connection.query("ROLLBACK");
          const { code = "" } = /** @type {{code?: string}} */ (error);
          if (attempt === MAX_ATTEMPTS || !WORTH_RETRYING.includes(code)) throw error;
        }
      }
    } finally {
      connection.release();
    }
  }

  /** @returns {Promise<string>} the SQLite script that sets up a new device */
  async setupScript() {
    return (await this.#asUser("SELECT cloudsync_device_setup() AS script", []))[0].script;
  }

  /**
   * @param {string} schemaHash that the device has
   * @returns {Promise<string>} the SQLite script that takes it to the present schema
   */
  async migrationScript(schemaHash) {
    return (await this.#asUser("SELECT cloudsync_device_migration($1) AS script", [schemaHash]))[0].script;
  }

  /**
   * @param {Uint8Array} payload
   * @returns {Promise<void>}
   */
  async upload(payload) {
    await this.#asUser("SELECT cloudsync_payload_apply($1)", [payload]);
  }

  /**
   * @param {Uint8Array} siteId of the device
   * @param {string} checkpoint of the device
   * @param {Chunk} [pausedAt] the last chunk of the call before, if that did not finish its window
   * @param {string} [schemaHash] that the device has
   * @param {string} [asOf] of the last chunk that the device has applied
   * @returns {Promise<Chunk[]>} none if nothing is new
   */
  download(siteId, checkpoint, pausedAt, schemaHash, asOf) {
    return this.#asUser(
      `SELECT * FROM cloudsync_payload_chunks($1, $2, exclude_filter_site_id => true,
         max_window_rows => $3, until_db_version => $4, resume_db_version => $5, resume_seq => $6,
         resume_frag_offset => $7, resume_window_rows => $8, resume_window_bytes => $9, schema_hash => $10,
         previous_as_of => $11)`,
      [
        checkpoint,
        siteId,
        SCAN_BUDGET,
        pausedAt?.watermark_db_version,
        pausedAt?.next_db_version,
        pausedAt?.next_seq,
        pausedAt?.next_frag_offset,
        pausedAt?.window_rows,
        pausedAt?.window_bytes,
        schemaHash,
        asOf,
      ],
    );
  }
}
