"""Decides what each family of models is: a robot's, and with which kernels."""

from collections.abc import Collection, Sequence
import dataclasses

import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.hunt.generator import plan
from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.commands.hunt.generator.recipes import Recipe
from mujoco_parity.engines import probes
from mujoco_parity.io import models

_DRAWS = 5  # other choices of the costly features that a family is weighed with
_MUTATED = 0.4  # the share of a recipe's features that a robot gets
# a robot keeps its own joints and shapes
NOT_FOR_ROBOTS = ('geoms', 'size', 'flex')


def robot_of(number: int, robots: int) -> int | None:
  """Returns which robot a model is made from: one in every second family."""
  turn, is_odd = divmod(number // plan.FAMILY, 2)
  return turn % robots if robots and is_odd else None


def on_robot(recipe: Recipe, robots: Sequence[str]) -> Recipe:
  """Returns a recipe on its robot, if it has one, with fewer features."""
  if (index := robot_of(recipe.number, len(robots))) is None:
    return recipe
  chosen = [
    feature
    for feature in recipe.features
    if (group := recipes.FEATURES[feature][0]).name not in NOT_FOR_ROBOTS
    and (group.costly or recipe.rng(f'{feature}?').random() < _MUTATED)
  ]
  if recipe.number == (2 * index + 1) * plan.FAMILY:
    chosen = []  # each robot is first judged as it is
  return dataclasses.replace(
    recipe, features=tuple(chosen), robot=robots[index]
  )


def _costly(features: Sequence[str]) -> list[str]:
  return [each for each in features if recipes.FEATURES[each][0].costly]


def with_costly(recipe: Recipe, features: Sequence[str]) -> Recipe:
  """Returns a recipe with other costly features."""
  others = recipe.without(_costly(recipe.features)).features
  return recipe.having([*features, *others])


def choose(
  backend: str,
  device: str | None,
  recipe: Recipe,
  reached: Collection[probes.Kernel],
) -> tuple[list[str], set[probes.Kernel]]:
  """Returns the costly features that lead to most new code, and their kernels.

  The plan's own choice is kept unless another has more new functions. New
  specializations do not count, since nearly every choice has some.

  Args:
    backend: one that has a probe.
    device: where it runs.
    recipe: of a model of the family.
    reached: the kernels that earlier models launched.
  """
  probe, rng = probes.find(backend), recipe.rng('steering')
  assert probe is not None
  functions = {kernel.function for kernel in reached}
  best: tuple[list[str], set[probes.Kernel]] = _costly(recipe.features), set()
  most = -1
  for features in (best[0], *(_drawn(rng) for _ in range(_DRAWS))):
    try:
      with models.quiet():
        found = probe.preview(recipes.compiled(recipe.having(features)), device)
    except (recipes.UnfitError, errors.InconclusiveError):
      found = set()
    if (new := len({kernel.function for kernel in found} - functions)) > most:
      best, most = (features, found), new
  return best


def _drawn(rng: np.random.Generator) -> list[str]:
  return [
    f'{group.name}: {rng.choice(list(group.edits))}'
    for group in recipes.GROUPS
    if group.costly and rng.random() < group.chance
  ]
