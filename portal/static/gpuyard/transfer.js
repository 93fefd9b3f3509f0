// Sends one file to the portal. A large one goes in pieces, and carries on after a failure.

const SMALL_BYTES = 1 << 20;
// Proxies often cap a request's body, and keep nothing of one that was cut off.
const PIECE_BYTES = 16 << 20;
const SAMPLE_BYTES = 1 << 16;
const SILENCE_MS = 60_000;
const MAX_PAUSE_MS = 10_000;
const GIVE_UP_MS = 15 * 60_000;

/** A failure that trying again may cure. */
class Interrupted extends Error {}

/** Changes when a file does. Pages on plain http:// have no crypto.subtle, so this is FNV-1a. */
async function fingerprint(blob, files) {
  const listing = files.map(({ path, file }) => [path, file?.size, file?.lastModified]);
  const sample = [JSON.stringify(listing), blob.slice(0, SAMPLE_BYTES), blob.slice(-SAMPLE_BYTES)];
  let hash = 0xcbf29ce484222325n;
  for (const byte of new Uint8Array(await new Blob(sample).arrayBuffer())) {
    hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  }
  return hash.toString(16);
}

export class Transfer {
  /** `page` has url, partialUrl, token, onProgress(part) and onNote(text). */
  constructor(blob, name, files, page) {
    Object.assign(this, { blob, name, files, page });
  }

  /** Resolves to the upload's address, or rejects with a sentence for the user. */
  async run() {
    if (this.blob.size > SMALL_BYTES) return this.#inPieces();
    const body = new FormData();
    body.append("file", this.blob, this.name);
    const onSent = (bytes) => this.page.onProgress(bytes / (this.blob.size || 1));
    return (await this.#ask("POST", this.page.url, body, onSent)).uri;
  }

  /** What has arrived stays on the portal, in case the same file is dropped again. */
  stop() {
    this.stopped = true;
    this.request?.abort();
  }

  discard() {
    this.stop();
    if (!this.url) return;
    fetch(this.url, { method: "DELETE", headers: { "X-CSRFToken": this.page.token } }).catch(() => {});
  }

  async #inPieces() {
    const { blob, name, page } = this;
    const file = JSON.stringify({ name, size: blob.size, key: await fingerprint(blob, this.files) });
    let state, failures = 0, furthest = 0, movedAt = Date.now();
    while (!state?.uri && !this.stopped) {
      try {
        if (state) state = await this.#sendPiece(state.offset);
        else if (this.url) state = await this.#ask("GET", this.url);
        else {
          state = await this.#ask("POST", page.partialUrl, new Blob([file], { type: "application/json" }));
          this.url = `${page.partialUrl}${state.id}/`;
        }
        if (state.offset > furthest) [furthest, failures, movedAt] = [state.offset, 0, Date.now()];
      } catch (error) {
        if (!(error instanceof Interrupted) || this.stopped) throw error;
        if (Date.now() - movedAt > GIVE_UP_MS) throw error;
        // To a request, a file that changed on disk looks like a fault of the network.
        await blob.slice(furthest, furthest + PIECE_BYTES).arrayBuffer().catch(() => {
          throw new Error("It was changed or moved while it was being sent. Drop it again.");
        });
        state = null;
        page.onNote("connection lost, trying again");
        await new Promise((wake) => setTimeout(wake, Math.min(500 * 2 ** failures++, MAX_PAUSE_MS)));
      }
    }
    this.url = null;
    return state?.uri;
  }

  #sendPiece(offset) {
    const { blob, page } = this;
    const onSent = (bytes) => {
      page.onProgress((offset + bytes) / blob.size);
      if (offset + bytes >= blob.size) page.onNote("checking");
    };
    page.onNote("");
    onSent(0);
    return this.#ask("PATCH", `${this.url}?offset=${offset}`, blob.slice(offset, offset + PIECE_BYTES), onSent);
  }

  #ask(method, url, body, onSent) {
    const request = (this.request = new XMLHttpRequest());
    let timer;
    // A connection can die without a word, as when a laptop changes networks.
    const watch = () => {
      clearTimeout(timer);
      timer = setTimeout(() => request.abort(), SILENCE_MS);
    };
    return new Promise((resolve, reject) => {
      request.responseType = "json";
      request.upload.onprogress = ({ loaded }) => {
        watch();
        onSent?.(loaded);
      };
      request.onloadend = () => {
        clearTimeout(timer);
        const { status, response } = request;
        if (status >= 200 && status < 300 && response) return resolve(response);
        if ([401, 403].includes(status)) {
          return reject(new Error("Your sign-in has expired. Reload the page, which keeps your draft."));
        }
        const isBehind = status === 409 && method === "PATCH";
        if (isBehind || [0, 408, 429, 502, 503, 504].includes(status)) {
          return reject(new Interrupted("The upload was cut off. Drop it again to carry on."));
        }
        reject(new Error(Object.values(response ?? {}).flat().join(" ") || `The portal answered ${status}.`));
      };
      request.open(method, url);
      request.setRequestHeader("X-CSRFToken", this.page.token);
      request.send(body);
      watch();
    });
  }
}
