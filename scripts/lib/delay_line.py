#!/usr/bin/env python3
"""delay_line.py ROUND_TRIP_MS COUNT: joins the tap devices nicN and portN, for N below COUNT.

It creates the devices and prints a line. From then on it holds each frame that leaves a nic for
half the round trip. This stands in for tc's netem, which not every kernel has; shaped-run starts it.
"""

import collections
import fcntl
import os
import select
import struct
import sys
import time

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
TAP_WITH_OFFLOAD_HEADER, CHECKSUM_AND_TSO = 0x5002, 0x3


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(
        tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITH_OFFLOAD_HEADER)
    )
    fcntl.ioctl(tap, TUNSETOFFLOAD, CHECKSUM_AND_TSO)
    return tap


def deliver(tap: int, frame: bytes) -> None:
    try:
        os.write(tap, frame)
    except OSError:  # the device is not up yet
        pass


def main() -> None:
    delay, count = float(sys.argv[1]) / 2000, int(sys.argv[2])
    outward = {open_tap(f"nic{i}"): open_tap(f"port{i}") for i in range(count)}
    inward = {port: nic for nic, port in outward.items()}
    held: collections.deque[tuple[float, int, bytes]] = collections.deque()
    print("ready", flush=True)
    while True:
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        for tap in select.select([*outward, *inward], [], [], wait)[0]:
            frame = os.read(tap, 1 << 17)
            if tap in inward:
                deliver(inward[tap], frame)
            else:
                held.append((time.monotonic() + delay, outward[tap], frame))
        while held and held[0][0] <= time.monotonic():
            deliver(*held.popleft()[1:])


if __name__ == "__main__":
    main()
