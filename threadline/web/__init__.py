"""The pages in the browser: the board of threads, and a review."""
