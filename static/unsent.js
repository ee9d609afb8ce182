/* What someone was typing when their sign-in ended is put back once they have signed in again.

   A page cannot know why it is being left, so it always notes what was typed. Any signed-in page that follows directly
   throws that away. Only a visit to the sign-in page in between keeps it, in this tab and for the same account. */
"use strict";

(() => {
  const { account } = document.currentScript.dataset;
  const read = (name) => JSON.parse(sessionStorage.getItem(name));
  const left = read("typed");
  sessionStorage.removeItem("typed");
  if (!account) {
    if (left?.fields.length) sessionStorage.setItem("unsent", JSON.stringify(left));
    return;
  }

  const fields = () =>
    countersign.all("textarea, #edit input:not([type])").filter((field) => field.name && field.form && !field.readOnly);
  // An edit belongs to one version of its request. A reason or a message belongs to the address that it is sent to.
  const keyOf = ({ form, name }) =>
    [
      form.getAttribute("action")?.split("?")[0] ?? location.pathname,
      form.id === "edit" && form.digest.value,
      name,
    ].join(" ");

  const unsent = read("unsent");
  const waiting = new Map(unsent?.account === account ? unsent.fields : []);
  for (const field of fields().filter((field) => waiting.has(keyOf(field)))) {
    field.value = waiting.get(keyOf(field));
    waiting.delete(keyOf(field));
    field.closest("details")?.setAttribute("open", "");
    field.dispatchEvent(new Event("input", { bubbles: true }));
    field.scrollIntoView({ block: "nearest" });
  }
  sessionStorage.setItem("unsent", JSON.stringify({ account, fields: [...waiting] }));

  function note() {
    const typed = fields().filter((field) => field.value !== field.defaultValue && field.value.length < 100000);
    const values = typed.map((field) => [keyOf(field), field.value]);
    sessionStorage.setItem("typed", JSON.stringify({ account, fields: values }));
  }

  addEventListener("pagehide", note);
  countersign.on("submit", ".account form", () => {
    removeEventListener("pagehide", note); // Signing out on purpose leaves nothing behind.
    sessionStorage.clear();
  });
})();
