"""One hunt: hands models and findings to the workers, and saves each answer."""

from collections.abc import Iterator, Sequence
import concurrent.futures
import contextlib
import dataclasses
import fcntl
import hashlib
import importlib.util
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
from mujoco_parity.commands.hunt import result as result_lib
from mujoco_parity.commands.hunt import state as state_lib
from mujoco_parity.commands.hunt import steering
from mujoco_parity.commands.hunt import tasks
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import robots as robots_lib
from mujoco_parity.commands.hunt.generator.recipes import Recipe
from mujoco_parity.commands.hunt.state import Entry
from mujoco_parity.commands.hunt.state import Status
from mujoco_parity.core import threads
from mujoco_parity.engines import probes
from mujoco_parity.engines import registry
from mujoco_parity.engines import table
from mujoco_parity.io import models
from mujoco_parity.io import protection
from mujoco_parity.tasks import loading

GRACE = 60.0  # seconds past the budget in which to write findings' files

_PROGRESS_SECONDS = 30.0
_UNRUN = 'its script has not run; run the hunt again'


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
  robots: Sequence[str] | None = None  # by default, those of the backend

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
  sources = _robots(target.backend, options.robots)
  with worker_lib.Worker() as loader:  # a task brings its whole framework
    robots = {
      label: loader.call(robots_lib.snapshot, source, target.device)
      for label, source in sources.items()
    }
  paths = [target.robot(index) for index in range(len(robots))]
  with own(target.folder):
    files.require_safe([target.folder / state_lib.FILE, *reports], inputs)
    _require_safe([*paths, *reports], list(sources.values()))
    state = _resumed(target, options, robots)
    state.save(target.folder)
    for path, text in zip(paths, robots.values(), strict=True):
      files.write_text(path, text)
    known = [entry for each in earlier for entry in each.settled]
    interrupted = _Run(target, options, state, known, deadline).until_over()
  return result_lib.Hunt(target, state, interrupted)


def _robots(backend: str, given: Sequence[str] | None) -> dict[str, str]:
  """Returns each robot's file or task, by what the report calls it."""
  if given is not None:
    return {str(each): str(each) for each in models.expand(given)}
  row, found = table.ROWS[backend], {}
  for name in row.robots:
    package = importlib.util.find_spec(str(row.module))
    path = pathlib.Path(package and package.origin or '').parent / name
    if path.is_file():
      found[f'{row.module}/{name}'] = str(path)
  return found


def _require_safe(outputs: Sequence[files.PathLike], robots: list[str]) -> None:
  programs = [path for each in robots for path in loading.files_of(each)]
  mjcf = [each for each in robots if not loading.is_task(each)]
  protection.require_safe((), mjcf, programs, outputs)


@contextlib.contextmanager
def own(folder: pathlib.Path) -> Iterator[None]:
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


def _resumed(
  target: tasks.Target, options: Options, robots: dict[str, str]
) -> state_lib.State:
  folder = target.folder
  digest = hashlib.sha256(repr([*robots.values()]).encode()).hexdigest()[:12]
  settings = {
    '--seed': options.seed,
    '--backend': target.backend,
    '--device': target.device,
    '--shard': '{}/{}'.format(*options.shard),
    '--robot': f'{len(robots)} of hash {digest}' if robots else 'none',
    'generator': state_lib.generator_digest(),
    **registry.versions(),
  }
  new = state_lib.State(settings, robots=list(robots))
  if not (folder / state_lib.FILE).exists():
    if any((folder / tasks.ORIGINALS).iterdir()):
      raise errors.InputError(
        f'will not write in {folder / tasks.ORIGINALS}: it is not empty, and '
        f'{folder} has no {state_lib.FILE}'
      )
    return new
  state = state_lib.load(folder / state_lib.FILE)
  # a hunt that has done nothing, as with a mistyped --device, can start again
  if not state.done:
    return new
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
    earlier: Sequence[Entry],
    deadline: float,
  ) -> None:
    self.state = state
    self._earlier = earlier  # the faults of --known
    self._robots = [str(target.robot(i)) for i in range(len(state.robots))]
    self._aimed_at: set[probes.Kernel] = set()  # by families that were steered
    self._target, self._options, self._deadline = target, options, deadline
    self._start = time.monotonic() - state.seconds
    self._lock, self._stop = threading.Lock(), threading.Event()
    self._families = self._own_families(set(state.done))
    self._queue = [
      e for e in state.entries if e.status == Status.PENDING or e.note == _UNRUN
    ]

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
    worker = self._worker(share)
    family: list[Recipe] = []
    # A model's findings wait for one another, since most are of one fault.
    found: list[Entry] = []
    with (
      contextlib.closing(worker),
      contextlib.suppress(worker_lib.StoppedError),
    ):
      while not self._is_over(GRACE):
        with self._lock:
          if not found and self._queue:
            found = [self._queue.pop(0)]
        if found:
          self._follow(worker, found.pop(0))
        elif not self._is_over() and (family := family or self._next(worker)):
          found = self._examine(worker, family.pop(0))
        else:
          return

  def _worker(self, share: int) -> worker_lib.Worker:
    module = table.ROWS[self._target.backend].module
    return worker_lib.Worker(self._options.patience, share, module)

  def _next(self, worker: worker_lib.Worker) -> list[Recipe]:
    """Returns the next family, on a robot or else steered to new code."""
    with self._lock:
      family = next(self._families, [])
    family = [steering.on_robot(each, self._robots) for each in family]
    first = family[0].number // plan.FAMILY * plan.FAMILY if family else 0
    has_probe = table.ROWS[self._target.backend].has_probe
    if not (has_probe and first) or family[0].robot:
      return family
    if str(first) not in self.state.steered:
      with self._lock:
        reached = self.state.reached | self._aimed_at
      where = self._target.backend, self._target.device
      try:
        features, kernels = worker.call(
          steering.choose, *where, family[0], reached, is_over=self._is_over
        )
      except worker_lib.IncidentError:
        return family  # a model that crashes is a finding when it is judged
      with self._lock:
        self.state.steered[str(first)] = features
        self._aimed_at |= kernels
    features = self.state.steered[str(first)]
    return [steering.with_costly(each, features) for each in family]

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
      entry = self.state.incident(found.key)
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

  def _examine(self, worker: worker_lib.Worker, recipe: Recipe) -> list[Entry]:
    """Judges a model, and returns its findings that are to be followed."""
    number, bug = recipe.number, None
    try:
      examined = self._examined(worker, recipe)
      if examined.kernels and not self.state.in_source:
        self.state.in_source = worker.call(
          tasks.kernels_in_source, self._target
        )
    except worker_lib.BugError as error:
      examined, bug = tasks.Examined(reason=result_lib.OUR_BUG), str(error)
    except (worker_lib.StoppedError, errors.InputError):
      self._target.discard(number)
      raise
    with self._lock:
      found = self.state.add(number, examined)
      # these have no triggers that an experiment could try
      unmeasured = [
        e for e in self._earlier if e.is_incident or e.needs is not None
      ]
      found = [e for e in found if not self._is_earlier(e, unmeasured)]
      if bug is not None:
        self.state.bugs.setdefault(bug, []).append(number)
      self._save()
      self._tidy(number)
    for entry in found:
      progress.LOGGER.info('model %d: %s', number, entry.key.title)
    return found

  def _tidy(self, number: int) -> None:
    """Deletes a model, unless a report refers to it."""
    kept = [entry.models[0] for entry in self.state.new]
    if number not in {*kept}.union(*self.state.bugs.values()):
      self._target.discard(number)

  def _follow(self, worker: worker_lib.Worker, entry: Entry) -> None:
    """Finds which fault a finding is, or reduces it and runs its script."""
    follower = following.Follower(
      worker, self._target, entry, lambda: self._is_over(GRACE)
    )
    reason = None
    if entry.status == Status.PENDING:
      outcome = self._followed(follower, entry)
      with self._lock:
        for bug in follower.bugs:
          self.state.bugs.setdefault(bug, []).append(entry.models[0])
        if not self._settle(entry, outcome):
          return
      reason = outcome.reason
    if entry.note == _UNRUN:
      with self._worker(1) as fresh:
        status, note = follower.confirm(fresh)
      with self._lock:
        entry.status, entry.note = status, note or reason or ''
        self._save()
    progress.LOGGER.info('%s: %s', entry.name, result_lib.status(entry))

  def _followed(
    self, follower: following.Follower, entry: Entry
  ) -> tasks.Followed:
    number, whole = entry.models[0], self._options.reduce_budget
    left = max(self._deadline + GRACE / 3 - time.monotonic(), 1)
    with self._lock:
      faults = [
        each.key
        for each in (*self.state.settled, *self._earlier)
        if each.key.triggers is not None and not each.blames_another(entry)
      ]
    robot = steering.robot_of(number, len(self._robots))
    recipe = Recipe(
      *(self._options.seed, number, tuple(entry.features)),
      None if robot is None else self._robots[robot],
    )
    budget = tasks.Budget(min(whole, left), is_whole=whole <= left)
    return follower.follow(recipe, faults, budget)

  def _settle(self, entry: Entry, outcome: tasks.Followed) -> bool:
    """Files a finding by what became of it; returns whether it is new."""
    reduced, files_name = outcome.sighting, entry.name
    if reduced and not outcome.culprit:
      return False  # the hunt's budget cut it short, so it stays pending
    if outcome.same:
      entry.key = outcome.same
    elif reduced:
      entry.key, entry.finding = reduced.key, reduced.finding
      entry.culprit = outcome.culprit
    if reduced and reduced.known:
      self.state.set_aside(reduced.known, entry.models[0])
      self.state.drop(entry)
      dropped = [entry]
    elif self._is_earlier(entry, self._earlier):
      dropped = [entry]
    else:
      dropped = self.state.merge(entry)
    is_new = not any(each is entry for each in dropped)
    for each in dropped:
      following.remove_files(self._target, each.name)
    if is_new:
      taken = {each.name for each in self.state.entries if each is not entry}
      entry.name = entry.key.name
      while entry.name in taken:  # the arbiter can part two of the same key
        entry.name += '_'
      following.rename_files(self._target, files_name, entry.name)
      entry.status, entry.note = Status.NOT_REDUCED, outcome.reason or ''
    if is_new and reduced:
      entry.status, entry.note = Status.UNCONFIRMED, _UNRUN
    self._save()
    for each in dropped:
      self._tidy(each.models[0])
    return is_new

  def _is_earlier(self, entry: Entry, earlier: Sequence[Entry]) -> bool:
    """Sets a finding aside, if it is one of some faults of earlier hunts."""
    if not (same := next((e for e in earlier if e.covers(entry)), None)):
      return False
    entry.key, entry.needs = same.key, same.needs
    entry.status, entry.note = Status.KNOWN, result_lib.EARLIER
    others = (each for each in self.state.settled if each is not entry)
    if first := next((e for e in others if e.key == entry.key), None):
      first.take_in(entry)
      self.state.drop(entry)
    return True
