"""Reduces a new finding to a model, a script and a report; runs the script."""

from collections.abc import Callable, Sequence
import dataclasses
import pathlib
import time

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.hunt import incidents
from mujoco_parity.commands.hunt import merging
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator.recipes import Recipe
from mujoco_parity.commands.hunt.state import Entry
from mujoco_parity.commands.hunt.state import Status
from mujoco_parity.commands.reduce.culprit import Culprit
from mujoco_parity.engines import registry

SUFFIXES = '.xml', '.py', '.md'


@dataclasses.dataclass
class Follower:
  """Works on one finding, in one worker.

  Attributes:
    worker: runs all that calls an engine.
    target: the backend and the folder.
    entry: the finding, which is only read.
    is_over: says when to give up.
    bugs: the tracebacks of our own code, if it raised.
  """

  worker: worker_lib.Worker
  target: tasks.Target
  entry: Entry
  is_over: Callable[[], bool]
  bugs: list[str] = dataclasses.field(default_factory=list)

  def follow(
    self, recipe: Recipe, faults: Sequence[merging.Key], budget: tasks.Budget
  ) -> tasks.Followed:
    """Finds which of some faults the finding is, or else writes its files."""
    entry = self.entry
    try:
      if self.entry.is_incident:
        return self._reduce_incident(recipe, budget)
      return self.worker.call(
        tasks.follow,
        *(self.target, recipe.number, entry.signature, entry.name),
        *(faults, budget),
        is_over=self.is_over,
        extra_seconds=budget.seconds,
      )
    except worker_lib.IncidentError as incident:
      why = f'a trial ended in a {incidents.sighting(incident).key.title}'
    except worker_lib.BugError as error:
      self.bugs.append(str(error))
      why = 'a bug in mujoco-parity'
    except errors.WriteError:
      raise
    except errors.InputError as error:  # such as a model that MJCF cannot state
      why = str(error)
    return tasks.Followed(reason=why)

  def _reduce_incident(
    self, recipe: Recipe, budget: tasks.Budget
  ) -> tasks.Followed:
    """Reduces by leaving features out, since a crash would end a search."""
    key, original = self.entry.key, self.target.original(recipe.number)
    deadline = time.monotonic() + budget.seconds
    trials = dataclasses.replace(self.target, stem='trial')
    seen: list[tasks.Sighting] = []

    def shows(features: Sequence[str]) -> bool:
      if seen and time.monotonic() > deadline:
        return False
      try:
        arguments = trials, recipe.having(features), key.stage
        self.worker.call(tasks.provoke, *arguments, is_over=self.is_over)
      except worker_lib.IncidentError as incident:
        model = trials.original(recipe.number)
        if (found := incidents.sighting(incident)).key == key:
          # MuJoCo itself failed while the model was generated.
          if not model.exists():
            return False
          seen.append(found)
          text = model.read_text()
          incidents.write(self.target, key, text, features, incident.details)
          return True
      finally:
        trials.discard(recipe.number)
      return False

    if key.stage == worker_lib.HANG and original.exists():
      # it has hung twice, and each trial would take as long again
      details = f'It was stopped in {self.entry.finding["element"]}.'
      text = original.read_text()
      incidents.write(self.target, key, text, recipe.features, details)
      same = tasks.Sighting(key, self.entry.signature, None, self.entry.finding)
      return tasks.Followed(sighting=same, culprit=Culprit())
    if not shows(recipe.features):
      return tasks.Followed(reason='it did not show a second time')
    needs = incidents.fewest(recipe.features, shows)
    found = seen[-1]._replace(finding=seen[-1].finding | {'needs': needs})
    is_done = budget.is_whole or time.monotonic() <= deadline
    return tasks.Followed(None, found, Culprit() if is_done else None)

  def confirm(self, fresh: worker_lib.Worker) -> tuple[Status, str]:
    """Runs the script in a worker that has run nothing of ours."""
    if not registry.script(self.target.backend):
      return Status.NO_SCRIPT, ''
    try:
      arguments = self.target, self.entry.name
      code = fresh.call(tasks.run_script, *arguments, is_over=self.is_over)
    except worker_lib.IncidentError as incident:
      if incident.kind == self.entry.key.stage:
        return Status.CONFIRMED, ''
      return Status.UNCONFIRMED, f'its script ended in a {incident.kind}'
    except worker_lib.BugError as error:
      last = str(error).strip().splitlines()[-1]
      if self.entry.is_incident and f'{self.entry.key.field}:' in str(error):
        return Status.CONFIRMED, ''
      return Status.UNCONFIRMED, f'its script raised {last}'
    if code == 1 and not self.entry.is_incident:
      return Status.CONFIRMED, ''
    return Status.UNCONFIRMED, 'its script does not show it'


def _files(target: tasks.Target, name: str) -> list[pathlib.Path]:
  paths = (target.folder / f'{name}{suffix}' for suffix in SUFFIXES)
  return [path for path in paths if path.exists()]


def remove_files(target: tasks.Target, name: str) -> None:
  for path in _files(target, name):
    path.unlink()


def rename_files(target: tasks.Target, old: str, new: str) -> None:
  """Renames a finding's files, which mention one another."""
  for path in _files(target, old) if old != new else ():
    text = path.read_text('utf-8')
    if path.suffix != '.xml':
      text = text.replace(old, new)
    files.write_text(path.with_stem(new), text)
    path.unlink()
