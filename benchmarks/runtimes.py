"""Other runtimes for an encoder, each in its fastest int8 form, on one thread.

Each function takes a checkpoint's name, a folder for converted files, and some batches to
calibrate on. It gives a function from a batch to its states. A batch is a list of windows of piece
ids, with the longest first.
"""

import os
from pathlib import Path

import numpy
import torch
from transformers import AutoConfig, AutoModel

INPUTS = ["input_ids", "attention_mask"]


def ctranslate2(checkpoint, folder, samples):
    import ctranslate2

    converted = str(Path(folder, "ctranslate2"))
    ctranslate2.converters.TransformersConverter(checkpoint).convert(converted, quantization="int8")
    return ctranslate2.Encoder(converted, compute_type="int8", intra_threads=1).forward_batch


def onnx_runtime(checkpoint, folder, samples):
    """Its optimizer fuses attention and GELU, and then the inputs are quantized at each call."""
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    config = AutoConfig.from_pretrained(checkpoint)
    fused, small = Path(folder, "fused.onnx"), Path(folder, "int8.onnx")
    graph = str(_export(checkpoint, folder, samples[0]))
    optimized = optimize_model(graph, "bert", config.num_attention_heads, config.hidden_size)
    print(
        "ONNX Runtime fused:",
        {k: n for k, n in optimized.get_fused_operator_statistics().items() if n},
    )
    optimized.save_model_to_file(str(fused))
    quantize_dynamic(fused, small, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(small, options)
    return lambda batch: session.run(None, _padded(batch))


def openvino(checkpoint, folder, samples):
    """Static int8: NNCF fixes the inputs' scales beforehand, from the samples."""
    import nncf
    import openvino

    core = openvino.Core()
    model = core.read_model(_export(checkpoint, folder, samples[0]))
    data = nncf.Dataset(samples, _padded)
    model = nncf.quantize(
        model, data, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(samples)
    )
    settings = {"INFERENCE_NUM_THREADS": 1}
    if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":  # It would still choose the CPU's bf16.
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda batch: request.infer(_padded(batch), share_outputs=True)


PEERS = {"CTranslate2": ctranslate2, "ONNX Runtime": onnx_runtime, "OpenVINO": openvino}


def _padded(batch):
    ids, mask = numpy.zeros((2, len(batch), len(batch[0])), "int64")
    for row, window in enumerate(batch):
        ids[row, : len(window)], mask[row, : len(window)] = window, 1
    return dict(zip(INPUTS, (ids, mask), strict=True))


class _States(torch.nn.Module):
    def __init__(self, checkpoint):
        super().__init__()
        self.model = AutoModel.from_pretrained(checkpoint, attn_implementation="eager")

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def _export(checkpoint, folder, batch):
    """The path of the checkpoint as an ONNX graph in fp32."""
    path = Path(folder, "fp32.onnx")
    if not path.exists():
        inputs = tuple(map(torch.from_numpy, _padded(batch).values()))
        axes = dict.fromkeys([*INPUTS, "states"], {0: "batch", 1: "length"})
        names = {"input_names": INPUTS, "output_names": ["states"], "dynamic_axes": axes}
        torch.onnx.export(_States(checkpoint).eval(), inputs, path, dynamo=False, **names)
    return path
