"""Object detection and instance segmentation."""

__all__: list[str] = []
