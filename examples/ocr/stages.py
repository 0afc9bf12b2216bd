"""What happens to an image before and after each PP-OCR model. Images are BGR, as the models were trained."""

from __future__ import annotations

import math
from pathlib import Path

import cv2
import numpy as np
import pyclipper

LONGEST_SIDE = 960
STRIDE = 32  # the detector takes only multiples of it
INK_THRESHOLD, BOX_THRESHOLD, MAX_BOXES, MIN_SIDE = 0.3, 0.6, 1000, 3
GROWTH = 1.5  # the detector marks only the core of each line
LINE_HEIGHT, CLASSIFIER_WIDTH, MAX_LINE_WIDTH = 48, 192, 3200
TURN_THRESHOLD = 0.9
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

cv2.setNumThreads(0)  # the cores are busy with other requests


def find_models(folder: Path) -> dict[str, Path]:
    """The subfolders, at any depth, that have parameters and det, cls or rec in their names."""
    holders = {file.parent for file in _visible(folder, "*.pdiparams")}
    return {
        kind: _only([each for each in holders if kind in each.name], f"{kind} model", folder)
        for kind in ("det", "cls", "rec")
    }


def find_characters(folder: Path) -> Path:
    lists = [*_visible(folder, "*keys*.txt"), *_visible(folder, "*dict*.txt")]
    return _only(list(set(lists)), "character list (*keys*.txt or *dict*.txt)", folder)


def _visible(folder: Path, pattern: str) -> list[Path]:
    # One level is spelled out, since `**` does not follow the links that a monitor makes.
    files = {*folder.glob(pattern), *folder.glob(f"*/**/{pattern}")}
    return [file for file in files if not any(part[0] in "._" for part in file.relative_to(folder).parts)]


def _only(found: list[Path], what: str, folder: Path) -> Path:
    if len(found) != 1:
        raise SystemExit(f"{folder} must hold one {what}, and holds {len(found)}")
    return found[0]


def read_characters(path: Path) -> list[str]:
    """By the recogniser's class: a blank, the list, and a space."""
    return ["", *path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n"), " "]


def decode(encoded: bytes) -> np.ndarray | None:
    return cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR) if encoded else None


def detector_input(image: np.ndarray) -> np.ndarray:
    scale = min(1.0, LONGEST_SIDE / max(image.shape[:2]))
    height, width = (max(1, round(side * scale / STRIDE)) * STRIDE for side in image.shape[:2])
    planes = cv2.resize(image, (width, height)).transpose(2, 0, 1).astype(np.float32, order="C")
    planes *= (1 / 255 / DEVIATION)[:, None, None]
    planes -= (MEAN / DEVIATION)[:, None, None]
    return planes[None]


def find_boxes(scores: np.ndarray, image: np.ndarray) -> list[np.ndarray]:
    """Four corners for each line, clockwise from its top left, in reading order."""
    ink = scores[0, 0]
    contours, _ = cv2.findContours(
        (ink > INK_THRESHOLD).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
    )
    size, boxes = np.float32(image.shape[1::-1]), []
    for contour in contours[:MAX_BOXES]:
        core = cv2.minAreaRect(contour)
        if min(core[1]) >= MIN_SIDE and _mean_inside(ink, cv2.boxPoints(core)) >= BOX_THRESHOLD:
            corners = _grown(core) * size / ink.shape[::-1]
            boxes.append(_clockwise(corners.round().clip(0, size - 1).astype(np.float32)))
    return _in_reading_order([box for box in boxes if min(_sides(box)) >= MIN_SIDE])


def _mean_inside(ink: np.ndarray, corners: np.ndarray) -> float:
    corners = corners.round().clip(0, np.array(ink.shape[::-1]) - 1).astype(np.int32)
    left, top, width, height = cv2.boundingRect(corners)
    mask = cv2.fillPoly(np.zeros((height, width), np.uint8), [corners - np.int32([left, top])], 1)
    return cv2.mean(ink[top : top + height, left : left + width], mask)[0]


def _grown(rectangle: tuple) -> np.ndarray:
    width, height = rectangle[1]
    offset = pyclipper.PyclipperOffset()
    offset.AddPath(
        cv2.boxPoints(rectangle).round().astype(int), pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON
    )
    outline = offset.Execute(GROWTH * width * height / (2 * (width + height)))[0]
    return cv2.boxPoints(cv2.minAreaRect(np.int32(outline)))


def _clockwise(corners: np.ndarray) -> np.ndarray:
    by_x = corners[np.argsort(corners[:, 0], kind="stable")]
    left, right = (pair[np.argsort(pair[:, 1], kind="stable")] for pair in (by_x[:2], by_x[2:]))
    return np.stack([left[0], right[0], right[1], left[1]])


def _sides(box: np.ndarray) -> tuple[int, int]:
    return round(math.dist(box[0], box[1])), round(math.dist(box[0], box[3]))


def _in_reading_order(boxes: list[np.ndarray]) -> list[np.ndarray]:
    rows: list[list[np.ndarray]] = []
    for box in sorted(boxes, key=lambda box: box[0, 1]):
        if not rows or box[0, 1] - rows[-1][0][0, 1] > _sides(box)[1] / 2:
            rows.append([])
        rows[-1].append(box)
    return [box for row in rows for box in sorted(row, key=lambda box: box[0, 0])]


def crop(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    width, height = _sides(box)
    upright = np.float32([[0, 0], [width, 0], [width, height], [0, height]])
    transform = cv2.getPerspectiveTransform(box, upright)
    line = cv2.warpPerspective(image, transform, (width, height), borderMode=cv2.BORDER_REPLICATE)
    return cv2.rotate(line, cv2.ROTATE_90_COUNTERCLOCKWISE) if height >= 1.5 * width else line


def classifier_input(lines: list[np.ndarray]) -> np.ndarray:
    return np.stack([_fitted(line, CLASSIFIER_WIDTH) for line in lines])


def turn_upright(lines: list[np.ndarray], scores: np.ndarray) -> list[np.ndarray]:
    is_upside_down = scores[:, 1] > TURN_THRESHOLD
    return [cv2.rotate(line, cv2.ROTATE_180) if is_upside_down[i] else line for i, line in enumerate(lines)]


def recogniser_input(line: np.ndarray) -> np.ndarray:
    """Each line alone, so that none is padded to a longer one. Few distinct widths suit the engines."""
    return _fitted(line, min(math.ceil(_natural_width(line) / STRIDE) * STRIDE, MAX_LINE_WIDTH))[None]


def _natural_width(line: np.ndarray) -> int:
    return math.ceil(LINE_HEIGHT * line.shape[1] / line.shape[0])


def _fitted(line: np.ndarray, width: int) -> np.ndarray:
    used = min(_natural_width(line), width)
    planes = np.zeros((3, LINE_HEIGHT, width), np.float32)
    planes[:, :, :used] = cv2.resize(line, (used, LINE_HEIGHT)).transpose(2, 0, 1) / np.float32(127.5) - 1
    return planes


def read_text(scores: np.ndarray, characters: list[str]) -> str:
    """The likeliest class at each step, without repeats and blanks."""
    if scores.shape[-1] not in (len(characters), len(characters) - 1):  # some models have no space
        raise ValueError(f"the recogniser has {scores.shape[-1]} classes, which is not this character list's")
    classes = scores[0].argmax(axis=1)
    return "".join(characters[each] for each in classes[np.diff(classes, prepend=0) != 0]).strip()
