"""Models, reached through Pydantic AI."""

from cell_agent.models.settings import KEY_NAMES, PROVIDERS, SETTINGS, Model, check_settings, choose

__all__ = ["KEY_NAMES", "PROVIDERS", "SETTINGS", "Model", "check_settings", "choose"]
