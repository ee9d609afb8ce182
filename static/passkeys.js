/* This script has a passkey answer before a form is sent. The server checks the answer, and refuses a form without one.

   data-passkey="URL"   on a form: post its fields there for a challenge, and send the device's answer as `passkey` */
"use strict";

(() => {
  const toBytes = (text) => Uint8Array.from(atob(text.replace(/-/g, "+").replace(/_/g, "/")), (c) => c.charCodeAt(0));
  const toText = (bytes) =>
    btoa(String.fromCharCode(...new Uint8Array(bytes))).replace(/\+/g, "-").replace(/\//g, "_").replace(/=/g, "");
  const withBytes = (named) => ({ ...named, id: toBytes(named.id) });
  const PARTS = ["clientDataJSON", "attestationObject", "authenticatorData", "signature"];
  const PROBLEMS = {
    NotAllowedError: "The passkey was not used, so nothing was sent. Try again.",
    InvalidStateError: "This device already has a passkey for your account.",
    TypeError: "The console did not answer, so nothing was sent. Try again.",
  };

  async function challengeFor(form) {
    const reply = await fetch(form.dataset.passkey, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (reply.headers.get("Content-Type") !== "application/json") {
      throw new Error("Nothing was sent, and your sign-in may have ended. Reload the page.");
    }
    const { origin, options, problem } = await reply.json();
    if (problem) throw new Error(problem);
    if (origin !== location.origin) throw new Error(`Passkeys work only at ${origin}. Sign in there.`);
    return options;
  }

  async function answerTo(options) {
    if (!window.PublicKeyCredential) throw new Error("This browser cannot use passkeys.");
    const publicKey = { ...options, challenge: toBytes(options.challenge) };
    const isNew = Boolean(options.user);
    if (isNew) publicKey.user = withBytes(options.user);
    for (const list of ["excludeCredentials", "allowCredentials"]) publicKey[list] &&= options[list].map(withBytes);
    const { id, type, response } = await navigator.credentials[isNew ? "create" : "get"]({ publicKey });
    const parts = PARTS.filter((name) => response[name]).map((name) => [name, toText(response[name])]);
    return JSON.stringify({ id, rawId: id, type, response: Object.fromEntries(parts) });
  }

  function showProblem(form, text) {
    const notice = Object.assign(document.createElement("p"), { id: "passkey-problem", className: "notice bad" });
    notice.setAttribute("role", "alert");
    notice.textContent = text;
    (form.closest(".actions, .decide") ?? form).before(notice);
  }

  let isAsking = false;
  let answered = null; // The form that is being sent with its answer.

  async function sendWithAnswer(form, button) {
    isAsking = true;
    document.getElementById("passkey-problem")?.remove();
    const field = Object.assign(document.createElement("input"), { type: "hidden", name: "passkey" });
    try {
      field.value = await answerTo(await challengeFor(form));
      if (!form.isConnected) return; // The request changed meanwhile, and the page now shows that.
      form.append(field);
      answered = form;
      form.requestSubmit(button);
    } catch (error) {
      showProblem(form, PROBLEMS[error.name] ?? error.message);
    } finally {
      field.remove();
      answered = null;
      isAsking = false;
    }
  }

  // It listens before every other script, so that those see the form sent only once, with its answer.
  addEventListener(
    "submit",
    (event) => {
      const form = event.target;
      if (!form.dataset.passkey || form === answered) return;
      event.preventDefault();
      event.stopPropagation();
      if (!isAsking) sendWithAnswer(form, event.submitter);
    },
    true,
  );
})();
