"""Adds cc/ to the package, for engines/reference/building.py to compile."""

import setuptools

_SOURCE = 'mujoco_parity._source.cc'

setuptools.setup(
  packages=[*setuptools.find_packages('python'), _SOURCE],
  package_dir={'': 'python', _SOURCE: 'cc'},
  package_data={
    '': ['*.css', '*.html', '*.js', '*.tmpl'],
    _SOURCE: ['*.cc', '*.h'],
  },
  exclude_package_data={_SOURCE: ['*test*']},
)
