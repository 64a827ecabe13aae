"""Reduces a new finding to a model, a script and a report; runs the script."""

from collections.abc import Callable, Sequence
import dataclasses
import pathlib
import time

from mujoco_parity import errors
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.hunt import incidents
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator.recipes import Recipe
from mujoco_parity.commands.hunt.state import Entry
from mujoco_parity.commands.hunt.state import Status
from mujoco_parity.engines import registry

_SUFFIXES = '.xml', '.py', '.md'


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

  def reduce(self, seed: int, budget: float) -> tasks.Reduced:
    """Writes the files, if a smaller model or saved state shows the finding."""
    entry = self.entry
    try:
      if self.entry.is_incident:
        recipe = Recipe(seed, entry.models[0], tuple(entry.features))
        return self._reduce_incident(recipe, time.monotonic() + budget)
      return self.worker.call(
        tasks.reduce,
        *(self.target, entry.models[0], entry.signature, entry.key.name),
        budget,
        is_over=self.is_over,
        extra_seconds=budget,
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
    return tasks.Reduced(None, reason=why)

  def _reduce_incident(self, recipe: Recipe, deadline: float) -> tasks.Reduced:
    """Reduces by leaving features out, since a crash would end a search."""
    key, original = self.entry.key, self.target.original(recipe.number)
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
      entry = self.entry
      return tasks.Reduced(
        tasks.Sighting(key, entry.signature, None, entry.finding)
      )
    if not shows(recipe.features):
      return tasks.Reduced(None, reason='it did not show a second time')
    needs = incidents.fewest(recipe.features, shows)
    found = seen[-1]._replace(finding=seen[-1].finding | {'needs': needs})
    return tasks.Reduced(found, finished=time.monotonic() <= deadline)

  def confirm(self) -> tuple[Status, str]:
    """Runs the script in a new process, which has run nothing of ours."""
    if not registry.script(self.target.backend):
      return Status.NO_SCRIPT, ''
    self.worker.close()
    try:
      arguments = self.target, self.entry.key.name
      code = self.worker.call(
        tasks.run_script, *arguments, is_over=self.is_over
      )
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

  def _files(self) -> list[pathlib.Path]:
    name = self.entry.key.name
    return [self.target.folder / f'{name}{suffix}' for suffix in _SUFFIXES]

  def has_files(self) -> bool:
    return self._files()[0].exists()

  def remove_files(self) -> None:
    for path in self._files():
      path.unlink(missing_ok=True)
