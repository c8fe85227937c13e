"""Object detection, instance segmentation and keypoint detection.

_images     lists of mappings become flat arrays, or an error that names the image
_masks      masks in any form become run lengths
_pairs      which detections may match which targets, and how much each pair overlaps
_outcomes   the rows that matching leaves, and the precision and recall that they add up to
"""
