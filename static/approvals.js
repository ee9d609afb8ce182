/* The approvals inbox. The server refuses any decision on what has changed; this only says so sooner.

   data-stale      on #status: the operation is no longer as this page shows it
   data-as-shown   a form or link that must then not be used */
"use strict";

(() => {
  const { all, on } = countersign;

  // A key that is held down, perhaps since the page before, presses nothing.
  document.addEventListener(
    "keydown",
    (event) => {
      const presses = ["Enter", " "].includes(event.key) && event.target.matches("a, button, input[type=checkbox]");
      const sends = event.key === "Enter" && (event.target.matches("input") || event.ctrlKey || event.metaKey);
      if (!event.repeat || !(presses || sends)) return;
      event.preventDefault();
      event.stopPropagation();
    },
    true,
  );
  on("click", ".deciding :is(a, button)", (_, event) => event.detail > 1 && event.preventDefault());

  document.addEventListener("htmx:afterSwap", () => {
    if (!document.querySelector("#status[data-stale]")) return;
    for (const part of all("[data-as-shown]")) {
      if (part.matches("a")) part.inert = true;
      for (const button of all("button", part)) button.disabled = true;
      for (const control of [part, ...all("[data-key]", part)]) control.removeAttribute("data-key");
    }
  });

  // A phone shows the list or the operation. The one out of sight is not polled, and answers to no key.
  const unseen = (element) => element.closest(".queue, .operation")?.checkVisibility() === false;
  document.addEventListener("htmx:confirm", (event) => unseen(event.detail.elt) && event.preventDefault());
  on("click", "[data-key]", (control, event) => unseen(control) && event.preventDefault());

  const reason = document.getElementById("reason");
  if (reason) {
    const fold = reason.closest("details");
    const key = `reason ${reason.dataset.operation}`;
    on("click", "[data-look-again]", () => sessionStorage.setItem(key, reason.value));
    reason.value ||= sessionStorage.getItem(key) ?? "";
    sessionStorage.removeItem(key);
    fold.addEventListener("toggle", () => fold.open && reason.focus());
    on("keydown", "#rejecting", (_, event) => {
      if (event.key !== "Escape") return;
      fold.open = false;
      fold.querySelector("summary").focus();
    });
  }

  const row = document.querySelector("#rows [aria-current]");
  if (row) row.parentNode.scrollTop = row.offsetTop - row.parentNode.offsetTop - row.parentNode.clientHeight / 2;
  document.querySelector("#edit input[autofocus]")?.select();
})();
