// The cards of what needs the owner: answers to questions, and a guard against a stray click.

import { $, $$, act, api } from "./common.js";

const HOLD = 800; // Milliseconds.
const place = (card) => Math.round(card.getBoundingClientRect().bottom);

// Call this before a change to the page, and call the result after the change.
export function watchNeeds() {
  const places = new Map($$(".need").map((card) => [card, place(card)]));
  const focused = document.activeElement.closest(".need");
  return () => {
    $$(".need").filter((card) => !(Math.abs(places.get(card) - place(card)) < 3)).forEach(hold);
    // The next card gets the focus, and not its button, which a second Enter would press.
    if (focused && !document.getElementById(focused.id)) {
      const typing = matchMedia("(pointer: fine)").matches ? $("#composer textarea") : null;
      ($("article.need") ?? typing)?.focus({ preventScroll: true });
    }
  };
}

// A card that has just slid under the pointer mustn't take a click that was meant for another.
function hold(card) {
  card.ariaDisabled = "true";
  clearTimeout(card.held);
  card.held = setTimeout(() => (card.ariaDisabled = null), HOLD);
}

addEventListener("submit", ({ target: form, submitter }) => {
  if (!form.matches(".answers")) return;
  const answers = $$("fieldset", form).map((question) => {
    const chosen = $$(":checked", question).map((option) => `- ${option.value}`);
    return [$("legend", question).textContent, ...(chosen.length ? chosen : ["None of these."])].join("\n");
  });
  act(submitter, () => api("messages", { ...JSON.parse(form.dataset.body), text: answers.join("\n\n") }));
});
