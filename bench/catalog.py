"""The benchmark models: their names, sources, input sizes and tolerances."""

from argparse import ArgumentTypeError
from dataclasses import dataclass
from pathlib import Path

MODELS_DIR = Path(__file__).resolve().parent / "models"
PUBLISHED_DIR = MODELS_DIR / "published"
MODEL_FILE = "model.onnx"
INPUTS_FILE = "inputs.npz"
# Largest allowed difference from ONNX Runtime, as a share of an output's largest value.
PEAK_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Sizes:
    """Values for a model's free axes. Image models have only the batch."""

    batch: int
    tokens: int = 0
    past: int = 0


@dataclass(frozen=True)
class Model:
    # Models with the same source are one ONNX file, fed inputs of different sizes.
    source: str
    benchmark: Sizes
    further_tests: tuple[Sizes, ...]
    peak_tolerance: float = PEAK_TOLERANCE


IMAGE_TESTS = (Sizes(2), Sizes(3))
TEXT_TESTS = (Sizes(1, tokens=1), Sizes(2, tokens=7), Sizes(3, tokens=33))
PREFILL = Sizes(1, tokens=128)
DECODE = Sizes(1, tokens=1, past=127)
DECODE_TESTS = (
    Sizes(1, tokens=1, past=1),
    Sizes(2, tokens=1, past=7),
    Sizes(3, tokens=7, past=33),
)

MODELS = {
    "resnet18": Model("resnet18", Sizes(1), IMAGE_TESTS),
    "resnet50": Model("resnet50", Sizes(1), IMAGE_TESTS),
    "mobilenetv2": Model("mobilenetv2", Sizes(1), IMAGE_TESTS),
    "minilm-128": Model("minilm", Sizes(1, tokens=128), TEXT_TESTS),
    "minilm-16": Model("minilm", Sizes(1, tokens=16), TEXT_TESTS),
    "vit-base": Model("vit-base", Sizes(1), IMAGE_TESTS),
    "minilm-int8-128": Model("minilm-int8", Sizes(1, tokens=128), TEXT_TESTS, peak_tolerance=5e-2),
    "distilgpt2-prefill": Model("distilgpt2", PREFILL, TEXT_TESTS),
    "distilgpt2-decode": Model("distilgpt2", DECODE, DECODE_TESTS),
    "smollm2-prefill": Model("smollm2", PREFILL, TEXT_TESTS),
    "smollm2-decode": Model("smollm2", DECODE, DECODE_TESTS),
}

# Models of other families, from build_published.py, with their tolerances. Each is timed on its
# first data set.
PUBLISHED = {
    "whisper-tiny": PEAK_TOLERANCE,
    "wav2vec2-base": PEAK_TOLERANCE,
    "detr-resnet50": PEAK_TOLERANCE,
    "t5-small": PEAK_TOLERANCE,
    "dinov2-small": PEAK_TOLERANCE,
    "piper-ljspeech": PEAK_TOLERANCE,
    "ppocr-det": PEAK_TOLERANCE,
    "silero-vad": PEAK_TOLERANCE,
    "nakdimon": PEAK_TOLERANCE,
    "resnet50-int8": 5e-2,
}


def folder_of(name: str) -> Path:
    return (PUBLISHED_DIR if name in PUBLISHED else MODELS_DIR) / name


def model_name(text: str) -> str:
    """An argparse type that accepts only the name of a known model."""
    if text not in MODELS:
        raise ArgumentTypeError(f"no model `{text}`; choose from {', '.join(MODELS)}")
    return text
