"""Object detection: every box that the model proposes, with its score and label."""

from typing import Any

from samescore._models.hf.classifier import open_image
from samescore._models.hf.hf_model import HFModel
from samescore._models.requests import ModelInput, ModelOutput


def detections(hf_model: HFModel, model_input: ModelInput) -> ModelOutput:
    """Each image has a pass of its own, since padding it to the size of another would move its boxes."""
    assert model_input.images is not None
    return ModelOutput(
        [_detect(hf_model, open_image(row, *file)) for row, file in enumerate(model_input.images)]
    )


def _detect(hf_model: HFModel, image: Any) -> dict[str, Any]:
    processor, module = hf_model.tokenizer, hf_model.module
    outputs = module(**processor([image], return_tensors="pt").to(hf_model.device, module.dtype))
    # Half precision would round the corners to several pixels.
    outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
    if outputs.logits.isnan().any() or outputs.pred_boxes.isnan().any():
        raise FloatingPointError
    # Average precision needs the unlikely boxes too.
    [found] = processor.post_process_object_detection(
        outputs, threshold=0.0, target_sizes=[(image.height, image.width)]
    )
    boxes, scores, labels = (found[key].cpu().numpy() for key in ("boxes", "scores", "labels"))
    boxes[:, 2:] -= boxes[:, :2]
    return {"boxes": boxes, "scores": scores, "labels": labels, "width": image.width, "height": image.height}
