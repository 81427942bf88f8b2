"""Compares decoding and wave_sim, which memory bounds, with the bandwidth of a copy."""

import json
from pathlib import Path

import numpy as np
import torch

from gpu_decoder import COUNTS_FILE
from gpu_networks import median_ms
from gpu_session import CheckError, Session

COPIES = 20
# The CPU decodes this many tokens too, for comparison.
CHECKED_TOKENS = 8


def grid_side(session: Session) -> int:
    return 256 if session.is_small else 16_384


def copy_rate(session: Session, device: str) -> float:
    """The bytes that PyTorch reads and writes in a second."""
    source = torch.rand(grid_side(session), grid_side(session), device=device)
    target = torch.empty_like(source)
    each_ms = median_ms(lambda: [target.copy_(source) for _ in range(COPIES)], 0, device) / COPIES
    return float(2e3 * source.nbytes / each_ms)


def wave_rate(session: Session) -> tuple[float, int]:
    """The steps in a second, and the bytes of one: it reads two grids of f32 and writes one."""
    side, (few, many) = grid_side(session), (100, 1100)
    command = ["wave_sim", f"--gpu={session.adapter}", f"--size={side}", "--steps"]
    # The driver keeps the first run's shaders, and the difference leaves out allocating.
    _, short, long = (session.json_of(*command, str(it))["seconds"] for it in (1, few, many))
    return (many - few) / (long - short), 12 * side**2


def decoding_rate(session: Session, folder: Path) -> tuple[float, int, str]:
    """The tokens in a second, the bytes of weights that each reads, and a note on the model."""
    counts = json.loads((folder / COUNTS_FILE).read_text())
    np.save(folder / "ids.npy", np.arange(1, 17))
    command = ["generate", folder, "--ids", folder / "ids.npy", "--ignore-eos", "--tokens"]
    tokens = 16 if session.is_small else 256
    on_gpu = session.json_of("bayplan", *command, tokens, f"--target=gpu:{session.adapter}")
    on_cpu = session.json_of("bayplan", *command, CHECKED_TOKENS)["tokens"]
    # Seeded weights give close scores, so a later token may differ by rounding alone.
    same = next((at for at, it in enumerate(on_cpu) if it != on_gpu["tokens"][at]), len(on_cpu))
    if same == 0:
        raise CheckError(f"the GPU gave {on_gpu['tokens'][:CHECKED_TOKENS]}, and the CPU {on_cpu}")
    note = (
        f"{counts['parameters'] / 1e6:.1f}M weights, {same} of {len(on_cpu)} tokens as on the CPU"
    )
    return on_gpu["tokens_per_s"], counts["bytes_per_token"], note
