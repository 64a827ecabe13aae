"""Levels 1 and 2: streams states through a backend and the judge."""

import dataclasses
import functools

import mujoco

from mujoco_parity import progress
from mujoco_parity.compare import alignment
from mujoco_parity.compare import contacts
from mujoco_parity.compare import judge
from mujoco_parity.compare import tally
from mujoco_parity.engines import backend as backend_lib
from mujoco_parity.engines import batch
from mujoco_parity.engines import layouts
from mujoco_parity.engines import registry
from mujoco_parity.engines import threads
from mujoco_parity.engines import trace
from mujoco_parity.inputs.states import States
from mujoco_parity.noise import shadows

# for one call of the backend
_HOST_BYTES, _DEVICE_BYTES = 512 << 20, 2 << 30
_MOST_WORLDS = 8192
# of the results in one thread's share of it; at 8 MiB, the Shadow hand took a
# quarter longer, because each share samples its own few failing states
_TASK_BYTES = 32 << 20


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
  """Everything but the states that decides what a comparison finds."""

  mjm: mujoco.MjModel
  variant: mujoco.MjModel  # what the backend runs
  backend: str
  options: backend_lib.Options
  measured: bool = True
  shadow: str = 'auto'
  chunk: int | None = None  # states in a call of the backend; None fits memory


class Comparison:
  """A backend and its judge, ready for any states."""

  def __init__(
    self, setup: Setup, engine: backend_lib.Backend | None = None
  ) -> None:
    self.setup = setup
    if engine is None:
      with progress.task(f'loading {setup.backend}'):
        engine = registry.find(setup.backend)(setup.variant, setup.options)
    self.backend = engine
    mjm = alignment.reference_model(setup.mjm, setup.variant)
    self._defaults = alignment.VariantDefaults(
      setup.mjm, setup.variant if engine.LIVE else setup.mjm
    )
    shadow = shadows.Shadows(mjm, setup.options.peak, setup.shadow)
    self.judge = judge.Judge(mjm, shadow, setup.measured)
    self.tape: trace.Tape | None = None  # records the backend, while it is set
    self._twin = engine.twin(mjm)
    if self._twin:
      # the native shadow would let float32's noise hide a float64 twin's age
      plain = shadows.Shadows(mjm, setup.options.peak, 'emulated')
      self._twin_judge = judge.Judge(mjm, plain, setup.measured)

  def evaluate(self, states: States, step: bool) -> batch.Batch:
    """Returns the backend's results in the layout of the reference's model."""
    results = self.backend.evaluate(self._defaults(states), step)
    if 'M' in results and self.backend.LIVE:
      results['M'] = layouts.convert_mass(
        results['M'], self.setup.variant, self.judge.mjm
      )
    if self.tape:
      self.tape.add(states, results)
    return results

  def rollout(self, states: States) -> batch.Batch:
    results = self.backend.rollout(self._defaults(states))
    if self.tape:
      self.tape.rollout = results
    return results

  def run(self, states: States, step: bool) -> tally.Tally:
    """Judges the forward pass in each state, and one step if asked."""
    total = tally.Tally(self.judge.mjm, states)
    chunk, share = self._sizes()
    name = self.setup.backend
    with progress.task(f'compiling {name} for this model, once') as task:
      for rows in threads.slices(len(states), chunk):
        some = states.take(rows)
        results = self.evaluate(some, step)
        task.text = f'judging {name}: {rows.start} of {len(states)} states done'
        twin = self._twin.evaluate(some, step) if self._twin else None
        size = min(share, -(-len(some) // threads.python_count()))
        parts = threads.slices(len(some), size)
        work = functools.partial(self._judge, some, results, twin)
        for part, judgement in zip(
          parts, threads.run(work, parts), strict=True
        ):
          total.add(
            slice(rows.start + part.start, rows.start + part.stop), judgement
          )
    return total

  def _judge(
    self,
    states: States,
    results: batch.Batch,
    twin: batch.Batch | None,
    rows: slice,
  ) -> judge.Judgement:
    judgement = self.judge(states.take(rows), batch.take(results, rows))
    if twin is None:
      return judgement
    # where even the twin differs, the cause is the age of the native source
    aged = self._twin_judge(states.take(rows), batch.take(twin, rows)).scores
    scores = {
      name: score.without(~(aged[name].worst <= 1)) if name in aged else score
      for name, score in judgement.scores.items()
    }
    if self.backend.own_convex_collider:
      scores |= contacts.without_convex(self.setup.mjm, scores)
    return dataclasses.replace(judgement, scores=scores)

  def _sizes(self) -> tuple[int, int]:
    """Returns the states in a call of the backend, and in a thread's task."""
    mjm, peak = self.setup.mjm, self.setup.options.peak
    rows, contacts = max(4 * peak.rows, 64), max(4 * peak.contacts, 16)
    fixed = 60 * mjm.nbody + 16 * (mjm.ngeom + mjm.nsite)
    fixed += mjm.nv * (mjm.nu + mjm.ntendon + 30) + mjm.nC
    world = 4 * (
      2 * fixed + 3 * mjm.nv**2 + rows * (mjm.nv + 20) + 200 * contacts
    )
    judged = 8 * (fixed + 8 * peak.rows + 31 * peak.contacts)
    room = _HOST_BYTES if self.backend.device == 'cpu' else _DEVICE_BYTES
    chunk = min(max(room // world, 1), _MOST_WORLDS)
    return self.setup.chunk or chunk, max(_TASK_BYTES // judged, 1)
