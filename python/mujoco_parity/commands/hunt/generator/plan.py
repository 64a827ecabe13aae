"""Chooses each model's features, favouring pairs that no earlier model has.

The plan follows from the seed alone, and not from what was judged, so workers,
shards and resumed runs all agree on what a model's number means.
"""

from collections.abc import Iterable, Iterator, Mapping
import itertools

import numpy as np

from mujoco_parity.commands.hunt.generator import recipes
from mujoco_parity.commands.hunt.generator.recipes import Recipe

FAMILY = 12  # models in a row that have the same costly features

_NAMES = list(recipes.FEATURES)
_INDEX = {name: index for index, name in enumerate(_NAMES)}
_MEMBERS = {
  group.name: [_INDEX[f'{group.name}: {name}'] for name in group.edits]
  for group in recipes.GROUPS
}


def families(seed: int) -> Iterator[list[Recipe]]:
  """Yields families of recipes for ever; the first has no costly feature."""
  rng = np.random.default_rng(seed)
  # in how many models each pair is; the diagonal counts single features
  tried = np.zeros((len(_NAMES), len(_NAMES)), int)
  for first in itertools.count(0, FAMILY):
    shared = _choose([], True, tried, rng) if first else []
    family = []
    for number in range(first, first + FAMILY):
      chosen = sorted(_choose(shared, False, tried, rng))
      tried[np.ix_(chosen, chosen)] += 1
      family.append(Recipe(seed, number, tuple(_NAMES[i] for i in chosen)))
    yield family


def _choose(
  given: list[int], costly: bool, tried: np.ndarray, rng: np.random.Generator
) -> list[int]:
  """Adds features one by one, each the one that makes the most new pairs."""
  chosen = list(given)
  for index in rng.permutation(len(recipes.GROUPS)):
    group = recipes.GROUPS[index]
    if group.costly != costly or rng.random() >= group.chance:
      continue
    for _ in range(group.count):
      free = [each for each in _MEMBERS[group.name] if each not in chosen]
      # once all pairs are tried, the least tried still count for most
      gain = (1 / (1 + tried[np.ix_(free, chosen)]) ** 2).sum(axis=1)
      gain += 1 / (1 + tried[free, free]) + 1e-6 * rng.random(len(free))
      chosen.append(free[gain.argmax()])
  return chosen


def add_pairs(partners: dict[str, int], features: Iterable[str]) -> None:
  """Records which features shared a model, as a bit mask for each feature."""
  bits = sum(1 << _INDEX[name] for name in features)
  for name in features:
    partners[name] = partners.get(name, 0) | bits


def pairs_tried(partners: Mapping[str, int]) -> int:
  return sum(bits.bit_count() - 1 for bits in partners.values()) // 2


def pairs_possible(features: Iterable[str]) -> int:
  """Counts the pairs of features that one model could have."""
  groups = [recipes.FEATURES[name][0] for name in features]
  return sum(
    one is not other or one.count > 1
    for one, other in itertools.combinations(groups, 2)
  )
