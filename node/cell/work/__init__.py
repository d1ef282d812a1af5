"""Running effects: adapters, and the worker that feeds them."""
