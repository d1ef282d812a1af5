"""One module for each system that is measured. `workloads` says what a driver offers."""
