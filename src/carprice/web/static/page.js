"use strict";

const initialOptions = new Map([...document.querySelectorAll("select")].map((select) => [select, [...select.options]]));

// After Back, the browser restores the fields as they were left, which is the state of the next page.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const [select, options] of initialOptions) select.replaceChildren(...options);
  for (const form of document.forms) form.reset();
});

for (const select of document.querySelectorAll("[data-submit-on-change]")) {
  select.addEventListener("change", () => select.form.requestSubmit());
}

if (matchMedia("(max-width: 820px)").matches) {
  for (const details of document.querySelectorAll("[data-closed-on-phone]")) details.open = false;
}

// Blank fields would only lengthen a URL that people bookmark.
document.addEventListener("formdata", ({ formData }) => {
  for (const name of new Set(formData.keys())) {
    if (!formData.getAll(name).some(Boolean)) formData.delete(name);
  }
});

// A URL relative to the origin, since fetch rejects one that inherits credentials from the page's address.
function fetchPath(path, options) {
  return fetch(new URL(path, location.origin), options);
}

for (const form of document.querySelectorAll("[data-picker]")) {
  const { market, make, model } = form.elements;
  make.addEventListener("change", async () => {
    model.length = 1;
    try {
      const response = await fetchPath(`/api/models?market=${encodeURIComponent(market.value)}`);
      const models = (await response.json()).filter((entry) => entry.make === make.value);
      model.replaceChildren(model.options[0], ...models.map((entry) => new Option(entry.model, entry.model)));
    } catch {
      form.requestSubmit(); // the server then renders the model list or an error message
    }
  });
}

// Each list offers only the values that match the other filters.
for (const form of document.querySelectorAll("[data-filters]")) {
  const getQuery = () => new URLSearchParams(new FormData(form)).toString();
  form.addEventListener("change", async ({ target }) => {
    if (target.name === "make") form.elements.model.length = 1;
    const query = getQuery();
    const html = await fetchPath(`${location.pathname}?${query}&limit=1`).then((response) => response.text(), () => "");
    const updatedForm = new DOMParser().parseFromString(html, "text/html").querySelector("[data-filters]");
    if (!updatedForm || query !== getQuery()) return;
    for (const select of form.querySelectorAll("select")) {
      const { options, value } = updatedForm.elements[select.name];
      if (!options || select === target) continue;
      select.replaceChildren(...options);
      select.value = value;
    }
  });
}

for (const form of document.querySelectorAll("[data-post-json]")) {
  const output = form.querySelector("pre");
  form.querySelector("button").hidden = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: form.elements.body.value };
      const response = await fetchPath(form.getAttribute("action"), request);
      output.textContent = `${response.status}\n${JSON.stringify(await response.json(), null, 2)}`;
    } catch (error) {
      output.textContent = `The request failed: ${error.message}`;
    }
    output.hidden = false;
  });
}
