"""These fail when torch changes a private function or a library that `compat/` relies on.

The package itself would fall back to slower ways without a word.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

from spacy_listeners.compat import openmp, torch_private
from spacy_listeners.encoder.modules import kernels
from spacy_listeners.encoder.modules.blocks import ACTIVATIONS

from ..support.marks import x86


def test_torch_says_whether_the_cpu_has_bf16():
    assert type(torch_private.cpu_has_bf16()) is bool


@x86
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("activation", sorted({*ACTIVATIONS.values(), kernels.NO_ACTIVATION}))
def test_onednns_linear_layer(activation, packed):
    x, weight, bias = torch.randn(1, 5, 16), torch.randn(24, 16), torch.randn(24)
    expected = kernels.activate(functional.linear(x, weight, bias), activation)
    weight = torch_private.onednn_pack(weight) if packed else weight
    found = torch_private.onednn_linear(x, weight, bias, activation)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@x86
def test_the_checks_at_first_use_pass():
    assert kernels.onednn_works(torch.float32)
    assert kernels.onednn_works(torch.bfloat16) or not torch_private.cpu_has_bf16()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_openmp_keeps_a_team_larger_than_the_cores():
    def new_threads():
        before = set(os.listdir("/proc/self/task"))
        openmp.shorten_spins_while_this_thread_lives()
        return set(os.listdir("/proc/self/task")) - before

    assert openmp.is_supported()
    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(new_threads).result()) >= len(os.sched_getaffinity(0))


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="needs Linux's counts")
def test_the_kernel_says_how_long_each_thread_has_run_and_waited():
    ran, waited = openmp.thread_times()[str(os.getpid())]
    assert ran > 10**8 and waited >= 0  # Importing torch alone takes longer.


def test_operations_on_lists_of_tensors():
    tensors = [torch.ones(2), torch.ones(3)]
    torch_private.scale_all(tensors, [2.0, 4.0])
    torch_private.lerp_all(tensors, [torch.zeros(2), torch.zeros(3)], 0.25)
    assert torch.cat(tensors).tolist() == [1.5, 1.5, 3, 3, 3]
