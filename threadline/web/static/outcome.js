// A review that isn't open: it is waiting for a turn, or has ended.

import { $, fetchPage, live, showError, update } from "./common.js";
import { recover } from "./unsent.js";

live(async () => {
  const fresh = $("#outcome", await fetchPage(location.href));
  if (fresh) update($("#outcome"), fresh);
  else location.reload();
}, `?review=${document.body.dataset.review}`);

recover().catch((error) => showError(error.message));
