"""The address at which a rank's Gloo connections listen.

Gloo takes the one of the host's name, which Debian and Ubuntu make a loopback address. A job on
NCCL has never had to mend that.
"""

import ipaddress
import os
import socket

import torch.distributed as dist


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _address_towards(host: str) -> str:
    """This host's address on its route to `host`, or "" for a loopback address or no route."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(
            host, 1, type=socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)  # which sends nothing
            address: str = probe.getsockname()[0]
    except OSError:
        return ""
    return "" if _is_loopback(address) else address


def better_address(group: dist.ProcessGroup, store: dist.Store) -> str | None:
    """Collective. None if Gloo's own choice stands."""
    if "gloo" in dist.get_backend(group):
        return None
    own = _address_towards(os.environ.get("MASTER_ADDR", "localhost"))
    store.set(f"address of {group.rank()}", own)
    if "GLOO_SOCKET_IFNAME" in os.environ or _address_towards(socket.gethostname()):
        return None
    # The master's host may reach itself through loopback, and then goes by its route to another.
    for rank in range(0 if own else group.size()):
        if other := store.get(f"address of {rank}").decode():
            return _address_towards(other) or None
    return own or None
