"""Compiles a function in pieces, and runs its callbacks between them.

A callback that XLA makes must not call JAX, and its errors and Ctrl-C come back
garbled. An engine may be MJX, or take a stage from it, so it is called from
plain Python instead.
"""

from collections.abc import Callable, Iterator, Sequence
import functools
import itertools
from typing import Any

import jax
from jax.extend import core


class Pieces:
  """Stands for jax.jit(function), on arguments that are like the first ones."""

  def __init__(self, function: Callable[..., Any]) -> None:
    self._function = function
    self._pieces: list[tuple[Callable[..., Any], Sequence, Sequence]] = []

  def _trace(self, *arguments: Any) -> None:
    # without jit, inner calls and scans are unrolled, with their callbacks
    with jax.disable_jit():
      traced = jax.make_jaxpr(self._function, return_shape=True)
      self._closed, shapes = traced(*arguments)
    self._structure = jax.tree.structure(shapes)
    self._constants = jax.device_put(self._closed.consts)
    self._pieces = list(_pieces(self._closed.jaxpr))

  def __call__(self, *arguments: Any) -> Any:
    if not self._pieces:
      self._trace(*arguments)
    jaxpr = self._closed.jaxpr
    given = (*self._constants, *jax.tree.leaves(arguments))
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), given, strict=True))

    def read(atom: Any) -> Any:
      return atom.val if isinstance(atom, core.Literal) else values[atom]

    for function, inputs, outputs in self._pieces:
      values.update(zip(outputs, function(*map(read, inputs)), strict=True))
    return self._structure.unflatten(map(read, jaxpr.outvars))


def _is_callback(equation: Any) -> bool:
  return equation.primitive.name == 'pure_callback'


def _variables(atoms: Any) -> dict[Any, None]:
  return dict.fromkeys(a for a in atoms if not isinstance(a, core.Literal))


def _pieces(jaxpr: Any) -> Iterator[tuple[Callable[..., Any], Any, Any]]:
  """Yields a function for each run of equations, and its inputs and outputs."""
  last_use = dict.fromkeys(_variables(jaxpr.outvars), len(jaxpr.eqns))
  for index, equation in reversed(list(enumerate(jaxpr.eqns))):
    for variable in _variables(equation.invars):
      last_use.setdefault(variable, index)
  end = 0
  for calls_back, group in itertools.groupby(jaxpr.eqns, _is_callback):
    equations = list(group)
    end += len(equations)
    if calls_back:
      for each in equations:
        yield each.params['callback'], each.invars, each.outvars
      continue
    made = _variables(v for each in equations for v in each.outvars)
    used = _variables(v for each in equations for v in each.invars)
    inputs = [v for v in used if v not in made]
    outputs = [v for v in made if last_use.get(v, -1) >= end]
    piece = jaxpr.replace(
      constvars=[], invars=inputs, outvars=outputs, eqns=equations
    )
    evaluate = functools.partial(jax.core.eval_jaxpr, piece, [])
    yield jax.jit(evaluate), inputs, outputs
