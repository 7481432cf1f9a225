"""A simulated cluster: its description for SimGrid, and running a program on it."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from launch import TOP, Json, environment

BUILD = Path(os.environ.get("SMPI_BUILD_DIR", TOP / "build-smpi"))
TIME_LIMIT_SECONDS = 1800

PAYLOAD_SHARE = 1448 / 1514  # of an Ethernet frame that carries TCP
EAGER_BYTES = 64 << 10


def program_path(program: str) -> Path:
    return BUILD.resolve() / f"simulation/.libs/{program}.so"


@dataclass(frozen=True)
class Cluster:
    """One rank a host, each with a full-duplex link to a switch that never blocks."""

    hosts: int
    gigabits: float
    latency: float  # seconds from host to host
    flows: int = 1  # messages that share a link at one time; 0 is any number

    def xml(self) -> str:
        return f"""<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <cluster id="cluster" prefix="host" suffix="" radical="0-{self.hosts - 1}" speed="1Gf"
           bw="{self.gigabits * PAYLOAD_SHARE}Gbps" lat="{self.latency / 2}s"
           sharing_policy="SPLITDUPLEX" loopback_bw="1000TBps" loopback_lat="0s"/>
</platform>
"""

    def settings(self) -> Json:
        return {
            # Links are what the platform says, and a long message waits for a handshake.
            "network/model": "SMPI",
            "smpi/bw-factor": "0:1",
            "smpi/lat-factor": f"0:1;{EAGER_BYTES}:3",
            "network/crosstraffic": 0,
            "network/weight-S": 0,
            "maxmin/concurrency-limit": self.flows or -1,
            # Only what a program charges for takes CPU time.
            "smpi/simulate-computation": "no",
            "smpi/test": 0,
            "smpi/iprobe": 0,
            "smpi/wtime": 0,
            "smpi/send-is-detached-thresh": 0,
            # The programs rely on sharing their globals.
            "smpi/privatization": "no",
        }

    def run(self, program: str, *arguments: str, allreduce: str = "rdb") -> Json:
        """Returns what the program printed. Exits if it fails."""
        settings = self.settings() | {"smpi/allreduce": allreduce}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "platform.xml").write_text(self.xml())
            Path(folder, "hosts").write_text(
                "".join(f"host{i}\n" for i in range(self.hosts))
            )
            Path(folder, program).symlink_to(program_path(program))
            done = subprocess.run(
                [
                    *("timeout", "--foreground", str(TIME_LIMIT_SECONDS), "smpirun"),
                    *("-platform", "platform.xml", "-hostfile", "hosts"),
                    *(f"--cfg={key}:{value}" for key, value in settings.items()),
                    "--log=root.thres:warning",
                    f"./{program}",
                    *arguments,
                ],
                cwd=folder,
                # Spares every rank the discovery of this machine.
                env=environment() | {"HWLOC_SYNTHETIC": "core:1 pu:1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
        # After a deadlock, SMPI prints no result and may still succeed.
        if done.returncode != 0 or not done.stdout:
            sys.exit(
                f"{done.stdout}{done.stderr[-4000:]}"
                f"simulate: '{program} {' '.join(arguments)}' failed on {self}"
            )
        result: Json = json.loads(done.stdout)
        return result
