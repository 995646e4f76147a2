"""Run the README's commands as they are written, but for the port and the path of `calibrant`."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from support.service import Service, free_port, wait_for

README = Path(__file__).parents[2] / "README.md"


def run_blocks(folder, *marks):
    """Run in `folder` the shell blocks that have any of `marks`. Returns what each command but `serve` printed."""
    blocks = re.findall(r"```sh\n(.*?)```", README.read_text(), re.DOTALL)
    lines = [line for block in blocks if any(mark in block for mark in marks) for line in block.splitlines()]
    port, printed = free_port(), []
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CALIBRANT_")} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            # The default models folder and store are in the user's home.
            "HOME": str(home),
            "XDG_DATA_HOME": str(home),
            "CALIBRANT_PORT": str(port),
            "CALIBRANT_URL": f"http://127.0.0.1:{port}",
            "no_proxy": "127.0.0.1",
        }
        shell = {"shell": True, "cwd": folder, "env": environment}
        for line in lines:
            command = line.removeprefix(".venv/bin/").replace("127.0.0.1:8000", f"127.0.0.1:{port}")
            if command.startswith("calibrant serve"):
                # As a reader does, start it apart and go on once it is up.
                log = stack.enter_context((home / "log").open("w"))
                process = subprocess.Popen(command.removesuffix("&"), stderr=log, start_new_session=True, **shell)
                service = Service(process, port, home / "log", None)
                stack.callback(service.http.close)
                stack.callback(service.kill)
                wait_for(service.ready)
            else:
                printed.append(subprocess.check_output(command, text=True, **shell))
    return printed
