"""Getting histories out of a store and into another: bundles, and the salvage behind `cell.repair`."""
