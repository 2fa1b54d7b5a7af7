"""Builds the Go binaries into the wheel. pyproject.toml names this file.

VERSION overrides what git describes, GOOS and GOARCH choose another platform, and GO names the go command.
PREBUILT names a directory that already has the binaries for the wheel's platform.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
COMMANDS = ("cmd/coordd", "lake/cmd/coordd-lake")

# The binaries are static, so a Linux wheel serves any C library. Go 1.26 needs macOS 12.
PLATFORM_TAGS = {
    "linux/amd64": "manylinux2014_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux2014_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}


def release() -> str:
    """Return the version that the binaries report, as scripts/dist.sh finds it."""
    if version := os.environ.get("VERSION"):
        return version
    if not (ROOT / ".git").exists():
        return "devel"
    return subprocess.check_output(["git", "describe", "--tags", "--always", "--dirty"], cwd=ROOT, text=True).strip()


def package_version() -> str:
    """Spell the release as PEP 440 wants: v1.2.3 is 1.2.3, v1.2.3-rc1 is 1.2.3rc1, and all else goes behind a +."""
    found = re.fullmatch(r"(?:v?(\d+(?:\.\d+)+)(?:-((?:alpha|beta|rc)\.?\d+))?)?(.*)", release(), re.DOTALL)
    assert found is not None  # every part is optional
    local = ".".join(re.findall(r"[A-Za-z0-9]+", found[3]))
    return (found[1] or "0.0.0") + (found[2] or "") + (f"+{local}" if local else "")


class BuildBinaries(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        go = shutil.which(os.environ.get("GO", "go"))
        if go is None:
            raise SystemExit("Building coordd needs Go on PATH. A wheel, from `make python`, needs none.")
        platform = "/".join(subprocess.check_output([go, "env", "GOOS", "GOARCH"], cwd=ROOT, text=True).split())
        if platform not in PLATFORM_TAGS:
            raise SystemExit(f"coordd is built for {', '.join(PLATFORM_TAGS)}, and not for {platform}.")

        self._stage = tempfile.TemporaryDirectory(prefix="coordd-wheel-")
        # An editable install runs the package from the checkout, so the binaries go there.
        stage = ROOT / "python/coordd/bin" if version == "editable" else Path(self._stage.name)
        for command in COMMANDS:
            name = Path(command).name
            if prebuilt := os.environ.get("PREBUILT"):
                binary = Path(prebuilt, name).resolve()
            else:
                binary = stage / name
                flags = f"-s -w -X github.com/coordd/coordd/internal/version.Version={release()}"
                build = [go, "build", "-trimpath", "-ldflags", flags, "-o", str(binary)]
                subprocess.run(build, cwd=ROOT / command, env={**os.environ, "CGO_ENABLED": "0"}, check=True)
            if version != "editable":
                build_data["force_include"][str(binary)] = f"coordd/bin/{name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{PLATFORM_TAGS[platform]}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._stage.cleanup()
