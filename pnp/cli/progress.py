"""Progress on stderr: a bar on a terminal, and in a log a plain line now and then."""

import sys
import time
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

QUIET = 10  # seconds at least between two lines of a log, but for each stage's first and last


class Display:
    """Shows a run that writes `output`, and says what a Ctrl-C leaves."""

    def __init__(self, output: Path) -> None:
        self._output, self._stage, self._shown = output, "", 0.0
        self._bar, self._count = tqdm(disable=True), (0, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._bar.close()
        if kind is KeyboardInterrupt:
            print(f"Interrupted, so {self._output} was not written. The same command resumes the run.", file=sys.stderr)
            raise SystemExit(130)

    def advance(self, stage: str, done: int, total: int) -> None:
        self._count, begun = (done, total), stage != self._stage
        if begun:
            self._bar.close()
            self._stage, self._bar = stage, tqdm(None, stage, total, False, initial=done, unit="", disable=None)
        self._bar.update(done - self._bar.n)
        if begun or done == total:
            self._shown = -QUIET
        self._log("")

    def iteration(self, state: Any) -> None:
        detail = f"iteration {len(state.history)}, residual {state.history[-1].residual:.1e}"
        self._bar.set_postfix_str(detail)
        self._log(f"; {detail}")

    def _log(self, detail: str) -> None:
        if self._bar.disable and time.monotonic() - self._shown >= QUIET:
            print(f"{self._count[0]} of {self._count[1]} {self._stage}{detail}", file=sys.stderr, flush=True)
            self._shown = time.monotonic()
