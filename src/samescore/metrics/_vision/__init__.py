"""Segmentation, image quality, matting, pose, flow and OCR."""

__all__: list[str] = []
