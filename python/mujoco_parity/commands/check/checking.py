"""One check from end to end: inputs, comparison, diagnosis."""

from collections.abc import Callable, Mapping, Sequence
import dataclasses
import math
from typing import Any

import mujoco

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity import progress
from mujoco_parity.arbiter import audit
from mujoco_parity.commands.check import diagnosis
from mujoco_parity.commands.check import tracing
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core import worlds
from mujoco_parity.core.change import Change
from mujoco_parity.engines import backend
from mujoco_parity.engines import console
from mujoco_parity.engines import refusals
from mujoco_parity.engines import registry
from mujoco_parity.engines import simulation
from mujoco_parity.engines.recorded import engine as recorded_lib
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import native
from mujoco_parity.explain import catalogue
from mujoco_parity.explain.faults import recognition
from mujoco_parity.io import accepted
from mujoco_parity.io import models
from mujoco_parity.io import trace
from mujoco_parity.io import user
from mujoco_parity.io.recording import Recording
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.levels import warnings
from mujoco_parity.levels.also import stages as also_lib
from mujoco_parity.report import checks
from mujoco_parity.report.html import replay
from mujoco_parity.tasks import batches
from mujoco_parity.tasks import choosing
from mujoco_parity.tasks import randomization
from mujoco_parity.tasks import task as task_lib
from mujoco_parity.tasks import visited

_MOST_STEPS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Request:
  """The options of `check`, which documents them."""

  levels: Sequence[int] = (1, 2, 3)
  steps: int | None = None
  keyframe: int | str | None = None
  seed: int = 0
  device: str | None = None
  states: Any = None
  ctrl: Any = None
  policy: Callable[[mujoco.MjModel, mujoco.MjData], Any] | None = None
  override: Sequence[str] = ()
  backend_model: models.Source | None = None
  nconmax: int | None = None
  njmax: int | None = None
  tolerance: str = 'measured'
  shadow: str = 'auto'
  accept: files.PathLike | None = None
  save_trace: files.PathLike | None = None
  also: Sequence[str] = ()
  max_effect: float | None = None
  explain: bool = True  # whether to look for causes and needs
  every_cause: bool = False  # whether to accept them all, for a draft
  replay: bool = False  # whether to keep what the HTML page draws

  def __post_init__(self) -> None:
    for level in self.levels or [0]:
      if level not in (1, 2, 3):
        raise errors.unknown('level', level, '123')
    for name, valid in (
      ('tolerance', ('measured', 'table')),
      ('shadow', ('auto', 'native', 'emulated')),
    ):
      if getattr(self, name) not in valid:
        raise errors.unknown(name, getattr(self, name), valid)
    for name in ('steps', 'nconmax', 'njmax'):
      value = getattr(self, name)
      if value is not None and not 1 <= value <= _MOST_STEPS:
        raise errors.InputError(
          f'{name} must be from 1 to {_MOST_STEPS}, not {value}'
        )
    also_lib.require(self.also)
    if self.max_effect is not None and not 0 <= self.max_effect < math.inf:
      raise errors.InputError(
        f'max_effect must be a finite number, 0 or more, not {self.max_effect}'
      )
    if self.seed < 0:
      raise errors.InputError(f'seed must be 0 or more, not {self.seed}')
    given = [
      n for n in ('states', 'ctrl', 'policy') if getattr(self, n) is not None
    ]
    if len(given) > 1:
      raise errors.InputError(f'give only one of {" and ".join(given)}')
    if self.shadow == 'native' and not native.version():
      raise errors.InputError(native.MISSING)
    if self.accept is not None:
      accepted.read(self.accept, catalogue.IDS)

  def with_room(self) -> 'Request':
    """Returns the request with an override of backend.njmax as its njmax."""
    change, room = Change.of(*self.override), dict[str, Any]()
    for name in change.options.keys() & {'nconmax', 'njmax'}:
      if not (text := change.options[name]).isdecimal():
        raise errors.InputError(f'{name} must be a whole number, not {text}')
      change, room[name] = change.without(f'backend.{name}'), int(text)
    if not room:
      return self
    return dataclasses.replace(self, override=change.overrides, **room)

  @property
  def chooses_states(self) -> bool:
    choosers = (self.states, self.ctrl, self.policy, self.keyframe)
    return any(each is not None for each in choosers)


def log_verdict(result: results.Result) -> None:
  progress.say(checks.headline(result), verdict=result.verdict)


class Job:
  """One model or task under one request, for any number of backends."""

  def __init__(
    self,
    source: models.Source,
    request: Request,
    own: simulation.Own | None = None,
    announce: Callable[[results.Result], None] | None = None,
  ) -> None:
    """Loads the model.

    Args:
      source: the model or the task.
      request: what to check.
      own: the user's simulation that made the request's states.
      announce: is given each result as soon as its first line is final, before
        the search for causes. Those are then logged as they are found.
    """
    self._announce = announce
    request = request.with_room()
    self.request, self._own = request, own
    self._source, self.label = source, models.label(source)
    self._change = Change.of(*request.override)
    self._given: states_lib.States | Recording | None = None
    self._notes: tuple[str, ...] = ()
    self._obstacle: errors.InconclusiveError | None = None
    if isinstance(source, task_lib.Task):
      self._take_task(source)
    mjm = models.load(source)
    if request.states is not None and mjm.nv:
      start = states_lib.initial(mjm, request.keyframe)
      self._given = user.states(mjm, request.states, start)
    edits = self._given.edits if isinstance(self._given, Recording) else {}
    overrides_worlds = bool(edits.keys() & self._change.settings.keys())
    self.mjm = self.variant = self._as_it_ran(mjm)
    # what the user's own model stands for, if the overrides can be put into it
    self._unchanged = (
      None if overrides_worlds or request.backend_model is not None else mjm
    )
    if request.backend_model is not None:
      variant = models.load(request.backend_model)
      models.require_same_elements(mjm, variant)
      self.variant = self._as_it_ran(variant)
      self._require_variant_to_run()
    self.reference = evaluator.installed(self.mjm)
    self._sample: choosing.Sample | None = None
    self.unwritten: list[errors.WriteError] = []

  def _take_task(self, task: task_lib.Task) -> None:
    """Takes a task's own worlds and states, unless the user chose others."""
    request = self.request = dataclasses.replace(
      self.request, device=task.device
    )
    if not request.chooses_states:
      try:
        found = visited.of(task, request.seed, request.steps)
      except errors.InconclusiveError as error:
        self._obstacle = error  # each backend's result gives it as its reason
        return
      self._given, self._own, self._notes = (
        found.recording,
        found.own,
        found.notes,
      )
    elif not isinstance(request.states, Recording):
      self._notes = (
        "the states are not the task's own, so its randomization and its "
        'capacities were not used',
      )

  def _as_it_ran(self, mjm: mujoco.MjModel) -> mujoco.MjModel:
    """Gives a model the changes that all worlds share, then the overrides."""
    if isinstance(self._given, Recording):
      for name, (columns, values) in self._given.common.items():
        worlds.write(mjm, name, columns, values[0])
      edits, overridden = self._given.edits, self._change.settings
      kept = {k: v for k, v in edits.items() if k not in overridden}
      self._given = dataclasses.replace(self._given, edits=kept)
    if self._change.changes_model('reference'):
      return self._change.model(mjm)
    return mjm

  def _runs_own(self, name: str) -> bool:
    """Whether a backend is the very one of the user's simulation or task."""
    if self._own is None:
      return False
    reader = self._own.reader
    return (name, self.request.device) == (reader.backend, reader.device)

  def request_for(self, name: str) -> Request:
    """Returns the request, with the capacities that the user's own has."""
    request = self.request
    if not (
      self._own and self._runs_own(name) and isinstance(self._given, Recording)
    ):
      return request
    room = self._own.reader.capacities(self._own.data, self._given.worlds)
    # a task with no contacts or no constraints may have no room for them
    return dataclasses.replace(
      request,
      nconmax=request.nconmax or room.nconmax or None,
      njmax=request.njmax or room.njmax or None,
    )

  def _simulation(self, name: str) -> simulation.Simulation | None:
    """Returns as much of the user's own as the request leaves as it is."""
    if not (self._own and self._runs_own(name)):
      return None
    request = self.request
    return simulation.Simulation(
      self._own.reader.model,
      None if request.nconmax or request.njmax else self._own.data,
      self._unchanged,
    )

  @property
  def recorded_options(self) -> Mapping[str, str]:
    """The backend's own options that the user's simulation had changed."""
    return self._given.options if isinstance(self._given, Recording) else {}

  def _require_variant_to_run(self) -> None:
    """Raises InputError if the worlds' values would hide the variant's."""
    edits = self._given.edits if isinstance(self._given, Recording) else {}
    for name, (columns, _) in edits.items():
      ours, theirs = (worlds.field(m, name) for m in (self.mjm, self.variant))
      if ours.shape != theirs.shape or (ours != theirs)[columns].any():
        raise errors.InputError(
          f'the backend model changes {name} where each world has its own value'
        )

  def sample(self) -> choosing.Sample:
    """Returns the states to judge."""
    if self._sample is None:
      with progress.task('running the reference'), models.quiet():
        self._sample = self._choose_states()
    return self._sample

  def _choose_states(self) -> choosing.Sample:
    if self._obstacle:
      raise self._obstacle
    mjm, request = self.mjm, self.request
    start = states_lib.initial(mjm, request.keyframe)
    if not mjm.nv:
      raise errors.InconclusiveError(
        'the model has no joints, so nothing moves'
      )
    count = request.steps or choosing.DEFAULT_STATES
    if isinstance(given := self._given, Recording):
      return batches.sample(mjm, self.reference, given, start, request.steps)
    if given is not None:
      states = given.take(slice(request.steps))
      return choosing.Sample(states, user.consecutive(mjm, states))
    if request.ctrl is not None:
      plan = user.controls(mjm, request.ctrl, start).take(slice(request.steps))
      return choosing.follow(self.reference, plan)
    if request.policy is not None:
      states = user.run_policy(mjm, request.policy, start, count)
      return choosing.Sample(states, user.consecutive(mjm, states))
    if request.keyframe is not None:
      return choosing.drive(mjm, self.reference, start, count, request.seed)
    return choosing.default(mjm, self.reference, count, request.seed)

  def setup(self, name: str, states: states_lib.States) -> comparison_lib.Setup:
    """Returns how to compare a backend, with room for these states."""
    request = self.request_for(name)
    with progress.task(f'importing {name}'):
      valid = () if name.startswith(trace.PREFIX) else registry.find(name).EXTRA
    for option in self._change.options.keys() - valid:
      raise errors.unknown(f'option of {name}', option, valid)
    batch = self.sample().batch if states.worlds else None
    options = backend.Options(
      choosing.peak(self.reference, states),
      request.device,
      request.nconmax,
      request.njmax,
      {k: v for k, v in self.recorded_options.items() if k in valid}
      | self._change.options,
      self._simulation(name),
      None if batch is None else len(batch),
      steps=max(request.levels) > 1,
    )
    measured = request.tolerance == 'measured'
    entries = []
    if request.accept is not None:
      entries = accepted.read(request.accept, catalogue.IDS)
    if request.every_cause:
      entries.append(accepted.EVERY_CAUSE)
    return comparison_lib.Setup(
      self.mjm,
      self.variant,
      name,
      options,
      measured,
      request.shadow,
      accepted.Accepted.of(entries, self.label, name),
      batch=batch,
    )

  def sample_for(self, name: str) -> choosing.Sample:
    """Returns the states to judge, with the constants that a backend reads."""
    sample = self.sample()
    sample = dataclasses.replace(sample, notes=(*sample.notes, *self._notes))
    if sample.batch is None:
      return sample
    states = batches.for_backend(name, self.mjm, sample.states)
    review = randomization.review(self.mjm, states)
    return dataclasses.replace(
      sample,
      states=states,
      batch=batches.for_backend(name, self.mjm, sample.batch),
      notes=(*review.notes, *sample.notes),
      reason=sample.reason or review.reason,
    )

  def check(self, name: str) -> results.Result:
    """Returns the diagnosed result for one backend."""
    registry.require(name)
    try:
      with models.quiet(), console.listening() as heard:
        is_trace = name.startswith(trace.PREFIX)
        result = self._check_trace(name) if is_trace else self._check_live(name)
      return dataclasses.replace(result, notes=(*result.notes, *heard.notes()))
    except errors.InconclusiveError as error:
      why = refusals.with_elements(self.variant, str(error))
      cause = recognition.known_error(name, self.variant, why)
      return results.Result(
        self.label, name, results.INCONCLUSIVE, reason=why, cause=cause
      )

  def _check_live(self, name: str) -> results.Result:
    sample, path = self.sample_for(name), self.request.save_trace
    if path is not None and sample.batch is not None:
      raise errors.InputError(
        'a trace cannot hold a batch of worlds; keep the recording instead'
      )
    comparison = comparison_lib.Comparison(self.setup(name, sample.states))
    tape, wanted = trace.Tape(), self.request.levels
    if path is not None:
      # a trace holds every state, even if only level 3 was asked for
      comparison.tape, wanted = tape, (1, *wanted)
    fewer = self._fewer_states(comparison)
    explain = self.request.explain and not fewer
    result = self._diagnosed(comparison, fewer or sample, wanted, explain)
    if path is not None:
      with files.attempt(path, self.unwritten):
        tracing.save(path, tape, comparison, result)
    return result

  def _fewer_states(
    self, comparison: comparison_lib.Comparison
  ) -> choosing.Sample | None:
    """Returns a smaller sample, if ours is more than the backend can afford."""
    request, engine = self.request, comparison.backend
    if request.steps or not self.sample().scattered:  # the user chose them
      return None
    states = self.sample().states
    with progress.task(f'tracing {comparison.setup.backend}'):
      count = engine.affordable(states, max(request.levels) > 1)
    if count is None or count >= len(states):
      return None
    note = (
      f'{engine.TRAITS.title} is slow for this model on a CPU, so only {count} '
      f'states were judged, and no cause was sought; --steps={len(states)} '
      'asks for all of it'
    )
    fewer = choosing.default(self.mjm, self.reference, count, request.seed)
    return dataclasses.replace(fewer, notes=(note,))

  def _check_trace(self, name: str) -> results.Result:
    request = self.request
    if request.save_trace is not None:
      raise errors.InputError('a trace cannot be saved as a trace')
    if request.backend_model is not None:
      raise errors.InputError(
        'a trace cannot run --backend_model: its outputs are recorded already'
      )
    recorded = trace.Trace(name.removeprefix(trace.PREFIX), self.mjm)
    count = min(recorded.count, request.steps or recorded.count)
    states = recorded.record.states.take(slice(count))
    setup = self.setup(name, states)
    engine = recorded_lib.Backend(self.mjm, setup.options, recorded)
    comparison = comparison_lib.Comparison(setup, engine)
    sample = choosing.Sample(states, min(len(recorded.rollout), count))
    result = self._diagnosed(
      comparison, sample, request.levels, request.explain
    )
    if request.chooses_states:
      note = 'the states are those of the trace, not those asked for'
      result = dataclasses.replace(result, notes=(*result.notes, note))
    return tracing.with_recorded_causes(recorded.header, result)

  def _diagnosed(
    self,
    comparison: comparison_lib.Comparison,
    sample: choosing.Sample,
    levels: Sequence[int],
    explain: bool,
  ) -> results.Result:
    request, own = self.request, comparison.setup.accepted
    result = diagnosis.run(
      comparison, sample, levels, self.label, request.max_effect, explain=False
    )
    if request.accept is not None and not (own.entries or own.causes):
      note = (
        f'{request.accept} has no entry for the model {self.label} '
        f'on {result.backend}'
      )
      result = dataclasses.replace(result, notes=(*result.notes, note))
    result = also_lib.add(comparison, result, request.also, request.seed)
    # a trace takes further steps of the backend, which may yet refuse them
    if self._announce and request.save_trace is None:
      self._announce(result)
    if explain:
      result = diagnosis.explained(comparison, result, bool(self._announce))
    notes: list[str] = []
    with errors.noted(notes, 'the report is not complete'):
      result = warnings.add(comparison.narrowed(), result)
      if also_lib.LAWS in map(str.strip, request.also):
        spec = None if request.override else models.spec(self._source)
        result = audit.add(comparison.narrowed(), result, spec)
      result = replay.add(result, comparison.narrowed(), now=request.replay)
    return dataclasses.replace(result, notes=(*result.notes, *notes))
