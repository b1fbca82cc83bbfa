"""Which torch device goes with Thinc's choice of CPU or GPU."""

from thinc.api import get_current_ops, get_torch_default_device

from ..compat.extras import has_torch


def current_device() -> str:
    """Thinc's ops for Apple's GPUs keep their arrays in numpy, and call their device a CPU."""
    name = get_current_ops().name
    if name != "numpy" and not has_torch():
        return "cpu"
    return (
        str(get_torch_default_device()) if name == "cupy" else "mps:0" if name == "mps" else "cpu"
    )


def device_named(device_type: str, device_id: int) -> str:
    """The device that Thinc means when it moves a model to its "cpu" or a "gpu"."""
    if device_type == "cpu":
        return "cpu"
    return "mps:0" if get_current_ops().name == "mps" else f"cuda:{device_id}"
