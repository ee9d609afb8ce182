/* This script runs the approvals inbox. The server refuses a decision on an operation that has changed since it was
   shown. The script only disables the controls sooner, by these attributes:

   data-stale          on #status: the operation is no longer as this page shows it
   data-as-shown       a form or link that must then not be used
   data-may-withdraw   on #status: this page's form would still withdraw the approval, whatever else has changed */
"use strict";

(() => {
  const { all, on } = countersign;

  // The second click of a double click decides nothing.
  on("click", ".deciding :is(a, button)", (_, event) => event.detail > 1 && event.preventDefault());

  function disarm(selector) {
    for (const part of all(selector)) {
      if (part.matches("a")) part.inert = true;
      for (const button of all("button", part)) button.disabled = true;
      for (const control of [part, ...all("[data-key]", part)]) control.removeAttribute("data-key");
    }
  }

  document.addEventListener("htmx:afterSwap", () => {
    if (document.querySelector("#status[data-stale]")) disarm("[data-as-shown]");
    if (!document.querySelector("#status[data-may-withdraw]")) disarm("#withdraw");
  });

  // The row that is highlighted is the one that is open. While another is loading, nothing here can be decided.
  const isBesideList = () => document.getElementById("operation")?.checkVisibility();
  let leaving = false;

  function open(row) {
    leaving = true;
    disarm("[data-as-shown], #withdraw");
    document.getElementById("operation").inert = true;
    for (const other of all("#rows [aria-current]")) other.removeAttribute("aria-current");
    row.setAttribute("aria-current", "true");
    location.assign(row.querySelector("[data-item-link]").href);
  }

  on("item-reached", "#rows li", (row) => isBesideList() && keys.unlessTyping(() => open(row)));
  on("click", "#rows li", (row, event) => {
    if (!isBesideList() || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    open(row);
  });
  // Tab can also move the highlight to another row. A key that would act on the open operation then opens the
  // highlighted row instead.
  document.addEventListener(
    "keydown",
    (event) => {
      const row = event.target.closest?.("#rows li:not([aria-current])");
      const acts = all("#operation [data-key]").some((control) => control.dataset.key === event.key);
      if (!row || !acts || !isBesideList() || !keys.isShortcut(event)) return;
      event.preventDefault();
      keys.unlessTyping(() => open(row));
    },
    true,
  );
  addEventListener("pageshow", () => leaving && location.reload());

  // A phone shows the list or the operation. The one out of sight is not polled, and answers to no key.
  const unseen = (element) => element.closest(".queue, .operation")?.checkVisibility() === false;
  document.addEventListener("htmx:confirm", (event) => unseen(event.detail.elt) && event.preventDefault());
  on("click", "[data-key]", (control, event) => unseen(control) && event.preventDefault());

  // Opening a fold leads to its note, and Escape leads back.
  for (const field of all("details textarea").filter((field) => field.form?.matches("[data-draft]:not(.settling)"))) {
    const fold = field.closest("details");
    fold.querySelector("summary").addEventListener("click", () => setTimeout(() => fold.open && field.focus()));
    fold.addEventListener("keydown", (event) => {
      if (event.key !== "Escape") return;
      fold.open = false;
      fold.querySelector("summary").focus();
    });
  }

  // No warning may be scrolled out of its box while Approve is in sight. If they do not all fit, the bar stops being
  // sticky and shows them whole, so the way to the button leads past each.
  const cautions = document.querySelector(".deciding .cautions");
  if (cautions) {
    const bar = cautions.closest(".deciding");
    const fit = () => cautions.scrollHeight > cautions.clientHeight + 1 && bar.classList.add("crowded");
    addEventListener("resize", fit);
    fit();
  }

  const row = document.querySelector("#rows [aria-current]");
  if (row) row.parentNode.scrollTop = row.offsetTop - row.parentNode.offsetTop - row.parentNode.clientHeight / 2;
  const faulty = document.querySelector("#edit input[autofocus]");
  faulty?.focus(); // Selecting alone would focus it without scrolling there.
  faulty?.select();
})();
