from functools import partial

import numpy as np
from sklearn import metrics as sk

from tests.catalogue import Case

N = 7
ASCII_SYMBOLS = "[^A-Za-z0-9]"


def mmeval(name, *data, **options):
    import mmeval  # It imports every framework that is installed, which takes seconds.

    return getattr(mmeval, name)(**options)(*data)


def label_maps(random, shape=(N, 5, 6)):
    """Class 2 occurs nowhere, 4 is never predicted and 5 is never the target."""
    return random.choice([0, 1, 3, 5], shape), random.choice([0, 1, 3, 4, 255], shape).astype(np.uint8)


def label_maps_of_any_size(random):
    sizes = [(190, 181), *random.integers(1, 9, (N - 1, 2))]
    return tuple(map(list, zip(*(label_maps(random, size) for size in sizes), strict=True)))


def class_maps(random):
    return random.integers(0, 4, (N, 6, 5, 7)).astype(np.float32), label_maps(random, (N, 5, 7))[1]


def segmentation(prediction, target, sample_weight=None):
    if np.ndim(prediction[0]) == 3:
        prediction = prediction.argmax(1)
    weight = np.repeat(np.ones(N) if sample_weight is None else sample_weight, [each.size for each in target])
    prediction, target = (np.concatenate([each.ravel() for each in side]) for side in (prediction, target))
    pixels, weight = (target[target != 255], prediction[target != 255]), weight[target != 255]
    return {
        "miou": sk.jaccard_score(*pixels, average="macro", sample_weight=weight),
        "dice": sk.f1_score(*pixels, average="macro", sample_weight=weight),
        "pixel_accuracy": sk.accuracy_score(*pixels, sample_weight=weight),
        "class_accuracy": sk.recall_score(
            *pixels, labels=[0, 1, 3, 4], average="macro", sample_weight=weight
        ),
    }


def photos(random, shape=(N, 3, 15, 17)):
    target = random.integers(0, 256, shape, np.uint8)
    return (target + random.normal(0, 20, shape)).clip(0, 255).astype(np.uint8), target


def videos(random):
    return photos(random, (N, 2, 15, 16, 3))


def grey_floats_of_any_size(random):
    pairs = [photos(random, size) for size in random.integers(11, 20, (N, 2))]
    return tuple([image / 255 for image in side] for side in zip(*pairs, strict=True))


def skimage(name, prediction, target, sample_weight=None):
    from skimage import metrics

    colour = target[0].ndim == 3
    options = {"data_range": 255 if colour else 1}
    if name == "structural_similarity":
        options |= {
            "gaussian_weights": True,
            "use_sample_covariance": False,
            "channel_axis": 0 if colour else None,
        }
    scores = [getattr(metrics, name)(*pair, **options) for pair in zip(target, prediction, strict=True)]
    return np.average(scores, weights=sample_weight)


def luma(name):
    options = {"crop_border": 2, "input_order": "HWC", "convert_to": "Y", "channel_order": "bgr"}
    return lambda *data: mmeval(name, *data, **options)


def larger_photos(random):
    return photos(random, (4, 2, 21, 24))


def two_scales(prediction, target):
    """With a huge K1, the luminance factor of scikit-image's SSIM is 1."""
    from skimage.metrics import structural_similarity
    from skimage.transform import downscale_local_mean

    ssim = partial(structural_similarity, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    scores = []
    for planes in zip(np.concatenate(prediction), np.concatenate(target), strict=True):
        halves = (downscale_local_mean(np.pad(each, [(0, 1), (0, 0)], "edge"), 2) for each in planes)
        scores.append(ssim(*planes, K1=1e8) ** 0.3 * ssim(*halves) ** 0.7)
    return np.mean(scores)


def organs(random, shape=(4, 3, 3)):
    return tuple(random.integers(0, 3, (2, *shape)).repeat(3, -1).repeat(4, -2))


def scans(random):
    prediction, target = (side.repeat(3, 1) for side in organs(random, (3, 2, 3, 3)))
    return prediction, target, {"spacing": random.uniform(0.5, 3, (3, 3))}


def dice_by_torchmetrics(*sides):
    import torch
    from torchmetrics.segmentation import DiceScore

    metric = DiceScore(3, include_background=False, average="macro", input_format="index")
    return metric(*map(torch.as_tensor, sides)).item()


def hd95(prediction, target, inputs):
    from scipy import ndimage

    def distance(first, second, spacing):
        surfaces = [mask & ~ndimage.binary_erosion(mask) for mask in (first, second)]
        fields = [ndimage.distance_transform_edt(~surface, spacing) for surface in surfaces]
        return max(np.percentile(fields[side][surfaces[1 - side]], 95) for side in (0, 1))

    cases = zip(prediction, target, inputs["spacing"], strict=True)
    return {"hausdorff@95": np.mean([distance(x == c, y == c, size) for x, y, size in cases for c in (1, 2)])}


def panoramas(random):
    """Class 9 is void, and only in the targets."""
    target = np.stack([random.choice([0, 1, 2, 9], (4, 3, 4)), random.integers(3, size=(4, 3, 4))], -1)
    target = target.repeat(3, 1).repeat(3, 2)
    prediction = np.where(random.random((4, 9, 12, 1)) < 0.25, np.roll(target, 2, 2), target)
    return prediction % 9, target


def panoptic(*sides):
    import torch
    from torchmetrics.functional.detection import panoptic_quality

    scores = panoptic_quality(*map(torch.as_tensor, sides), {1, 2}, {0}, return_sq_and_rq=True)
    return dict(zip(["pq", "sq", "rq"], scores.tolist(), strict=True))


def features(random):
    return tuple(
        (random.normal(size=(2, 12, 3)) * [1, 1e-2, 30] + random.random((2, 1, 3))).astype(np.float32)
    )


def frechet(*sides):
    import torch
    from torchmetrics.image.fid import FrechetInceptionDistance

    network = torch.nn.Identity()
    network.num_features = sides[0].shape[1]
    metric = FrechetInceptionDistance(network)
    for side, real in zip(sides, (False, True), strict=True):
        metric.update(torch.as_tensor(side).double(), real=real)
    return metric.compute().item()


def holes(random):
    return *photos(random), {"valid": random.random((N, 1, 15, 17)) < 0.3}


def masked(power):
    def reference(prediction, target, inputs, sample_weight=None):
        errors = np.ma.array(
            abs(prediction - target.astype(float)) ** power, mask=~inputs["valid"].repeat(3, 1)
        )
        return np.average(errors.reshape(N, -1).mean(1), weights=sample_weight)

    return reference


def mattes(random):
    """Smooth enough to have regions."""
    target = random.random((N, 4, 4)).repeat(3, 1).repeat(4, 2)
    prediction = (target + random.normal(0, 0.15, target.shape)).clip(0, 1)
    return prediction, target, {"trimap": random.choice(np.uint8([0, 128, 128, 255]), target.shape)}


def whole_byte_mattes(random):
    return tuple((side * 255).astype(np.uint8) for side in mattes(random)[:2])


def matting(name, *, filled=False, **options):
    def reference(prediction, target, inputs):
        trimap = inputs["trimap"]
        prediction = np.where(trimap == 128, prediction, target) if filled else prediction
        return mmeval(name, prediction, target, *[trimap] * (name != "SumAbsoluteDifferences"), **options)

    return reference


def poses(random, keypoints=17):
    target = random.random((3 * N, keypoints, 2)) * 100
    inputs = {"valid": random.random(target.shape[:2]) < 0.8, "scale": random.uniform(10, 40, (3 * N, 2))}
    return target + random.normal(0, 5, target.shape), target, inputs


def mpii(random):
    return poses(random, 16)


def jhmdb(random):
    return poses(random, 15)


def pose(name, key, *, shift=0, unit=1, **options):
    def reference(prediction, target, inputs):
        sizes = ("bbox_size", "head_size")
        truth = {"coords": target, "mask": inputs["valid"], **dict.fromkeys(sizes, inputs["scale"])}
        return mmeval(name, [{"coords": prediction - shift}], [truth], **options)[key] / unit

    return reference


def flows(random):
    prediction, target = random.normal(size=(2, N, 4, 5, 2))
    return prediction, target, {"valid": random.integers(0, 2, (N, 4, 5))}


def flows_with_channels_first(random):
    return tuple(random.normal(size=(2, N, 2, 4, 5)))


def words(random):
    target = ["".join(random.choice(list("abAB1-! "), random.integers(1, 5))) for _ in range(4 * N)]
    changes = [str, str.upper, lambda word: f"{word}.", lambda word: word[::-1]]
    return [changes[row % 4](word) for row, word in enumerate(target)], target


def characters(prediction, target):
    scores = mmeval(
        "CharRecallPrecision", prediction, target, letter_case="lower", invalid_symbol=ASCII_SYMBOLS
    )
    return {f"char_{key}": value for key, value in scores.items()}


def polygons(random):
    """Crowded enough for a prediction to match several targets. Some outlines cross themselves."""

    def outlines(count):
        corners = np.array([[0, 0], [8, 0], [8, 4], [0, 4]]) + random.integers(0, 4, (count, 1, 2))
        corners = corners + random.integers(-4, 5, corners.shape) / 8
        return [each[[0, 1, 3, 2]] if random.random() < 0.1 else each for each in corners]

    counts = [(0, 2), (2, 0), *random.integers(2, 7, (N, 2))]
    found = [{"polygons": outlines(count), "scores": random.random(count)} for count, _ in counts]
    wanted = [{"polygons": outlines(count), "ignore": random.random(count) < 0.1} for _, count in counts]
    for image in found:  # MMEval divides by the area before mending, which for a bow tie is about zero.
        image["polygons"] = [
            each[np.argsort(np.arctan2(*(each - each.mean(0)).T))] for each in image["polygons"]
        ]
    return found, wanted


def hmean(strategy):
    def reference(found, wanted):
        columns = [(found, "polygons"), (found, "scores"), (wanted, "polygons"), (wanted, "ignore")]
        thresholds = {"start": 0.25, "stop": 0.8, "step": 0.25}
        data = ([image[field] for image in side] for side, field in columns)
        best = mmeval("HmeanIoU", *data, strategy=strategy, pred_score_thrs=thresholds)["best"]
        return {"hmean": best["hmean"], "hmean_precision": best["precision"], "hmean_recall": best["recall"]}

    return reference


LUMA = "(crop_border=2, channels=last, luma=bgr)"
weighted, on_host = partial(Case, weighted=True), partial(Case, on_device=False)
rounded = partial(Case, tolerance=1e-6)  # MMEval and torchmetrics round to float32.

CASES = [
    *(
        weighted("miou(num_classes=6, ignore_index=255)", data, segmentation)
        for data in (label_maps, label_maps_of_any_size, class_maps)
    ),
    weighted("psnr", photos, partial(skimage, "peak_signal_noise_ratio")),
    *(
        weighted("ssim", data, partial(skimage, "structural_similarity"))
        for data in (photos, grey_floats_of_any_size)
    ),
    Case("ms_ssim(weights=(0.3, 0.7))", larger_photos, two_scales),
    rounded("case_dice(num_classes=3)", organs, dice_by_torchmetrics),
    on_host("hausdorff(num_classes=3, percentile=95)", scans, hd95),
    on_host(
        "panoptic_quality(things=[1, 2], stuff=[0], ignore_index=9)", panoramas, panoptic, tolerance=1e-6
    ),
    on_host("fid", features, frechet, tolerance=1e-9),
    Case("snr", photos, partial(mmeval, "SignalNoiseRatio")),
    rounded(f"psnr{LUMA}", videos, luma("PeakSignalNoiseRatio")),
    rounded(f"snr{LUMA}", videos, luma("SignalNoiseRatio")),
    rounded(f"ssim{LUMA}", videos, luma("StructuralSimilarity")),
    weighted("masked_mae", holes, masked(1)),
    weighted("masked_mse", holes, masked(2)),
    Case("sad", mattes, matting("SumAbsoluteDifferences", filled=True)),
    Case("sad", whole_byte_mattes, lambda x, y: mmeval("SumAbsoluteDifferences", x / 255, y / 255)),
    Case("matting_mse", mattes, matting("MattingMeanSquaredError", filled=True)),
    Case("matting_mse(known_errors=True)", mattes, matting("MattingMeanSquaredError")),
    Case("gradient_error", mattes, matting("GradientError")),
    on_host("connectivity_error", mattes, matting("ConnectivityError")),
    on_host("connectivity_error(step=0.3)", mattes, matting("ConnectivityError", step=0.3)),
    Case("pck", poses, pose("PCKAccuracy", "PCK@0.2")),
    Case("mpii_pck", mpii, pose("MpiiPCKAccuracy", "PCKh", shift=1, unit=100)),
    Case("jhmdb_pck", jhmdb, pose("JhmdbPCKAccuracy", "Mean PCK", thr=0.2)),
    Case("keypoint_auc(scale=30)", poses, pose("KeypointAUC", "AUC@20")),
    rounded(
        "nme(scale=(3, 5))",
        poses,
        pose(
            "KeypointNME",
            "NME",
            norm_mode="keypoint_distance",
            keypoint_indices=[3, 5],
            dataset_meta={"dataset_name": "", "keypoint_id2name": {3: "", 5: ""}},
        ),
    ),
    rounded("epe", poses, pose("KeypointEndPointError", "EPE")),
    Case("epe", flows, lambda x, y, inputs: mmeval("EndPointError", x, y, inputs["valid"])["EPE"].item()),
    Case("epe(channels=first)", flows_with_channels_first, lambda x, y: np.linalg.norm(x - y, axis=1).mean()),
    on_host("word_accuracy", words, lambda *data: mmeval("WordAccuracy", *data, mode="exact")["accuracy"]),
    on_host(
        "word_accuracy(ignore_case=True, ignore_symbols=True)",
        words,
        lambda *data: mmeval("WordAccuracy", *data)["ignore_case_symbol_accuracy"],
    ),
    on_host(f"char_overlap(ignore_case=True, ignore_symbols='{ASCII_SYMBOLS}')", words, characters),
    on_host("hmean(score_threshold=(0.25, 0.5, 0.75))", polygons, hmean("vanilla")),
    on_host("hmean(score_threshold=(0.25, 0.5, 0.75), matching=optimal)", polygons, hmean("max_matching")),
]
