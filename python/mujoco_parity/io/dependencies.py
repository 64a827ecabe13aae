"""Lists the files that a model is made of, so that no output replaces one.

MuJoCo's own mju_getXMLDependencies leaves out a URDF's meshes, and some assets
of included files. Here every name is tried in every folder that MuJoCo might
look in, since one file too many does no harm. The XML is not parsed, so that a
broken model is protected too.
"""

from collections.abc import Iterable, Iterator
import html
import itertools
import os
import pathlib
import re

import mujoco

from mujoco_parity.io import uris

_ATTRIBUTE = re.compile(
  r"""\s(file\w*|meshdir|texturedir|assetdir)\s*=\s*("[^"]*"|'[^']*')"""
)
_MODEL = re.compile(
  r'\ufeff?(\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*+<(mujoco|robot)',
  re.DOTALL,
)
_HEAD_BYTES = 1 << 16  # a licence may come before the root element


def of(source: object) -> list[pathlib.Path]:
  """Returns a model's file, its includes and its assets, as far as they exist.

  Args:
    source: a path or an MjSpec. For anything else, no files are returned.
  """
  if isinstance(source, mujoco.MjSpec):
    return list(_of_spec(source))
  if not isinstance(source, str | os.PathLike):
    return []
  found = {pathlib.Path(os.path.realpath(source))}
  homes = {pathlib.Path(source).absolute().parent}
  names: set[str] = set()
  subfolders: set[str] = set()
  unread = set(found)
  while unread:
    for key, value in itertools.chain.from_iterable(map(_attributes, unread)):
      (names if key.startswith('file') else subfolders).add(value)
    paths = set(_existing(names, homes, subfolders))
    unread = {path.resolve() for path in paths} - found
    found |= unread
    homes |= {path.parent.resolve() for path in paths if _is_markup(path)}
  return sorted(found)


def is_model(path: str | os.PathLike[str]) -> bool:
  """Returns whether a file is MJCF or URDF, or a part of one."""
  return bool(_MODEL.match(_text(path, _HEAD_BYTES)))


def _of_spec(spec: mujoco.MjSpec) -> Iterator[pathlib.Path]:
  assets = (*spec.meshes, *spec.hfields, *spec.skins, *spec.textures)
  names = [asset.file for asset in assets]
  names += [name for texture in spec.textures for name in texture.cubefiles]
  home = pathlib.Path(spec.modelfiledir)
  return _existing(names, [home], [spec.meshdir, spec.texturedir])


def _existing(
  names: Iterable[str],
  homes: Iterable[pathlib.Path],
  subfolders: Iterable[str],
) -> Iterator[pathlib.Path]:
  for name, home in itertools.product(names, homes):
    if path := uris.find(name, home):
      yield path
    name = name.replace('\\', '/')
    # strippath keeps only the last part of a name
    spellings = {name, os.path.basename(name)}
    for subfolder, spelling in itertools.product(['', *subfolders], spellings):
      if os.path.isfile(path := home / subfolder / spelling):
        yield path


def _attributes(path: pathlib.Path) -> list[tuple[str, str]]:
  found = _ATTRIBUTE.findall(_text(path)) if _is_markup(path) else []
  return [(key, html.unescape(quoted[1:-1])) for key, quoted in found]


def _is_markup(path: pathlib.Path) -> bool:
  return _text(path, 1024).lstrip('\ufeff \t\r\n').startswith('<')


def _text(path: str | os.PathLike[str], most: int = -1) -> str:
  # reading a pipe would empty it
  if not (os.path.isfile(path) and os.access(path, os.R_OK)):
    return ''
  with open(path, 'rb') as file:
    return file.read(most).decode(errors='surrogateescape')
