"""Ray nodes as machines on a private switch, each with its own network, processes and folders."""

import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.service.rig import Process, program, wait_for

HEAD_IP = "10.77.0.1"
HEAD = f"{HEAD_IP}:6379"
RAY_START = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"]
SMALL = ["--object-store-memory", "100000000"]
MACHINE = "unshare --net --pid --fork --kill-child --mount-proc"
BOOT = """set -e
for folder in "$1"/hub "$1"/ray; do mount -t tmpfs tmpfs "$folder"; done
until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up; ip address add "$2"/24 dev eth0; ip link set eth0 up
shift 2; "$@"; exit $?
"""


def ip(arguments):
    return subprocess.check_output([program("ip"), *arguments.split()], text=True)


def make_switch():
    """Refuses to go on anywhere but in a fresh namespace, since Ray looks around as it starts."""
    is_alone = [name for _, name in socket.if_nameindex()] == ["lo"] and not ip("route")
    assert is_alone, "run these tests as `make test-cluster`, which makes their namespace"
    for command in (
        "link set lo up",
        "link add name switch address 02:00:00:00:00:01 type bridge",
        f"address add {HEAD_IP}/24 dev switch",
        "link set switch up",
    ):
        ip(command)
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_worker_niceness="0",
        HF_HUB_OFFLINE="1",
        PRODISC_SECOND_LOOK_WEIGHTS="no-such-weights",
    )


class Head(Process):
    def __init__(self, folder):
        command = [*RAY_START, *SMALL, "--head", "--node-ip-address", HEAD_IP, "--num-cpus", "0"]
        command += ["--include-dashboard", "false", "--temp-dir", folder / "ray"]
        super().__init__(command, folder / "head.log")
        self.wait_for_log("Ray runtime started")


class Machine(Process):
    """The hub's folder is hidden from it."""

    def __init__(self, folder, number, labels, gpus):
        self.ip, self._cable, self._folder = f"10.77.0.{number}", f"cable{number}", folder
        ray = [*RAY_START, *SMALL, "--address", HEAD, "--node-ip-address", self.ip]
        ray += ["--num-cpus", str(gpus or 1), "--num-gpus", str(gpus), "--labels", labels]
        boot = [*MACHINE.split(), "sh", "-c", BOOT, "sh", folder, self.ip, *ray]
        super().__init__(boot, folder / f"machine-{number}.log")
        pid = self.process.pid
        wait_for(psutil.Process(pid).children, "the machine's namespaces")
        ip(f"link add name {self._cable} master switch type veth peer name eth0 netns {pid}")
        self.plug_in()

    def plug_in(self):
        ip(f"link set {self._cable} up")

    def unplug(self):
        ip(f"link set {self._cable} down")

    def power_off(self):
        """No connection is closed: to the others, it only falls silent."""
        self.unplug()
        self.kill()

    def watchers(self):
        def is_watcher(process):
            try:
                return "monitor.watcher" in process.cmdline()
            except psutil.Error:
                return False

        return list(filter(is_watcher, psutil.Process(self.process.pid).children(recursive=True)))

    def ray_files(self):
        return files_in(Path(f"/proc/{self.process.pid}/root{self._folder}/ray"))


def files_in(folder):
    paths = (path for path in folder.glob("session_2*/**/*") if path.is_file())
    return b"".join(path.read_bytes() for path in paths)
