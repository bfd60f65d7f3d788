"""Connects the processes of a multi-host run."""

import ipaddress
import os

import jax


def initialize_with_coordinator(coordinator_address: str, process_count: int, process_index: int) -> None:
    """Connects to the process with index 0, which listens at `coordinator_address`, a "HOST:PORT" string."""
    host, _, port = coordinator_address.rpartition(":")
    if not host or not port.isdigit():
        raise ValueError(f"--coordinator must be HOST:PORT, not {coordinator_address!r}")
    # Debian maps a machine's own name to 127.0.1.1, which other hosts cannot reach. So for a name, the
    # coordinator keeps JAX's default, which is to listen on all interfaces.
    is_bindable = host == "localhost" or _is_ip_address(host.strip("[]"))
    jax.distributed.initialize(
        coordinator_address,
        process_count,
        process_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator_address if is_bindable else None,
    )


def initialize_from_cluster() -> None:
    """Connects the processes of a TPU pod or a Slurm job step, which JAX detects."""
    node_count = os.environ.get("SLURM_STEP_NUM_NODES")
    has_one_task_per_node = node_count is not None and node_count == os.environ.get("SLURM_NTASKS")
    if has_one_task_per_node and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        # Given None, JAX restricts each Slurm task to one GPU. An empty list leaves all of them visible.
        jax.distributed.initialize(local_device_ids=[])
    else:
        jax.distributed.initialize()


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
