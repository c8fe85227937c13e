from tests.catalogue import Case
from tests.metrics.detection import scenes

#: Between the ratios of small whole numbers, as MMEval compares overlaps in float32.
THRESHOLDS = [0.3001, 0.5001, 0.8001]


def coco(iou_type, **parameters):
    return lambda *data: scenes.summary(*scenes.as_coco(*data), iou_type, **parameters)


def voc(keys, **options):
    def reference(*data):
        from mmeval import VOCMeanAP

        scores = VOCMeanAP(num_classes=91, nproc=1, **options)(*scenes.as_mmeval(*data))
        return {ours: scores[theirs] for ours, theirs in keys.items()}

    return reference


def proposal_recall(*data):
    from mmeval import ProposalRecall

    metric = ProposalRecall(THRESHOLDS, (1, 3, 100), nproc=1, print_results=False)
    return {
        key.replace("AR", "proposal_recall"): value for key, value in metric(*scenes.as_mmeval(*data)).items()
    }


def case(spec, data, reference, tolerance=1e-12):
    return Case(spec, data, reference, on_device=False, tolerance=tolerance)


CASES = [
    case("coco", scenes.boxes, coco("bbox")),
    case("coco(class_agnostic=True)", scenes.boxes, coco("bbox", useCats=0)),
    case("coco(iou_type=segm)", scenes.masks, coco("segm")),
    case("coco(iou_type=keypoints)", scenes.keypoints, coco("keypoints")),
    case("lvis", scenes.federated, lambda *data: scenes.lvis_summary(*scenes.as_lvis(*data))),
    # MMEval rounds each class's average precision to float32.
    case("voc", scenes.untied_boxes, voc({"voc": "mAP"}), 1e-6),
    case(
        "voc(interpolation=11point, box_format=xyxy_inclusive)",
        scenes.untied_boxes,
        voc({"voc": "mAP"}, eval_mode="11points", use_legacy_coordinate=True),
        1e-6,
    ),
    case(
        f"voc(iou_thresholds={THRESHOLDS}, area_ranges=[(None, 1024), (1024, None)])",
        scenes.untied_boxes,
        voc(
            {
                "voc": "mAP",
                "voc@80.01": "AP80",
                "voc_area_0_1024": "mAP@(None, 32)",
                "voc_area_1024_inf": "mAP@(32, None)",
            },
            iou_thrs=THRESHOLDS,
            scale_ranges=[(None, 32), (32, None)],
        ),
        1e-6,
    ),
    case(
        f"proposal_recall(iou_thresholds={THRESHOLDS}, max_proposals=(1, 3, 100))",
        scenes.untied_boxes,
        proposal_recall,
    ),
]
