"""What `reduce` finds, and its document."""

from collections.abc import Iterator, Mapping
import dataclasses
import enum

from mujoco_parity.commands.reduce.culprit import Culprit
from mujoco_parity.commands.reduce.culprit import Source
from mujoco_parity.commands.reduce.triggers import Trial
from mujoco_parity.core import results
from mujoco_parity.engines import registry
from mujoco_parity.report import checks
from mujoco_parity.report import coverage
from mujoco_parity.report import document
from mujoco_parity.report import findings
from mujoco_parity.report import words
from mujoco_parity.report.document import Block
from mujoco_parity.report.document import Document
from mujoco_parity.report.document import Labelled
from mujoco_parity.report.document import Paste
from mujoco_parity.report.document import Section
from mujoco_parity.report.document import Verbose


class Stopped(enum.StrEnum):
  """Why the search ended."""

  RUNNING = 'running'  # it has not
  FINISHED = 'finished'
  BUDGET = 'budget'
  INTERRUPTED = 'interrupted'


@dataclasses.dataclass(frozen=True)
class Figures:
  """Figures about a search, and about what it wrote.

  Attributes:
    stopped: why the search ended.
    seconds: since the command began.
    trials: how many models were judged.
    before: how many elements of each kind the user's model has.
    after: how many the reduced model has.
    files: the paths that were written.
    command: the check that shows the finding, from the files' folder.
    beyond_keyframe: the parts of the state that are kept as custom numerics.
    script_exit: the script's exit code, if it was run.
    world: the world of the user's batch that the model was made from, or None.
    steps: how many are taken from the keyframe; more than 1 for a rollout.
    culprit: where to look for the fault; None if the search was cut short.
  """

  stopped: Stopped
  seconds: float
  trials: int
  before: Mapping[str, int]
  after: Mapping[str, int]
  files: list[str]
  command: str
  beyond_keyframe: list[str]
  script_exit: int | None
  world: int | None
  steps: int = 1
  culprit: Culprit | None = None


@dataclasses.dataclass(frozen=True)
class Reduction:
  """What `reduce` found.

  If `figures` is None, nothing was reduced, and `result` is the original
  model's.
  """

  result: results.Result  # of the reduced model, with the kept finding first
  figures: Figures | None = None
  source: Source | None = None  # where that finding begins, if elsewhere
  trial: Trial | None = None  # for further experiments on that finding

  @property
  def interrupted(self) -> bool:
    return bool(self.figures and self.figures.stopped == Stopped.INTERRUPTED)

  def published(self) -> results.Result:
    """Returns the result of the report."""
    if self.figures is None:
      return self.result
    extra = {'reduction': dataclasses.asdict(self.figures)}
    return dataclasses.replace(self.result, extra=extra)


_QUESTION = 'Reduce: what is the smallest model that shows the difference?'
_MOST_KERNELS = 6
_PLURALS = {'body': 'bodies', 'equality': 'equalities', 'mesh': 'meshes'}
_STOPPED = {
  Stopped.RUNNING: 'the search had not ended',
  Stopped.BUDGET: (
    'the budget ran out; a larger --budget may find a smaller model'
  ),
  Stopped.INTERRUPTED: (
    'the search was interrupted; this is the best model so far'
  ),
}


def counted(sizes: Mapping[str, int]) -> str:
  """Returns sizes as words, such as "1 body, 2 geoms"."""
  return ', '.join(
    f'{count} {kind if count == 1 else _PLURALS.get(kind, kind + "s")}'
    for kind, count in sizes.items()
    if count
  )


def notes(result: results.Result, figures: Figures) -> Iterator[str]:
  yield from result.notes
  if figures.stopped in _STOPPED:
    yield _STOPPED[figures.stopped]
  if parts := figures.beyond_keyframe:
    yield (
      f'the finding needs {" and ".join(parts)}, which a keyframe cannot hold: '
      'the script and check take it from the custom numerics'
    )
  if not registry.script(result.backend):
    yield f'there is no script for {result.backend}'
  if figures.script_exit == 0:
    yield 'the script, which runs each engine whole, does not show the finding'


def section(finding: results.Finding) -> Section:
  """Describes the finding of a reduced model, which is in no batch."""
  alone = findings.section(dataclasses.replace(finding, world=None))
  return alone._replace(finding=finding)


def pointers(culprit: Culprit | None) -> Iterator[Labelled]:
  """Yields a finding's triggers, and the functions that they point to."""
  if culprit and culprit.triggers:
    yield Labelled('triggers', '; '.join(culprit.triggers))
  if culprit and culprit.written_by:
    yield Labelled('last written by', culprit.written_by)
  if culprit and culprit.triggered:
    listed = words.some(culprit.triggered, '; ', most=_MOST_KERNELS)
    yield Labelled('run only with the triggers', listed)


def describe(reduction: Reduction) -> Document:
  """Returns what was kept and written, or why nothing was."""
  result, figures = reduction.result, reduction.figures
  if figures is None:
    why = {
      results.MATCH: 'There is nothing to reduce, since there is no finding',
      results.INCONCLUSIVE: 'There is nothing to reduce: it is inconclusive',
      results.DIFFERS: 'It was not reduced: no saved state shows the finding',
    }[result.verdict]
    usual = checks.of(result)
    blocks = [f'{why}; no model was written.', *usual.blocks]
    return dataclasses.replace(usual, blocks=blocks, question=_QUESTION)
  return checks.headed(result, _QUESTION, _blocks(result, figures))


def _blocks(result: results.Result, figures: Figures) -> Iterator[Block]:
  kept, *others = result.findings
  yield f'The reduced model has {counted(figures.after)}.'
  yield f'The original has {counted(figures.before)}.'
  yield f'The search took {figures.trials} trials and {figures.seconds:.0f} s.'
  yield section(kept)
  yield from pointers(figures.culprit)
  yield Verbose([section(each) for each in others])
  yield from map(checks.labelled, notes(result, figures))
  yield Paste(
    f'The command wrote {", ".join(figures.files)}. To see the difference, '
    'run this in that folder:',
    [figures.command],
  )
  yield document.Replay(result)
  if result.stages:
    yield Verbose([coverage.section(result)])
