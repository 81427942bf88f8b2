#!/usr/bin/env python3
"""Greedy decoding by the example `generate`, beside ONNX Runtime with its cache passed back in."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from transformers import AutoTokenizer

from catalog import MODEL_FILE, folder_of
from engines import REPOSITORY

TOKENIZERS = {
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
# A model, and the tokens in its prompt. distilgpt2 has 1,024 positions.
CASES = [("distilgpt2", 16), ("distilgpt2", 896), ("smollm2", 16), ("smollm2", 2048)]
NEW_TOKENS = 64
PROMPT_PIECE = 128


def build() -> Path:
    target = REPOSITORY / "target"
    command = ["cargo", "build", "--release", "--example", "generate", "--target-dir", str(target)]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return target / "release" / "examples" / "generate"


def decode_with_peer(model: Path, prompt: list[int], threads: int) -> tuple[list[int], float]:
    """The new tokens, and the median milliseconds of a step."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    pasts = [it for it in session.get_inputs() if it.name.startswith("past")]
    cache = [np.zeros((1, it.shape[1], 0, it.shape[3]), np.float32) for it in pasts]
    tokens, seen, times = list(prompt), 0, []
    while len(tokens) < len(prompt) + NEW_TOKENS:
        start, end = time.perf_counter(), min(seen + PROMPT_PIECE, len(tokens))
        feed = {
            "input_ids": np.array([tokens[seen:end]]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(seen, end)[None],
        }
        feed |= {it.name: value for it, value in zip(pasts, cache, strict=True)}
        logits, *cache = session.run(None, feed)
        seen = end
        if seen == len(tokens):
            tokens.append(int(logits[0, -1].argmax()))
            times.append(1e3 * (time.perf_counter() - start))
    return tokens[len(prompt) :], median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default: 3)")
    parser.add_argument("--generate", type=Path, help="use this program, and build none")
    args = parser.parse_args()
    program, text = args.generate or build(), (REPOSITORY / "LICENSE-APACHE").read_text()

    print("| Model | Prompt | ms per token | ONNX Runtime | Bytes copied |\n|---|--:|--:|--:|--:|")
    for name, length in CASES:
        tokenizer = AutoTokenizer.from_pretrained(TOKENIZERS[name])
        prompt = (2 * tokenizer.encode(" ".join(text.split()), verbose=False))[:length]
        model, own, peer = folder_of(f"{name}-decode") / MODEL_FILE, [], []
        with tempfile.NamedTemporaryFile(suffix=".npy") as ids:
            np.save(ids.name, prompt)
            flags = [f"--ids={ids.name}", f"--tokens={NEW_TOKENS}", f"--threads={args.threads}"]
            for _ in range(args.rounds):
                report = json.loads(subprocess.check_output([program, model, *flags, "--json"]))
                tokens, ms = decode_with_peer(model, prompt, args.threads)
                if report["tokens"] != tokens:
                    raise SystemExit(f"{name}: {report['tokens']} are not {tokens}")
                own.append(report["ms_per_token"])
                peer.append(ms)
        cells = [name, f"{length:,}", f"{median(own):.1f}", f"{median(peer) / median(own):.2f}x"]
        print(f"| {' | '.join(cells)} | {report['cache_bytes_copied']} |", flush=True)


if __name__ == "__main__":
    main()
