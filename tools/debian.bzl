"""Fetches the upstream source of a Debian package, pinned by hash."""

def _urls(rctx, tarball):
    package = rctx.attr.package
    shelf = package[:4] if package.startswith("lib") else package[0]

    # Ubuntu has Debian's tarballs, most of them in its component `universe`.
    paths = ["/".join(["pool", part, shelf, package, tarball]) for part in ("main", "universe")]

    # Not rctx.getenv: the hash fixes the content, whichever mirror serves it.
    mirror = rctx.os.environ.get("DEBIAN_MIRROR")
    if mirror:
        return [mirror.rstrip("/") + "/" + path for path in paths]

    script = rctx.path(Label(":debian_fetch.sh"))
    result = rctx.execute(["bash", script, rctx.attr.sha256] + paths, working_directory = "_apt")
    if result.return_code:
        fail("cannot fetch the source of {}:\n{}".format(package, result.stderr))
    return ["file://{}".format(rctx.path("_apt/" + tarball)).replace(" ", "%20")]

def _debian_source_impl(rctx):
    attr = rctx.attr
    build_file = rctx.read(attr.build_file)
    tarball = "{}_{}.orig.tar.gz".format(attr.package, attr.version)

    # With no URL this looks in Bazel's repository cache alone. The second call
    # checks the hash and fills that cache.
    if not rctx.download([], tarball, attr.sha256, allow_fail = True).success:
        rctx.download(_urls(rctx, tarball), tarball, attr.sha256)

    rctx.extract(tarball, stripPrefix = attr.strip_prefix or "{}-{}".format(attr.package, attr.version))
    rctx.delete(tarball)
    rctx.delete("_apt")
    rctx.file("BUILD.bazel", build_file, executable = False)

debian_source = repository_rule(
    implementation = _debian_source_impl,
    attrs = {
        "build_file": attr.label(mandatory = True),
        "package": attr.string(mandatory = True),
        "sha256": attr.string(mandatory = True),
        "strip_prefix": attr.string(doc = "Default: PACKAGE-VERSION."),
        "version": attr.string(mandatory = True),
    },
)
