"use strict";

countersign.on("click", "[data-print]", () => print());
