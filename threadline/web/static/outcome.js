// A review that isn't open: it is waiting for a turn, or has ended.

import { $, fetchPage, live, update } from "./common.js";

live(async () => {
  const fresh = $("#outcome", await fetchPage(location.href));
  if (fresh) update($("#outcome"), fresh);
  else location.reload();
}, `?review=${document.body.dataset.review}`);
