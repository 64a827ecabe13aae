"""Runs benchmarks/programs.py in new processes, and measures from outside."""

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

# by variable: the folder within our cache, and the files that it compiles into
_CACHES = {
  'WARP_CACHE_PATH': ('warp', ('wp_*.ptx', 'wp_*.cubin', 'wp_*.o')),
  'JAX_COMPILATION_CACHE_DIR': ('jax', ('*-cache',)),
}
# JAX also compiles many programs of one operation, each in milliseconds
_LEAST_PROGRAM_BYTES = 50_000


class FailedError(Exception):
  """A program ended without its answer."""


@dataclasses.dataclass(frozen=True)
class Run:
  """One process. Times are seconds from its start.

  Attributes:
    lines: what it printed.
    first: when it printed the first of them.
    end: when it ended.
    memory: the bytes of its peak on the host.
    compiled: the Warp modules and the JAX programs that it added to the cache.
  """

  lines: Sequence[str]
  first: float
  end: float
  memory: int
  compiled: tuple[int, int]

  def figures(self) -> dict[str, Any]:
    return json.loads(self.lines[-1])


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
      for variable, (folder, _) in _CACHES.items()
    }
  )

  @contextlib.contextmanager
  def without_cache(self) -> Iterator['Runner']:
    with tempfile.TemporaryDirectory() as root:
      names = (*_CACHES, 'CUDA_CACHE_PATH')
      empty = {name: os.path.join(root, name) for name in names}
      yield dataclasses.replace(self, caches=empty)

  def warm(self, *arguments: str) -> Run:
    """Runs a program, and again if it had to compile."""
    first = self.run(*arguments)
    return self.run(*arguments) if any(first.compiled) else first

  def run(self, *arguments: str) -> Run:
    """Runs a program once; raises FailedError if it crashes."""
    roots = [
      pathlib.Path(f).parents[1] for f in (__file__, mujoco_parity.__file__)
    ]
    paths = [*map(str, roots), *([] if self.python else sys.path)]
    command = [self.python or sys.executable, '-m', 'benchmarks.programs']
    before, start = self._compiled(), time.perf_counter()
    with tempfile.TemporaryFile('w+') as log:
      process = subprocess.Popen(
        [*command, *arguments, *self.flags],
        env={**os.environ, **self.caches, 'PYTHONPATH': os.pathsep.join(paths)},
        stdout=subprocess.PIPE,
        stderr=None if '--phases' in self.flags else log,
        text=True,
      )
      assert process.stdout is not None
      with process.stdout as printed:
        lines = [printed.readline()]
        first = time.perf_counter() - start
        lines += printed
      _, status, usage = os.wait4(process.pid, 0)
      end = time.perf_counter() - start
      process.returncode = os.waitstatus_to_exitcode(status)
      verdicts = (0, 1, 3) if arguments[0] == 'check' and lines[0] else (0,)
      if process.returncode not in verdicts:
        log.seek(0)
        said = log.read().strip().rpartition('\n')[2]
        raise FailedError(f'{arguments[0]} gave {process.returncode}: {said}')
    modules, programs = (
      len(now - old) for now, old in zip(self._compiled(), before, strict=True)
    )
    return Run(lines, first, end, 1024 * usage.ru_maxrss, (modules, programs))

  def _compiled(self) -> list[set[pathlib.Path]]:
    return [
      {
        path
        for pattern in patterns
        for path in pathlib.Path(self.caches[variable]).rglob(pattern)
        if folder == 'warp' or path.stat().st_size >= _LEAST_PROGRAM_BYTES
      }
      for variable, (folder, patterns) in _CACHES.items()
    ]
