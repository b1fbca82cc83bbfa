"""Starting or joining Ray, and mapping a worker over tasks."""

import logging
import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...compat.cores import n_cores, thread_limit
from ...compat.ray import without_api_server
from ...errors import ListenersError

OBJECT_STORE_BYTES = 100 * 2**20
"""Ray's object store can be small, because only the names of shards pass through it."""


def import_ray(address: str | None) -> Any:
    """Import Ray, after setting the variables that it reads on import. `address` is --address."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # At a lower log level, each job prints a harmless error about how Ray Data passes arguments.
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    if address is None or address.startswith(("127.", "localhost:", "[::1]:")):
        # Despite its name, this variable keeps Ray on loopback on any system. Without it, Ray looks
        # up a route to 8.8.8.8, and listens on that route's address.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray.data
    except ImportError as error:
        raise ListenersError(
            "A job in shards needs Ray. Install spacy-listeners with its `ray` extra. Or name a "
            "file as the output, such as results.jsonl, which needs no Ray."
        ) from error
    return ray


@contextmanager
def connect(address: str | None, gpu: bool = False) -> Iterator[Any]:
    """Give `ray`, joined to the cluster at `address`, or else to a local one for this block.

    With `gpu`, the local cluster gets this machine's GPUs.
    """
    ray = import_ray(address)
    options = {"log_to_driver": False, "logging_level": logging.ERROR}
    try:
        if address is None:
            _start(ray, options | {"num_gpus": _n_local_gpus() if gpu else 0})
        else:
            _join(ray, address, options)
        yield ray
    finally:
        ray.shutdown()


def _n_local_gpus() -> int:
    from thinc.compat import cupy, has_cupy_gpu, has_gpu

    if not has_gpu:
        raise ListenersError(
            "spaCy sees no GPU. Install CuPy and torch's CUDA build, or leave out --gpu."
        )
    return cupy.cuda.runtime.getDeviceCount() if has_cupy_gpu else 1


def _start(ray: Any, options: dict[str, Any]) -> None:
    # Ray's API server asks the cloud metadata addresses who hosts it, even with the dashboard and
    # the statistics off. Counting TPUs can ask too. Ray Data needs neither.
    with without_api_server():
        ray.init(
            "local",
            # Give Ray all cores, whatever `OMP_NUM_THREADS` says: it needs one to hand out tasks.
            num_cpus=n_cores(),
            resources={"TPU": 0},
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            **options,
        )


def _join(ray: Any, address: str, options: dict[str, Any]) -> None:
    try:
        if found := re.fullmatch(r"\[?([^/]+?)]?:(\d+)", address):
            # Ray would keep trying a wrong address for over ten minutes.
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        ray.init(address, **options)
    except OSError as error:
        raise ListenersError(
            f"Cannot join a Ray cluster at {address}: {error}\nCheck --address, and run this on "
            "one of the cluster's nodes."
        ) from error


def size_workers(cores: Sequence[int], n_workers: int | None, n_tasks: int) -> tuple[int, int]:
    """How many workers to start on nodes with these `cores`, and how many cores each one gets.

    By default each core has a worker. With more workers than cores, each gets 0 cores.
    """
    if not sum(cores):
        raise ListenersError("The Ray cluster has no CPUs. Add a worker node.")
    n_workers = min(n_workers or sum(cores), n_tasks)
    most = min(max(cores), thread_limit() or max(cores))
    shares = (n for n in range(most, 0, -1) if sum(c // n for c in cores) >= n_workers)
    return n_workers, next(shares, 0)


def share_gpus(gpus: Sequence[int], n_workers: int | None) -> tuple[int, float]:
    """How many workers to start on nodes with these `gpus`, and each one's share of one GPU."""
    if not sum(gpus):
        raise ListenersError(
            "The Ray cluster has no GPUs. Add a node with one, or leave out --gpu."
        )
    n_workers = n_workers or sum(gpus)
    return n_workers, 1 / -(-n_workers // sum(gpus))


def map_tasks(
    ray: Any, worker: type, arguments: dict[str, Any], tasks: Sequence[str], n_workers: int | None
) -> Iterator[int]:
    """Run the tasks on instances of `worker`, and yield the `size` of each as it is done.

    A worker is built from `arguments` and `threads`. It is called with a batch of one `task`, and
    returns one `size` and one `error`. The first error ends the run. If the argument `gpu` is
    set, each worker gets a GPU or a share of one.
    """
    nodes, gpu_share = [node["Resources"] for node in ray.nodes() if node["Alive"]], 0.0
    if arguments.get("gpu"):
        nodes = [node for node in nodes if node.get("GPU")]
        n_workers, gpu_share = share_gpus([int(node["GPU"]) for node in nodes], n_workers)
    cores = [int(node.get("CPU", 0)) for node in nodes]
    n_workers, threads = size_workers(cores, n_workers, len(tasks))

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.from_items(
        [{"task": task} for task in tasks], override_num_blocks=len(tasks)
    )
    mapped = dataset.map_batches(
        worker,
        fn_constructor_kwargs={**arguments, "threads": threads or 1},
        batch_size=1,
        # A worker that held a second task would keep it from an idle one.
        compute=ray.data.ActorPoolStrategy(size=n_workers, max_tasks_in_flight_per_actor=1),
        num_cpus=threads,
        num_gpus=gpu_share,
    )
    try:
        for batch in mapped.iter_batches(batch_size=None, prefetch_batches=0):
            if errors := list(filter(None, batch["error"])):
                raise failed(errors[0])
            yield int(batch["size"].sum())
    except ray.exceptions.RayError as error:
        causes = re.findall(r"^\S+Error: .*", str(error), re.MULTILINE)
        raise failed(f"in Ray: {causes[-1] if causes else error}") from error


def failed(cause: str) -> ListenersError:
    """The error for a run that a worker has stopped. `cause` says where and why."""
    return ListenersError(
        f"A worker failed {cause}\nThe finished shards are kept, and the same command resumes. If "
        "memory ran out, use fewer --workers. On a cluster, every node needs the pipeline, the "
        "input and the output at the same paths."
    )
