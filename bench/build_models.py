#!/usr/bin/env python3
"""Builds the benchmark models, with their inputs and expected outputs, into bench/models/."""

import argparse
import os
import shutil
import sys
from pathlib import Path

# The libraries read these as they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import export_text
import export_vision
from catalog import MODEL_FILE, MODELS, MODELS_DIR, model_name
from reference_data import write_reference_data

EXPORTERS = {
    "resnet18": export_vision.resnet18,
    "resnet50": export_vision.resnet50,
    "mobilenetv2": export_vision.mobilenetv2,
    "vit-base": export_vision.vit_base,
    "minilm": export_text.minilm,
    "minilm-int8": export_text.minilm_int8,
    "distilgpt2": export_text.distilgpt2,
    "smollm2": export_text.smollm2,
}


def build(name: str) -> None:
    """Fills a hidden folder and renames it last, so a model's folder is whole or absent."""
    model = MODELS[name]
    staging = MODELS_DIR / f".{name}.partial"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    if variant := built_variant(model.source):
        # Copies, because the onnx package refuses external data that has several hard links.
        for file in variant.glob(f"{MODEL_FILE}*"):
            shutil.copy(file, staging)
    else:
        EXPORTERS[model.source](staging / MODEL_FILE)
    write_reference_data(model, staging)
    staging.rename(MODELS_DIR / name)


def built_variant(source: str) -> Path | None:
    folders = (MODELS_DIR / name for name, model in MODELS.items() if model.source == source)
    return next((folder for folder in folders if folder.exists()), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", type=model_name, metavar="NAME", help=f"default: {' '.join(MODELS)}"
    )
    for name in parser.parse_args().names or MODELS:
        if (MODELS_DIR / name).exists():
            print(f"{name}: already built", file=sys.stderr)
        else:
            print(f"{name}: building", file=sys.stderr)
            build(name)


if __name__ == "__main__":
    main()
