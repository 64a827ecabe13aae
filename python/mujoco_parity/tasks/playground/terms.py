"""Names the terms of an observation, which Playground's tasks only stack."""

import ast
from collections.abc import Callable, Iterator
import functools
import inspect
import linecache
import sys
import types
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp


class _Stack(NamedTuple):
  result: Any  # kept, so that no other array gets its id
  pieces: list[Any]
  names: list[str]


def of(observe: Callable[[], Any]) -> dict[str, slice]:
  """Returns each term's entries, by the expression that the task stacks.

  Args:
    observe: computes the observation of one world. It is only traced.
  """
  stacks: dict[int, _Stack] = {}
  terms: dict[str, slice] = {}

  def noting(
    stack: Callable[..., Any], pieces: Any, *rest: Any, **options: Any
  ) -> Any:
    result = stack(pieces, *rest, **options)
    frame = sys._getframe(1)
    is_physics = frame.f_globals.get('__name__', '').startswith('mujoco.')
    if isinstance(pieces, list | tuple) and result.ndim == 1 and not is_physics:
      at = inspect.getframeinfo(frame, 0)
      caller = inspect.FrameInfo(frame, *at, positions=at.positions)
      names = _names(caller, list(pieces))
      stacks[id(result)] = _Stack(result, list(pieces), names)
    return result

  def leaves(name: str, array: Any) -> Iterator[tuple[str, int]]:
    # a stack of unnamed pieces, such as a comprehension, is one term
    if (stack := stacks.get(id(array))) and all(stack.names):
      for inner, piece in zip(stack.names, stack.pieces, strict=True):
        yield from leaves(inner, piece)
    else:
      yield name, jnp.size(array)

  def trace() -> None:
    start = 0
    for name, size in leaves('observation', observe()):
      unique = f'{name} (at {start})' if name in terms else name
      terms[unique] = slice(start, start + size)
      start += size

  with mock.patch.multiple(
    jnp,
    hstack=functools.partial(noting, jnp.hstack),
    concatenate=functools.partial(noting, jnp.concatenate),
  ):
    jax.eval_shape(trace)
  return terms


def _names(caller: inspect.FrameInfo, pieces: list[Any]) -> list[str]:
  """Returns each piece's source text, or the name of a variable that has it."""
  listed = _first_argument(caller)
  if isinstance(listed, ast.List | ast.Tuple) and len(listed.elts) == len(
    pieces
  ):
    return [_plain(each) for each in listed.elts]
  frame: types.FrameType = caller.frame
  variables = {id(value): name for name, value in frame.f_locals.items()}
  return [variables.get(id(piece), '') for piece in pieces]


def _first_argument(caller: inspect.FrameInfo) -> ast.expr | None:
  source, place = ''.join(linecache.getlines(caller.filename)), caller.positions
  for node in ast.walk(ast.parse(source)) if place else ():
    if isinstance(node, ast.Call) and node.args and place == (
      node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    ):  # fmt: skip
      return node.args[0]
  return None


def _plain(node: ast.expr) -> str:
  """Shortens `info['command']` and `noisy_angles - self._default_pose`."""
  while isinstance(node, ast.BinOp) and isinstance(node.left, ast.Name):
    node = node.left
  if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
    if isinstance(node.slice.value, str):
      return node.slice.value
  return ast.unparse(node).removeprefix('noisy_')
