"""The stores that implement `cell_engine.port.Store`."""
