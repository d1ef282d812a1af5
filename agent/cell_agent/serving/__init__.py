"""The agents that `cell serve --agent` opens to a tenant: their routes, and the driver that carries their runs on."""
