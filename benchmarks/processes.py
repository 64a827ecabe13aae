"""Runs benchmarks/programs.py in new processes, and times them from outside."""

from collections.abc import Iterator, Mapping, Sequence
import contextlib
import dataclasses
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from typing import Any

import mujoco_parity
from mujoco_parity import files
from mujoco_parity import progress

_WARP, _JAX = 'WARP_CACHE_PATH', 'JAX_COMPILATION_CACHE_DIR'
# JAX also compiles many programs of a few operations, each in milliseconds
_LEAST_PROGRAM_BYTES = 200_000


class FailedError(Exception):
  """A program ended without its answer."""


@dataclasses.dataclass(frozen=True)
class Run:
  """One process. Times are seconds from its start.

  Attributes:
    lines: what it printed.
    first: when it printed the first of them.
    end: when it ended.
    figures: what it measured itself; see programs.py. Empty if it was stopped.
    compiled: whether the caches grew while it ran.
    programs: how many large programs JAX's cache gained.
  """

  lines: Sequence[str]
  first: float
  end: float
  figures: Mapping[str, Any]
  compiled: bool
  programs: int


@dataclasses.dataclass(frozen=True)
class Runner:
  """How to start a program.

  Attributes:
    python: the interpreter of another environment, if not this one.
    flags: of every program.
    caches: the folders of compiled code, by their variables.
  """

  python: str | None
  flags: Sequence[str]
  caches: Mapping[str, str] = dataclasses.field(
    default_factory=lambda: {
      variable: os.environ.get(variable) or files.cache_folder(folder)
      for variable, folder in ((_WARP, 'warp'), (_JAX, 'jax'))
    }
  )

  @contextlib.contextmanager
  def without_cache(self) -> Iterator['Runner']:
    with tempfile.TemporaryDirectory() as root:
      names = _WARP, _JAX, 'CUDA_CACHE_PATH'
      empty = {name: os.path.join(root, name) for name in names}
      yield dataclasses.replace(self, caches=empty)

  def warm(self, *arguments: str) -> Run:
    """Runs a program, and again if it had to compile."""
    first = self.run(*arguments)
    return self.run(*arguments) if first.compiled else first

  def run(self, *arguments: str, whole: bool = True) -> Run:
    """Runs a program to its end, or if not `whole`, to its first line.

    Raises:
      FailedError: if it crashes.
    """
    python = self.python or sys.executable
    before, start = self._cached(), time.perf_counter()
    with (
      tempfile.TemporaryFile('w+') as log,
      tempfile.NamedTemporaryFile('w+') as out,
      subprocess.Popen(
        [
          python,
          '-m',
          'benchmarks.programs',
          out.name,
          *arguments,
          *self.flags,
        ],
        env=self._environment(),
        stdout=subprocess.PIPE,
        stderr=None if '--phases' in self.flags else log,
        text=True,
      ) as process,
    ):
      assert process.stdout is not None
      lines = [process.stdout.readline()]
      first = time.perf_counter() - start
      if not whole:
        process.kill()
      lines += process.stdout
      code, end = process.wait(), time.perf_counter() - start
      figures = json.loads(out.read() or '{}')
      if not (figures if whole else lines[0]):
        log.seek(0)
        said = log.read().strip().rpartition('\n')[2]
        raise FailedError(f'{" ".join(arguments)} gave {code}: {said}')
    progress.say(f'{" ".join(arguments[:2])}: {first:.1f} s, then {end:.1f} s')
    new = self._cached() - before
    sizes = (
      path.stat().st_size for path in new if path.name.endswith('-cache')
    )
    programs = sum(size >= _LEAST_PROGRAM_BYTES for size in sizes)
    return Run(lines, first, end, figures, bool(new), programs)

  def _environment(self) -> dict[str, str]:
    roots = [
      str(pathlib.Path(file).parents[1])
      for file in (__file__, mujoco_parity.__file__)
    ]
    return {
      **os.environ,
      **self.caches,
      # as in our own cache
      'JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS': '0',
      'PYTHONPATH': os.pathsep.join(roots + ([] if self.python else sys.path)),
    }

  def _cached(self) -> set[pathlib.Path]:
    warp, jax = (pathlib.Path(self.caches[name]) for name in (_WARP, _JAX))
    return {*warp.glob('*/wp_*'), *jax.glob('*-cache')}
