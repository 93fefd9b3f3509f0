// Packs a dropped folder as a tar Blob. A Blob only refers to its files, so nothing is read here.

const encoder = new TextEncoder();
const padding = (size) => new Uint8Array((512 - (size % 512)) % 512);

function header(name, size, type) {
  const block = new Uint8Array(512);
  const put = (offset, text) => block.set(encoder.encode(text), offset);
  block.set(name.subarray(0, 100));
  put(100, "0000644");
  // Sizes go in base 256, which the first byte announces: octal stops at 8 GiB.
  block[124] = 0x80;
  new DataView(block.buffer).setBigUint64(128, BigInt(size));
  put(148, " ".repeat(8) + type);
  put(257, "ustar  ");
  const sum = block.reduce((total, byte) => total + byte, 0);
  put(148, `${sum.toString(8).padStart(6, "0")}\0`);
  return block;
}

/** Each entry is {path, file}; one without a file is an empty folder. */
export function tar(entries) {
  const parts = [];
  for (const { path, file } of entries) {
    const name = encoder.encode(path);
    if (name.length > 100) {
      parts.push(header(encoder.encode("././@LongLink"), name.length, "L"), name, padding(name.length));
    }
    parts.push(header(name, file?.size ?? 0, file ? "0" : "5"));
    if (file) parts.push(file, padding(file.size));
  }
  return new Blob([...parts, new Uint8Array(1024)]);
}
