"""The table of known causes, and the diagnosis of one finding."""

from collections.abc import Callable
import contextlib
import dataclasses
from typing import NamedTuple

from mujoco_parity import progress
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.results import Cause
from mujoco_parity.explain import general_causes
from mujoco_parity.explain import needs
from mujoco_parity.explain import origin
from mujoco_parity.explain import solver_causes
from mujoco_parity.explain import worlds
from mujoco_parity.explain.contacts import caps
from mujoco_parity.explain.contacts import capsules
from mujoco_parity.explain.contacts import convex
from mujoco_parity.explain.contacts import height_fields
from mujoco_parity.explain.contacts import masks
from mujoco_parity.explain.contacts import order
from mujoco_parity.explain.contacts import planes
from mujoco_parity.explain.experiments import Experiments
from mujoco_parity.explain.faults import entries
from mujoco_parity.explain.faults import recognition
from mujoco_parity.levels import comparison as comparison_lib


class Entry(NamedTuple):
  """One mechanism.

  Attributes:
    ids: the ids of the causes that its test can return, separated by spaces.
    stages: where it can show.
    test: returns the cause only if its prediction holds.
  """

  ids: str
  stages: tuple[str, ...]
  test: Callable[[Experiments], Cause | None]


_ANY, _SOLVES = fields.STAGES, ('solver', 'integrator')
_COLLISION = ('collision',)
# in the order they are tried; the first that is confirmed is the cause
# fmt: off
TABLE = (
  Entry('nan_warm_start', _SOLVES, solver_causes.nan_warm_start),
  Entry('static_geom', ('kinematics',), worlds.static_geom),
  Entry('blow_up', _ANY, general_causes.blow_up),
  Entry('tf32', _ANY, general_causes.tf32),
  Entry('stale_constants', _ANY, worlds.stale_constants),
  Entry('', _ANY, recognition.known_fault),  # its ids are in faults/
  Entry('inner_forward_pass', ('integrator',),
        general_causes.inner_forward_pass),
  Entry('unbalanced_step', ('integrator',), solver_causes.unbalanced_step),
  Entry('mean_inertia', _SOLVES, solver_causes.mean_inertia),
  Entry('warm_start', _SOLVES, solver_causes.warm_start),
  Entry('iteration_limit line_search_limit', _SOLVES,
        solver_causes.iteration_limit),
  Entry('noslip_limit', _SOLVES, solver_causes.noslip_limit),
  Entry('tolerance_clamp', _SOLVES, solver_causes.tolerance_clamp),
  Entry('other_worlds', ('solver',), general_causes.other_worlds),
  Entry('contact_order', ('sensors',), order.contact_order),
  Entry('small_friction', ('solver',), solver_causes.small_friction),
  Entry('stale_masks', _COLLISION, masks.stale_masks),
  Entry('box_box_collider', _COLLISION, convex.box_box),
  Entry('box_face_depth', _COLLISION, convex.box_face_depth),
  Entry('box_corners', _COLLISION, planes.box_corners),
  Entry('vertex_skin', _COLLISION, planes.vertex_skin),
  Entry('capsule_tangent', _COLLISION, planes.capsule_tangent),
  Entry('parallel_capsules', _COLLISION, capsules.parallel),
  Entry('short_projection', _COLLISION, capsules.short_projection),
  Entry('capsule_on_box', _COLLISION, capsules.on_box),
  Entry('hfield_margin', _COLLISION, height_fields.margin),
  Entry('contact_cap', _COLLISION, caps.contact_cap),
  Entry('hfield_prisms', _COLLISION, height_fields.prisms),
  Entry('contact_limit', _COLLISION, caps.custom_limits),
  Entry('ignored_feature', _ANY, general_causes.ignored_feature),
  Entry('ccd_iteration_limit', _COLLISION, convex.convex_search),
  Entry('contact_patch', _COLLISION, convex.contact_patch),
  Entry('falling_impedance', ('constraints',), solver_causes.falling_impedance),
  Entry('', _ANY, recognition.cured_fault),
  Entry('rounding algorithm', _ANY, general_causes.rounding_or_algorithm),
)
# fmt: on
TESTED = ('scatter', *(name for entry in TABLE for name in entry.ids.split()))
# Every id that a file of accepted differences may name. Other checks confirm
# these further causes from the numbers alone; `cone` is now reported as a need.
IDS = (
  *TESTED,
  *(fault.id for fault in entries.everything() if fault.test),
  *'overflow stale_reference not_cleared lost_contacts stale_constant'.split(),
  *'never_hit nondeterminism cone'.split(),
)


def explain(
  comparison: comparison_lib.Comparison, finding: results.Finding
) -> results.Finding:
  """Returns the finding with what it needs, and its cause if one is found."""
  mjm = comparison.setup.mjm
  if finding.stage == 'rollout' or finding.cause:
    found = finding.cause or order.by_own_number(comparison, finding)
    finding = dataclasses.replace(finding, cause=found)
    needed = needs.of(None, mjm, finding)
  else:
    with (
      progress.task(f'looking for the cause of {finding.field}'),
      contextlib.closing(
        Experiments.on_few_worlds(comparison, finding)
      ) as trial,
    ):
      finding = dataclasses.replace(origin.located(trial), cause=cause(trial))
      # a known fault says what it needs, and each experiment may compile
      is_known = entries.named(comparison.setup.backend, finding.cause)
      searches = trial.repeats.any() and not is_known
      needed = needs.of(trial if searches else None, mjm, finding)
  if (found := finding.cause) and found.id == 'algorithm':
    title = comparison.backend.TRAITS.title
    remedy = (
      f'On {title}, do without {" or ".join(needed)}. Otherwise accept the '
      'difference, or report it.'
    )
    finding = dataclasses.replace(
      finding, cause=dataclasses.replace(found, remedy=remedy)
    )
  return dataclasses.replace(
    finding, needs=needed, world_values=worlds.hints(mjm, finding)
  )


def cause(trial: Experiments) -> Cause | None:
  """Returns the first cause that is confirmed."""
  if not trial.repeats.any():
    found = order.by_own_number(trial.comparison, trial.finding)
    return found or general_causes.scatter(trial)
  for entry in TABLE:
    if trial.finding.stage in entry.stages and (found := entry.test(trial)):
      return found
    trial.confirmed = None  # a cause may be confirmed in part, and then dropped
  return None
