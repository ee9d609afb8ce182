/* What every page does. Pages ask for it in their markup:

   data-copy[="#id"]   a button that copies that element's text, or else the nearest <pre> before it
   data-key="x"        the key x clicks this button or link, or focuses this field; with data-key-focus it only focuses
   data-item           j and k move the focus among these (to the data-item-link inside, if there is one)
   data-problem        e moves to the next of these
   data-submit         a field that sends its form when it changes
   data-fills="id"     a link that puts its text into that field
   data-opens="id"     a button that opens that dialog
   Ctrl+Enter in a textarea sends its form. List a page's keys in its `keys` block, as <dt> and <dd>. */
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
    const [unit, name] = size < 60 ? [1, "min"] : size < 2880 ? [60, "h"] : [1440, "d"];
    const length = `${Math.floor(size / unit)} ${name}`;
    return minutes < 0 ? `in ${length}` : `${length} ago`;
  }

  function localise(root) {
    for (const time of all("time[data-style]:not([data-style=utc])", root)) {
      const moment = new Date(time.dateTime);
      const text = time.dataset.style === "relative" ? relative(moment) : absolute(moment, time.dataset.style === "second");
      if (time.textContent !== text) time.textContent = text;
    }
  }

  localise(document);
  setInterval(() => localise(document), 30000);
  document.addEventListener("htmx:afterSwap", () => localise(document));

  // Buttons and forms

  on("click", "[data-copy]", async (button) => {
    const source = button.dataset.copy ? document.querySelector(button.dataset.copy) : button.parentNode.querySelector("pre");
    button.dataset.label ??= button.textContent;
    try {
      await navigator.clipboard.writeText(source.value ?? source.textContent);
      button.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages on plain HTTP.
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

  function reveal(element) {
    for (let fold = element?.closest("details"); fold; fold = fold.parentNode.closest("details")) fold.open = true;
  }

  // Keys

  const keysOn = document.getElementById("keys-on");
  if (keysOn) {
    keysOn.checked = localStorage.getItem("keys") !== "off";
    keysOn.addEventListener("change", () => localStorage.setItem("keys", keysOn.checked ? "on" : "off"));
  }

  function step(selector, forward, wrap) {
    const items = all(selector).filter((item) => item.checkVisibility());
    const here = document.activeElement.closest("[data-item]") ?? document.querySelector("[data-item]:target, [data-item][aria-current]");
    const side = forward ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
    const beyond = here ? items.filter((item) => here.compareDocumentPosition(item) & side) : items;
    const next = beyond.at(forward || !here ? 0 : -1) ?? (wrap ? items[0] : null);
    if (!next) return;
    const target = next.querySelector("[data-item-link]") ?? next;
    if (target.tabIndex < 0) target.tabIndex = -1;
    target.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
    next.dispatchEvent(new CustomEvent("item-reached", { bubbles: true }));
  }

  const moves = { j: ["[data-item]", true], k: ["[data-item]", false], e: ["[data-problem]", true, true] };

  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) return target.form?.requestSubmit();
    if (key === "Escape") for (const menu of all("details.menu[open]")) menu.open = false;
    const busy = target.closest("input, textarea, select, dialog") || event.ctrlKey || event.metaKey || event.altKey;
    if (busy || !keysOn?.checked || event.defaultPrevented) return;
    const control = all("[data-key]").find((element) => element.dataset.key === key);
    if (control) {
      event.preventDefault();
      if (control.matches("input, textarea, select, [data-key-focus]")) {
        reveal(control);
        control.focus();
      } else if (!event.repeat) control.click();
    } else if (Object.hasOwn(moves, key)) step(...moves[key]);
  });

  // A page that shows part of a long record is asked for the part that holds a missing anchor.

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

  return { all, on, localise };
})();
