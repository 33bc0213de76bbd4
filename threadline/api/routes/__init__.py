"""The control API's routes, by subject. docs/reference/api.md describes them."""
