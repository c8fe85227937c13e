"""Segmentation, image quality, matting, pose, flow and OCR."""
