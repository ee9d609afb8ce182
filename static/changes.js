/* This script keeps the one connection on which a browser hears of changes. It runs as a worker that all tabs share,
   because over HTTP/1.1 a browser opens only six connections to a host, and ten tabs with one each would lock each
   other out.

   A tab posts { url, topics }, and is posted { changed: [topic], online }.
   console/live/changes.py is the server's end. */
"use strict";

const SILENCE_MS = 60000; // The server sends a space more often than this, unless a proxy keeps it back.
const RETRY_MS = 2000;
const LONGEST_REST_MS = 2000;
const tabs = new Map(); // This maps each tab's port to the topics that the tab wants.
const versions = new Map(); // This maps each wanted topic to its version, which is "" until the server has sent one.
let url;
let asking; // This is the AbortController of the request under way.
let isRunning = false;
let online = true;
let rest = 0; // This pause grows while news keeps coming, so a busy installation is asked less often.

function join(port) {
  port.onmessage = ({ data }) => {
    url = data.url;
    const added = data.topics.filter((topic) => !tabs.get(port)?.includes(topic));
    if (data.topics.length) tabs.set(port, data.topics);
    else tabs.delete(port);
    // A tab cannot know what has happened since it was rendered, so the topics that it adds count as changed.
    port.postMessage({ changed: added.filter((topic) => versions.get(topic)), online });
    const wanted = new Set([...tabs.values()].flat());
    for (const topic of versions.keys()) if (!wanted.has(topic)) versions.delete(topic);
    const unknown = [...wanted].filter((topic) => !versions.has(topic));
    for (const topic of unknown) versions.set(topic, "");
    if (unknown.length || !wanted.size) asking?.abort();
    if (!isRunning) listen();
  };
}

function tell(changed) {
  for (const [port, topics] of tabs) {
    port.postMessage({ changed: topics.filter((topic) => changed.includes(topic)), online });
  }
}

/* Wait for the server's news and return it. Return null if the sign-in has ended. */
async function ask(controller) {
  let timer;
  const watch = () => {
    clearTimeout(timer);
    timer = setTimeout(() => controller.abort(), SILENCE_MS);
  };
  watch();
  try {
    const query = new URLSearchParams([...versions, ["rest", rest]]);
    const response = await fetch(`${url}?${query}`, { signal: controller.signal, redirect: "manual" });
    if (response.type === "opaqueredirect") return null;
    if (!response.ok) throw new Error(response.status);
    if (!online) {
      online = true;
      tell([]);
    }
    const watched = new TransformStream({ transform: (piece, stream) => (watch(), stream.enqueue(piece)) });
    return await new Response(response.body.pipeThrough(watched)).json();
  } finally {
    clearTimeout(timer);
  }
}

async function listen() {
  const pause = () => new Promise((resume) => setTimeout(resume, RETRY_MS));
  isRunning = true;
  while (versions.size) {
    const began = Date.now();
    try {
      const news = await ask((asking = new AbortController()));
      const changed = Object.keys(news ?? Object.fromEntries(versions)).filter((topic) => versions.has(topic));
      const isFirst = changed.some((topic) => !versions.get(topic));
      rest = isFirst || Date.now() - began > rest + 1000 ? 0 : Math.min(2 * rest + 50, LONGEST_REST_MS);
      if (news) for (const topic of changed) versions.set(topic, news[topic]);
      tell(changed); // If the sign-in has ended, each page's own request then leads it to the sign-in form.
      if (!news) await pause();
    } catch {
      if (asking.signal.aborted) continue;
      // Only an early break means that the server is away. A later one is taken for a proxy's time limit.
      if (Date.now() - began < SILENCE_MS / 3) {
        online = false;
        tell([]);
      }
      for (const topic of versions.keys()) versions.set(topic, ""); // The next answer then comes at once.
      await pause();
    }
  }
  isRunning = false;
}

if ("onconnect" in self) self.onconnect = ({ ports }) => join(ports[0]);
else join(self);
