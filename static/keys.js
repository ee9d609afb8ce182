/* This script handles the keyboard. Its first rule is that typing never moves money.

   People type without looking, and the box that they meant may have gone or not yet have loaded. So letters that are
   no shortcut, or that follow each other quickly, count as typing. Until typing has stopped for a moment, no shortcut
   runs and no key presses a button. A sentence's first letter cannot be told from a shortcut, so a shortcut that does
   more than move the focus waits to see whether another key follows.

   data-key="x"      the key x clicks this button or link, or focuses this field; with data-key-focus it only focuses
   data-enter-only   a button that only Enter presses, and that loses the focus to any other key
   data-item         j and k move the focus among these (to the data-item-link inside, if there is one)
   data-problem      e moves to the next of these
   Ctrl+Enter in a textarea sends its form. List a page's keys in its `keys` block, as <dt> and <dd>.

   This script is not deferred, so that it hears what is typed while the page loads. */
"use strict";

const keys = (() => {
  const BURST_MS = 300; // Two letters that come closer together than this are typing.
  const QUIET_MS = 1500; // Typing has stopped when no letter has come for this long.
  const BOXES = "textarea, select, dialog, input:not([type=checkbox], [type=radio], [type=file])";
  const MODIFIERS = ["Shift", "Control", "Alt", "AltGraph", "Meta", "CapsLock"];
  const MOVES = { j: ["[data-item]", true], k: ["[data-item]", false], e: ["[data-problem]", true, true] };

  let keysOn = null; // This checkbox turns shortcuts off. No shortcut runs until the page has loaded and it is found.
  let lastLetter = { at: -Infinity, isMove: false };
  let typedAt = -Infinity;
  let waitingShortcut, noticeTimer;

  const all = (selector) => [...document.querySelectorAll(selector)];
  const controlFor = (key) => all("[data-key]").find((control) => control.dataset.key === key);
  const isMove = (key) => Object.hasOwn(MOVES, key) && !controlFor(key);
  const isModified = (event) => event.ctrlKey || event.metaKey || event.altKey;
  const isLetter = (event) => /^(\S|Dead|Process)$/u.test(event.key) && !isModified(event);

  // Typing

  const isTyping = () => performance.now() - typedAt < QUIET_MS;
  const noteTyping = () => (typedAt = performance.now());

  function endTyping() {
    typedAt = lastLetter.at = -Infinity;
  }

  function ignore(event) {
    event.preventDefault();
    const notice = document.getElementById("stray-typing");
    if (!notice) return;
    notice.hidden = false;
    clearTimeout(noticeTimer);
    noticeTimer = setTimeout(() => (notice.hidden = true), QUIET_MS);
  }

  // A box can vanish in the middle of a sentence, so what is typed in one counts too, until it is left on purpose.
  function hearInBox(event) {
    if (event.key === "Tab") endTyping();
    else if (isLetter(event) || event.key === " ") noteTyping();
  }

  function hearLetter({ key, timeStamp }) {
    const isShortcut = keysOn?.checked && (controlFor(key) || isMove(key));
    const isBurst = timeStamp - lastLetter.at < BURST_MS && !(lastLetter.isMove && isMove(key));
    lastLetter = { at: timeStamp, isMove: isMove(key) };
    if (isBurst || !isShortcut) noteTyping();
  }

  function hearOutsideBox(event) {
    const isText = isLetter(event) || event.key === " " || event.key === "Backspace";
    if (event.key === "Enter" && event.target.matches("a")) endTyping(); // Following a link decides nothing.
    if (isTyping() && (isText || event.key === "Enter")) ignore(event);
    if (isTyping() && isText) noteTyping();
    if (isLetter(event)) hearLetter(event);
  }

  function guardEnterOnly(event) {
    const isPlainEnter = event.key === "Enter" && !isModified(event) && !event.shiftKey;
    if (isPlainEnter || event.key === "Tab") return;
    event.target.blur();
    if (event.key === "Enter" || event.key === " ") event.preventDefault();
    if (isLetter(event) || event.key === " ") noteTyping();
  }

  // A key that is held down, perhaps since the page before, presses nothing.
  function guardHeldKey(event) {
    const presses = ["Enter", " "].includes(event.key) && event.target.matches("a, button, input[type=checkbox]");
    const sends = event.key === "Enter" && (event.target.matches("input") || event.ctrlKey || event.metaKey);
    if (presses || sends) event.preventDefault();
  }

  function hear(event) {
    if (MODIFIERS.includes(event.key)) return;
    if (event.repeat) guardHeldKey(event);
    else clearTimeout(waitingShortcut);
    if (event.target.matches("[data-enter-only]")) guardEnterOnly(event);
    if (event.key === "Escape") endTyping();
    else if (event.target.closest(BOXES)) hearInBox(event);
    else hearOutsideBox(event);
  }

  addEventListener("keydown", hear, true);
  addEventListener("submit", endTyping, true);
  addEventListener("pointerdown", () => {
    clearTimeout(waitingShortcut);
    endTyping();
  });

  // A sentence may begin on one page and end on the next.
  addEventListener("pagehide", () => sessionStorage.setItem("typing", isTyping()));
  if (sessionStorage.getItem("typing") === "true") noteTyping();

  // Shortcuts

  /* Run a shortcut's action, unless its key turns out to have begun a word. */
  function unlessTyping(action) {
    clearTimeout(waitingShortcut);
    waitingShortcut = setTimeout(action, BURST_MS);
  }

  function step(selector, forward, wrap) {
    const items = all(selector).filter((item) => item.checkVisibility());
    const marked = document.querySelector("[data-item]:target, [data-item][aria-current]");
    const here = document.activeElement.closest("[data-item]") ?? marked;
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

  /* Say whether this key press may run a shortcut. */
  const isShortcut = (event) => keysOn?.checked && isLetter(event) && !isTyping() && !event.defaultPrevented;

  function runShortcut(event) {
    const control = controlFor(event.key);
    if (!control) return step(...MOVES[event.key]);
    event.preventDefault();
    if (control.matches("input, textarea, select, [data-key-focus]")) {
      countersign.reveal(control);
      control.focus();
    } else if (!event.repeat) {
      unlessTyping(() => controlFor(event.key)?.click());
    }
  }

  document.addEventListener("keydown", (event) => {
    const sends = event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea");
    if (sends && !event.defaultPrevented) event.target.form?.requestSubmit();
    else if (isShortcut(event)) runShortcut(event);
  });

  document.addEventListener("DOMContentLoaded", () => {
    keysOn = document.getElementById("keys-on");
    if (!keysOn) return;
    keysOn.checked = localStorage.getItem("keys") !== "off";
    keysOn.addEventListener("change", () => localStorage.setItem("keys", keysOn.checked ? "on" : "off"));
  });

  return { isShortcut, unlessTyping };
})();
