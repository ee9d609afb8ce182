/* The import page accepts files that are dropped anywhere on it. A paste that is too long for a form field is sent as
   a file. */
"use strict";

(() => {
  const form = document.getElementById("import");
  const { text, files } = form.elements;
  const status = document.getElementById("importing");
  const LONGEST_FIELD = 500_000;
  const MOST_BYTES = 200_000_000;
  const MOST_FILES = 100;
  const carriesFiles = (event) => event.dataTransfer.types.includes("Files");

  document.addEventListener("dragover", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault();
    form.classList.add("dropping");
  });
  document.addEventListener("dragleave", (event) => event.relatedTarget || form.classList.remove("dropping"));
  document.addEventListener("drop", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault();
    form.classList.remove("dropping");
    files.files = event.dataTransfer.files;
    if (!form.elements.team) form.requestSubmit(); // Where there are teams, the user must first choose one.
  });

  form.addEventListener("submit", (event) => {
    const bytes = [...files.files].reduce((sum, file) => sum + file.size, 0);
    const tooMuch = bytes > MOST_BYTES || files.files.length >= MOST_FILES;
    if (tooMuch) event.preventDefault();
    status.textContent = tooMuch
      ? `That is too much for one go: the limits are 200 MB and ${MOST_FILES - 1} files. ` +
        `Split it, or use countersign import_transcripts.`
      : "Importing…";
  });
  form.addEventListener("formdata", ({ formData }) => {
    if (text.value.length <= LONGEST_FIELD) return;
    formData.delete("text");
    formData.set("long_text", new File([text.value], "Pasted text"));
  });
  addEventListener("pageshow", () => (status.textContent = ""));
})();
