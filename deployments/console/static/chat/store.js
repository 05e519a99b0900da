// Conversations in the browser's IndexedDB.
//
// A conversation is two records. Its summary is small, and is written with every key that is typed.
// Its content has the messages and the images. A change of either form needs a new VERSION.

const VERSION = 1;

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let opening = null;

function database() {
  if (!opening) {
    const request = indexedDB.open("rayloom", VERSION);
    request.onupgradeneeded = () => {
      request.result
        .createObjectStore("summaries", { keyPath: "id" })
        .createIndex("owner", "owner");
      request.result.createObjectStore("contents", { keyPath: "id" });
    };
    opening = resultOf(request);
  }
  return opening;
}

const reading = async (name) => (await database()).transaction(name).objectStore(name);

async function change(work) {
  const transaction = (await database()).transaction(["summaries", "contents"], "readwrite");
  work(transaction.objectStore("summaries"), transaction.objectStore("contents"));
  // Committing at once lets the change outlive a reload that follows it.
  transaction.commit();
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
}

/** `owner` is the id of an API key. */
export async function readSummaries(owner) {
  return resultOf((await reading("summaries")).index("owner").getAll(owner));
}

export const readContent = async (id) => resultOf((await reading("contents")).get(id));

export const write = (summary, content) =>
  change((summaries, contents) => {
    if (summary) summaries.put(summary);
    if (content) contents.put(content);
  });

export const remove = (id) =>
  change((summaries, contents) => {
    summaries.delete(id);
    contents.delete(id);
  });
