"""The real router, store and routes in the test's own process, with agents and time simulated."""
