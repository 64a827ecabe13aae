"""Public macros: parity checks, float32 baselines and hunts as Bazel tests."""

load("@rules_python//python:py_binary.bzl", "py_binary")
load("@rules_python//python:py_test.bzl", "py_test")
load(":python.bzl", "launch")

def _command(rule, name, args, files, data, packages, **kwargs):
    # A label may be in both lists, and Bazel refuses duplicates.
    labels = {native.package_relative_label(label): None for label in files + data if label}
    launch(
        rule,
        name,
        ["-m", "mujoco_parity"] + args,
        data = labels.keys(),
        deps = [Label("//python:mujoco_parity")] + (packages or [Label("//:packages")]),
        **kwargs
    )

def _file_flag(flag, label):
    return ["--{}=$(rootpath {})".format(flag, label)] if label else []

def parity_test(
        name,
        model,
        backends = ["warp"],
        accept = None,
        backend_model = None,
        data = [],
        flags = [],
        packages = None,
        tags = [],
        timeout = "long",
        **kwargs):
    """Declares the test `name`_BACKEND for each backend, and the suite `name`.

    Each runs `mujoco-parity check`, and passes on the verdict `match`.

    Args:
      name: of the suite.
      model: an MJCF, URDF or .mjb file.
      backends: values of --backend, one test each.
      accept: a file of accepted differences.
      backend_model: a variant of the model for the backend to run.
      data: other files that the check reads: includes, meshes, controls.
      flags: more flags; `$(rootpath LABEL)` names a file of `data`.
      packages: py_library targets in place of those of --@mujoco_parity//:packages.
      tags: of the tests and the suite.
      timeout: of each test; a first run compiles kernels for minutes.
      **kwargs: passed to each py_test.
    """
    if not backends:
        fail("parity_test {} needs at least one backend".format(name))
    tests = ["{}_{}".format(name, backend) for backend in backends]
    for test, backend in zip(tests, backends):
        args = [
            "check",
            "$(rootpath {})".format(model),
            "--backend=" + backend,
            "--junit={XML_OUTPUT_FILE}",
            "--json={TEST_UNDECLARED_OUTPUTS_DIR}/report.json",
            "--html={TEST_UNDECLARED_OUTPUTS_DIR}/report.html",
        ] + _file_flag("accept", accept) + _file_flag("backend_model", backend_model)
        files = [model, accept, backend_model]
        _command(py_test, test, args + flags, files, data, packages, tags = tags, timeout = timeout, **kwargs)
    native.test_suite(name = name, tests = tests, tags = tags, visibility = kwargs.get("visibility"))

def baseline_test(name, model, baseline, data = [], flags = [], packages = None, **kwargs):
    """Declares a bit-for-bit test of a native float32 trajectory.

    `bazel run` of `name`.update records the trajectory in the source tree.

    Args:
      name: of the test.
      model: an MJCF, URDF or .mjb file.
      baseline: the recording's path in this package; it need not exist yet.
      data: other files that the model reads.
      flags: more flags for `mujoco-parity baseline`.
      packages: py_library targets in place of those of --@mujoco_parity//:packages.
      **kwargs: passed to the py_test.
    """
    args = ["baseline", "$(rootpath {})".format(model)] + flags
    path = "{}/{}".format(native.package_name() or ".", baseline)
    recorded = native.glob([baseline], allow_empty = True)
    file_flag = _file_flag("file", baseline) if recorded else ["'--file={}'".format(path)]
    _command(py_test, name, args + file_flag, [model] + recorded, data, packages, **kwargs)

    update = ["'--file={BUILD_WORKSPACE_DIRECTORY}/%s'" % path, "--update"]
    _command(py_binary, name + ".update", args + update, [model], data, packages, testonly = True)

def hunt_test(
        name,
        backend = "warp",
        shards = 1,
        seed = 0,
        budget = 3000,
        known = [],
        flags = [],
        packages = None,
        tags = [],
        timeout = "eternal",
        **kwargs):
    """Declares the test `name`_I for each shard I from 1, and the suite `name`.

    Each runs `mujoco-parity hunt` on its share of the seed's models, and passes
    if it has no new finding.

    Args:
      name: of the suite.
      backend: the value of --backend.
      shards: how many tests share the models.
      seed: of the models; --test_arg=--seed=N takes its place.
      budget: seconds for each test, which may take a minute more.
      known: hunt-state.json files of earlier hunts, whose findings are set aside.
      flags: more flags for `mujoco-parity hunt`.
      packages: py_library targets in place of those of --@mujoco_parity//:packages.
      tags: of the tests and the suite.
      timeout: of each test; "eternal" is an hour.
      **kwargs: passed to each py_test.
    """
    if shards < 1:
        fail("hunt_test {} needs at least one shard".format(name))
    tests = ["{}_{}".format(name, index + 1) for index in range(shards)]
    for index, test in enumerate(tests):
        args = [
            "hunt",
            "--backend=" + backend,
            "--seed={}".format(seed),
            "--budget={}".format(budget),
            "--shard={}/{}".format(index + 1, shards),
            "--out={TEST_UNDECLARED_OUTPUTS_DIR}/hunt",
            "--junit={XML_OUTPUT_FILE}",
            "--json={TEST_UNDECLARED_OUTPUTS_DIR}/report.json",
        ] + [flag for label in known for flag in _file_flag("known", label)]
        _command(py_test, test, args + flags, known, [], packages, tags = tags, timeout = timeout, **kwargs)
    native.test_suite(name = name, tests = tests, tags = tags, visibility = kwargs.get("visibility"))
