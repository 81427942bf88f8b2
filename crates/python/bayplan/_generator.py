"""Generating text with a language model, from prompts or in a chat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypedDict

import numpy as np

from . import _native
from ._arguments import PathLike, count, listed, path, refusal
from ._arrays import Array
from ._errors import ArgumentError

if TYPE_CHECKING:
    from typing_extensions import Unpack

Prompt = str | Sequence[int] | Array
Messages = Sequence[Mapping[str, str]]


class Settings(TypedDict, total=False):
    """The keywords of every call that generates. `Generator` describes them."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool
    language: str | None


@dataclass(frozen=True)
class Completion:
    """The answer to one prompt."""

    text: str
    tokens: list[int]
    """The new tokens, with the end token if one came."""
    end: str | None
    """`"end_token"`, `"stop"`, `"length"` or `"context_full"`, or `None` if it was broken off."""
    prompt_tokens: int
    reused_tokens: int
    """How many of the prompt's tokens were in the cache from a chat's earlier turns."""


class Generator:
    """A compiled language model with its tokenizer. Any number of threads can call it at once.

    A prompt is a text, a list of tokens, or an array of features for a model such as Whisper. The
    calls that generate take these keywords:

    - `max_tokens`: 256 by default, and `None` for no limit.
    - `temperature`, `top_k`, `top_p`, `min_p`: with none of them, the likeliest token is taken.
    - `repetition_penalty`, and a `seed` that makes the draws repeat.
    - `stop`: a text, or several, before which an answer ends.
    - `ignore_eos`: goes on past the model's end tokens.
    - `language`: what Whisper hears, such as `"de"`. By default it detects that.

    Args:
        model: An `.onnx` file, a folder, or `"hf:OWNER/REPO[/PATH]"`.
        target: `"cpu"`, `"gpu"` or `"gpu:ADAPTER"`.
        threads: How many work on one run. The default is one for each core.
        memory_limit: For the weights, the cache and one run, in bytes or as in `"256MiB"`.
        cache: A folder for packed weights, as in `compile`.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        target: str = "cpu",
        threads: int | None = None,
        memory_limit: int | str | None = None,
        cache: PathLike | None = None,
    ) -> None:
        options = {
            "target": target,
            "threads": threads,
            "memory_limit": memory_limit,
            "cache": cache,
        }
        self._native = _native.Generator(path("the model", model), options)

    @property
    def path(self) -> Path:
        """The decoder's file."""
        return self._native.path()

    @property
    def other_variants(self) -> list[str]:
        """The models that were not taken, in the folder or the repository that was named."""
        return self._native.other_variants()

    @property
    def context_len(self) -> int | None:
        """The most tokens that the model can read, if its files say so."""
        return self._native.context_len()

    def generate(self, prompt: Prompt, **settings: "Unpack[Settings]") -> Completion:
        """Answers a prompt, which is taken as it is, with no chat template."""
        return self.generate_batch([prompt], **settings)[0]

    def generate_batch(
        self, prompts: Sequence[Prompt], **settings: "Unpack[Settings]"
    ) -> list[Completion]:
        """Answers several prompts as one batch."""
        given = [_prompt(it) for it in listed("the prompts", prompts)]
        return _finish(self._native.start(given, settings))

    def stream(self, prompt: Prompt, **settings: "Unpack[Settings]") -> Iterator[str]:
        """The text of the answer as it is made, in whole characters."""
        return _pieces(self._native.start([_prompt(prompt)], settings))

    def chat(self, system: str | None = None) -> "Chat":
        """A new conversation, which `system` may open."""
        chat = Chat(self._native.chat())
        chat.messages = [] if system is None else [{"role": "system", "content": system}]
        return chat

    def encode(self, text: str) -> list[int]:
        """The tokens of a prompt, with any that the tokenizer adds at its ends."""
        return self._native.encode(_text("the prompt", text))

    def encode_chat(self, messages: Messages) -> list[int]:
        """The tokens that have the model answer `messages`, by its chat template."""
        return self._native.encode_chat(_pairs(messages))

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of `tokens`, without the special ones."""
        return self._native.decode([count("a token", it) for it in listed("the tokens", tokens)])

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a generator cannot be pickled: make one in each process")


class Chat:
    """A conversation that keeps its cache between turns, from `Generator.chat`.

    One thread may use it at a time. An answer has no limit on its tokens unless you set one.
    """

    def __init__(self, native: _native.Answers) -> None:
        self._native, self._turn = native, 0

    @property
    def messages(self) -> list[dict[str, str]]:
        """A copy of each `role` and `content` so far. Assign to it to edit the conversation."""
        return [{"role": role, "content": content} for role, content in self._native.messages()]

    @messages.setter
    def messages(self, messages: Messages) -> None:
        self._native.set_messages(_pairs(messages))

    def send(self, text: str, **settings: "Unpack[Settings]") -> Completion:
        """Adds a message from the user, and returns the answer."""
        self.stream(text, **settings)
        return _finish(self._native)[0]

    def stream(self, text: str, **settings: "Unpack[Settings]") -> Iterator[str]:
        """The same, as the answer is made. One that you break off counts as far as it got."""
        self._native.send(_text("a message", text), {"max_tokens": None, **settings})
        self._turn += 1
        return self._stream(self._turn)

    def _stream(self, turn: int) -> Iterator[str]:
        pieces = _pieces(self._native)
        while turn == self._turn and (text := next(pieces, None)) is not None:
            yield text


def _pieces(answers: _native.Answers) -> Iterator[str]:
    # Python sees Ctrl-C between two steps.
    while (text := answers.step()) is not None:
        if text:
            yield text


def _finish(answers: _native.Answers) -> list[Completion]:
    for _ in _pieces(answers):
        pass
    return [Completion(*fields) for fields in answers.completions()]


def _prompt(prompt: Prompt) -> str | list[int] | Array:
    if isinstance(prompt, str):
        return prompt
    array = np.asarray(prompt)
    if array.dtype.kind == "f" and array.ndim > 1:
        return array.astype(np.float32, copy=False)
    # A tokenizer of transformers gives a batch of one.
    array = array[0] if array.ndim == 2 and len(array) == 1 else array
    if array.ndim > 1:
        raise ArgumentError(f"a prompt must be one row of tokens, and has the shape {array.shape}")
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise refusal("a prompt", "a text, a list of tokens or an array of features", prompt)
    return [int(token) for token in array]


def _text(what: str, text: object) -> str:
    if not isinstance(text, str):
        raise refusal(what, "a text", text)
    return text


def _pairs(messages: Messages) -> list[tuple[str, str]]:
    pairs = []
    for message in listed("the messages", messages):
        if not isinstance(message, Mapping) or set(message) != {"role", "content"}:
            raise ArgumentError(f"a message must have a `role` and a `content`, and is {message!r}")
        pairs.append((_text("a role", message["role"]), _text("a content", message["content"])))
    return pairs
