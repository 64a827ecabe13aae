"""Repository rules for the Python interpreter and for installed packages."""

_LOAD = """\
load("@mujoco_parity//tools:python_version.bzl", "python_version_check")
load("@rules_python//python:py_library.bzl", "py_library")
"""

# The folder is one runfile, where its files would be some 10,000 symlinks for
# each test. Bazel does not look inside a folder for changes, so lock.txt, which
# determines the contents, is an input too.
_PACKAGES = """
python_version_check(
    name = "python_version",
    installed_for = "{version}",
)

py_library(
    name = "packages",
    data = ["lock.txt", "site-packages", ":python_version"],
    imports = ["site-packages"],
    visibility = ["//visibility:public"],
)
"""

_INSTALL = [
    "-I",
    "-m",
    "pip",
    "install",
    "--no-compile",
    "--no-deps",
    "--only-binary=:all:",
    "--quiet",
    "--require-hashes",
    "--requirement=lock.txt",
    "--target=site-packages",
]

_PYTHON = attr.label(default = "@host_python//:python.json")

def _run(rctx, argv, hint = "", **kwargs):
    result = rctx.execute(argv, timeout = 3600, **kwargs)
    if result.return_code:
        fail("%s exited with %d\n%s%s%s" % (
            argv[0],
            result.return_code,
            result.stdout,
            result.stderr,
            hint,
        ))
    return result.stdout

def _host_python_impl(rctx):
    probe = rctx.path(Label(":probe_python.py"))
    rctx.watch(probe)
    python = json.decode(_run(
        rctx,
        [rctx.getenv("MUJOCO_PARITY_PYTHON") or "python3", "-I", probe],
        hint = "Name another interpreter in MUJOCO_PARITY_PYTHON, or use ./bazelw.",
    ))
    executable = rctx.path(python["executable"])
    rctx.watch(executable)
    if not python["pip_python"]:
        _run(rctx, [executable, "-I", "-m", "venv", "installer"])
        python["pip_python"] = str(rctx.path("installer/bin/python"))

    # An empty virtual environment hides what the host has installed.
    rctx.symlink(executable, "venv/bin/python")
    rctx.file(
        "venv/pyvenv.cfg",
        "home = {}\ninclude-system-site-packages = false\n".format(executable.dirname),
        executable = False,
    )
    rctx.symlink(python["include"], "include")
    rctx.file("python.json", json.encode(python), executable = False)
    rctx.template(
        "BUILD.bazel",
        Label(":host_python.BUILD"),
        {"%{executable}": str(executable), "%{version}": python["version"]},
        executable = False,
    )

host_python = repository_rule(
    implementation = _host_python_impl,
    doc = "A toolchain and headers from $MUJOCO_PARITY_PYTHON, or else python3.",
    configure = True,
)

def _python_packages_impl(rctx):
    python = json.decode(rctx.read(rctx.attr._python))
    extra = rctx.read(rctx.attr.build_file) if rctx.attr.build_file else ""
    lock = "# Python {}\n{}".format(python["version"], rctx.read(rctx.attr.lock))
    rctx.file("lock.txt", lock, executable = False)

    rctx.report_progress("Installing " + rctx.attr.lock.name)
    _run(rctx, [python["pip_python"]] + _INSTALL)

    if rctx.attr.byte_compile:
        # A sandboxed test cannot save bytecode, and would compile jax anew on
        # every run. A file that fails here fails again if anything imports it.
        rctx.report_progress("Byte-compiling " + rctx.attr.lock.name)
        rctx.execute([python["executable"], "-I", "-m", "compileall"] + [
            "--invalidation-mode=unchecked-hash",
            "--workers=0",
            "-qq",
            "-x",
            r"/(examples|tests)/|_test\.py$",
            "site-packages",
        ], timeout = 3600)

    packages = _PACKAGES.format(version = python["version"])
    rctx.file("BUILD.bazel", _LOAD + extra + packages, executable = False)

python_packages = repository_rule(
    implementation = _python_packages_impl,
    doc = "Installs a lock file with pip, as the py_library `:packages`.",
    attrs = {
        "build_file": attr.label(doc = "More targets, over site-packages/."),
        "byte_compile": attr.bool(default = True),
        "lock": attr.label(mandatory = True),
        "_python": _PYTHON,
    },
)

def _wheel_files_impl(rctx):
    attr = rctx.attr
    build_file = rctx.read(attr.build_file)
    pins = rctx.read(attr.lock).replace("\\\n", "").splitlines()
    pins = [pin for pin in pins if pin.startswith(attr.package + "==")]
    if not pins:
        fail("{} does not lock {}".format(attr.lock, attr.package))
    rctx.file("lock.txt", "\n".join(pins), executable = False)

    # Not @host_python: nothing in the wheel is imported, so a Python of any
    # version, with or without headers, can unpack it.
    python = rctx.getenv("MUJOCO_PARITY_PYTHON") or "python3"
    if rctx.execute([python, "-I", "-m", "pip", "--version"]).return_code:
        hint = "Name a Python that has pip or ensurepip in MUJOCO_PARITY_PYTHON."
        _run(rctx, [python, "-I", "-m", "venv", "installer"], hint = hint)
        python = rctx.path("installer/bin/python")
    _run(rctx, [python] + _INSTALL + ["--python-version=3.11"])
    rctx.file("BUILD.bazel", build_file, executable = False)

wheel_files = repository_rule(
    implementation = _wheel_files_impl,
    doc = "Unpacks one wheel of a lock file into site-packages/, for its headers and libraries.",
    attrs = {
        "build_file": attr.label(mandatory = True),
        "lock": attr.label(mandatory = True),
        "package": attr.string(mandatory = True),
    },
)

def _test_needs_impl(rctx):
    python = json.decode(rctx.read(rctx.attr._python))
    script = rctx.path(Label(":test_needs.py"))
    folder = rctx.path(Label("//tests:BUILD.bazel")).dirname
    rctx.watch(script)
    rctx.watch_tree(folder)
    rctx.file("needs.bzl", _run(rctx, [python["executable"], "-I", script, folder]), executable = False)
    rctx.file("BUILD.bazel", executable = False)

test_needs = repository_rule(
    implementation = _test_needs_impl,
    doc = "Writes needs.bzl, with what each file of tests/ imports; a BUILD file cannot read one.",
    attrs = {"_python": _PYTHON},
)

def _conda_program_impl(rctx):
    python = json.decode(rctx.read(rctx.attr._python))
    rattler = rctx.path(rctx.attr._rattler).dirname.get_child("site-packages")
    _run(
        rctx,
        [python["executable"], rctx.path(Label(":conda_install.py")), rctx.path("prefix"), rctx.attr.spec],
        environment = {"PYTHONPATH": str(rattler)},
    )
    rctx.symlink("prefix/bin/" + rctx.attr.program, rctx.attr.program)
    rctx.file("BUILD.bazel", "exports_files({})\n".format([rctx.attr.program]), executable = False)

conda_program = repository_rule(
    implementation = _conda_program_impl,
    doc = "Installs one program from conda-forge.",
    attrs = {
        "program": attr.string(mandatory = True),
        "spec": attr.string(mandatory = True),
        "_python": _PYTHON,
        "_rattler": attr.label(default = "@pypi_conda//:lock.txt"),
    },
)
