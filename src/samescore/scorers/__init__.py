"""The built-in model-backed metrics. They need the `models` extra, and import it only when they load."""

__all__: list[str] = []
