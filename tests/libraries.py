"""Uses libraries that are built on ONNX Runtime. `.ci/libraries` runs it on both engines.

`libraries.py save FILE` stores the results, and `libraries.py compare FILE` checks them.
"""

import sys
from pathlib import Path

import numpy as np

SENTENCES = ["A fine film.", "The plot was thin, and the acting was worse."]


def exported(model_class, name):
    """Only the first engine exports, so that both run one file."""
    folder = Path(sys.argv[2]).parent / name.split("/")[1]
    if not folder.exists():
        model_class.from_pretrained(name, export=True).save_pretrained(folder)
    return model_class.from_pretrained(folder)


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    files = {"file_name": "onnx/model.onnx"}
    model = SentenceTransformer("Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs=files)
    return model.encode(SENTENCES)


def optimum_classification():
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    inputs = AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    return exported(ORTModelForSequenceClassification, name)(**inputs).logits


def optimum_generation():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name = "distilbert/distilgpt2"
    inputs = AutoTokenizer.from_pretrained(name)(SENTENCES[1], return_tensors="pt")
    model, tokens = exported(ORTModelForCausalLM, name), []
    for model.use_io_binding in (False, True):
        tokens.append(model.generate(**inputs, max_new_tokens=16, do_sample=False))
    return np.concatenate(tokens)


def faster_whisper():
    from faster_whisper.vad import get_vad_model

    seconds = np.arange(64 * 512, dtype=np.float32) / 16_000
    hum = sum(np.sin(2 * np.pi * 140 * it * seconds) / it for it in range(1, 20))
    return get_vad_model()(0.2 * hum * np.sin(9 * seconds) ** 2)


def magika():
    from magika import Magika

    found = Magika().identify_bytes(Path(np.__file__).read_bytes())
    return [found.score, found.output.label == "python"]


def rapidocr():
    from PIL import Image, ImageDraw
    from rapidocr_onnxruntime import RapidOCR

    image = Image.new("RGB", (480, 120), "white")
    ImageDraw.Draw(image).text((20, 30), "Harbour 2048", "black", font_size=48)
    lines, _ = RapidOCR()(np.array(image))
    return [number for _, text, score in lines for number in (*text.encode(), score)]


if __name__ == "__main__":
    import onnxruntime

    action, file = sys.argv[1:]
    assert (onnxruntime.__name__ == "bayplan") == (action == "compare"), "the wrong engine"
    uses = (sentence_transformers, optimum_classification, optimum_generation)
    results = {use.__name__: use() for use in (*uses, faster_whisper, magika, rapidocr)}
    if action == "save":
        np.savez(file, **results)
    for name, expected in np.load(file).items():
        np.testing.assert_allclose(results[name], expected, rtol=0, atol=1e-4, err_msg=name)
        print(f"{name} agrees")
