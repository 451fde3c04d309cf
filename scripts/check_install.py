"""Installs jaxmix from a built wheel and from a git URL, and runs the demo outside the checkout.

Run it with a Python that has jaxmix's dependencies. The git URL gives the last commit.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = ["sh", str(ROOT / "scripts" / "uv.sh"), "--quiet"]


def check(source: str, folder: Path) -> None:
    site = folder / "site"
    install = ["pip", "install", "--python", sys.executable, "--no-deps", "--target", str(site)]
    subprocess.run([*UV, *install, source], check=True)

    def run(*command: str | Path) -> str:
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=folder, env=environment, text=True)

    home = run(sys.executable, "-c", "import jaxmix; print(jaxmix.__file__)")
    if not Path(home.strip()).is_relative_to(site):
        raise SystemExit(f"another copy of jaxmix was imported: {home}")
    converged = run(site / "bin" / "jaxmix", "demo").count("Converged.")
    pictures = len(list(folder.glob("jaxmix-demo/*.png")))
    if (converged, pictures) != (3, 2):
        raise SystemExit(f"from {source}: {converged} fits converged, {pictures} pictures")
    print(f"the demo runs when installed from {folder.name}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run([*UV, "build", "--wheel", "--out-dir", scratch, ROOT], check=True)
        check(str(next(scratch.glob("*.whl"))), scratch / "wheel")
        check(f"git+{ROOT.as_uri()}", scratch / "git")


if __name__ == "__main__":
    main()
