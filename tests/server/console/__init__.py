"""This is a package so that the browser stops after its tests. Playwright keeps an event loop running until then."""
