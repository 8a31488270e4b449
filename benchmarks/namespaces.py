"""A cluster on one Linux machine: a network namespace for each node, joined to a bridge by a shaped virtual link.

All of it lies inside a private namespace, so the machine's own network is untouched, and nothing outlives the caller.
Run as a program, this file stands in for ssh, by which mpiexec starts its daemon on a node.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_INSIDE = "TCOMP_PRIVATE_NETWORK"
_SUBNET, _BRIDGE, _LINK = "10.0.0", "bridge0", "eth0"
_PRIVATE = "unshare --user --map-root-user --net --mount --pid --fork --kill-child --mount-proc"
_BURST = 128 << 10  # bytes that a link may send at once; it must hold one of the kernel's 64 KiB packets


def enter_private_namespace() -> None:
    """Start this program again in namespaces of its own, unless it is in them already."""
    if _INSIDE in os.environ:
        return
    if (trial := subprocess.run([*_PRIVATE.split(), "true"], capture_output=True, text=True)).returncode:
        sys.exit(f"namespaces are not allowed ({trial.stderr.strip()}); give processes.py an --mpiexec that forces TCP")
    os.execvpe("unshare", [*_PRIVATE.split(), sys.executable, *sys.argv], os.environ | {_INSIDE: "1"})


class Cluster:
    """Nodes that are named by their addresses. Each has one core, and sends through a link of its own."""

    def __init__(self, nodes: int) -> None:
        assert _INSIDE in os.environ, "the machine's own network must not be changed"
        self.nodes = [f"{_SUBNET}.{number + 1}" for number in range(nodes)]
        _run("mount -t tmpfs none /run", "mount -t sysfs none /sys", "ip link set lo up")
        _run(f"ip link add name {_BRIDGE} up type bridge", f"ip address add {_SUBNET}.254/24 dev {_BRIDGE}")
        for number, node in enumerate(self.nodes):
            _run(
                f"ip netns add {node}",
                f"ip link add name port{number} up master {_BRIDGE} type veth peer name {_LINK} netns {node}",
                f"ip -n {node} address add {node}/24 dev {_LINK}",
                f"ip -n {node} link set {_LINK} up",
                f"ip -n {node} link set lo up",
            )

    def shape(self, gigabits: float, microseconds: float) -> str:
        """Limit what each node sends, and delay it if the kernel has netem. Return in words what was done."""
        rate = f"tbf rate {gigabits}gbit burst {_BURST} latency 50ms"
        _run(*(f"tc -n {node} qdisc replace dev {_LINK} root handle 1: {rate}" for node in self.nodes))
        delay = f"netem delay {microseconds}us limit 100000"
        try:
            _run(*(f"tc -n {node} qdisc replace dev {_LINK} parent 1:1 {delay}" for node in self.nodes))
        except RuntimeError as refusal:
            return f"{gigabits:g} Gbit/s by tbf, and NO ADDED DELAY, since {refusal}"
        return f"{gigabits:g} Gbit/s by tbf, and {microseconds:g} µs of delay by netem"

    def connect(self, number: int, is_up: bool) -> None:
        """Plug a node's cable into the bridge, or pull it out."""
        _run(f"ip link set port{number} {'up' if is_up else 'down'}")

    def running(self, number: int, command: Sequence[str]) -> list[int]:
        """Return the ids of a node's processes whose command lines begin with these words."""
        listed = subprocess.run(["ip", "netns", "pids", self.nodes[number]], capture_output=True, text=True).stdout
        found = []
        for process in map(int, listed.split()):
            with suppress(OSError):  # It has just ended.
                if Path(f"/proc/{process}/cmdline").read_text().startswith("\0".join(command)):
                    found.append(process)
        return found

    def launcher(self, mpiexec: Sequence[str]) -> list[str]:
        """Return MPICH's or Open MPI's `mpiexec`, with the flags that put each process on a node, talking by TCP."""
        hosts, ssh = ",".join(self.nodes), Path("/run/ssh")
        ssh.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).resolve()}" "$@"\n')
        ssh.chmod(0o755)
        if "HYDRA" in subprocess.run([*mpiexec, "--version"], capture_output=True, text=True).stdout:
            flags = f"-launcher rsh -launcher-exec {ssh} -iface {_BRIDGE} -hosts {hosts}"
            return [*mpiexec, *flags.split(), "-genv", "UCX_TLS", "tcp,self", "-genv", "UCX_NET_DEVICES", _LINK]
        flags = f"--allow-run-as-root --bind-to none --host {hosts} --mca plm_rsh_agent {ssh}"
        return [*mpiexec, *flags.split(), "--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]


def sent_bytes() -> int:
    """Return what the calling process's node has sent so far, as the kernel counts it."""
    return int(Path(f"/sys/class/net/{_LINK}/statistics/tx_bytes").read_text())


def _run(*commands: str) -> None:
    for command in commands:
        if (result := subprocess.run(command.split(), capture_output=True, text=True)).returncode:
            raise RuntimeError(f"`{command}` answered: {result.stderr.strip()}")


def _log_in(*arguments: str) -> None:
    node, *command = (argument for argument in arguments if argument != "-x")
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[(int(node.rpartition(".")[2]) - 1) % len(cores)]])
    script = f"hostname {node}; {' '.join(command)}"
    os.execvp("ip", ["ip", "netns", "exec", node, "unshare", "--uts", "sh", "-c", script])


if __name__ == "__main__":
    _log_in(*sys.argv[1:])
