"""One run on a card: its programs, its deadline, and the report that it fills."""

import json
import os
import subprocess
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class CheckError(Exception):
    """A program failed, or a result was wrong."""


class Job:
    """A program that runs beside others."""

    def __init__(
        self, command: Sequence[object], folder: Path | None = None, **variables: str
    ) -> None:
        self.files = [tempfile.TemporaryFile("w+", errors="replace") for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [str(part) for part in command],
            stdout=self.files[0],
            stderr=self.files[1],
            cwd=folder,
            env=os.environ | variables,
        )

    def output(self, seconds: float) -> str:
        """Waits for it. One that takes longer is killed."""
        try:
            status = self.process.wait(max(seconds, 0))
        except subprocess.TimeoutExpired:
            self.stop()
            raise TimeoutError from None
        for file in self.files:
            file.seek(0)
        output, errors = (file.read() for file in self.files)
        if status != 0:
            raise CheckError(f"status {status}\n{output[-3000:]}{errors[-3000:]}")
        return output

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass
class Table:
    columns: list[str]
    rows: list[list[str]] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [self.columns, ["---"] + ["---:"] * (len(self.columns) - 1), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@dataclass
class Session:
    programs: Path
    # Where models, inputs and the cache are kept meanwhile.
    scratch: Path
    report: Path
    # By `time.monotonic`.
    deadline: float
    is_small: bool
    # The length of one engine's turn.
    seconds: float
    # A position in `bayplan devices`.
    adapter: int = 0
    sections: dict[str, list[Table | str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def check_time(self) -> None:
        if self.seconds_left() <= 0:
            raise TimeoutError

    def json_of(self, program: str, *arguments: object, seconds: float | None = None) -> Any:  # noqa: ANN401
        return json.loads(self.run(program, *arguments, "--json", seconds=seconds))

    def run(self, program: str, *arguments: object, seconds: float | None = None) -> str:
        self.check_time()
        job = Job([self.programs / program, *arguments])
        return job.output(self.seconds_left() if seconds is None else seconds)

    def add(self, section: str, *parts: Table | str) -> None:
        self.sections.setdefault(section, []).extend(parts)

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """A step that fails costs only its own figures. The report is written after each."""
        start, outcome = time.monotonic(), "done"
        try:
            yield
        except TimeoutError:
            outcome = "out of time"
            self.problems.append(f"{title}: out of time.")
        except Exception as error:
            outcome = "FAILED"
            cause = str(error) if isinstance(error, CheckError) else traceback.format_exc()
            self.problems.append(f"{title}:\n\n```text\n{cause.strip()}\n```")
        print(f"{title}: {outcome} in {time.monotonic() - start:.0f} s", flush=True)
        self.write()

    def write(self) -> None:
        parts: list[Table | str] = ["# bayplan on a GPU"]
        for title, section in self.sections.items():
            parts += [f"## {title}", *section]
        parts += ["## Problems", *(self.problems or ["None."])]
        self.report.write_text("\n\n".join(map(str, parts)) + "\n")
