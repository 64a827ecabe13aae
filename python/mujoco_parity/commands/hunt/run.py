"""One hunt: hands models and findings to the workers, and saves each answer."""

from collections.abc import Iterator, Sequence
import concurrent.futures
import contextlib
import dataclasses
import fcntl
import math
import os
import pathlib
import threading
import time

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity import progress
from mujoco_parity.commands import worker as worker_lib
from mujoco_parity.commands.hunt import following
from mujoco_parity.commands.hunt import incidents
from mujoco_parity.commands.hunt import merging
from mujoco_parity.commands.hunt import result as result_lib
from mujoco_parity.commands.hunt import state as state_lib
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator.recipes import Recipe
from mujoco_parity.commands.hunt.state import Entry
from mujoco_parity.commands.hunt.state import Status
from mujoco_parity.core import threads
from mujoco_parity.engines import registry
from mujoco_parity.engines import table

GRACE = 60.0  # seconds past the budget in which to write findings' files

_PROGRESS_SECONDS = 30.0


@dataclasses.dataclass(frozen=True)
class Options:
  """The flags of `hunt`, which documents them."""

  budget: float = 3600
  seed: int = 0
  models: int | None = None
  shard: tuple[int, int] = (1, 1)
  workers: int | None = None
  patience: float = 900
  reduce_budget: float = 180
  known: Sequence[str] = ()

  def __post_init__(self) -> None:
    for name in ('budget', 'models', 'workers', 'patience', 'reduce_budget'):
      if (value := getattr(self, name)) is not None and not value > 0:
        raise errors.InputError(f'{name} must be more than 0, not {value}')
    if self.seed < 0:
      raise errors.InputError(f'seed must be 0 or more, not {self.seed}')
    if not 1 <= self.shard[0] <= self.shard[1]:
      raise errors.InputError('shard must be I/N, with I from 1 to N')


def hunt(
  target: tasks.Target, options: Options, reports: Sequence[str] = ()
) -> result_lib.Hunt:
  """Starts or resumes the hunt in a folder, and returns all that it has.

  Args:
    target: the backend and the folder.
    options: the other flags.
    reports: files that the caller will write afterwards.
  """
  deadline = time.monotonic() + options.budget
  if target.backend not in table.ROWS:
    raise errors.unknown('backend', target.backend, table.ROWS)
  registry.require(target.backend)
  inputs = [state_lib.file_of(each) for each in options.known]
  earlier = [state_lib.load(path) for path in inputs]
  with _own(target.folder):
    files.require_safe([target.folder / state_lib.FILE, *reports], inputs)
    run = _Run(target, options, _resumed(target, options), deadline)
    run.known = {k for each in earlier for e in each.entries for k in e.keys}
    interrupted = run.until_over()
  return result_lib.Hunt(target, run.state, interrupted)


@contextlib.contextmanager
def _own(folder: pathlib.Path) -> Iterator[None]:
  """Makes the folder, and keeps any other hunt out of it."""
  try:
    (folder / tasks.ORIGINALS).mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
  except OSError as error:
    message = f'cannot write in {folder}: {error.strerror}'
    raise errors.InputError(message) from error
  try:
    try:
      fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
      raise errors.InputError(f'another hunt is using {folder}') from None
    except OSError:
      pass  # a network file system may have no locks
    yield
  finally:
    os.close(descriptor)


def _resumed(target: tasks.Target, options: Options) -> state_lib.State:
  folder = target.folder
  settings = {
    '--seed': options.seed,
    '--backend': target.backend,
    '--device': target.device,
    '--shard': '{}/{}'.format(*options.shard),
    'generator': state_lib.generator_digest(),
    **registry.versions(),
  }
  if not (folder / state_lib.FILE).exists():
    if any((folder / tasks.ORIGINALS).iterdir()):
      raise errors.InputError(
        f'will not write in {folder / tasks.ORIGINALS}: it is not empty, and '
        f'{folder} has no {state_lib.FILE}'
      )
    return state_lib.State(settings)
  state = state_lib.load(folder / state_lib.FILE)
  # a hunt that has done nothing, as with a mistyped --device, can start again
  if not state.done:
    return state_lib.State(settings)
  for name, now in settings.items():
    if (then := state.settings.get(name)) != now:
      raise errors.InputError(
        f'the hunt in {folder} was made with {name} {then}, not {now}; '
        'give another --out'
      )
  return state


class _Run:
  """Has a thread for each worker; they share the state under one lock."""

  def __init__(
    self,
    target: tasks.Target,
    options: Options,
    state: state_lib.State,
    deadline: float,
  ) -> None:
    self.state = state
    self.known: set[merging.Key] = set()  # from earlier hunts
    self._target, self._options, self._deadline = target, options, deadline
    self._start = time.monotonic() - state.seconds
    self._lock, self._stop = threading.Lock(), threading.Event()
    self._families = self._own_families(set(state.done))
    self._queue = [e for e in state.entries if e.status == Status.PENDING]

  def _own_families(self, done: set[int]) -> Iterator[list[Recipe]]:
    """Yields what is left of the shard's families, up to --models."""
    (shard, shards), left = self._options.shard, self._options.models
    for index, family in enumerate(plan.families(self._options.seed)):
      if index % shards != shard - 1:
        continue
      if rest := [each for each in family[:left] if each.number not in done]:
        yield rest
      if left is not None and (left := left - len(family)) <= 0:
        return

  def until_over(self) -> bool:
    """Hunts; returns whether it was interrupted."""
    count = self._options.workers or threads.count()
    if self._options.models is not None:
      count = min(count, math.ceil(self._options.models / plan.FAMILY))
    self._save()
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
      try:
        share = max(threads.count() // count, 1)
        running = {pool.submit(self._work, share) for _ in range(count)}
        while running:
          ended, running = concurrent.futures.wait(
            running, _PROGRESS_SECONDS, concurrent.futures.FIRST_EXCEPTION
          )
          for each in ended:
            each.result()
          with self._lock:
            left = self._deadline - time.monotonic()
            progress.LOGGER.info('%s', result_lib.so_far(self.state, left))
        interrupted = False
      except KeyboardInterrupt:
        interrupted = True
      finally:
        self._stop.set()
    self._save()
    return interrupted

  def _is_over(self, grace: float = 0) -> bool:
    return self._stop.is_set() or time.monotonic() > self._deadline + grace

  def _save(self) -> None:
    self.state.seconds = round(time.monotonic() - self._start, 1)
    self.state.save(self._target.folder)

  def _work(self, share: int) -> None:
    """Keeps one worker busy, on one family at a time to reuse its kernels."""
    module = table.ROWS[self._target.backend].module
    worker = worker_lib.Worker(self._options.patience, share, module)
    family: list[Recipe] = []
    with (
      contextlib.closing(worker),
      contextlib.suppress(worker_lib.StoppedError),
    ):
      while not self._is_over(GRACE):
        with self._lock:
          entry = self._queue.pop(0) if self._queue else None
          family = family or ([] if entry else next(self._families, []))
        if entry is not None:
          self._follow(worker, entry)
        elif family and not self._is_over():
          self._examine(worker, family.pop(0))
        else:
          return

  def _examined(
    self, worker: worker_lib.Worker, recipe: Recipe
  ) -> tasks.Examined:
    """Returns a model's findings. An incident counts unless it was a fluke."""
    arguments = tasks.examine, self._target, recipe
    try:
      return worker.call(*arguments, is_over=self._is_over)
    except worker_lib.IncidentError as error:
      incident = error
    # Try again: it may have been a long compile, or a machine short of memory.
    if incident.kind == worker_lib.HANG or incident.what == 'SIGKILL':
      try:
        return worker.call(*arguments, is_over=self._is_over)
      except worker_lib.IncidentError as error:
        incident = error
    found = incidents.sighting(incident)
    with self._lock:
      entry = self.state.find(found.key)
      needs = entry.finding['needs'] if entry else ()
    if not (needs and {*needs} <= {*recipe.features}):
      return tasks.Examined(recipe.features, {}, [found], found.key.title)
    # this incident is understood, so leave out its features and judge the
    # others
    rest = self._examined(worker, recipe.without(needs))
    return dataclasses.replace(
      rest,
      left_out=rest.left_out | dict.fromkeys(needs, found.key.title),
      sightings=[found, *rest.sightings],
    )

  def _examine(self, worker: worker_lib.Worker, recipe: Recipe) -> None:
    number, bug = recipe.number, None
    try:
      examined = self._examined(worker, recipe)
    except worker_lib.BugError as error:
      examined, bug = tasks.Examined(reason=result_lib.OUR_BUG), str(error)
    except (worker_lib.StoppedError, errors.InputError):
      self._target.discard(number)
      raise
    with self._lock:
      first = self.state.add(number, examined)
      for entry in first:
        if entry.key in self.known:
          entry.status, entry.note = Status.KNOWN, result_lib.EARLIER
        else:
          progress.LOGGER.info('model %d: %s', number, entry.key.title)
          self._queue.append(entry)
      if bug is not None:
        self.state.bugs.setdefault(bug, []).append(number)
      self._save()
    if not first and bug is None:
      self._target.discard(number)

  def _follow(self, worker: worker_lib.Worker, entry: Entry) -> None:
    """Reduces a finding, and runs its script if it still counts as new."""
    left = max(self._deadline + GRACE / 3 - time.monotonic(), 1)
    budget = min(self._options.reduce_budget, left)
    follower = following.Follower(
      worker, self._target, entry, lambda: self._is_over(GRACE)
    )
    outcome = follower.reduce(self._options.seed, budget)
    with self._lock:
      if outcome.sighting is not None:
        entry.finding = outcome.sighting.finding
        if outcome.finished:
          self._set_aside_if_seen(entry, outcome.sighting)
    status, note = entry.status, entry.note
    if not status.is_new:
      follower.remove_files()
    elif not follower.has_files():
      status, note = Status.NOT_REDUCED, outcome.reason or ''
    elif outcome.finished or budget == self._options.reduce_budget:
      status, note = follower.confirm()
      note = note or outcome.reason or ''  # why the reduction ended early
    with self._lock:
      entry.status, entry.note = status, note
      for bug in follower.bugs:
        self.state.bugs.setdefault(bug, []).append(entry.models[0])
      self._save()
    progress.LOGGER.info('%s: %s', entry.key.name, result_lib.status(entry))

  def _set_aside_if_seen(self, entry: Entry, reduced: tasks.Sighting) -> None:
    """Sets a finding aside if, once reduced, it is known or a duplicate."""
    other = self.state.find(reduced.key)
    if reduced.known is not None:
      entry.status, entry.note = Status.KNOWN, reduced.known
    elif reduced.key in self.known:
      entry.status, entry.note = Status.KNOWN, result_lib.EARLIER
    elif other is None or other is entry:
      entry.reduced_key = reduced.key
    elif other.status not in (Status.PENDING, Status.NOT_REDUCED):
      entry.status, entry.note = Status.MERGED, other.key.name
      other.models += [n for n in entry.models if n not in other.models]
