// Starts the review's time limit again while the reviewer is at work.

import { api } from "./common.js";

const { review, timeLimit } = document.body.dataset;
const INTERVAL = Math.min(timeLimit / 10, 30) * 1000;

let [resting, missed] = [false, false];

// Tells the daemon at once, and then at most once in each interval.
function extend() {
  missed = resting;
  if (resting) return;
  resting = true;
  api(`reviews/${review}/extend`).catch(() => {}); // The banner says why.
  setTimeout(() => {
    resting = false;
    if (missed) extend();
  }, INTERVAL);
}

for (const name of ["input", "keydown", "pointerdown", "wheel", "scroll"]) {
  addEventListener(name, extend, { passive: true });
}
