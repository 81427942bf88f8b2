"""Published clients, as their makers built them, on both libraries. `.ci/clients` installs them."""

import json
import os
import re
import subprocess
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

HERE = Path(__file__).parent
INSTALLED = HERE.parents[3] / "target/clients"
SHERPA = INSTALLED / "python/bin"


@pytest.fixture
def on_both(library, model_folder):
    """What a command prints with the library that it came with, and then with ours before that."""

    def run(*command, after=lambda done: done.stdout):
        for variables in {}, {"LD_PRELOAD": str(library)}:
            variables |= {"NODE_PATH": str(INSTALLED / "node_modules"), "LD_DEBUG": "bindings"}
            variables["LD_DEBUG_OUTPUT"] = str(model_folder / "bindings")
            done = subprocess.run(
                command,
                cwd=model_folder,
                env=os.environ | variables,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
            logs = [*model_folder.glob("bindings.*")]
            bound = re.findall(r" to (\S+) .*`OrtGetApiBase'", "".join(map(Path.read_text, logs)))
            assert (set(bound) == {str(library)}) == ("LD_PRELOAD" in variables)
            for log in logs:
                log.unlink()
            yield after(done)

    return run


def test_the_ort_crate(library, real_library, model_folder):
    expected, found = (
        subprocess.check_output(
            INSTALLED / "debug/ort-client",
            cwd=model_folder,
            env=os.environ | {"ORT_DYLIB_PATH": str(it)},
            text=True,
        )
        for it in (real_library, library)
    )
    assert found == expected

    table = re.findall(r"^    (\w+) =>", (HERE.parents[1] / "src/table.rs").read_text(), re.M)
    positions, names = zip(*re.findall(r"entry (\d+) (\w+)", expected), strict=True)
    assert tuple(table[int(it)] for it in positions) == names


def test_onnxruntime_node(on_both):
    expected, found = on_both("node", HERE / "node.js")
    assert "naïve!" in expected
    assert found == expected


def test_sherpa_onnx_finds_speech(on_both, tmp_path):
    spoken, padded, kept = (tmp_path / f"{name}.wav" for name in ["spoken", "padded", "kept"])
    text = 'Every byte has its place. <break time="2s"/> Nothing is moved twice.'
    subprocess.run(["espeak-ng", "-m", "-w", spoken, text], check=True)
    subprocess.run(["sox", spoken, "-r", "16000", padded, "pad", "1", "1"], check=True)
    model = next(INSTALLED.glob("python/lib/*/site-packages/silero_vad/data/silero_vad.onnx"))
    expected, found = on_both(
        SHERPA / "sherpa-onnx-vad",
        f"--silero-vad-model={model}",
        padded,
        kept,
        after=lambda done: re.findall(r"[\d.]+ -- [\d.]+", done.stderr + done.stdout),
    )
    assert len(expected) == 2
    assert found == expected


def test_sherpa_onnx_speaks(on_both, tmp_path):
    voice = next(INSTALLED.glob("voice/**/*.onnx"))
    settings = json.loads(Path(f"{voice}.json").read_text())
    model = onnx.load(voice)
    properties = {"model_type": "vits", "comment": "piper", "language": "English", "voice": "en-us"}
    properties |= {"has_espeak": "1", "n_speakers": "1"}
    properties["sample_rate"] = str(settings["audio"]["sample_rate"])
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, tmp_path / "voice.onnx")
    tokens = (f"{token} {ids[0]}\n" for token, ids in settings["phoneme_id_map"].items())
    (tmp_path / "tokens.txt").write_text("".join(tokens))
    words = ["every", "byte", "has", "its", "place"]
    sounds = (subprocess.check_output(["espeak-ng", "-q", "--ipa", it], text=True) for it in words)
    lexicon = (f"{word} {' '.join(it.strip())}\n" for word, it in zip(words, sounds, strict=True))
    (tmp_path / "lexicon.txt").write_text("".join(lexicon))

    def samples(_):
        with wave.open(str(tmp_path / "said.wav")) as file:
            return np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(int)

    expected, found = on_both(
        SHERPA / "sherpa-onnx-offline-tts",
        f"--vits-model={tmp_path}/voice.onnx",
        f"--vits-tokens={tmp_path}/tokens.txt",
        f"--vits-lexicon={tmp_path}/lexicon.txt",
        "--vits-noise-scale=0",
        "--vits-noise-scale-w=0",
        f"--output-filename={tmp_path}/said.wav",
        " ".join(words),
        after=samples,
    )
    assert expected.max() > 5000
    print(f"{len(expected)} samples, which differ by at most {abs(found - expected).max()}")
    np.testing.assert_allclose(found, expected, atol=8)
