/* A button with data-print prints the page. Receipts and samples have one. */
"use strict";

countersign.on("click", "[data-print]", () => print());
