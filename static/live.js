/* This script puts a live region's new content in place. refresh.js says how to write a region, and when it is fetched.
   The server answers with the same element, or with 204 if nothing changed. An answer without hx-get ends the fetching.

   The region is patched in place, so typing, focus, selection and open folds stay. Children are matched by id, and
   else by position: give an id to whatever may come, go or move, and put the digest in the id of a form that approves.

   An update waits a moment while the pointer rests on one of the region's buttons or links, so that a click which is on
   its way lands where it was aimed.

   data-seen="v"      on the region: sent with each fetch as ?seen=v
   data-urgent        on the region: it never waits for the pointer
   data-moves-page    on the region: it waits for the pointer anywhere on the page
   data-keep          on an element with an id: its content is left alone (it was loaded on demand, or has not changed)
   data-if-replaced   on a hidden label with a disabled box that its form requires: the box must be ticked if the
                      form has taken the place of another since the page was opened */
"use strict";

(() => {
  const { all, on, localise } = countersign;
  const AIMING_MS = 2500; // For this long after the pointer comes to rest on a link, someone may mean to click it.
  const LONGEST_WAIT_MS = 1500; // No update waits longer than this for the pointer.
  const SETTLING_MS = 1000; // For this long, a button that has just arrived under the pointer ignores clicks.
  const pointer = { x: -1, y: -1, movedAt: -Infinity };
  const patched = new WeakSet();
  const replacedAt = new WeakMap();
  const waitingSince = new WeakMap();
  const actionOf = (form) => form.getAttribute("action");
  const shownForms = new Map(all("form[action]").map((form) => [actionOf(form), form]));
  let polled = false; // This is true while the swap under way is one that the user did not ask for.
  let arrived = { button: null, at: 0 };

  document.addEventListener("pointermove", (event) => {
    if (event.pointerType === "touch") return;
    Object.assign(pointer, { x: event.clientX, y: event.clientY, movedAt: event.timeStamp });
  });
  document.documentElement.addEventListener("pointerleave", () => Object.assign(pointer, { x: -1, y: -1 }));

  const underPointer = () => document.elementFromPoint(pointer.x, pointer.y)?.closest("a, button, summary");
  const isPoll = (element) =>
    element.matches("[hx-swap=morph][hx-trigger^=refresh], [hx-swap=morph][hx-trigger^=every]");

  function isAimedAt(region) {
    const control = underPointer();
    if (!control || region.matches("[data-urgent]")) return false;
    if (!region.contains(control) && !region.matches("[data-moves-page]")) return false;
    return control.type === "submit" || performance.now() - pointer.movedAt < AIMING_MS;
  }

  function mustWait(region) {
    if (!isAimedAt(region)) return false;
    if (!waitingSince.has(region)) waitingSince.set(region, performance.now());
    return performance.now() - waitingSince.get(region) < LONGEST_WAIT_MS;
  }

  function patch(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
      return;
    }
    if (fresh.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
    const own = (name) => name === "open" || name === "tabindex";
    for (const name of old.getAttributeNames()) if (!own(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) {
      if (!own(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    patchChildren(old, fresh);
  }

  function patchChildren(old, fresh) {
    const idOf = (node) => node.getAttribute?.("id"); // A form's own `id` may be one of its fields.
    const wanted = new Set([...fresh.children].map(idOf));
    const named = new Map();
    const unnamed = [];
    for (const node of [...old.childNodes]) {
      if (!idOf(node)) unnamed.push(node);
      else if (wanted.has(idOf(node))) named.set(idOf(node), node);
      else node.remove();
    }
    const alike = (a, b) => a.nodeName === b.nodeName && a.classList?.[0] === b.classList?.[0];
    const nodes = [...fresh.childNodes].map((node) => {
      const index = idOf(node) ? -1 : unnamed.findIndex((other) => alike(other, node));
      const match = idOf(node) ? named.get(idOf(node)) : index < 0 ? null : unnamed.splice(index, 1)[0];
      if (match?.nodeName !== node.nodeName) return match?.remove(), node;
      patch(match, node);
      return match;
    });
    for (const node of unnamed) node.remove();
    // Moving an element would take its focus, so text makes way for elements and never the reverse.
    let next = old.firstChild;
    for (const node of nodes) {
      while (next && next !== node && next.nodeType === Node.TEXT_NODE && node.parentNode === old) {
        next = next.nextSibling;
      }
      if (node === next) next = next.nextSibling;
      else old.insertBefore(node, next);
    }
  }

  /* Make a box for typed text whose form has gone, because someone else acted first. */
  function shelter(region) {
    const label = Object.assign(document.createElement("label"), { className: "orphan notice wait stack tight" });
    label.append("The form that you were writing in is no longer open. This text was not sent:");
    region.after(label);
    return label.appendChild(document.createElement("textarea"));
  }

  /* Apply a change, and put what was typed back into the field with the same id, even if its form was replaced. */
  function keepingTyping(region, change) {
    const fields = all("textarea[id], input[id]:not([type=hidden])", region);
    const typed = fields.filter((field) => field.value !== field.defaultValue);
    const focused = document.activeElement;
    change();
    for (const old of typed.filter((field) => !field.isConnected)) {
      const field = document.getElementById(old.id) ?? (polled && old.matches("textarea") && shelter(region));
      if (!field) continue;
      field.value = old.value;
      field.closest("details")?.setAttribute("open", "");
      if (old === focused) field.focus({ preventScroll: field.id === old.id });
    }
  }

  /* Apply a change, and scroll so that the control under the pointer stays there. */
  function keepingPointer(change) {
    const control = underPointer();
    const top = control?.getBoundingClientRect().top;
    change();
    if (control?.isConnected) scrollBy(0, control.getBoundingClientRect().top - top);
    if (underPointer() === control) return;
    arrived = { button: underPointer(), at: performance.now() };
    // A click that was meant for one request's button must not approve another's.
    if (control?.form && arrived.button?.form) replacedAt.set(arrived.button.form, arrived.at);
  }

  /* Note each form that has the address of one shown earlier. On a touch screen no resting pointer holds an update
     back, so such a form ignores clicks for a moment. */
  function noteReplacedForms(region) {
    for (const form of all("form[action]", region)) {
      const earlier = shownForms.get(actionOf(form));
      if (polled && earlier && !earlier.isConnected) replacedAt.set(form, performance.now());
      shownForms.set(actionOf(form), form);
    }
  }

  function askToLookAgain(region) {
    for (const label of all("[data-if-replaced]", region)) {
      label.hidden = label.control.disabled = !replacedAt.has(label.form);
    }
  }

  htmx.defineExtension("morph", {
    isInlineSwap: (style) => style === "morph",
    handleSwap(style, region, fragment) {
      if (style !== "morph") return false;
      localise(fragment);
      patched.add(region);
      keepingPointer(() => {
        keepingTyping(region, () => patch(region, fragment.firstElementChild));
        noteReplacedForms(region);
        askToLookAgain(region); // Each patch hides the question, and the pointer is kept by where things end up.
      });
      askToLookAgain(region); // Another form may have arrived under the pointer.
      return [region];
    },
  });

  on("click", "button", (button, event) => {
    const since = event.detail && button === arrived.button ? arrived.at : replacedAt.get(button.form);
    if (performance.now() - since < SETTLING_MS) event.preventDefault();
  });
  document.addEventListener("htmx:confirm", (event) => {
    const region = event.detail.elt;
    const ended = patched.has(region) && !region.matches("[hx-get], [hx-post]");
    if (ended || (isPoll(region) && mustWait(region))) event.preventDefault();
  });
  on("htmx:configRequest", "[data-seen]", (region, event) => {
    if (event.target === region) event.detail.parameters.seen = region.dataset.seen;
  });
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    polled = isPoll(detail.requestConfig.elt);
    if (!polled) return;
    if (mustWait(detail.target)) {
      detail.shouldSwap = false;
      htmx.trigger(detail.target, "withheld");
    } else {
      waitingSince.delete(detail.target);
    }
  });
})();
