"""A real Jupyter kernel, with the outputs of its cells as a notebook would keep them."""

import os
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

TIMEOUT = 600


@dataclass
class Cell:
    status: str = ""
    printed: str = ""
    error: dict | None = None
    shown: list = field(default_factory=list)  # The last state of each display, by MIME type.
    updates: list = field(default_factory=list)  # The text of each state before it.

    def html(self):
        return "".join(each.get("text/html", "") for each in self.shown)


class Kernel:
    def __init__(self, manager, client, folder):
        self.manager, self.client, self.folder = manager, client, folder

    def run(self, code):
        cell = self.finish(self.client.execute(code))
        assert cell.status == "ok", "\n".join([cell.printed, *cell.error["traceback"]])
        return cell

    def finish(self, request, on_output=lambda cell: None):
        cell, displays = Cell(), {}
        while True:
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "status" and content["execution_state"] == "idle":
                break
            if kind == "stream":
                cell.printed += content["text"]
            elif kind == "error":
                cell.error = content
            elif kind in ("display_data", "execute_result"):
                displays[content.get("transient", {}).get("display_id")] = len(cell.shown)
                cell.shown.append(content["data"])
            elif kind == "update_display_data":
                place = displays[content["transient"]["display_id"]]
                cell.updates.append(cell.shown[place]["text/plain"])
                cell.shown[place] = content["data"]
            on_output(cell)
        while not cell.status:
            reply = self.client.get_shell_msg(timeout=TIMEOUT)
            if reply["parent_header"].get("msg_id") == request:
                cell.status = reply["content"]["status"]
        return cell

    def stop_when(self, code, is_due, then=lambda: None):
        """Presses the stop button once, with another cell queued as after "Run all". Returns both cells."""
        pressed = []

        def press(cell):
            if not pressed and is_due(cell):
                pressed.append(self.manager.interrupt_kernel())
                then()

        first, second = self.client.execute(code), self.client.execute("print('the next cell')")
        cells = self.finish(first, press), self.finish(second)
        while self.finish(self.client.execute("")).status == "aborted":  # The kernel goes on aborting for a moment.
            pass
        return cells


@contextmanager
def start_kernel(folder):
    with tempfile.TemporaryDirectory() as sockets:  # A socket's path must be short.
        place = {"transport": "ipc", "ip": f"{sockets}/kernel"} if os.name == "posix" else {"ip": "127.0.0.1"}
        manager = KernelManager(
            kernel_spec_manager=KernelSpecManager(
                kernel_dirs=[]
            ),  # This Python's, and none that the user has named so.
            connection_file=str(Path(sockets, "kernel.json")),
            **place,
        )
        variables = os.environ | {"IPYTHONDIR": sockets, "ORT_DISABLE_TELEMETRY": "1"}
        del variables["PYTEST_CURRENT_TEST"]  # With it, ipykernel does not forward what is written to descriptors.
        manager.start_kernel(cwd=folder, env=variables)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(timeout=TIMEOUT)
            yield Kernel(manager, client, folder)
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
