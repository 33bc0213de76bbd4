"""The control API's routes, by subject. docs/api.md describes them."""
