// A review that isn't open: it is waiting for a turn, or has ended.

import { $, act, api, fetchPage, live, root, update } from "./common.js";

const { review, thread } = document.body.dataset;

live(async () => {
  const fresh = $("#outcome", await fetchPage(location.href));
  if (fresh) update($("#outcome"), fresh);
  else location.reload();
}, `?review=${review}`);

addEventListener("submit", ({ target, submitter }) =>
  act(submitter, async () => {
    const { error } = await api(`threads/${thread}/merge`, Object.fromEntries(new FormData(target)));
    if (error) throw new Error(error.message);
    location.href = `${root}/threads/${thread}`;
  }),
);
