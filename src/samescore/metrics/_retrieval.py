"""Ranking metrics in which a query is one sample."""

__all__: list[str] = []
