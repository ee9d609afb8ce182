/* This script decides when a live region is fetched again. A region is written like this:

   <div id="x" hx-get="..." hx-trigger="refresh" hx-swap="morph" data-live="operations">

   It is fetched whenever the server says that one of the topics in data-live has changed. A topic is a task's id, or a
   name from console/live/topics.py. live.js puts the answer in place.

   data-rest="2"     at least this many seconds between two fetches
   data-every="30"   also this often, for what changes with the clock alone
   data-renew="10"   the same, but only while someone is using the page */
"use strict";

(() => {
  const { all } = countersign;
  const { worker, url } = document.currentScript.dataset;
  const RETRY_MS = 2000;
  const AWAY_MS = 300000;
  const port = window.SharedWorker ? new SharedWorker(worker).port : new Worker(worker);
  const states = new WeakMap();
  const online = { told: true, fetched: true };
  let posted = "";
  let usedAt = performance.now();

  // A hidden tab watches only its banners, which keep the count in its title current.
  const watched = () => all("[data-live][hx-get]").filter((region) => !document.hidden || region.id === "banners");
  const topicsOf = (region) => region.dataset.live.split(" ");
  const restOf = (region) => (region.dataset.rest ?? 0) * 1000;

  function stateOf(region) {
    const now = performance.now();
    if (!states.has(region)) {
      states.set(region, { stale: false, busy: false, at: now, notBefore: now + restOf(region) });
    }
    return states.get(region);
  }

  function listenTo(topics) {
    if (posted !== (posted = topics.join())) port.postMessage({ url, topics });
  }

  function tick() {
    const regions = watched();
    const now = performance.now();
    listenTo([...new Set(regions.flatMap(topicsOf))]);
    for (const region of regions) {
      const state = stateOf(region);
      const every = (now - usedAt < AWAY_MS && region.dataset.renew) || region.dataset.every || Infinity;
      const isDue = state.stale || now - state.at > every * 1000;
      if (isDue && !state.busy && now >= state.notBefore) htmx.trigger(region, "refresh");
    }
  }

  function showOnline(change) {
    Object.assign(online, change);
    const notice = document.getElementById("offline");
    if (notice) notice.hidden = online.told && online.fetched;
  }

  port.onmessage = ({ data }) => {
    for (const region of all("[data-live]")) {
      if (topicsOf(region).some((topic) => data.changed.includes(topic))) stateOf(region).stale = true;
    }
    showOnline(data.online === online.told ? {} : { told: data.online, fetched: true });
    tick();
  };

  document.addEventListener("htmx:beforeSend", ({ detail: { elt: region, xhr } }) => {
    if (!region.matches("[data-live]")) return;
    const state = Object.assign(stateOf(region), { stale: false, busy: true, at: performance.now() });
    xhr.addEventListener("loadend", () => {
      const failed = xhr.status === 0 || xhr.status >= 500;
      const slowness = 3 * (performance.now() - state.at); // A slow server is asked less often.
      const rest = failed ? RETRY_MS : Math.min(Math.max(slowness, restOf(region)), 30000);
      Object.assign(state, { stale: state.stale || failed, busy: false, notBefore: state.at + rest });
      setTimeout(tick, state.notBefore - performance.now() + 1);
    });
  });
  document.addEventListener("withheld", ({ target }) => (stateOf(target).stale = true));
  document.addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
    showOnline({ fetched: xhr.status > 0 && xhr.status < 500 });
  });
  for (const name of ["pointermove", "keydown"]) document.addEventListener(name, () => (usedAt = performance.now()));
  document.addEventListener("visibilitychange", () => ((usedAt = performance.now()), tick()));
  addEventListener("pagehide", () => listenTo([]));
  addEventListener("pageshow", tick);
  document.addEventListener("DOMContentLoaded", () => (tick(), setInterval(tick, 250)));
})();
