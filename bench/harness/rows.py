"""The timed rows of the table, and which of the peers' cases compete in each."""

from dataclasses import dataclass

from harness.programs import Case


@dataclass(frozen=True)
class Row:
    name: str
    case: Case
    """What rt runs."""
    times_dispatch: bool = False
    """The row times the way of calling, so eager meets only eager, and compiled only compiled."""
    weighs_memory: bool = False

    def admits(self, rival: Case) -> bool:
        if self.times_dispatch and rival.is_eager != self.case.is_eager:
            return False
        return rival.workload == self.case.workload


def _eager(workload: str) -> Row:
    return Row(workload, Case("eager", workload))


def _compiled(workload: str) -> Row:
    return Row(workload, Case("jit", workload))


def _onnx(workload: str) -> Row:
    return Row(workload, Case("onnx", workload))


def _in_both_sizes(mode: str, *workloads: str) -> list[Row]:
    names = [f"{workload}_{size}" for workload in workloads for size in ("small", "large")]
    return [Row(name, Case(mode, name)) for name in names]


HEADLINE_ROWS = [
    Row("tiny_add", Case("eager", "tiny_add"), times_dispatch=True),
    _eager("tape_100"),
    Row("tiny_add_compiled", Case("jit", "tiny_add"), times_dispatch=True),
    _compiled("mlp_infer"),
    _compiled("lstm"),
    _compiled("gelu_chain"),
    _compiled("add_norm"),
    _compiled("softmax"),
    _compiled("matmul"),
    _compiled("train_step"),
    _compiled("train_step_first_call"),
    Row("mlp_infer_prepared", Case("prepare", "mlp_infer")),
    *map(_onnx, ["silero", "silero_first_call", "encoder_16", "encoder_128"]),
]

# These show whether speed carries over to other ops, sizes, dtypes and ways of calling.
SWEEP_ROWS = [
    Row("tiny_add_async", Case("async", "tiny_add"), times_dispatch=True),
    Row("lstm_scan", Case("scan", "lstm")),
    Row("jacobian", Case("prepare", "jacobian")),
    *map(_compiled, ["springs", "gelu_small", "per_example_gradients", "cnn_train_step"]),
    *map(_eager, ["matmul_odd", "matmul_transposed", "large_add", "sum_axis_0", "sum_all"]),
    Row("softmax_eager", Case("eager", "softmax")),
    *map(_onnx, ["resnet18", "mobilenetv2", "distilgpt2"]),
    *_in_both_sizes("eager", "add_broadcast", "add_transposed", "add_strided", "add_float16"),
    *_in_both_sizes("eager", "tanh_float64", "sum_rows", "sum_columns", "argmax", "cumulative_sum"),
    *_in_both_sizes("eager", "sort", "take", "max_pool", "load_npy"),
    *_in_both_sizes("eager", "matmul_float64", "matmul_tall", "matmul_column", "matmul_batched"),
    *_in_both_sizes("jit", "integer_chain", "layer_norm", "conv", "depthwise", "attention"),
    *_in_both_sizes("async", "softmax"),
    *_in_both_sizes("tape", "mlp_gradient"),
    *_in_both_sizes("prepare", "mlp"),
    *(Row(f"{row.name}_onnx", row.case) for row in _in_both_sizes("onnx", "mlp")),
]

MEMORY_ROWS = [
    Row(f"{model}_memory", Case("onnx", model), weighs_memory=True)
    for model in ("silero", "encoder_128", "resnet18", "mobilenetv2", "distilgpt2")
]

GPU_HEADLINE_ROWS = [
    Row("tiny_add", Case("eager", "tiny_add"), times_dispatch=True),
    _compiled("mlp_infer"),
    Row("lstm", Case("scan", "lstm")),
    *map(_compiled, ["train_step", "train_step_first_call"]),
    *(_compiled(f"{name}_huge") for name in ("gelu_chain", "softmax", "add_norm", "matmul")),
    *map(_compiled, ["encoder_layers_16", "encoder_layers_128"]),
]

GPU_SWEEP_ROWS = [
    row
    for row in SWEEP_ROWS
    if row.case.mode not in {"prepare", "onnx", "scan"} and "load_npy" not in row.name
]
