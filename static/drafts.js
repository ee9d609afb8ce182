/* This script keeps what someone has typed or chosen in a form, for that form and for no other.

   A draft is stored in this tab when its page is left, under the account and the address to which its form is sent.
   That address names the request, which the page's own address may not: /approvals/ shows whichever is first. So these
   forms have autocomplete="off", or Back would let the browser pour one request's note into the next.

   Any form's draft outlasts an interruption: the sign-in page, an error page, or a reload that the server asked for.

   data-draft              on a form of notes, which begin empty: its draft is kept until the form is sent
   data-restored-by="x"    on a form whose fields can come and go: its draft is posted with the field x, on which the
                           server shows the form again and saves nothing
   data-interrupts         anywhere on a page that is an interruption

   A field with an autocomplete attribute of its own, such as a password or a confirmation, is never kept. */
"use strict";

(() => {
  const { all, on, reveal } = countersign;
  const { account } = document.currentScript.dataset;
  const MOST_DRAFTS = 20;
  const LONGEST_DRAFT = 100000; // With the number above, this stays within what a browser will store.
  const NEVER_KEPT = "[type=hidden], [type=file], [type=password], [readonly], [autocomplete]";
  const stored = JSON.parse(sessionStorage.getItem("drafts")) ?? { drafts: [] };
  const store = (state) => sessionStorage.setItem("drafts", JSON.stringify(state));

  if (!account || document.querySelector("[data-interrupts]")) {
    store({ ...stored, wasInterrupted: true });
    return;
  }

  const forms = () => all("form[method=post]");
  const keyOf = (form) => form.getAttribute("action")?.split("?")[0] ?? location.pathname;
  const isLasting = (form) => form.matches("[data-draft]");
  const isTick = (field) => field.matches("[type=checkbox], [type=radio]");
  const nameOf = (field) => (isTick(field) ? `${field.name}=${field.value}` : field.name);
  const valueOf = (field) => (isTick(field) ? field.checked : field.value);
  const fieldsOf = (form) =>
    all(":is(input, select, textarea)[name]").filter((field) => field.form === form && !field.matches(NEVER_KEPT));
  const entriesOf = (form) => [...new FormData(form)].filter(([name]) => name !== "csrfmiddlewaretoken");

  function isTyped(field) {
    if (isLasting(field.form)) return Boolean(valueOf(field)); // A refused note comes back as the field's default.
    if (isTick(field)) return field.checked !== field.defaultChecked;
    if (field.matches("select")) return field.selectedIndex !== Math.max(defaultIndexOf(field), 0);
    return field.value !== field.defaultValue;
  }

  const defaultIndexOf = (select) => [...select.options].findIndex((option) => option.defaultSelected);

  function valuesOf(form) {
    if (form.dataset.restoredBy) return entriesOf(form);
    return fieldsOf(form)
      .filter(isTyped)
      .map((field) => [nameOf(field), valueOf(field)]);
  }

  // Putting drafts back

  // Several forms of a page may share an address.
  const fits = (form, { key, values }) =>
    keyOf(form) === key && (form.dataset.restoredBy || fieldsOf(form).some((field) => nameOf(field) === values[0][0]));

  function fill(form, values) {
    for (const field of fieldsOf(form).filter((field) => values.has(nameOf(field)))) {
      field[isTick(field) ? "checked" : "value"] = values.get(nameOf(field));
      reveal(field); // Or a note would be sent with an approval unseen.
      field.dispatchEvent(new Event("input", { bubbles: true }));
      if (stored.wasInterrupted) field.scrollIntoView({ block: "nearest" });
    }
  }

  function postAgain(form, entries) {
    if (JSON.stringify(entries) === JSON.stringify(entriesOf(form))) return;
    const copy = Object.assign(document.createElement("form"), { method: "post", action: form.getAttribute("action") });
    const token = ["csrfmiddlewaretoken", form.elements.csrfmiddlewaretoken.value];
    for (const [name, value] of [...entries, token, [form.dataset.restoredBy, "1"]]) {
      copy.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
    }
    HTMLFormElement.prototype.submit.call(document.body.appendChild(copy));
  }

  // If Back leads straight from a form that was sent, with no page of ours between, then the form never arrived.
  const isBack = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  const isWanted = (draft) => stored.wasInterrupted || (draft.isLasting && (!draft.wasSent || isBack));
  const elsewhere = []; // These are the drafts of forms that are not on this page.
  for (const draft of stored.account === account ? stored.drafts.filter(isWanted) : []) {
    const form = forms().find((form) => fits(form, draft));
    if (!form) elsewhere.push({ ...draft, wasSent: false });
    else if (form.dataset.restoredBy) postAgain(form, draft.values);
    else fill(form, new Map(draft.values));
  }
  store({ account, drafts: elsewhere });

  // Noting drafts

  let sent = null;
  let wasInterrupted = false;

  function note() {
    const here = forms()
      .map((form) => ({ key: keyOf(form), values: valuesOf(form), isLasting: isLasting(form), wasSent: form === sent }))
      .filter(({ values }) => values.length && JSON.stringify(values).length < LONGEST_DRAFT);
    store({ account, wasInterrupted, drafts: [...elsewhere, ...here].slice(-MOST_DRAFTS) });
  }

  addEventListener("pagehide", note);
  addEventListener("submit", (event) => event.defaultPrevented || (sent = event.target));
  document.addEventListener("htmx:beforeOnLoad", ({ detail: { xhr, requestConfig } }) => {
    wasInterrupted ||= requestConfig.verb === "get" && xhr.getResponseHeader("HX-Redirect") !== null;
  });
  on("submit", ".account form", () => {
    removeEventListener("pagehide", note); // Signing out on purpose leaves nothing behind.
    sessionStorage.clear();
  });
})();
