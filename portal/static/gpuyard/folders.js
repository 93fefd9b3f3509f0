// Reads a dropped folder, and decides what of it stays on this computer.

// Large, of no use on another machine, and made again by the tools that own them.
const LEFT_OUT = new Set([".git", ".venv", "__pycache__", "node_modules"]);

/** Resolves to entries as {path, file}; a folder has no file. */
export async function walk(folder, prefix = "") {
  const reader = folder.createReader();
  const found = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return found;
    for (const entry of batch) {
      const path = prefix + entry.name;
      if (entry.isFile) {
        found.push({ path, file: await new Promise((resolve, reject) => entry.file(resolve, reject)) });
        continue;
      }
      found.push({ path });
      if (LEFT_OUT.has(entry.name)) continue;
      for (const child of await walk(entry, `${path}/`)) found.push(child);
    }
  }
}

/** `envFile` matches the names of files that hold secrets. */
export function sift(found, envFile) {
  const skipped = ({ path }) => path.split("/").find((part) => LEFT_OUT.has(part));
  const isPrivate = ({ path, file }) => file && envFile.test(path.split("/").at(-1));
  const wanted = found.filter((entry) => !skipped(entry));
  return {
    kept: wanted.filter((entry) => !isPrivate(entry)),
    leftOut: [...new Set(found.map(skipped).filter(Boolean))],
    secrets: wanted.filter(isPrivate).map(({ path }) => path).sort(),
  };
}
