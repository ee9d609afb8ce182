/* The task page: e goes on to problems that are not on screen, and a link to a row lands on that row. */
"use strict";

(() => {
  countersign.on("item-reached", "[data-leads-on]", (link) => link.click());

  /* The row takes the focus, so that e, j and k go on from it. */
  function land() {
    const target = document.getElementById(location.hash.slice(1));
    if (!target?.closest("#rounds")) return;
    const fold = target.closest("details.sub-agent");
    if (fold && !fold.open) {
      fold.open = true;
      target.scrollIntoView();
    }
    const row = target.closest("[data-item]") ?? target.querySelector("[data-item]");
    if (!row || document.activeElement.matches("input, textarea")) return;
    row.tabIndex = -1;
    row.focus({ preventScroll: true });
  }

  land();
  addEventListener("hashchange", land);
})();
