"""Reads the known faults from the TOML files beside this module.

There is a file for each engine. docs/faults.md is made from them, and says how
to add an entry.
"""

from collections.abc import Mapping, Sequence
import dataclasses
import functools
import pathlib
import tomllib
from typing import Any

from mujoco_parity.core import results
from mujoco_parity.engines import installs

FORMAT = 1
MUJOCO = 'mujoco'  # stands for the backend in the faults of MuJoCo itself


@dataclasses.dataclass(frozen=True)
class Engine:
  """The head of a file.

  Attributes:
    title: what the engine is called.
    backends: those that run its code; none for MuJoCo. The scripts are for the
      first.
    options: the backend's own options in the scripts.
  """

  title: str
  backends: Sequence[str]
  options: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Script:
  """How a script shows a fault in the first keyframe of the entry's model.

  Attributes:
    read: the array of mjData in which the engines differ. With `compare`, any
      words that say what is compared.
    summary: the function of NumPy that is applied to it, such as `min`.
    call: the function of both engines after which it is read.
    compare: in place of that call, the body of a function of `mjm` that returns
      MuJoCo's numbers and the backend's, or the right ones and MuJoCo's.
    raises: the name of the exception, if that is the symptom.
    tolerance: the largest difference that is none, as a share of the largest of
      MuJoCo's numbers, or of 1 if that is more.
  """

  read: str
  summary: str = 'ravel'
  call: str = 'forward'
  compare: str | None = None
  raises: str | None = None
  tolerance: float = 1e-4


@dataclasses.dataclass(frozen=True)
class Test:
  """How `check` tells that a finding is this fault. See recognition.py.

  Attributes:
    when: an expression in the model `m`, true if the model can have the fault.
    fields: the fields in which it shows; a stage stands for all of its own.
    edit: statements that change `m` so that MuJoCo has the fault too.
    patch: or statements that turn MuJoCo's results `d` into the backend's.
    cure: or statements that keep the backend's `m` alone clear of the fault.
    rule: or the name in rules.py of a test that its answer is a valid one.
    error: or a pattern for the exception, its place and its message.
  """

  when: str
  fields: Sequence[str] = ()
  edit: str | None = None
  patch: str | None = None
  cure: str | None = None
  rule: str | None = None
  error: str | None = None


@dataclasses.dataclass(frozen=True)
class Fault:
  """One way in which an engine departs from MuJoCo, which one change removes.

  Attributes:
    engine: whose file it is in.
    id: unique in that file. With a `test`, it is the id of the cause.
    symptom: a sentence that says what a user sees.
    mechanism: sentences that say why.
    source: the function at fault, as module.function.
    remedy: sentences that give a way around it.
    model: the smallest MJCF that shows it, with the state as its keyframe.
    script: what shows it.
    shown: the releases on which the script was run and showed it.
    absent: those on which it ran and did not.
    wrong: `backend`, `reference` or `neither`.
    test: what names it in a check.
    cause: or the id of the catalogue's cause that has a test for it.
    mended: the release that mends it, where that was read and not run.
    documented: where upstream describes it, if it does.
    upstream: the addresses of threads about it.
  """

  engine: Engine
  id: str
  symptom: str
  mechanism: str
  source: str
  remedy: str
  model: str
  script: Script
  shown: Sequence[str]
  absent: Sequence[str] = ()
  wrong: str = results.BACKEND
  test: Test | None = None
  cause: str | None = None
  mended: str | None = None
  documented: str | None = None
  upstream: Sequence[str] = ()

  @property
  def backend(self) -> str:
    return next(iter(self.engine.backends), MUJOCO)

  @property
  def name(self) -> str:
    """Unique among all engines' faults, and the stem of its script's file."""
    return f'{self.backend}_{self.id}'

  @property
  def counts(self) -> bool:
    """Whether an engine is wrong, and upstream does not say so."""
    return self.wrong != results.NEITHER and not self.documented

  @property
  def labels(self) -> tuple[str, str]:
    """Whose numbers the script compares."""
    return 'MuJoCo' if self.engine.backends else 'expected', self.engine.title

  @property
  def cause_id(self) -> str | None:
    """The cause that a check gives it, if any does."""
    return self.id if self.test else self.cause

  @property
  def releases(self) -> dict[installs.Version, bool]:
    """Whether each release that we know of has it, the oldest first."""
    without = [*self.absent, *filter(None, [self.mended])]
    known = dict.fromkeys(without, False) | dict.fromkeys(self.shown, True)
    return dict(sorted((installs.numbers(k), v) for k, v in known.items()))


def _fault(engine: Engine, table: dict[str, Any]) -> Fault:
  for key in table.keys() & {'symptom', 'mechanism', 'remedy', 'documented'}:
    table[key] = ' '.join(table[key].split())
  table['script'] = Script(**table['script'])
  if 'test' in table:
    table['test'] = Test(**table['test'])
  return Fault(engine, **table)


def parse(text: str) -> list[Fault]:
  """Returns the faults in the text of one file."""
  content = tomllib.loads(text)
  if (found := content.get('format')) != FORMAT:
    raise ValueError(f'a file of faults has format {found}, not {FORMAT}')
  engine = Engine(**content['engine'])
  return [_fault(engine, table) for table in content['fault']]


@functools.cache
def everything() -> tuple[Fault, ...]:
  paths = sorted(pathlib.Path(__file__).parent.glob('*.toml'))
  return tuple(
    fault for path in paths for fault in parse(path.read_text('utf-8'))
  )


def of(backend: str) -> list[Fault]:
  """Returns the faults of the engine that a backend runs."""
  return [each for each in everything() if backend in each.engine.backends]


def named(backend: str, cause: results.Cause | None) -> Fault | None:
  """Returns the fault whose own test gave a finding its cause."""
  own = {each.id: each for each in of(backend) if each.test}
  return own.get(cause.id) if cause else None
