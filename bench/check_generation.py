#!/usr/bin/env python3
"""Checks generation with published models against transformers and ONNX Runtime.

It needs the package installed, and the models of build_language_models.py.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# The libraries read these as they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from optimum.exporters.onnx import main_export

import bayplan
from catalog import MODEL_FILE
from engines import REPOSITORY
from language_catalog import SMOLLM2, folder_of

# What was checked, and whether it held.
Checks = Iterator[tuple[str, bool]]

PROMPTS = [
    "Once upon a time, in a village at the foot of a very high mountain, there lived a girl who",
    "The capital of France is",
    "Water",
    "One, two, three, four, five. " * 30,
    "To sort a list in Python, you can",
]
CHAT = [
    {"role": "system", "content": "Answer in one sentence."},
    {"role": "user", "content": "Why is the sky blue? "},
    {"role": "assistant", "content": 'Air scatters "short" waves <most>.'},
    {"role": "user", "content": "Und warum ist das Gras grün?"},
]
PAGE_TOKENS, PERPLEXITY_TOLERANCE = 512, 0.01


def greedy_tokens() -> Checks:
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(PROMPTS[0], return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=64, eos_token_id=None)[0, -64:].tolist()
    for form in ("int4", "fp16", "fp32", "export"):
        generator = bayplan.Generator(folder_of("smollm2", form))
        alone = [generator.generate(it, max_tokens=64, ignore_eos=True) for it in PROMPTS]
        together = generator.generate_batch(PROMPTS, max_tokens=64, ignore_eos=True)
        yield f"{form}: a batch gives each prompt what it gets alone", together == alone
        if form != "int4":
            yield f"{form}: 64 tokens are those of transformers", alone[0].tokens == expected


def gpu_tokens() -> Checks:
    """A GPU never rounds a product's input to 8 bits, so neither may the CPU here."""
    for form in ("int4", "fp16"):
        with tempfile.TemporaryDirectory() as name:
            folder = without_rounding(folder_of("smollm2", form), Path(name))
            on_cpu, on_gpu = (
                [it.tokens for it in generator.generate_batch(PROMPTS[:3], max_tokens=32)]
                for generator in (bayplan.Generator(folder, target=it) for it in ("cpu", "gpu"))
            )
        yield f"{form}: the GPU's tokens are the CPU's", on_gpu == on_cpu


def without_rounding(source: Path, folder: Path) -> Path:
    shutil.copytree(source, folder, dirs_exist_ok=True)
    model = onnx.load(folder / MODEL_FILE, load_external_data=False)
    for attribute in (it for node in model.graph.node for it in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    onnx.save(model, folder / MODEL_FILE)
    return folder


def perplexity() -> Checks:
    folder = folder_of("smollm2", "int4")
    pages = [REPOSITORY / "LICENSE-APACHE", REPOSITORY / "docs" / "architecture.md"]
    encode = bayplan.Generator(folder).encode
    rows = [encode(" ".join(page.read_text().split())) for page in pages]
    rows = [
        row[start:][:PAGE_TOKENS] for row in rows for start in (0, PAGE_TOKENS, 2 * PAGE_TOKENS)
    ]

    def measure(session: Any) -> float:  # noqa: ANN401
        pasts = [it.name for it in session.get_inputs() if it.name.startswith("past")]
        losses = []
        for ids in np.array(rows)[:, None]:
            feed = dict.fromkeys(pasts, np.zeros((1, 3, 0, 64), np.float32))
            (logits,) = session.run(
                ["logits"], feed | {"input_ids": ids, "attention_mask": np.ones_like(ids)}
            )
            losses.append(
                torch.nn.functional.cross_entropy(
                    torch.tensor(logits[0, :-1]), torch.tensor(ids[0, 1:])
                )
            )
        return float(torch.stack(losses).mean().exp())

    own, peer = (measure(it.InferenceSession(folder / MODEL_FILE)) for it in (bayplan, onnxruntime))
    yield (
        f"int4: perplexity {own:.3f}, and {peer:.3f} in ONNX Runtime",
        abs(own / peer - 1) <= PERPLEXITY_TOLERANCE,
    )


def encoders() -> Checks:
    sentences = ["translate English to German: The house is small.", "summarize: " + PROMPTS[0]]
    tones = np.sin(np.arange(32_000) * np.linspace(0.02, 0.2, 32_000))
    for repository, task, kind in [
        ("google-t5/t5-small", "text2text-generation", "AutoModelForSeq2SeqLM"),
        ("openai/whisper-tiny", "automatic-speech-recognition", "AutoModelForSpeechSeq2Seq"),
    ]:
        folder = folder_of(repository.split("/")[1], "optimum")
        if not (folder / "decoder_model_merged.onnx").exists():
            main_export(repository, folder, task=f"{task}-with-past", do_validation=False)
        model = getattr(transformers, kind).from_pretrained(repository)
        processor = transformers.AutoProcessor.from_pretrained(repository)
        prompts: list[Any] = sentences
        if "whisper" in repository:
            inputs = processor([tones], sampling_rate=16_000, return_tensors="pt")
            prompts = list(inputs["input_features"].numpy())
        else:
            inputs = processor(sentences, padding=True, return_tensors="pt")
        expected = processor.batch_decode(
            model.generate(**inputs, max_new_tokens=24), skip_special_tokens=True
        )
        for decoder in ("decoder_model_merged.onnx", "decoder_model.onnx"):
            answers = bayplan.Generator(folder / decoder).generate_batch(prompts, max_tokens=24)
            found = [answer.text for answer in answers]
            yield f"{repository}, {decoder}: {found}", found == expected


def templates(files: list[Path]) -> Checks:
    """Each template with SmolLM2's tokenizer, on a chat with and without a system message."""
    source = folder_of("smollm2", "int4")
    # The builder saves a tokenizer that splits digits otherwise than the published one.
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(source / "tokenizer.json"),
        **transformers.AutoTokenizer.from_pretrained(SMOLLM2).special_tokens_map,
    )
    for file in [source / "chat_template.jinja", *files]:
        with tempfile.TemporaryDirectory() as name:
            generator = bayplan.Generator(with_template(source, Path(name), file))
        verdicts = []
        for chat in (CHAT, CHAT[1:], CHAT[1:2]):
            try:
                expected = tokenizer.apply_chat_template(
                    chat, chat_template=file.read_text(), add_generation_prompt=True
                )
            except Exception:
                # Some templates refuse a system message, or want tools.
                continue
            try:
                verdicts.append(generator.encode_chat(chat) == expected)
            except bayplan.Error as error:
                print(error, file=sys.stderr)
                verdicts.append(False)
        if verdicts:
            yield f"template {file.stem}, on {len(verdicts)} chats", all(verdicts)


def with_template(source: Path, folder: Path, template: Path) -> Path:
    for file in source.iterdir():
        (folder / file.name).symlink_to(template.resolve() if file.suffix == ".jinja" else file)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("templates", nargs="*", type=Path, help="other families' .jinja files")
    parser.add_argument(
        "--only", nargs="+", choices=["tokens", "gpu", "perplexity", "encoders", "templates"]
    )
    args = parser.parse_args()
    checks = {
        "tokens": greedy_tokens(),
        "gpu": gpu_tokens(),
        "perplexity": perplexity(),
        "encoders": encoders(),
        "templates": templates(args.templates),
    }
    failures = 0
    for name in args.only or checks:
        for claim, holds in checks[name]:
            print("ok    " if holds else "FAILED", claim, flush=True)
            failures += not holds
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
