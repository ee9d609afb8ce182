/* On the task page, the key e goes on to problems in rounds that are not shown, and a link to a row lands on
   that row. */
"use strict";

(() => {
  countersign.on("item-reached", "[data-leads-on]", (link) => link.click());

  /* Give the focus to the row that the address names, so that e, j and k go on from it. */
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
