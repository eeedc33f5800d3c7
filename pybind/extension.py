"""Builds silvic_net_py/_core.abi3.so: gopy generates it from pybind/bridge, and Go compiles it.

`gopy build` itself is of no use here, since it links libpython, rewrites go.mod and bakes in
absolute paths. So this script patches what `gopy gen` writes, and fails if a patch does not match.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
GENERATED = HERE / "_gen"
TARGET = ROOT / "silvic_net_py" / "_core.abi3.so"
OLDEST_PYTHON = "0x030B0000"


def check_tools() -> None:
    """Exits with a plain message if something that the build needs is missing."""
    include = Path(sysconfig.get_path("include"))
    if sys.platform not in ("linux", "darwin"):
        missing = "Linux or macOS"
    elif not shutil.which("go"):
        missing = "Go 1.26 or later on PATH (https://go.dev/dl)"
    elif not shutil.which(compiler := shlex.split(go_setting("CC"))[0]):
        missing = f"a C compiler, and `{compiler}` is not on PATH (install gcc or clang, or set CC)"
    elif not (include / "Python.h").exists():
        missing = "Python's headers (on Debian and Ubuntu, the package python3-dev)"
    else:
        return
    sys.exit(f"Building silvic-net needs {missing}. A wheel needs none of this.")


def go_setting(name: str) -> str:
    """Reads one value of `go env`."""
    return subprocess.check_output(["go", "env", name], text=True).strip()


def patch(name: str, *edits: tuple[str, str]) -> None:
    """Applies regular expressions, each of which must match, to a generated file."""
    text = (GENERATED / name).read_text()
    for pattern, replacement in edits:
        text, matches = re.subn(pattern, replacement, text, flags=re.MULTILINE)
        if not matches:
            sys.exit(f"gopy's output has changed: {name} has no match for {pattern!r}")
    (GENERATED / name).write_text(text)


def build() -> Path:
    """Builds the extension module, and returns its path."""
    check_tools()
    flags = ["-O2", "-std=gnu17", "-fexceptions", f"-I{sysconfig.get_path('include')}"]
    flags += [f"-DPy_LIMITED_API={OLDEST_PYTHON}"]
    env = os.environ | {"CGO_ENABLED": "1", "CGO_CFLAGS": shlex.join(flags), "GOWORK": "off"}
    env["GOFLAGS"] = f"{go_setting('GOFLAGS')} -buildvcs=false -trimpath"
    if sys.platform == "darwin":
        env["CGO_LDFLAGS"] = "-Wl,-undefined,dynamic_lookup"

    def run(*command: str, cwd: Path = GENERATED) -> None:
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")

    shutil.rmtree(GENERATED, ignore_errors=True)
    generate = ["go", "tool", "gopy", "gen", f"-vm={sys.executable}", "-output=pybind/_gen"]
    run(*generate, "-name=core", "-no-make", "-no-warn", "silvic-net/pybind/bridge", cwd=ROOT)
    patch(
        "core.go",
        (r"^#cgo .*\n", ""),
        # These three are outside the limited API.
        (r"^static inline int gopy_method_check.*\n.*\n}\n", ""),
        (r"^func complex(64|128)PyToGo.*\n.*\n.*\n}\n", ""),
        # The GIL is released in C instead. That is cheaper, and a daemon thread that Python ends
        # as it takes the GIL back has no Go frames on its stack.
        (r"^\t_saved_thread := C.PyEval_SaveThread\(\)\n\tdefer C.PyEval_RestoreThread.*\n", ""),
    )
    patch(
        "build.py",
        (r"^mod.add_function\(.*\n", ""),
        (r"^(add_checked_\w*function\(mod, .*)\)$", r"\1, unblock_threads=True)"),
        # This check needs the GIL, and the bridge sets no Python errors.
        (r"^.*before_call.write_error_check.*\n", ""),
        (r'"core_go.h"', '"shim.h"'),
        (
            r"^(?=mod.generate)",
            "mod.after_init.write_code('if (silvic_add_shim(m)) return NULL;')\n",
        ),
    )
    run("go", "tool", "goimports", "-w", "core.go")
    header = ["-objdir", "_obj", "-exportheader", "core_go.h"]
    run("go", "tool", "cgo", *header, "--", *flags, "core.go")
    run(sys.executable, "build.py")
    patch("core.c", (r"^typedef PyAsyncMethods\* cmpfunc;\n", ""))
    for source in HERE.glob("*.[ch]"):
        shutil.copy(source, GENERATED)
    run("go", "build", "-buildmode=c-shared", "-ldflags=-s -w", "-o", TARGET.name, ".")
    # A rename leaves the old file whole for any process that has it loaded.
    (GENERATED / TARGET.name).replace(TARGET)
    shutil.rmtree(GENERATED)
    return TARGET


if __name__ == "__main__":
    build()
