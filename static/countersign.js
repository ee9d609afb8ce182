/* This script holds the behaviour that all pages share. A page asks for it with these attributes:

   data-copy[="#id"]   a button that copies that element's text, or else the nearest <pre> before it
   data-submit         a field that sends its form when it changes
   data-fills="id"     a link that puts its text into that field
   data-opens="id"     a button that opens that dialog

   The keyboard is handled in keys.js. */
"use strict";

const countersign = (() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const on = (type, selector, handle) =>
    document.addEventListener(type, (event) => {
      const element = event.target.closest?.(selector);
      if (element) handle(element, event);
    });

  // Times

  const day = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
  const formats = new Map();

  function absolute(moment, seconds) {
    const year = moment.getFullYear() !== new Date().getFullYear();
    const key = `${year} ${seconds}`;
    const options = { ...day, ...(year && { year: "numeric" }), ...(seconds && { second: "2-digit" }) };
    if (!formats.has(key)) formats.set(key, new Intl.DateTimeFormat(undefined, options));
    return formats.get(key).format(moment);
  }

  function relative(moment) {
    const minutes = (Date.now() - moment) / 60000;
    const size = Math.abs(minutes);
    if (size < 1) return minutes < -0.1 ? "in under a minute" : "just now";
    if (size > 7 * 1440) return absolute(moment, false);
    return minutes < 0 ? `in ${length(size)}` : `${length(size)} ago`;
  }

  function length(minutes) {
    const [unit, name] = minutes < 60 ? [1, "min"] : minutes < 2880 ? [60, "h"] : [1440, "d"];
    return minutes < 1 ? "under 1 min" : `${Math.floor(minutes / unit)} ${name}`;
  }

  const elapsed = (moment) => length((Date.now() - moment) / 60000);

  function localise(root) {
    for (const time of all("time[data-style]:not([data-style=utc])", root)) {
      const moment = new Date(time.dateTime);
      const { style } = time.dataset;
      const worded = { relative, elapsed }[style];
      const text = worded ? worded(moment) : absolute(moment, style === "second");
      if (time.textContent !== text) time.textContent = text;
    }
  }

  localise(document);
  setInterval(() => localise(document), 30000);
  document.addEventListener("htmx:afterSwap", () => localise(document));

  // Buttons and forms

  on("click", "[data-copy]", async (button) => {
    const source = button.dataset.copy
      ? document.querySelector(button.dataset.copy)
      : button.parentNode.querySelector("pre");
    button.dataset.label ??= button.textContent;
    try {
      await navigator.clipboard.writeText(source.value ?? source.textContent);
      button.textContent = "Copied";
    } catch {
      // Browsers deny the clipboard to pages on plain HTTP, so the text is selected for the user to copy.
      reveal(source);
      getSelection().selectAllChildren(source);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = button.dataset.label), 1500);
  });
  on("click", "[data-back]", () => history.back());
  on("click", "[data-opens]", (button) => document.getElementById(button.dataset.opens).showModal());
  on("change", "[data-submit]", (field) => field.form.requestSubmit());
  const sentAt = new WeakMap();
  on("submit", "form[method=post]", (form, event) => {
    // A double click would otherwise be answered with "already done".
    if (event.defaultPrevented) return;
    if (event.timeStamp - sentAt.get(form) < 600) event.preventDefault();
    else sentAt.set(form, event.timeStamp);
  });
  on("click", "[data-fills]", (link, event) => {
    event.preventDefault();
    Object.assign(document.getElementById(link.dataset.fills), { value: link.textContent }).focus();
  });
  document.addEventListener("click", (event) => {
    for (const menu of all("details.menu[open]")) if (!menu.contains(event.target)) menu.open = false;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") for (const menu of all("details.menu[open]")) menu.open = false;
  });

  function reveal(element) {
    for (let fold = element?.closest("details"); fold; fold = fold.parentNode.closest("details")) fold.open = true;
  }

  // When a page shows only part of a long record and lacks the anchor in its address, load the part that holds it.

  function findAnchor() {
    const anchor = location.hash.slice(1);
    const partial = document.querySelector("[data-partial]");
    if (!partial || !anchor || document.getElementById(anchor) || location.search === `?at=${anchor}`) return;
    location.replace(`${partial.dataset.partial}?at=${anchor}#${anchor}`);
  }

  findAnchor();
  addEventListener("hashchange", findAnchor);

  // The approvals count

  document.addEventListener("waiting", ({ detail: { count } }) => {
    const badge = document.getElementById("waiting-count");
    if (badge) Object.assign(badge, { textContent: count, hidden: !count });
    document.title = (count ? `(${count}) ` : "") + document.title.replace(/^\(\d+\) /, "");
  });

  return { all, on, localise, reveal };
})();
